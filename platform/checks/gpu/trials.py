"""What is tried with one method on one device. Each trial returns its finding."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from blockrl.algorithms.core import trainer
from blockrl.algorithms.core.cost import seconds_each
from blockrl.algorithms.core.method import Metrics
from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.problem import Problem, resolve_problem
from blockrl.algorithms.core.registry.methods import find_algorithm
from blockrl.algorithms.core.settings import PresetName
from blockrl.envs.common.findings import Finding
from blockrl.envs.common.tally import STEPS
from blockrl.platform.checks.conformance import DOT_POSITIONS, DOTS, LOCK
from blockrl.platform.checks.costs import Costs, in_words

_ITERATIONS = 2
_TOLERANCE, _ROUNDING = 0.05, 1e-3
"""Losses agree within this share plus this much. Adam makes a full step of a rounding error."""
_GRAPHED_UPDATES = 8
_COUNTS = ("_updates", "_batches")
_SMALL_BATCHES = {"minibatch": 4, "batch_size": 4}
"""So that a discrete method's `smoke` rounds are long enough to be replayed."""
_SHORT_ROUNDS = {"warmup_steps": 320, "epoch_steps": 96, "aligned_length": 16, "eval_every": 1000}
_SHORT_DISCRETE = {"n_d": 500, "epochs": 4, "iteration_episodes": 500, "eval_episodes": 32}
_TIMED_S = 1.0
_WITH_BLOCK = DOTS | {"kwargs": {"block": True}, "horizon": 32}
_GROUNDING = {
    **{"warmup_steps": 1280, "warmup_hold": 8, "aligned_frames": 2000, "replay_frames": 2000},
    **{"channels": 12, "pairs": 12, "lr": 1e-2, "hand_updates": 300, "grounding_updates": 20},
}


def compare_losses(name: str, device: str) -> Finding:
    """Train a few eager updates on the device and on the CPU, from the same random numbers."""
    losses = []
    for where in ("cpu", device):
        run = _run(_problem(name, "smoke", sac_updates=1, cuda_graphs=False), where)
        with _HostDraws():
            losses.append(_losses(run))
    return _agreement(losses[0], losses[1], "the CPU's")


def graphs(name: str, device: str) -> Finding:
    """Compare the losses of replayed updates with those of eager ones."""
    eager, graphed = (_graphed_run(name, device, cuda_graphs=on) for on in (False, True))
    with patch.object(trainer, "_DRAWN", 1):  # A graph draws one batch at a time.
        found = _agreement(_losses(eager), _losses(graphed), "eager updates'")
    arithmetic = graphed.trainer.arithmetic()
    for loss, cause in arithmetic.compiled.items():
        return Finding("error", f"no graph holds the updates of {loss}, since {cause}.")
    if not arithmetic.graphed:
        return Finding("ok", "it takes no gradient steps that a graph could hold.")
    text = f"with graphs of {', '.join(arithmetic.graphed)}, {found.text}"
    return Finding(found.level, text, "Set algo.cuda_graphs=false." * (found.level != "ok"))


def resume(name: str, device: str) -> Finding:
    """Train a twin, and a learner that is restored after an iteration. All must end alike."""
    return _repeatable(lambda: _graphed_run(name, device))[0]


def with_objects(name: str, device: str) -> Finding:
    """Do the same on a task with an object, which the method must find."""
    problem = _problem(name, "smoke", _GRAPHED_UPDATES, env=_WITH_BLOCK, **_GROUNDING)
    found, run = _repeatable(lambda: _run(problem, device))
    if (notes := run.workers.progress.notes)["objects"] != 1:
        return Finding("error", f"it finds {notes['objects']} objects, where there is one.")
    return replace(found, text=f"it finds the object, and {found.text}")


def speed(name: str, device: str) -> Finding:
    """Time the same updates at the paper's sizes, on the device and on one thread of the CPU."""
    problem = _problem(name, "paper")
    if on_gpu := device == "cuda":
        torch.cuda.reset_peak_memory_stats()
    ours, host = (_rates(PlainRun(problem, device=where)) for where in (device, "cpu"))
    rates = (f"{ours[unit]:,.1f} {unit} a second, beside {host[unit]:,.1f}" for unit in ours)
    text = f"{'; '.join(rates)}, eagerly on one thread of the CPU."
    if on_gpu:
        used, allowed = torch.cuda.max_memory_allocated(), Costs().footprint(problem).on_gpu
        text += f" Its tensors took {in_words(used)}, of an estimated {in_words(allowed)}."
    return Finding("ok", text)


OF_EVERY_METHOD = compare_losses, graphs, resume


class _HostDraws(TorchFunctionMode):
    """Draws on the CPU for every device, whose own generators give other numbers."""

    def __init__(self) -> None:
        super().__init__()
        self._generator = torch.Generator().manual_seed(0)

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not (own := (kwargs or {}).get("generator")):
            return function(*args, **(kwargs or {}))
        on_host = [arg.cpu() if isinstance(arg, torch.Tensor) else arg for arg in args]
        moved = {"generator": self._generator} | ({"device": "cpu"} if "device" in kwargs else {})
        drawn = function(*on_host, **(kwargs | moved))
        return args[0].copy_(drawn) if function.__name__.endswith("_") else drawn.to(own.device)


def _problem(
    name: str, preset: PresetName, updates: int = 0, env: Any = None, **settings: Any
) -> Problem:
    """Return a short run. With `updates`, every round of a goal method has so many."""
    fields = find_algorithm(name).settings().model_fields
    goal = (kind := find_algorithm(name).settings().kind) != "discrete"
    short = (_SHORT_ROUNDS if goal else _SHORT_DISCRETE) if preset == "paper" else {}
    counts = {key: updates for key in fields if goal and updates and key.endswith(_COUNTS)}
    given = {**short, **counts, "diagnostics_every": 0, "sac_from": 0, "compile": False, **settings}
    algo = {"name": name} | {key: value for key, value in given.items() if key in fields}
    env = env or {"goal": DOTS, "state_goal": DOT_POSITIONS, "discrete": LOCK}[kind]
    return resolve_problem(algo, env, preset=preset, stop={"iterations": 100})


def _run(problem: Problem, device: str) -> PlainRun:
    run = PlainRun(problem, device=device)
    run.trainer.updater.has_graphs = True  # In a rehearsal too.
    return run


def _graphed_run(name: str, device: str, **settings: Any) -> PlainRun:
    return _run(_problem(name, "smoke", _GRAPHED_UPDATES, **_SMALL_BATCHES, **settings), device)


def _repeatable(new_run: Callable[[], PlainRun]) -> tuple[Finding, PlainRun]:
    unbroken, twin, resumed = (new_run() for _ in range(3))
    for run in (unbroken, twin):
        run.step()
    resumed.restore(unbroken)
    for run in (unbroken, twin, resumed):
        run.step()
    first = unbroken.workers.snapshot().weights
    for what, run in (("a second run of one seed", twin), ("a resumed run", resumed)):
        second = run.workers.snapshot().weights
        if differing := [key for key in first if not np.array_equal(first[key], second[key])]:
            text = f"{what} leaves the first, in {differing[0]}."
            return Finding("error", text, "Runs will train, but not repeat bit for bit."), run
    return Finding("ok", "a second run and a resumed one end on the same bytes."), unbroken


def _losses(run: PlainRun) -> Metrics:
    rows = [run.step() for _ in range(_ITERATIONS)]
    return {
        f"{key} of iteration {row['iteration']}": value
        for row in rows
        for key, value in row.items()
        if key.startswith("loss/")
    }


def _agreement(expected: Metrics, found: Metrics, whose: str) -> Finding:
    gaps = {
        key: abs(found.get(key, math.inf) - value) / (abs(value) + _ROUNDING / _TOLERANCE)
        for key, value in expected.items()
    }
    worst = max(gaps, key=gaps.__getitem__)
    if gaps[worst] > _TOLERANCE:
        text = f"{worst} is {found.get(worst, math.nan):.4g}, and {whose} {expected[worst]:.4g}."
        return Finding("error", text, "Do not trust this device's results.")
    return Finding("ok", f"{len(gaps)} losses are within {gaps[worst]:.2%} of {whose}.")


def _rates(run: PlainRun) -> dict[str, float]:
    """Return each loss's updates a second. A method with no schedule is timed by the iteration."""
    if not run.method.schedule:
        run.step()
        return {"iterations": 1 / run.step()["time/learning_s"]}
    schedule = run.method.schedule(run.workers, run.workers.stop)
    schedule[STEPS].probe(1)
    updating = {unit: work for unit, work in schedule.items() if unit.endswith("updates")}
    return {u: 1 / seconds_each(u, work.probe, _TIMED_S) for u, work in updating.items()}
