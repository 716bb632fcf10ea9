"""Heat maps of two-way grids."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from blockrl.platform.report import style
from blockrl.platform.report.blocks import Chart, titled
from blockrl.platform.report.data.groups import Group, best, order, shown, split, varied

_MAX_SIDE = 12


@dataclass(frozen=True)
class Measure:
    """What one panel of a heat map shows."""

    title: str
    of: Callable[[Group], float | None]
    text: Callable[[float], str]
    lower_is_better: bool


def heat_maps(place: str, groups: list[Group], measures: list[Measure]) -> Iterator[Chart]:
    """Yield a map wherever a method's groups differ in two keys: across tasks, or on one."""
    sweeps = {run.sweep: run.axes for group in groups for run in group.members}
    for sweep, axes in sweeps.items():
        swept = [group for group in groups if any(run.sweep == sweep for run in group.members)]
        for same in split(swept, lambda g: (g.settings["algo.name"], g.settings["preset"])):
            parts = [same] if _two_keys(same, axes) else split(same, Group.env)
            for part in parts:
                keys = _two_keys(part, axes)
                known = [m for m in measures if any(m.of(group) is not None for group in part)]
                if keys and known:
                    yield _heat_map(place, part, keys, known)


def _two_keys(groups: list[Group], axes: tuple[str, ...]) -> list[str]:
    keys = [key for key in varied(groups) if key in axes or not axes]
    sides = [len({group.settings.get(key) for group in groups}) for key in keys]
    cells = {tuple(map(group.settings.get, keys)) for group in groups}
    crossed = len(keys) == 2 and max(sides) < len(cells) == len(groups)
    return keys if crossed and max(sides) <= _MAX_SIDE else []


def _heat_map(place: str, groups: list[Group], keys: list[str], measures: list[Measure]) -> Chart:
    sides = [sorted({group.settings.get(key) for group in groups}, key=order) for key in keys]
    cells = {
        group: (
            sides[0].index(group.settings.get(keys[0])),
            sides[1].index(group.settings.get(keys[1])),
        )
        for group in groups
    }
    tasks = split(groups, Group.env)
    chosen = [best(rivals) for rivals in tasks if len(rivals) > 1]

    def draw(figure: Figure) -> None:
        row = figure.subplots(1, len(measures), squeeze=False)[0]
        for axes, measure in zip(row, measures, strict=True):
            _fill(axes, cells, measure)
            for down, across in (cells[group] for group in chosen if group.finished):
                corner = (across - 0.47, down - 0.46)
                axes.add_patch(Rectangle(corner, 0.94, 0.92, fill=False, ec=style.PALETTE[3], lw=2))
            axes.set_yticks(range(len(sides[0])), map(shown, sides[0]))
            axes.set_xticks(range(len(sides[1])), map(shown, sides[1]))
            axes.set(xlim=(-0.5, len(sides[1]) - 0.5), ylim=(-0.5, len(sides[0]) - 0.5))
            axes.set(title=measure.title, ylabel=keys[0], xlabel=keys[1])
            axes.tick_params(length=0)
            axes.spines[:].set_visible(False)
            axes.grid(False)

    task = groups[0].task if len(tasks) == 1 else ""
    title = titled(place, task, f"{groups[0].settings['algo.name']} by {keys[0]} and {keys[1]}")
    caption = (
        "Darker is better; n counts finished seeds. A frame marks the setting that selection picks."
    )
    width = style.PAGE if len(measures) > 1 else style.COLUMN
    return Chart(title, caption, draw, (width, 0.9 + 0.42 * len(sides[0])))


def _fill(axes: Axes, cells: dict[Group, tuple[int, int]], measure: Measure) -> None:
    values = {group: measure.of(group) for group in cells}
    finite = [value for value in values.values() if value is not None and np.isfinite(value)]
    for group, (down, across) in cells.items():
        value, colour, merit = values[group], (0.94, 0.94, 0.95, 1.0), 0.0
        if value is not None and np.isfinite(value):
            merit = (value - min(finite)) / np.ptp(finite) if np.ptp(finite) else 0.5
            merit = 1 - merit if measure.lower_is_better else merit
            colour = matplotlib.colormaps["Blues"](0.12 + 0.8 * merit)
        axes.add_patch(Rectangle((across - 0.5, down - 0.5), 1, 1, fc=colour, ec="white", lw=1.5))
        ink = "white" if merit > 0.55 else style.INK
        text = "–" if value is None else measure.text(value)
        axes.text(across, down + 0.1, text, color=ink, ha="center", va="center")
        seeds = f"n={len(group.finished)}"
        axes.text(across, down - 0.22, seeds, color=ink, ha="center", va="center", size=5.5)
