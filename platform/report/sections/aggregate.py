"""Methods compared across tasks, after Agarwal et al. (2021)."""

import itertools
from collections.abc import Iterator

from matplotlib.figure import Figure

from blockrl.platform.report import style
from blockrl.platform.report.blocks import Block, Cell, Chart, Table
from blockrl.platform.report.data.estimates import Estimate, stratified_improvement, stratified_iqm
from blockrl.platform.report.data.groups import Group, Key, champions, split
from blockrl.platform.report.data.records import Record

Scores = dict[Key, list[float]]
"""A method's normalised score on each seed, by task."""

_SCALES = {
    "Goal tasks": "A run's score is the share of doing nothing's distance that it removes, in the "
    "test domains.",
    "Tasks with state goals": "A run's score is the share of doing nothing's distance that it "
    "removes.",
    "Discrete tasks": "A run's score is its return, with random play at 0 and the robust policy "
    "at 1. On your own target, 1 is the least that the simulator promises that policy.",
}
_KINDS = dict(zip(("goal", "state_goal", "discrete"), _SCALES, strict=True))
_BOOTSTRAP = (
    "Intervals are 95% percentile bootstraps that resample the seeds within each task. On few "
    "seeds they are too narrow, and a task with one seed adds nothing to them."
)


def aggregate_blocks(groups: list[Group]) -> Iterator[Block]:
    """Yield the comparisons of each kind of task, where a method has run on two tasks or more."""
    trained = [group for group in champions(groups) if not group.is_smoke]
    for same in split(trained, lambda group: group.kind):
        kind = _KINDS[same[0].kind]
        scores: dict[str, Scores] = {}
        methods: dict[str, str] = {}
        presets = len({group.settings["preset"] for group in same}) > 1
        for group in same:
            name = group.shown_method + f" [{group.settings['preset']}]" * presets
            if values := [v for run in group.finished if (v := _normalised(run)) is not None]:
                scores.setdefault(name, {})[group.env()], methods[name] = values, group.method
        if tasks := _shared_tasks(scores):
            covered = {name: own for name, own in scores.items() if tasks <= own.keys()}
            yield from _iqm(kind, covered, tasks, methods)
        yield from _improvements(kind, scores)


def _normalised(run: Record) -> float | None:
    score = run.score
    high: float | None
    if "do_nothing" in score:
        found, low, high = score.get("test", score.get("train")), score["do_nothing"], 0.0
    else:
        found, low = score.get("return"), score.get("random")
        high = score.get("robust_return") or score.get("simulator_robust_value")
    if found is None or low is None or high is None or high == low:
        return None
    return (found - low) / (high - low)


def _shared_tasks(scores: dict[str, Scores]) -> set[Key]:
    """Return the tasks on which the most methods × tasks can be compared, if two or more."""
    pairs = itertools.combinations_with_replacement(scores.values(), 2)
    sets = [shared for a, b in pairs if len(shared := a.keys() & b.keys()) > 1]

    def worth(tasks: set[Key]) -> tuple[bool, int]:
        count = sum(tasks <= own.keys() for own in scores.values())
        return count > 1, count * len(tasks)

    return max(sets, key=worth, default=set())


def _iqm(
    kind: str, scores: dict[str, Scores], tasks: set[Key], methods: dict[str, str]
) -> Iterator[Block]:
    strata = {name: [own[task] for task in own if task in tasks] for name, own in scores.items()}
    found = {name: stratified_iqm(values) for name, values in strata.items()}
    places = sorted({str(dict(task)["env.name"]) for task in tasks})
    caption = (
        f"{_SCALES[kind]} Higher is better. The interquartile mean is over all seeds of "
        f"{len(tasks)} tasks ({', '.join(places)}), which weigh alike, for the methods that have "
        f"run on all of them. {_BOOTSTRAP}"
    )
    rows: list[dict[str, Cell]] = [
        {"Method": name, "Tasks": len(tasks), "Runs": sum(map(len, strata[name])), "IQM": estimate}
        for name, estimate in found.items()
    ]

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        for row, (estimate, colour) in enumerate(
            zip(found.values(), style.colours(map(methods.get, found)), strict=True)
        ):
            axes.barh(
                row, estimate.high - estimate.low, 0.55, estimate.low, color=colour, alpha=0.7
            )
            axes.plot([estimate.value] * 2, [row - 0.33, row + 0.33], color=style.INK, lw=1.2)
        axes.set_yticks(range(len(rows)), [f"{row['Method']} (n={row['Runs']})" for row in rows])
        axes.set(xlabel="IQM of the normalised score", ylim=(len(rows) - 0.4, -0.6))
        axes.use_sticky_edges = False
        axes.update_datalim([(0, 0), (1, 0)])
        axes.autoscale(axis="x")
        axes.grid(False, axis="y")

    title = f"{kind}, interquartile mean"
    yield Chart(title, caption, draw, (style.COLUMN, 0.8 + 0.25 * len(rows)))
    yield Table(f"{title} by method", caption, rows)


def _improvements(kind: str, scores: dict[str, Scores]) -> Iterator[Table]:
    rows: list[dict[str, Cell]] = []
    for first, second in itertools.combinations(scores, 2):
        if len(tasks := [task for task in scores[first] if task in scores[second]]) > 1:
            chance = stratified_improvement(
                *([scores[n][t] for t in tasks] for n in (first, second))
            )
            if chance.value < 0.5:
                first, second = second, first
                chance = Estimate(
                    1 - chance.value, 1 - chance.high, 1 - chance.low, symmetric=False
                )
            rows.append({"A": first, "B": second, "Tasks": len(tasks), "P(A beats B)": chance})
    caption = (
        "The chance that a run of A beats a run of B on a task drawn from those that both have "
        f"run, ties as half. {_BOOTSTRAP}"
    )
    if rows:
        yield Table(f"{kind}, probability of improvement across tasks", caption, rows)
