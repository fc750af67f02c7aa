"""Writing the HTML report."""

from pathlib import Path

from tailguard.core.errors import InputError
from tailguard.runs.files import output_path, write_bytes
from tailguard.runs.folder import CONFIG, POLICY, REPORT, Folder, PathName
from tailguard.runs.run import Run


def report(*runs: PathName, out: PathName | None = None) -> Path:
    """One page that works offline. A sweep's folder stands for all its finished runs."""
    if not runs:
        raise InputError("Give at least one run to report on.")
    paths = [Path(run).expanduser() for run in runs]
    found: list[Path] = []
    for path in paths:
        inner = [] if (path / CONFIG).exists() else sorted(each.parent for each in path.glob(f"*/{POLICY}"))
        found += inner or [path]
    opened = [Run(path) for path in {path.resolve(): path for path in found}.values()]
    target = output_path(out or (paths[0] / REPORT if len(paths) == 1 else REPORT), ".html")
    from tailguard.reports.page import render

    write_bytes(target, render(opened).encode())
    return target


def reported(folder: Folder) -> Run:
    """The finished run, with its report if it asked for one."""
    if folder.config.options.report:
        report(folder.path)
    return Run(folder.path)
