"""Everything that defines a run. It is stored as run.json."""

from typing import Annotated, Any

import msgspec

from tailguard.agents import agent_class
from tailguard.core.limits import Limit
from tailguard.core.protocols import Agent
from tailguard.core.settings import Count, read_settings
from tailguard.core.spaces import describe, rebuild
from tailguard.core.task import Task
from tailguard.training.certificate import Certificate


class Options(msgspec.Struct, frozen=True, kw_only=True):
    """The settings that belong to the run, whichever agent it has."""

    episodes: Annotated[int, msgspec.Meta(ge=2, le=10**7)] | None = None
    confidence: float = 0.95
    calibrate: bool = True
    memory: bool = False
    max_episode_steps: Annotated[int, msgspec.Meta(ge=1, le=100_000)] | None = None
    workers: Annotated[int, msgspec.Meta(ge=0, le=1024)] | None = None
    report: bool = True
    tensorboard: bool = False


class StoredTask(msgspec.Struct, frozen=True):
    observation_space: dict[str, Any]
    action_space: dict[str, Any]
    horizon: int
    cost_names: tuple[str, ...]
    limits: tuple[Limit, ...]
    compiled: bool
    memory: bool

    @staticmethod
    def of(task: Task) -> StoredTask:
        spaces = describe(task.observation_space), describe(task.action_space)
        return StoredTask(*spaces, task.horizon, task.cost_names, task.limits, task.compiled, task.memory)

    def restore(self) -> Task:
        observation_space, action_space, *rest = msgspec.structs.astuple(self)
        return Task(rebuild(observation_space), rebuild(action_space), *rest)


class Config(msgspec.Struct, frozen=True, kw_only=True):
    identity: str
    """Ties the folder's other files to this run."""
    name: str
    env: str | None
    """None where the environment cannot be found again by name, as with a closure."""
    env_args: dict[str, Any]
    cost: str | None
    has_cost_function: bool
    agent: str
    steps: Count
    seed: int
    rivals: int
    """How many seeds were trained together, and so share the confidence."""
    slow: bool
    controller: str | None = None
    """Set where the certificate is of a user's controller behind this run's shield."""
    settings: dict[str, Any]
    options: Options
    task: StoredTask
    versions: dict[str, str]

    def make_agent(self) -> Agent:
        kind = agent_class(self.agent)
        return kind(self.task.restore(), read_settings(kind.Settings, self.settings))


class Result(msgspec.Struct, frozen=True, kw_only=True):
    """How a run ended. It is stored with the policy that it speaks about."""

    identity: str
    budget: int
    steps: int
    calibration_steps: int
    certification_steps: int
    attempts: int
    seconds: float
    training_cost: dict[str, float]
    certificate: Certificate
