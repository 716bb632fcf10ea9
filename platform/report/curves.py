"""Learning curves."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from blockrl.platform.report import style
from blockrl.platform.report.blocks import Chart
from blockrl.platform.report.estimates import align, half_width
from blockrl.platform.report.groups import Group, champions
from blockrl.platform.report.records import Record, Values

_LOG_FROM_RATIO = 30
_MAX_LINES = 8


@dataclass(frozen=True)
class _Curve:
    x: Values
    seeds: Values
    """[seeds, points]."""
    finished: bool


def learning_curves(
    title: str,
    groups: list[Group],
    panels: dict[str, str],
    labels: tuple[str, str],
    level: tuple[str, list[float]] = ("", []),
) -> Iterator[Chart]:
    """Yield a chart of the groups on one task, if any has a curve.

    Args:
        title: The chart's.
        groups: Each method's best is drawn, and others while there are colours left.
        panels: Each panel's title, by its column of `progress.csv`.
        labels: The x axis's column, and the y axis's label.
        level: The name of a fixed policy, and its scores.
    """
    x_column, y_label = labels
    curves = {}
    for group in dict.fromkeys([*champions(groups), *groups]):
        found = {column: curve for column in panels if (curve := _curve(group, x_column, column))}
        if found:
            curves[group] = found
    shown = list(curves)[: max(_MAX_LINES, len(champions(groups)))]
    columns = [column for column in panels if any(column in curves[group] for group in shown)]
    if not shown:
        return

    def draw(figure: Figure) -> None:
        row = figure.subplots(1, len(columns), sharex=True, sharey=True, squeeze=False)[0]
        entries: dict[str, Any] = {}
        for group, colour in zip(shown, style.colours(g.method for g in shown), strict=True):
            for column, curve in curves[group].items():
                state = "" if curve.finished else ", unfinished"
                name = f"{group.label} (n={len(curve.seeds)}{state})"
                entries[name] = _draw(row[columns.index(column)], curve, colour)
        every = [curve for group in shown for curve in curves[group].values()]
        ends = [curve.x[-1] for curve in every]
        for axes, column in zip(row, columns, strict=True):
            if level[1]:
                entries[level[0]] = style.reference(axes, float(np.mean(level[1])))
            axes.set(title=panels[column], xlabel=x_column.replace("env_", "environment "))
        if max(ends) > _LOG_FROM_RATIO * min(ends):
            row[0].set_xscale("log")
        else:
            row[0].set_xlim(left=0)
            row[0].locator_params("x", nbins=5)
        style.count_ticks(row[0].xaxis)
        _keep_to_the_data(row[0], [*(curve.seeds for curve in every), np.array(level[1])])
        row[0].set_ylabel(y_label)
        style.legend(figure, entries)

    caption = "Mean over n seeds, with 95% Student-t intervals."
    if len(shown) < len(curves):
        caption += f" {len(shown)} of {len(curves)} settings are drawn, each method's best first."
    yield Chart(title, caption, draw, (style.PAGE if len(columns) > 1 else style.COLUMN, 2.3))


def _curve(group: Group, x_column: str, column: str) -> _Curve | None:
    """Return the curve of the finished seeds, or else of the others as far as all have come."""
    runs = group.finished or group.runs
    points = [found for run in runs if (found := _points(run, x_column, column))]
    if not points:
        return None
    curve = _Curve(*align(points, finished=bool(group.finished)), bool(group.finished))
    return curve if len(curve.x) else None


def _points(run: Record, x_column: str, column: str) -> tuple[Values, Values] | None:
    if not {x_column, column} <= run.progress.keys():
        return None
    x, y = run.progress[x_column], run.progress[column]
    scored = np.flatnonzero((x > 0) & np.isfinite(y))  # Pretraining stands at zero episodes.
    scored = scored[np.argsort(x[scored], kind="stable")]
    return (x[scored], y[scored]) if len(scored) else None


def _draw(axes: Any, curve: _Curve, colour: str) -> Any:
    centre, half = curve.seeds.mean(axis=0), half_width(curve.seeds)
    if len(curve.x) == 1:
        axes.errorbar(curve.x, centre, half, color=colour, lw=0.8)
    axes.fill_between(curve.x, centre - half, centre + half, color=colour, alpha=0.16, lw=0)
    dashes = "-" if curve.finished else ":"
    return axes.plot(curve.x, centre, dashes, color=colour, marker="o", ms=3, markevery=[-1])[0]


def _keep_to_the_data(axes: Any, samples: list[Values]) -> None:
    """Two seeds give an interval that would flatten every curve, so bands may leave the frame."""
    values = np.concatenate([sample.ravel() for sample in samples])
    if margin := 0.15 * np.ptp(values):
        low, high = axes.get_ylim()
        axes.set_ylim(max(low, values.min() - margin), min(high, values.max() + margin))
