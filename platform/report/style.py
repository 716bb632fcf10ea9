"""The style of every figure: a paper's column widths, and colours for colour-blind readers."""

import io
import itertools
import math
import textwrap
import warnings
from collections.abc import Iterable
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from blockrl.platform.report.blocks import Chart, printable

COLUMN = 3.4
PAGE = 7.0
"""Widths, in inches."""
OVERFLOW = "An arrowhead marks an interval that runs off its axis."
INK = "#262b33"
GREY = "#7a828e"
PALETTE = (
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#e69f00",
    "#cc79a7",
    "#56b4e9",
    "#882255",
    "#999933",
    "#332288",
    "#8c6d4f",
)

_USUAL = {
    name: colour
    for names in (
        ("TASID", "TASID-EM", "PPO+RND", "PPO", "PPO+RND+DR", "PPO+DR"),
        ("PA-SF", "PA-SF grounded", "Skew-Fit", "Skew-Fit+RAD", "DBC", "MISA"),
        ("MPC", "SAC+HER"),
    )
    for name, colour in zip(names, PALETTE, strict=False)
}
_STYLE = {
    "figure.constrained_layout.use": True,
    "font.size": 7.5,
    "text.parse_math": False,  # A name such as $x_{$ is text.
    "text.color": INK,
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "axes.linewidth": 0.6,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8eaee",
    "grid.linewidth": 0.6,
    **{f"{axis}tick.color": GREY for axis in "xy"},
    **{f"{axis}tick.labelcolor": INK for axis in "xy"},
    **{f"{axis}tick.major.width": 0.6 for axis in "xy"},
    "lines.linewidth": 1.4,
    "lines.markersize": 4,
    "legend.frameon": False,
    "legend.fontsize": 7,
    "legend.title_fontsize": 7,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "svg.hashsalt": "blockrl",
}
_LEGEND_LINE_INCHES = 0.15
_CHARACTERS_AN_INCH = 16


def render(chart: Chart) -> dict[str, bytes]:
    """Return a chart as `pdf` and as `svg`. The same runs give the same bytes."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=chart.inches)
        chart.draw(figure)
        for text in figure.findobj(Text):
            text.set_text("\n".join(map(printable, text.get_text().split("\n"))))
        files = {}
        for kind, undated in (("pdf", "CreationDate"), ("svg", "Date")):
            file = io.BytesIO()
            figure.savefig(file, format=kind, metadata={undated: None})
            figure.set_layout_engine("none")  # One layout serves both.
            files[kind] = file.getvalue()
    return files


def colours(methods: Iterable[Any]) -> list[str]:
    """Return each method's usual colour, or a spare one if it has none or that is taken."""
    usual = [_USUAL.get(method) for method in methods]
    spare = itertools.chain((c for c in PALETTE if c not in usual), itertools.cycle(PALETTE))
    return [c if c and c not in usual[:i] else next(spare) for i, c in enumerate(usual)]


def legend(figure: Figure, entries: dict[str, Any], note: str = "") -> None:
    """Put a legend below the panels, and make the figure taller to hold it."""
    room = int(figure.get_figwidth() * _CHARACTERS_AN_INCH)
    labels = [textwrap.fill(label, room - 6) for label in entries]
    columns = max(1, min(len(labels), room // (max(map(len, entries)) + 7)))
    lines = sum(label.count("\n") + 1 for label in labels)
    rows = math.ceil(lines / columns) + bool(note)
    figure.set_figheight(figure.get_figheight() + _LEGEND_LINE_INCHES * rows)
    handles = list(entries.values())
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, title=note)


def reference(axes: Axes, value: float, *, upright: bool = False) -> Any:
    """Draw the level that a fixed policy reaches."""
    return (axes.axvline if upright else axes.axhline)(value, color=INK, ls=(0, (4, 2)), lw=0.8)


def mark_overflow(
    axes: Axes, places: Any, low: Any, high: Any, colour: str, *, upright: bool = True
) -> None:
    """Put an arrowhead on the frame wherever an interval runs past it, a few at most."""
    places, (least, most) = np.asarray(places), axes.get_ylim() if upright else axes.get_xlim()
    edges = ((np.asarray(low) < least, least, "v<"), (np.asarray(high) > most, most, "^>"))
    for cut, edge, markers in edges:
        if len(at := places[cut][:: max(int(cut.sum()) // 6, 1)]):
            point = (at, [edge] * len(at))[:: 1 if upright else -1]
            line_style: dict[str, Any] = {
                "color": colour,
                "ms": 4,
                "mew": 0,
                "clip_on": False,
                "gid": "overflow",
            }
            axes.plot(
                *point, markers[not upright], scalex=False, scaley=False, zorder=5, **line_style
            )


def short(count: float) -> str:
    """Return a count in a few characters, such as 25k."""
    if count == math.inf:
        return "∞"
    scale, unit = next(((s, u) for s, u in ((1e6, "M"), (1e3, "k")) if count >= s), (1, ""))
    return f"{float(f'{count / scale:.3g}'):g}{unit}"


def count_ticks(axis: Axis) -> None:
    """Label an axis of episodes or steps. A logarithmic one's own labels would be mathematics."""
    if axis.get_scale() == "log":
        low, high = axis.get_view_interval()
        axis.set_major_locator(LogLocator(subs=(1,) if high > 200 * low else (1, 2, 5)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: short(value)))
    axis.set_minor_formatter(NullFormatter())
