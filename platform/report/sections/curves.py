"""Learning curves."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from blockrl.platform.report import style
from blockrl.platform.report.blocks import Cell, Chart, Table
from blockrl.platform.report.data.estimates import Estimate, align, half_width
from blockrl.platform.report.data.groups import Group, champions
from blockrl.platform.report.data.records import Record, Values

_LOG_FROM_RATIO = 30
_MAX_LINES = 8
_LOSSES_A_ROW, _MAX_LOSSES = 4, 16
_CAPTION = f"Mean over n seeds, with 95% Student-t intervals. {style.OVERFLOW}"


@dataclass(frozen=True)
class _Curve:
    x: Values
    seeds: Values
    """[seeds, points]."""
    finished: bool

    def interval(self) -> tuple[Values, Values]:
        centre, half = self.seeds.mean(axis=0), half_width(self.seeds)
        return centre - half, centre + half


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
        for group, colour in zip(shown, style.colours(g.method for g in shown), strict=True):
            for column, curve in curves[group].items():
                style.mark_overflow(row[columns.index(column)], curve.x, *curve.interval(), colour)
        row[0].set_ylabel(y_label)
        style.legend(figure, entries)

    caption = _CAPTION
    if len(shown) < len(curves):
        caption += f" {len(shown)} of {len(curves)} settings are drawn, each method's best first."
    size = (style.PAGE if len(columns) > 1 else style.COLUMN, 2.3)
    yield Chart(title, caption, draw, size, _as_table(curves, x_column))


def loss_curves(where: str, groups: list[Group], x_column: str) -> Iterator[Chart]:
    """Yield a chart for each method's best group on one task, with a panel for each loss."""
    for group in champions(groups):
        logged = (key for run in group.runs for key in run.progress if key.startswith("loss/"))
        found = {key: _curve(group, x_column, key) for key in dict.fromkeys(logged)}
        if curves := {key: curve for key, curve in found.items() if curve and len(curve.x) > 1}:
            yield _losses(f"{where}, {group.label}, losses", group, curves, x_column)


def _losses(title: str, group: Group, curves: dict[str, _Curve], x_column: str) -> Chart:
    shown = dict(list(curves.items())[:_MAX_LOSSES])
    rows = -(-len(shown) // _LOSSES_A_ROW)
    columns, (colour,) = -(-len(shown) // rows), style.colours([group.method])

    def draw(figure: Figure) -> None:
        for index, (name, curve) in enumerate(shown.items()):
            axes = figure.add_subplot(rows, columns, index + 1)
            _draw(axes, curve, colour)
            _keep_to_the_data(axes, [curve.seeds])
            style.mark_overflow(axes, curve.x, *curve.interval(), colour)
            axes.set(title=name.removeprefix("loss/"), xlim=(0, None))
            axes.locator_params(nbins=4)
            style.count_ticks(axes.xaxis)
        figure.supxlabel(x_column.replace("env_", "environment "), size="medium")

    seeds = len(next(iter(shown.values())).seeds)
    size = (style.PAGE if columns > 2 else style.COLUMN, 0.4 + 1.35 * rows + 0.5 * (columns == 1))
    caption = _CAPTION.replace("n seeds", f"{seeds} seed{'s' * (seeds > 1)}")
    return Chart(title, caption, draw, size, _as_table({group: curves}, x_column))


def _as_table(curves: dict[Group, dict[str, _Curve]], x_column: str) -> Table:
    rows: list[dict[str, Cell]] = [
        {
            "Method": group.label,
            "Curve": column,
            x_column: x,
            "Seeds": len(curve.seeds),
            "Mean": Estimate(*y),
        }
        for group, own in curves.items()
        for column, curve in own.items()
        for x, *y in np.column_stack(
            [curve.x, curve.seeds.mean(axis=0), *curve.interval()]
        ).tolist()
    ]
    return Table("", "", rows)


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
