"""The section for the lock, the lava crossing or a user's target."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from blockrl.platform.report import style
from blockrl.platform.report.blocks import Block, Cell, Chart, Table, titled
from blockrl.platform.report.data import published
from blockrl.platform.report.data.estimates import half_width, interquartile_mean, mean, median
from blockrl.platform.report.data.groups import Group, champions, pairs, split, varied
from blockrl.platform.report.data.records import number
from blockrl.platform.report.sections.comparisons import (
    cost_table,
    improvement_table,
    results_table,
    whole,
)
from blockrl.platform.report.sections.curves import learning_curves, loss_curves
from blockrl.platform.report.sections.grids import Measure, heat_maps

Seeds = dict[float, list[float]]
"""Each seed's figure, by the value of a setting."""

_MOST_TASKS_WITH_LOSSES = 6
_SOLVE = "episodes_to_solve"
_SOLVED = (
    "A seed has solved the target from the first score after which its return stays at 95% of "
    "the robust policy's; one that never does counts as ∞. TASID has a whole policy only after "
    "its last step, so its figure is all its episodes, or ∞. DR's pretraining is not counted."
)
_BEST = "Each point is the method's best setting there."
_RETURN_AXES = {"env.eta": "η", "env.height": "height"}
_REFERENCES = (
    ("robust_return", "robust policy", "--"),
    ("nominal", "simulator's optimal policy", ":"),
)
_MEASURES = [
    Measure("median episodes to solve", lambda g: median(g.scores(_SOLVE)), style.short, True),
    Measure("mean return", lambda g: g.mean("return"), "{:.2f}".format, False),
]


def discrete_blocks(place: str, groups: list[Group]) -> Iterator[Block]:
    """Yield the figures and tables of one environment."""
    for family in _families(groups, "env.horizon"):
        yield from _episodes_by_horizon(place, groups, family)
    for key in _RETURN_AXES:
        for family in _families(groups, key):
            if key in varied(family):
                yield _return_against(key, _family_title(place, groups, family, key), family)
    yield results_table(place, _SOLVED, {group: _cells(group) for group in groups})
    yield from improvement_table(place, groups, "return", "return")
    yield cost_table(place, groups)
    yield from heat_maps(place, groups, _MEASURES)
    for task in (tasks := split(groups, Group.env)):
        robust = [value for group in task for value in group.scores("robust_return")]
        charts = learning_curves(
            titled(place, task[0].task, "learning curves"),
            task,
            {"score/return": ""},
            ("episodes", "return"),
            ("robust policy", robust),
        )
        for chart in charts:
            if any(group.method == "TASID" for group in task):
                chart.caption += " Until its last point, TASID's policy is only partly built."
            yield chart
        if len(tasks) <= _MOST_TASKS_WITH_LOSSES:
            yield from loss_curves(titled(place, task[0].task), task, "episodes")


def _cells(group: Group) -> dict[str, Cell]:
    episodes = group.scores(_SOLVE)
    return {
        "Return": mean(group.scores("return")),
        "Return IQM": interquartile_mean(group.scores("return")),
        "Success": mean(group.scores("success")),
        "Robust policy": group.mean("robust_return"),
        "Solved": sum(map(math.isfinite, episodes)) if episodes else None,
        "Median to solve": whole(median(episodes)),
    }


def _families(groups: list[Group], key: str) -> list[list[Group]]:
    """Return the methods' best finished groups, parted into tasks that differ in `key` alone."""
    placed = [g for g in champions(groups) if math.isfinite(number(g.settings.get(key)))]
    return split((g for g in placed if g.scores("return")), lambda group: group.env(key))


def _family_title(place: str, groups: list[Group], family: list[Group], key: str) -> str:
    others = [other for other in varied(groups) if other.startswith("env.") and other != key]
    return titled(place, pairs(family[0], others))


def _series(family: list[Group], key: str, score: str) -> dict[Group, Seeds]:
    """Return each method's scores along `key`, under the first of its groups."""
    return {
        same[0]: dict(sorted((number(g.settings[key]), g.scores(score)) for g in same))
        for same in split((g for g in family if g.scores(score)), lambda group: group.title)
    }


def _seed_range(seeds: Seeds) -> int | str:
    counts = [len(values) for values in seeds.values()]
    return counts[0] if min(counts) == max(counts) else f"{min(counts)}–{max(counts)}"


def _episodes_by_horizon(place: str, groups: list[Group], family: list[Group]) -> Iterator[Block]:
    ours = _series(family, "env.horizon", _SOLVE)
    as_paper = family[0].settings["env.name"] == "lock" and family[0].is_papers_task("env.horizon")
    as_paper &= any(group.beside_papers for group in family)
    if not ours or not (as_paper or "env.horizon" in varied(family)):
        return
    panels = {"measured here": [(g.method, g.title, seeds) for g, seeds in ours.items()]}
    if as_paper:
        panels[f"published by {published.TASID_PAPER}"] = [
            (name, name, {horizon: list(values) for horizon, values in seeds.items()})
            for name, seeds in published.LOCK_EPISODES.items()
        ]
    title = titled(_family_title(place, groups, family, "env.horizon"), "episodes to solve")
    caption = f"Medians over n seeds; small dots are seeds. {_BEST} {_SOLVED}"
    size = (style.PAGE if as_paper else style.COLUMN, 2.7)
    yield Chart(title, caption, lambda figure: _draw_episodes(figure, panels), size)

    horizons = sorted({x for lines in panels.values() for *_, seeds in lines for x in seeds})
    rows: list[dict[str, Cell]] = [
        {
            "Method": name,
            "Source": source,
            "Seeds": _seed_range(seeds),
            **{f"H={x:g}": whole(median(seeds.get(x, []))) for x in horizons},
        }
        for source, lines in panels.items()
        for _, name, seeds in lines
    ]
    yield Table(f"{title} by horizon", f"Medians of each method's best setting. {_SOLVED}", rows)


def _draw_episodes(figure: Figure, panels: dict[str, list[tuple[str, str, Seeds]]]) -> None:
    every = [v for lines in panels.values() for *_, s in lines for vs in s.values() for v in vs]
    finite = [max(value, 1) for value in every if math.isfinite(value)] or [1000]
    low, high = min(finite) / 2, max(finite) * 1.5
    step = (high / low) ** 0.1
    never = high * step
    row = figure.subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)[0]
    entries: dict[str, Any] = {}
    for axes, (source, lines) in zip(row, panels.items(), strict=True):
        theirs = axes is not row[0]
        colours = style.colours(method for method, *_ in lines)
        for index, (_, name, seeds) in enumerate(lines):
            # Each method has its own height in the band for ∞, so that none hides another.
            level = never * step ** (0.9 * (0.5 - (index + 0.5) / len(lines)))
            line = _draw_medians(axes, seeds, level, colours[index], theirs)
            entries[f"{name}{', published' * theirs} (n={_seed_range(seeds)})"] = line
        axes.axhspan(never / step**0.7, never * step**0.7, color="#f1f2f5", lw=0, zorder=0)
        axes.set(title=source, xlabel="horizon", yscale="log", ylim=(low, never * step**0.7))
        axes.locator_params("x", integer=True, min_n_ticks=1)
    style.count_ticks(row[0].yaxis)
    ticks = [tick for tick in row[0].get_yticks() if low <= tick <= high]
    row[0].set_yticks([*ticks, never], [*map(style.short, ticks), "∞"])
    row[0].minorticks_off()
    row[0].set_ylabel("episodes to solve")
    with_tasid = any(method == "TASID" for lines in panels.values() for method, *_ in lines)
    style.legend(figure, entries, "TASID's figure is all its episodes, or ∞" * with_tasid)


def _draw_medians(axes: Axes, seeds: Seeds, never: float, colour: str, theirs: bool) -> Any:
    dots = np.array([(x, value) for x, values in seeds.items() for value in values])
    axes.plot(dots[:, 0], dots[:, 1].clip(1, never), ".", color=colour, ms=3.5, alpha=0.4, mew=0)
    medians = np.clip([np.median(values) for values in seeds.values()], 1, never)
    line_style: dict[str, Any] = {"ls": "--", "lw": 1, "mfc": "white"} if theirs else {}
    return axes.plot(list(seeds), medians, marker="o", color=colour, **line_style)[0]


def _return_against(key: str, title: str, family: list[Group]) -> Chart:
    lines = _series(family, key, "return")

    def draw(figure: Figure) -> None:
        axes, entries = figure.subplots(), dict[str, Any]()
        colours = style.colours(group.method for group in lines)
        for (group, seeds), colour in zip(lines.items(), colours, strict=True):
            samples = [np.array(values) for values in seeds.values()]
            means, halves = [s.mean() for s in samples], [half_width(s) for s in samples]
            entries[f"{group.title} (n={_seed_range(seeds)})"] = axes.errorbar(
                list(seeds), means, halves, marker="o", color=colour, elinewidth=0.8, capsize=2
            )
        for score, name, dashes in _REFERENCES:
            points = [
                (number(same[0].settings[key]), np.mean(values))
                for same in split(family, Group.env)
                if (values := [value for group in same for value in group.scores(score)])
            ]
            if points:
                x, y = np.array(sorted(points)).T
                entries[name] = axes.plot(x, y, ls=dashes, color=style.INK, lw=0.8)[0]
        axes.set(xlabel=_RETURN_AXES[key], ylabel="return")
        style.legend(figure, entries)

    caption = f"Mean over n seeds, with 95% Student-t intervals. {_BEST} Dark lines are exact."
    return Chart(titled(title, f"return against {key[4:]}"), caption, draw, (style.COLUMN, 2.4))
