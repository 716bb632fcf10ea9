"""From runs to a report's sections."""

from collections.abc import Iterator

from blockrl.platform.report.blocks import Cell, Section, Table
from blockrl.platform.report.data.groups import Group, shown, split
from blockrl.platform.report.data.records import Record
from blockrl.platform.report.sections.aggregate import aggregate_blocks
from blockrl.platform.report.sections.comparisons import COSTS, whole
from blockrl.platform.report.sections.discrete import discrete_blocks
from blockrl.platform.report.sections.goal import goal_blocks
from blockrl.platform.report.sections.state_goal import state_goal_blocks

_PLACES = {
    "lock": "Combination lock",
    "lava": "Lava crossing",
    "reach": "Reach",
    "door": "Door",
    "push": "Push",
    "push-two": "Push two",
    "pickup": "Pickup",
}
_BLOCKS = {"goal": goal_blocks, "state_goal": state_goal_blocks, "discrete": discrete_blocks}
_FOLDED_FROM_ROWS = 12


def sections(records: list[Record], groups: list[Group]) -> list[Section]:
    """Return what needs attention, a section for each environment, and every run."""
    results = [_results(same) for same in split(groups, lambda g: (g.settings["env.name"], g.kind))]
    for group in groups:
        counted = {run.seed: run for run in group.runs}
        for run in group.members:
            note = f"Not counted: {counted[run.seed].name} has the same settings and seed."
            if counted[run.seed] is not run and note not in run.notes:
                run.notes.append(note)
    everything = [_runs_table(records), *_settings_table(groups)]
    if across := list(aggregate_blocks(groups)):
        results.insert(0, Section("Across tasks", across))
    return [*_problems(records), *results, Section("Runs and settings", list(everything))]


def _place(group: Group) -> str:
    name = group.settings["env.name"]
    return _PLACES.get(name, name)


def _results(groups: list[Group]) -> Section:
    blocks = _BLOCKS[groups[0].kind]
    return Section(_place(groups[0]), list(blocks(_place(groups[0]), groups)))


def _problems(records: list[Record]) -> Iterator[Section]:
    rows: list[dict[str, Cell]] = [
        {"Run": run.name, "Status": run.status, "Cause": " ".join(run.notes)}
        for run in sorted(records, key=lambda run: run.status not in ("failed", "unreadable"))
        if run.notes or not run.score
    ]
    caption = (
        "Only finished runs enter a score. A run that was killed still says that it is running."
    )
    if rows:
        table = Table("Unfinished runs and warnings", caption, rows, len(rows) >= _FOLDED_FROM_ROWS)
        yield Section("Needs attention", [table])


def _runs_table(records: list[Record]) -> Table:
    rows: list[dict[str, Cell]] = [
        {
            "Run": run.name,
            "Status": run.status,
            "Method": run.settings.get("algo.name"),
            "Environment": run.settings.get("env.name"),
            "Seed": None if run.seed is None else shown(run.seed),
            **{
                key: run.score.get(key.lower()) for key in ("Return", "Train", "Validation", "Test")
            },
            **{name: whole(run.counts.get(key)) for name, key in COSTS.items()},
            "Version": run.version,
        }
        for run in records
    ]
    return Table("All runs", "Each run's own score and cost.", rows, folded=True)


def _settings_table(groups: list[Group]) -> Iterator[Table]:
    rows: list[dict[str, Cell]] = [
        {
            "Environment": _place(group),
            "Task": group.task,
            "Method": group.label,
            "Seeds": " ".join(str(run.seed) for run in group.runs),
            "Settings": " ".join(f"{key}={value}" for key, value in group.settings.items()),
        }
        for group in groups
    ]
    if rows:
        caption = "Runs are averaged only if they agree in all of these."
        yield Table("All settings", caption, rows, folded=True)
