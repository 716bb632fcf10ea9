"""The section for a task with goal images."""

import textwrap
from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from blockrl.envs.datasets.settings import NO_ENV
from blockrl.envs.goal.contract import SPLITS
from blockrl.platform.report import style
from blockrl.platform.report.blocks import Block, Cell, Chart, Table, titled
from blockrl.platform.report.data import published
from blockrl.platform.report.data.estimates import half_width, interquartile_mean, mean
from blockrl.platform.report.data.groups import Group, champions, split
from blockrl.platform.report.sections.comparisons import (
    cost_table,
    improvement_table,
    results_table,
    typical,
)
from blockrl.platform.report.sections.curves import learning_curves, loss_curves
from blockrl.platform.report.sections.domains import domain_blocks
from blockrl.platform.report.sections.grids import Measure, heat_maps
from blockrl.platform.report.sections.pictures import pictures
from blockrl.platform.report.sections.shifts import shift_blocks

_UNITS = dict.fromkeys(("reach", "push", "push-two", "pickup"), " (m)") | {"door": " (rad)"}
_THEIR_SCENES = (
    f"Published figures were read off the plots of {published.PASF_PAPER}, whose pictures "
    "and videos are not ours."
)


def goal_blocks(place: str, groups: list[Group]) -> Iterator[Block]:
    """Yield the figures and tables of one environment."""
    name = groups[0].settings["env.name"]
    distance = f"final distance{_UNITS.get(name, '')}"
    if name == NO_ENV:
        distance = "held-out heading error"
    scored = [part for part in SPLITS if any(group.scores(part) for group in groups)]
    tasks = split(groups, Group.env)
    for task in tasks:
        finished = [group for group in champions(task) if group.finished]
        comparable = [group for group in finished if group.beside_papers and group.is_papers_task()]
        theirs = published.GOAL_DISTANCES.get(name, {}) if comparable else {}
        if finished:
            where = titled(place, task[0].task)
            yield _distances(f"{where}, final distance", finished, theirs, distance)
            if theirs:
                yield _beside_the_paper(where, comparable, name)
            yield from domain_blocks(where, finished, distance)

    last = scored[-1] if scored else "test"
    caption = f"Scores are the {distance}; lower is better. LER is the latent error rate."
    yield results_table(place, caption, {group: _cells(group, last) for group in groups})
    yield from improvement_table(place, groups, last, f"{last} distance")
    yield cost_table(place, groups)
    measures = [
        Measure(f"mean {part} distance", partial(Group.mean, key=part), "{:.3f}".format, True)
        for part in scored[-2:]
    ]
    yield from heat_maps(place, groups, measures)
    for task in tasks:
        where = titled(place, task[0].task)
        yield from shift_blocks(where, task)
        yield from learning_curves(
            f"{where}, learning curves",
            task,
            {f"score/{part}": f"{part} domains" for part in SPLITS},
            ("env_steps", distance),
            ("do nothing", _logged_do_nothing(task)),
        )
        yield from learning_curves(
            f"{where}, latent error rate",
            task,
            {f"ler/{part}": f"{part} domains" for part in SPLITS},
            ("env_steps", "latent error rate"),
        )
        yield from loss_curves(where, task, "env_steps")
        for group in champions(task):
            yield from pictures(where, group)


def _cells(group: Group, last: str) -> dict[str, Cell]:
    return {
        **{part.capitalize(): mean(group.scores(part)) for part in SPLITS},
        f"{last.capitalize()} IQM": interquartile_mean(group.scores(last)),
        "Do nothing": group.mean("do_nothing"),
        f"{last.capitalize()} success": mean(group.scores(f"success.{last}")),
        "Benchmark's own": mean(group.scores("benchmark.own")),
        f"{last.capitalize()} LER": mean(group.scores(f"latent_error_rate.{last}")),
    }


def _logged_do_nothing(groups: list[Group]) -> list[float]:
    """Curves come from fewer episodes than final scores, and so have a do-nothing of their own."""
    logs = (run.progress.get("score/do_nothing", ()) for group in groups for run in group.runs)
    return [value for log in logs for value in log if np.isfinite(value)]


def _distances(title: str, groups: list[Group], theirs: dict[str, float], label: str) -> Chart:
    parts = [part for part in SPLITS if any(group.scores(part) for group in groups)]
    still = [value for group in groups for value in group.scores("do_nothing")]
    trained = {group.method for group in groups if not group.is_smoke}
    absent = [name for name in theirs if name not in trained]
    methods = [*(group.method for group in groups), *absent]
    names = [*(f"{group.title} (n={len(group.finished)})" for group in groups), *absent]

    def draw(figure: Figure) -> None:
        count = len(parts) + bool(theirs)
        row = figure.subplots(1, count, sharex=True, sharey=True, squeeze=False)[0]
        colours = style.colours(methods)
        smoke = [index for index, group in enumerate(groups) if group.is_smoke]
        colours = [style.GREY if index in smoke else c for index, c in enumerate(colours)]
        for axes, part in zip(row, parts, strict=False):
            for index, group in enumerate(groups):
                _draw_bar(axes, index, group.scores(part), colours[index])
            axes.set_title(f"{part} domains")
            if still:
                line = style.reference(axes, float(np.mean(still)), upright=True)
        if theirs:
            for index, method in enumerate(methods):
                if method in theirs and index not in smoke:
                    row[-1].barh(
                        index,
                        theirs[method],
                        0.6,
                        fc="white",
                        ec=colours[index],
                        hatch="////",
                        lw=0.7,
                    )
            row[-1].set_title(
                f"test, published by\n{published.PASF_PAPER} (n={published.GOAL_SEEDS})"
            )
        for axes in row:
            axes.grid(False, axis="y")
            axes.tick_params("y", length=0)
            axes.set_xlabel(label)
        seen = [value for group in groups for part in parts for value in group.scores(part)]
        row[0].set_xlim(0, 1.2 * max(*seen, *still, *theirs.values(), 1e-9))
        for axes, part in zip(row, parts, strict=False):
            for index, group in enumerate(groups):
                if found := mean(group.scores(part)):
                    ends = [found.low], [found.high]
                    style.mark_overflow(axes, [index], *ends, style.INK, upright=False)
        row[0].locator_params("x", nbins=4)
        row[0].set_yticks(range(len(names)), [textwrap.fill(name, 32) for name in names])
        row[0].set_ylim(len(names) - 0.4, -0.6)
        if still:
            style.legend(figure, {"do nothing": line})

    caption = (
        "Each method's best setting, chosen without the test domains: the mean over n seeds, its "
        "95% Student-t interval, and the seeds as dots. Lower is better. "
        f"{style.OVERFLOW}"
    ) + f" {_THEIR_SCENES}" * bool(theirs)
    lines = max(1.6, *(len(textwrap.wrap(name, 32)) for name in names))
    return Chart(title, caption, draw, (style.PAGE, 1.0 + 0.135 * lines * len(names)))


def _draw_bar(axes: Axes, index: int, values: list[float], colour: str) -> None:
    if values:
        error = {"ecolor": style.INK, "elinewidth": 0.8, "capsize": 2, "capthick": 0.8}
        half = half_width(np.array(values))
        axes.barh(index, np.mean(values), 0.6, xerr=half, color=colour, alpha=0.85, error_kw=error)
        axes.plot(values, [index] * len(values), "o", ms=2.6, mfc="white", mec=style.INK, mew=0.5)


def _beside_the_paper(place: str, groups: list[Group], task: str) -> Table:
    rows: list[dict[str, Cell]] = [
        {
            "Method": group.label,
            "Source": "measured here",
            "Seeds": group.seeds,
            "Test": mean(group.scores("test")),
            "Do nothing": group.mean("do_nothing"),
            "Steps": typical(group, "env_steps"),
        }
        for group in groups
    ]
    rows += [
        {
            "Method": method,
            "Source": f"published by {published.PASF_PAPER}",
            "Seeds": published.GOAL_SEEDS,
            "Test": distance,
            "Steps": published.GOAL_ENV_STEPS[task],
        }
        for method, distance in published.GOAL_DISTANCES[task].items()
    ]
    caption = f"Mean final distance on test domains, ± a 95% Student-t interval. {_THEIR_SCENES}"
    return Table(f"{place}, beside the paper", caption, rows)
