"""The agents by name. Listing them imports none of them."""

import importlib
from typing import Any

from tailguard.core.errors import unknown

AGENTS = {
    "actor-free": (
        "actor_free.agent:ActorFree",
        "Convex critics; each action is solved for. Explains and shields",
    ),
    "hill-climbing": ("population:HillClimbing", "Keeps the best of random changes to one policy"),
    "genetic": ("population:Genetic", "Selection, crossover and mutation of a population"),
    "reinforce": ("reinforce:Reinforce", "Monte Carlo policy gradient on whole episodes"),
    "q-actor-critic": ("q_actor_critic:QActorCritic", "Policy gradient with a linear action-value critic"),
    "actor-critic": ("actor_critic:ActorCritic", "One-step actor-critic"),
    "trpo": ("trpo:Trpo", "Natural gradient steps inside a KL trust region"),
    "ppo": ("ppo:Ppo", "The clipped objective with minibatch Adam"),
    "cpo": ("cpo:Cpo", "Trust-region steps under linearised limits"),
    "sac": ("sac:Sac", "Soft actor-critic; with a limit, SAC-Lagrangian"),
    "wcsac": ("sac:Wcsac", "Soft actor-critic with a Gaussian tail critic"),
}


def agent_class(name: str) -> Any:
    if name not in AGENTS:
        raise unknown("agent", name, AGENTS)
    module, _, class_name = AGENTS[name][0].partition(":")
    return getattr(importlib.import_module(f"{__name__}.{module}"), class_name)
