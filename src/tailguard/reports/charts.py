"""Small Matplotlib charts, each of which becomes an image inside the page."""

import base64
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

BLUE, ORANGE, GREEN, RED, GREY = "#0b6bb3", "#d97706", "#15803d", "#c2261d", "#6b7280"
_STYLE: Any = {
    "font.size": 10,
    "svg.fonttype": "none",
    "font.sans-serif": ["DejaVu Sans", "Arial", "Helvetica"],
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "legend.columnspacing": 1.0,
    "legend.handlelength": 1.4,
}


class Chart(NamedTuple):
    title: str
    caption: str
    source: str


class Section:
    def __init__(self, title: str, text: str = "") -> None:
        self.title, self.text = title, text
        self.charts: list[Chart] = []

    @contextmanager
    def chart(self, title: str, x_label: str, y_label: str, caption: str = "") -> Iterator[Any]:
        """Axes to draw on. Margins are fixed, since working them out would double the time."""
        with matplotlib.rc_context(_STYLE):
            figure = Figure((4.6, 3.2))
            axes = figure.add_axes((0.17, 0.15, 0.79, 0.69), xlabel=x_label, ylabel=y_label)
            axes.locator_params(nbins=5)
            if x_label.endswith("steps"):
                axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            yield axes
            if axes.get_legend_handles_labels()[0]:
                figure.legend(loc="upper center", ncols=3)
            image = io.BytesIO()
            figure.savefig(image, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
        self.charts.append(
            Chart(title, caption, "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode())
        )
