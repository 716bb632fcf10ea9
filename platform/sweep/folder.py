"""A sweep's own files: `sweep.json`, `trials.csv` and `best.yaml`."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from blockrl.algorithms.core.state.format import FORMAT
from blockrl.envs.common.errors import InputError
from blockrl.platform.runs.files import (
    SWEEP_BEST,
    SWEEP_RECORD,
    SWEEP_TRIALS,
    csv_bytes,
    json_bytes,
    read_json,
    write_atomically,
)
from blockrl.platform.spec.keys import flatten, nest
from blockrl.platform.spec.resolve import Spec
from blockrl.platform.spec.sections import Sweeping
from blockrl.platform.spec.syntax import write_yaml
from blockrl.platform.sweep.plan import Plan, Trial
from blockrl.platform.sweep.search import Study
from blockrl.platform.sweep.selection import Outcome, select, task_of

Summary = dict[str, Any]


@dataclass
class SweepRecord:
    """`sweep.json`. Each trial's folder holds the rest."""

    name: str
    sweeping: Sweeping
    trials: list[Trial]
    stopped: list[str] = field(default_factory=list)
    """Trials that ASHA has stopped. A resume leaves them alone."""
    studies: list[Study] = field(default_factory=list)

    @classmethod
    def of(cls, plan: Plan) -> "SweepRecord":
        """Return that of a sweep that has yet to start."""
        return cls(plan.name, plan.sweeping, list(plan.trials), [], plan.studies)

    @classmethod
    def read(cls, folder: Path) -> "SweepRecord":
        """Return the record in a sweep's folder."""
        path = folder / SWEEP_RECORD
        stored = read_json(path)
        try:
            trials = [
                Trial(t["name"], dict(t["settings"]), t.get("study")) for t in stored["trials"]
            ]
            if any(Path(t.name).name != t.name or t.name in ("", "..") for t in trials):
                raise ValueError("a trial lies outside the sweep")
            sweeping, stopped = Sweeping(**stored["sweep"]), list(stored["stopped"])
            studies = [Study(**study) for study in stored.get("studies", [])]
            return cls(stored["name"], sweeping, trials, stopped, studies)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged: {error}.") from None

    def write(self, folder: Path) -> None:
        """Replace the record in a sweep's folder."""
        stored = {
            "name": self.name,
            "sweep": self.sweeping.model_dump(exclude={"tuned_by"}),
            "trials": [asdict(trial) for trial in self.trials],
            "stopped": self.stopped,
            "studies": [asdict(study) for study in self.studies],
        }
        write_atomically({folder / SWEEP_RECORD: json_bytes(stored)})

    def candidates(self, study: int) -> list[list[Trial]]:
        """Return the trials of each setting that a study has tried."""
        own, size = [t for t in self.trials if t.study == study], len(self.studies[study].repeats)
        return [own[first : first + size] for first in range(0, len(own), size)]

    def room(self, study: int) -> int:
        """Return how many more settings a study may try."""
        most = min(self.sweeping.trials or 0, self.studies[study].size())
        return max(int(most) - len(self.candidates(study)), 0)

    def unplanned(self) -> int:
        """Return how many trials the search has yet to choose."""
        return sum(self.room(n) * len(study.repeats) for n, study in enumerate(self.studies))

    def status(self, trial: Trial, summary: Summary) -> str:
        """Return a trial's status: its run's, or `stopped`."""
        stopped = trial.name in self.stopped and summary["status"] != "finished"
        return "stopped" if stopped else str(summary["status"])


def write_tables(
    folder: Path, record: SweepRecord, specs: dict[str, Spec], summaries: dict[str, Summary]
) -> list[dict[str, Any]]:
    """Write `trials.csv` and `best.yaml`, and return the choice for each task."""
    rows = [_row(record, trial, summaries[trial.name]) for trial in record.trials]
    settings = [key for trial in record.trials for key in trial.settings]
    rest = [key for row in rows for key in row if key not in ("learned", "error")]
    columns = list(dict.fromkeys(["trial", "status", *settings, *rest, "learned", "error"]))
    outcomes = {
        t.name: Outcome(specs[t.name].problem.algo.name, t.settings, summaries[t.name]["score"])
        for t in record.trials
    }
    groups = select(list(outcomes.values()))
    winners = [specs[next(n for n, o in outcomes.items() if _won(o, group))] for group in groups]
    best = {**_as_spec(winners, folder), "selection": {"groups": groups}}
    write_atomically(
        {
            folder / SWEEP_TRIALS: csv_bytes(rows, columns),
            folder / SWEEP_BEST: write_yaml(best).encode(),
        }
    )
    return groups


def _row(record: SweepRecord, trial: Trial, summary: Summary) -> dict[str, Any]:
    counts = {key: summary[key] for key in ("episodes", "env_steps", "wall_s")}
    scores = {f"score.{k}": v for k, v in summary["score"].items() if not isinstance(v, dict)}
    status = {"trial": trial.name, "status": record.status(trial, summary)}
    ending = {key: summary.get(key) for key in ("learned", "error")}
    return {**status, **trial.settings, **counts, **scores, **ending}


def _won(outcome: Outcome, group: dict[str, Any]) -> bool:
    same_task = task_of(outcome.algo, outcome.settings) == group["task"]
    tuned = {k: v for k, v in outcome.settings.items() if k.startswith("algo.")}
    return same_task and {**group["task"], **tuned} == {**group["task"], **group["best"]}


def _as_spec(winners: list[Spec], folder: Path) -> dict[str, Any]:
    """Return a spec of the winning settings: a run's for one task, a sweep's for several."""

    def text(path: Path) -> str:
        return str(path.relative_to(folder) if path.is_relative_to(folder) else path)

    cases = [flatten(spec.dump(text)) for spec in winners]
    for case, spec in zip(cases, winners, strict=True):
        if case.pop("seed") == case.get("env.instance") == spec.problem.seed:
            del case["env.instance"]  # Let it follow a new seed.
    if not cases:
        return {"format": FORMAT}
    common = {k: v for k, v in cases[0].items() if all(c.get(k, ...) == v for c in cases)}
    # In a grid a list is an axis, so a value that is a list stands inside one.
    grid = [
        {k: [v] if isinstance(v, list) else v for k, v in case.items() if k not in common}
        for case in cases
    ]
    return {**nest(common), **({"grid": grid} if len(cases) > 1 else {})}
