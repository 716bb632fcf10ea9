"""What is tried with one method on one device. Each trial returns its finding."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from blockrl.algorithms.core.method import Metrics
from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.problem import Problem, resolve_problem
from blockrl.algorithms.core.registry.methods import find_algorithm
from blockrl.algorithms.core.settings import PresetName
from blockrl.envs.common.findings import Finding
from blockrl.platform.checks.conformance import DOTS, LOCK

_ITERATIONS = 2
_TOLERANCE, _ROUNDING = 0.05, 1e-3
"""Losses agree within this share plus this much. Adam makes a full step of a rounding error."""
_GRAPHED_UPDATES = 8
_TIMED_UPDATES = {"cpu": 8, "cuda": 200}
_COUNTS = ("_updates", "_batches")
_SHORT_ROUNDS = {"warmup_steps": 320, "epoch_steps": 96, "aligned_length": 16, "eval_every": 1000}
_SHORT_DISCRETE = {"n_d": 200, "epochs": 4, "iteration_episodes": 200, "eval_episodes": 32}


def compare_losses(name: str, device: str) -> Finding:
    """Train a few updates on the device and on the CPU, from the same random numbers."""
    losses = []
    for where in ("cpu", device):
        # For longer rounds of SAC, a CPU draws several batches at once.
        run = PlainRun(_problem(name, "smoke", sac_updates=1), device=where)
        with _HostDraws(), torch.backends.cudnn.flags(True, deterministic=True, allow_tf32=False):
            losses.append(_losses(run))
    return _agreement(losses[0], losses[1], "the CPU's")


def resume(name: str, device: str) -> Finding:
    """Save after an iteration, restore into a new learner, and train both on."""
    unbroken, resumed = (PlainRun(_problem(name, "smoke"), device=device) for _ in range(2))
    unbroken.step()
    resumed.restore(unbroken)
    for run in (unbroken, resumed):
        run.step()
    first, second = (run.workers.snapshot().weights for run in (unbroken, resumed))
    if differing := [key for key in first if not np.array_equal(first[key], second[key])]:
        text = f"a resumed run leaves the unbroken one, in {differing[0]}."
        return Finding("error", text, "Runs will train, but not repeat bit for bit.")
    return Finding("ok", "a resumed run ends on the same bytes.")


def speed(name: str, device: str) -> Finding:
    """Time the learner with the paper's networks and batches, after an untimed iteration."""
    ours, host = _rate(name, device), _rate(name, "cpu")
    return Finding(
        "ok", f"{ours:,.1f} updates a second, beside {host:,.1f} on one thread of the CPU."
    )


def graphs(name: str, device: str) -> Finding:
    """Capture the CUDA graphs, compare their losses with plain updates', and time them."""
    plain, graphed = (
        _losses(PlainRun(_problem(name, "smoke", _GRAPHED_UPDATES, cuda_graphs=on), device=device))
        for on in (False, True)
    )
    found = _agreement(plain, graphed, "plain updates'")
    rate = _rate(name, device, cuda_graphs=True)
    text = f"with CUDA graphs, {rate:,.1f} updates a second, and {found.text}"
    return Finding(found.level, text, "Leave algo.cuda_graphs off." * (found.level != "ok"))


def trials_of(name: str) -> list[Callable[[str, str], Finding]]:
    """Return a method's trials. A failed capture spoils its process, so that comes last."""
    graphed = "cuda_graphs" in find_algorithm(name).settings().model_fields
    return [compare_losses, resume, speed, *([graphs] if graphed else [])]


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


def _problem(name: str, preset: PresetName, updates: int = 0, **settings: Any) -> Problem:
    """Return a short run. With `updates`, every round of a goal method has so many."""
    fields = find_algorithm(name).settings().model_fields
    goal = find_algorithm(name).settings().kind == "goal"
    short = (_SHORT_ROUNDS if goal else _SHORT_DISCRETE) if preset == "paper" else {}
    counts = {key: updates for key in fields if goal and updates and key.endswith(_COUNTS)}
    given = {**short, **counts, "diagnostics_every": 0, "sac_from": 0, **settings}
    algo = {"name": name} | {key: value for key, value in given.items() if key in fields}
    return resolve_problem(algo, DOTS if goal else LOCK, preset=preset, stop={"iterations": 100})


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


def _rate(name: str, device: str, **settings: Any) -> float:
    run = PlainRun(_problem(name, "paper", _TIMED_UPDATES[device], **settings), device=device)
    run.step()
    before = run.trainer.updates
    seconds = run.step()["time/learning_s"]
    return (run.trainer.updates - before) / seconds
