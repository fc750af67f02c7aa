"""How a job tells whoever is watching what it is doing."""

from typing import Any


class Watcher:
    """This one is silent. The command line and `progress=True` use ones that draw."""

    def begin(self, phase: str, total: int, done: int = 0) -> None:
        """A phase starts, with about `total` steps or episodes."""

    def advance(self, amount: int, figures: dict[str, Any] | None = None) -> None:
        """More of the phase is done."""

    def close(self) -> None:
        pass
