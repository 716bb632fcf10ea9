"""Results on stdout."""

import sys
from collections.abc import Iterator
from typing import Any

from blockrl.platform.runs.addresses import resume_command
from blockrl.platform.runs.folder import RunFolder
from blockrl.platform.runs.storage import Storage
from blockrl.platform.spec.keys import leaves
from blockrl.platform.sweep.folder import SweepRecord
from blockrl.platform.sweep.launch import SweepResult
from blockrl.platform.sweep.plan import Plan, varied_keys

_LISTED, _VALUES = 12, 8


def print_run(storage: Storage) -> None:
    """Print a run's counts and score."""
    with storage.reading() as path:
        summary = RunFolder(path).read_summary()
    counts = {key: summary[key] for key in ("episodes", "env_steps", "wall_s")}
    score = {key: value for key, value in summary["score"].items() if not isinstance(value, dict)}
    # These go by split, where there are domains.
    rates = {key: summary["score"].get(key, {}) for key in ("success", "benchmark")}
    print_values({"run": storage.address, **counts, **score, **rates})


def print_sweep(storage: Storage, result: SweepResult) -> None:
    """Print how a sweep ended, and its choices. Exit with 1 if a trial failed."""
    print(f"sweep   {storage.address}")
    print(f"trials  {', '.join(f'{count} {status}' for status, count in result.statuses.items())}")
    for line in choices(result.groups):
        print(line)
    if result.unlearned:
        name, verdict = next(iter(result.unlearned.items()))
        count = f"{len(result.unlearned)} of {result.statuses.total()} trials learned nothing"
        print(f"warning: {count}; trials.csv says which. {name}: {verdict}", file=sys.stderr)
    if result.failures:
        print(
            f"See trials.csv. To try those that failed again: {resume_command(storage)}",
            file=sys.stderr,
        )
        sys.exit(1)


def print_trials(plan: Plan) -> None:
    """Print a few trials by name, or else the values of each key in which they differ."""
    if len(plan.trials) <= _LISTED:
        for trial in plan.trials:
            print(f"{trial.name}  {pairs(trial.settings)}")
    else:
        points = [trial.settings for trial in plan.trials]
        width = max(map(len, keys := varied_keys(points)), default=0) + 2
        for key in keys:
            values = list(dict.fromkeys(str(point[key]) for point in points if key in point))
            more = f", … {len(values):,} in all" * (len(values) > _VALUES)
            print(f"{key:<{width}}{', '.join(values[:_VALUES])}{more}")
    later = SweepRecord.of(plan).unplanned()
    chosen = f", and {later:,} that Optuna will choose" * bool(later)
    print(f"{len(plan.trials):,} trials{chosen}", flush=True)


def choices(groups: list[dict[str, Any]], *, always: bool = False) -> Iterator[str]:
    """Yield the best settings of each task that had a choice, or `always`."""
    for group in groups:
        if group["best"] or always:
            figure = "infinite" if group["value"] is None else _shown(group["value"])
            yield f"best    {pairs(group['task'])}: {pairs(group['best']) or 'its one setting'}"
            yield f"        {figure} over {group['seeds']} seeds, by the {group['rule']}"


def print_values(values: dict[str, Any]) -> None:
    """Print nested values, a line each."""
    lines = dict(leaves(values))
    width = max(map(len, lines)) + 2
    for key, value in lines.items():
        print(f"{key:<{width}}{_shown(value)}")


def print_table(heading: str, rows: dict[str, dict[str, Any]]) -> None:
    """Print a line for each row's name and values, under their names."""
    lines = [[heading, *next(iter(rows.values()))]]
    lines += [[name, *map(_shown, values.values())] for name, values in rows.items()]
    width = max(len(name) for name, *_ in lines) + 2
    for name, *cells in lines:
        print(f"{name:<{width}}{''.join(f'{cell:<12}' for cell in cells)}".rstrip())


def pairs(values: dict[str, Any]) -> str:
    """Return settings as they are typed."""
    return " ".join(f"{key}={value}" for key, value in values.items())


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1000 else f"{value:.0f}"
    return "none" if value is None else str(value)
