"""Progress on stderr: a live bar on a terminal, plain lines elsewhere."""

import sys
import time
from typing import Any

from tailguard.training.watcher import Watcher
from tailguard.training.wording import figure

_LINE_SECONDS = 3.0


def _described(figures: dict[str, Any]) -> str:
    shown = {
        key.replace("cvar/cost", "risk").replace("cvar/", "risk of "): value
        for key, value in figures.items()
        if key == "return" or key.startswith("cvar/")
    }
    return "  ".join(f"{key} {figure(value)}" for key, value in shown.items())


class Lines(Watcher):
    def begin(self, phase: str, total: int, done: int = 0) -> None:
        self.phase, self.total, self.done, self.figures = phase, total, done, ""
        self.printed = time.monotonic()
        self.since: tuple[float, int] | None = None
        print(f"{phase}...", file=sys.stderr, flush=True)

    def advance(self, amount: int, figures: dict[str, Any] | None = None) -> None:
        self.done, now = self.done + amount, time.monotonic()
        self.figures = _described(figures) if figures else self.figures
        # The pace is measured from the first report, which leaves compiling out of it.
        start, done_then = self.since = self.since or (now, self.done)
        if now - self.printed >= _LINE_SECONDS and done_then < self.done < self.total:
            self.printed, left = now, (self.total - self.done) * (now - start) / (self.done - done_then)
            line = f"{self.phase} {self.done:,}/{self.total:,}  {self.figures}  about {left:.0f} s left"
            print(line, file=sys.stderr, flush=True)


class Bar(Watcher):
    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        self.bar = progress.Progress(
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description:<11}"),
            progress.BarColumn(20),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(compact=True),
            progress.TextColumn("{task.fields[figures]}", markup=False),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        self.task = self.bar.add_task("", figures="")

    def begin(self, phase: str, total: int, done: int = 0) -> None:
        self.bar.start()
        self.bar.reset(self.task, total=total or 1, completed=done, description=phase, figures="")

    def advance(self, amount: int, figures: dict[str, Any] | None = None) -> None:
        fields: dict[str, Any] = {"figures": _described(figures)} if figures else {}
        self.bar.update(self.task, advance=amount, **fields)

    def close(self) -> None:
        self.bar.stop()


def make_watcher(progress: bool) -> Watcher:
    return Watcher() if not progress else Bar() if sys.stderr.isatty() else Lines()
