"""What the tables of all kinds of task share."""

import itertools
import math
from collections.abc import Iterator

from blockrl.platform.report.blocks import Cell, Table
from blockrl.platform.report.data.estimates import COMPARISON_SEEDS, IQM_SEEDS, improvement, median
from blockrl.platform.report.data.groups import Group, best, champions, split

COSTS = {"Episodes": "episodes", "Steps": "env_steps", "Seconds": "wall_s"}

_INTERVALS = (
    "Means over finished seeds, ± their 95% Student-t interval. IQM is the interquartile mean, "
    f"given from {IQM_SEEDS} seeds, with a 95% bootstrap interval."
)
_FOLDED_FROM_ROWS = 40


def results_table(place: str, caption: str, scores: dict[Group, dict[str, Cell]]) -> Table:
    """Return a row of scores for each group, with each method's best marked if it has rivals."""
    rivals = split(scores, lambda group: (group.env(), group.title))
    chosen = {best(same) for same in rivals if len(same) > 1}
    rows = [
        {
            **_names(group),
            **cells,
            "Best": "yes" if group in chosen and group.finished else "",
            "Learned nothing": _unlearned(group),
        }
        for group, cells in scores.items()
    ]
    folded = len(rows) >= _FOLDED_FROM_ROWS
    return Table(f"{place}, results", f"{_INTERVALS} {caption}", rows, folded)


def cost_table(place: str, groups: list[Group]) -> Table:
    """Return what each group's runs used."""
    rows = [
        {**_names(group), **{name: typical(group, key) for name, key in COSTS.items()}}
        for group in groups
    ]
    caption = "Medians over finished seeds. Seconds are wall-clock time, on whatever machine ran."
    return Table(f"{place}, cost", caption, rows, folded=True)


def improvement_table(place: str, groups: list[Group], key: str, name: str) -> Iterator[Table]:
    """Yield the probability of improvement between methods, where both have seeds enough.

    Args:
        place: The environment's title.
        groups: Each method's best on a task is compared.
        key: The score to compare: `return`, or a split, whose distance is better when lower.
        name: That score, in words.
    """
    sign = 1 if key == "return" else -1
    rows: list[dict[str, Cell]] = []
    for task in split(champions(groups), Group.env):
        merits = {group: [sign * value for value in group.scores(key)] for group in task}
        able = [
            group for group in task if len(merits[group]) >= COMPARISON_SEEDS and not group.is_smoke
        ]
        for first, second in itertools.combinations(able, 2):
            chance, p_value = improvement(merits[first], merits[second])
            if chance < 0.5:
                first, second, chance = second, first, 1 - chance
            rows.append(
                {
                    "Task": first.task,
                    "A": first.label,
                    "B": second.label,
                    "Seeds of A": len(merits[first]),
                    "Seeds of B": len(merits[second]),
                    "P(A beats B)": chance,
                    "p-value": p_value,
                }
            )
    caption = (
        f"The share of pairs of seeds in which A has the better {name}, ties as half, for each "
        f"method's best setting with at least {COMPARISON_SEEDS} seeds. The p-value is "
        "Mann–Whitney's, two-sided, and not corrected for the number of pairs."
    )
    if rows:
        title = f"{place}, probability of improvement"
        yield Table(title, caption, rows, folded=len(rows) >= _FOLDED_FROM_ROWS)


def whole(count: float | None) -> Cell:
    """Return a count as an integer, unless it is missing or infinite."""
    return round(count) if count is not None and math.isfinite(count) else count


def typical(group: Group, key: str) -> Cell:
    """Return the median of one of the finished seeds' counts."""
    return whole(median([run.counts[key] for run in group.finished]))


def _unlearned(group: Group) -> str:
    count = sum(run.learned_nothing for run in group.finished)
    return f"{count} of {len(group.finished)}" if count else ""


def _names(group: Group) -> dict[str, Cell]:
    names = {"Task": group.task, "Method": group.title, "Setting": group.setting}
    return {**names, "Seeds": group.seeds}
