"""Eight seeds as one stack, beside the same eight one after another."""

from functools import partial
from typing import Any

import torch
from against_release import RELEASE, timed
from timing import Row, Rows, compare, device_clock

from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.problem import resolve_problem
from blockrl.algorithms.core.stacking import in_lockstep

_SEEDS = list(range(8))
_JOBS: dict[str, dict[str, Any]] = {
    "seeds": {"algo": {"name": "tasid", "n_d": 1000}, "env": {"name": "lock", "horizon": 5}},
    "seeds/ppo": {"algo": {"name": "ppo"}, "env": {"name": "lock", "horizon": 5}, "iterations": 3},
}


def seeds() -> Rows:
    """Compare points of the papers' grids. A GPU is used if there is one."""
    rows: Rows = {}
    device = "cuda" if torch.cuda.is_available() else "cpu"
    for name, job in _JOBS.items():
        stacked, alone = (partial(_train, job, device, stack) for stack in (True, False))
        rows[name] = row = compare(
            stacked, {"one at a time": alone}, "runs", device_clock(device), 3
        )
        if device == "cpu":
            runs = timed(job | {"preset": "paper", "seeds": _SEEDS}, release=True)
            seconds = sum(sum(stage.values()) for run in runs for stage in run["stages"])
            unit = f"runs a CPU second, beside one at a time in release {RELEASE}"
            rows[f"{name}/release"] = Row(row.ours, len(runs) / seconds, unit)
    return rows


def _train(job: dict[str, Any], device: str, stack: bool) -> int:
    problems = [resolve_problem(job["algo"], job["env"], preset="paper", seed=s) for s in _SEEDS]
    runs = [PlainRun(problem, device=device) for problem in problems]
    last = job.get("iterations")
    while steps := [r.step for r in runs if not r.done and r.workers.progress.iteration != last]:
        in_lockstep(steps) if stack else [step() for step in steps]
    return len([run.method.final_score(run.workers) for run in runs])
