"""Draws one plot, for the page and as a file."""

import io
import math
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import Any

import matplotlib  # type: ignore[import]
from matplotlib.figure import Figure  # type: ignore[import]
from matplotlib.ticker import EngFormatter, LogFormatter, MaxNLocator  # type: ignore[import]

MOST_IN_LEGEND = 10
MOST_CURVES = 256
# Without dates, the same results give the same bytes.
NO_METADATA = {
    "svg": dict.fromkeys(["Date", "Creator", "Format", "Type"]),
    "pdf": dict.fromkeys(["CreationDate", "Creator", "Producer"]),
}
matplotlib.rcdefaults()
matplotlib.rcParams.update(
    {
        "svg.fonttype": "none",
        "svg.hashsalt": "freeflow",
        "pdf.fonttype": 42,  # conferences refuse the default, Type 3
        "text.parse_math": False,
        "axes.grid": True,
        "axes.axisbelow": True,
        "axes.formatter.useoffset": False,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "grid.color": "#e4e4e4",
        "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
        "font.size": 9,
    }
)


@dataclass
class Curve:
    xs: list[float] = field(default_factory=list)
    ys: list[float] = field(default_factory=list)
    band: tuple[list[float], list[float]] | None = None


@dataclass
class Plot:
    name: str  # of its file
    title: str
    labels: tuple[str, str]
    curves: dict[str, Curve]
    by_size: bool = False  # both axes are logarithmic
    counts: bool = False  # the x values are whole numbers

    def top(self) -> float:
        tops = (curve.band[1] if curve.band else curve.ys for curve in self.curves.values())
        return max((y for ys in tops for y in ys if y > 0), default=0)


def draw_curve(axes: Any, plot: Plot, curve: Curve) -> Any:
    crowded = len(plot.curves) > MOST_IN_LEGEND
    marker = "o" if (plot.by_size or plot.counts) and len(curve.xs) <= 64 else None
    (line,) = axes.plot(
        curve.xs, curve.ys, linewidth=0.6 if crowded else 1.4, marker=marker, markersize=3
    )
    line.set_clip_on(plot.by_size)
    if curve.band:
        axes.fill_between(curve.xs, *curve.band, color=line.get_color(), alpha=0.2, linewidth=0)
    return line


def draw(plot: Plot) -> Any:
    figure = Figure(figsize=(6, 3))
    axes = figure.add_axes((0.11, 0.16, 0.86, 0.8))
    lines = [draw_curve(axes, plot, curve) for curve in list(plot.curves.values())[:MOST_CURVES]]
    axes.set(xlabel=plot.labels[0], ylabel=plot.labels[1])
    if plot.by_size:
        axes.set(xscale="log", yscale="log", ylim=(0.95, max(2, 1.1 * plot.top())))
        axes.xaxis.set_major_formatter(EngFormatter("B"))
        axes.xaxis.set_minor_formatter("")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 0.7)))
    else:
        axes.set_ylim(0, 1.06 * plot.top())
    if plot.counts:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if len(plot.curves) <= MOST_IN_LEGEND and any(plot.curves):
        names = [name[:60] for name in plot.curves]
        columns = min(len(names), math.ceil(60 / (max(map(len, names)) + 8)))
        place = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncol": columns}
        axes.legend(lines, names, frameon=False, fontsize=8, **place)
    return figure


def grid(plots: list[Plot], folder: Path, file_format: str | None) -> str:
    """Plots with no value above 0 are left out. With a format, each is also saved in `folder`."""
    figures = []
    for plot in (plot for plot in plots if plot.top() > 0):
        figure = draw(plot)
        svg = io.StringIO()
        figure.savefig(svg, format="svg", metadata=NO_METADATA["svg"], bbox_inches="tight")
        if file_format:
            path = folder / f"freeflow-plot-{plot.name}.{file_format}"
            figure.savefig(path, metadata=NO_METADATA[file_format], bbox_inches="tight")
        shown = f" (the first {MOST_CURVES})" if len(plot.curves) > MOST_CURVES else ""
        caption = f"<figcaption>{escape(plot.title)}{shown}</figcaption>"
        text = svg.getvalue()
        figures.append(f"<figure>{caption}{text[text.index('<svg') :]}</figure>")
    return f'<div class="plots">{"".join(figures)}</div>'
