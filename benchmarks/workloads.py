"""Runs and trainers that several benchmarks time."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from timing import Work
from torch import Tensor

from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.problem import Problem, resolve_problem
from blockrl.algorithms.core.settings import PresetName
from blockrl.algorithms.goal.control.controller import SACController
from blockrl.algorithms.goal.trainer import GoalTrainer
from blockrl.algorithms.pasf.parts import VAERepresentation

HELD, HORIZON, AXES = 6000, 50, 3
"""The steps in a SAC peer's buffer, and the shape of their episodes."""
STEADY_PASF = {
    "early_epochs": 0,
    "aligned_epochs": 0,
    "sac_from": 0,
    "skew_from": 0,
    "eval_every": 1_000_000,
    "diagnostics_every": 0,
}
"""Makes every epoch one of the later kind, with no scoring."""


def problem(
    algo: str,
    env: str,
    preset: PresetName = "cpu",
    env_settings: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Problem:
    """Return a method's problem at seed 0, with `settings` on top of the preset."""
    return resolve_problem(
        {"name": algo, **settings}, {"name": env, **(env_settings or {})}, preset=preset
    )


def filled_run(pasf: Problem, steps: int, device: str = "cpu") -> PlainRun:
    """Return a PA-SF run that holds `steps` of noise a domain. It needs no renderer."""
    run, rng = PlainRun(pasf, device=device), np.random.default_rng(0)
    horizon, axes = run.workers.task_spec.horizon, len(run.workers.task_spec.action_low)
    count = steps // horizon

    def episodes(domain: int, count: int, aligned: bool) -> dict[str, Any]:
        shape = run.workers.task_spec.layout.frame_shape
        frames = rng.integers(256, size=(horizon + 1, *shape), dtype=np.uint8)
        return {
            "domain": domain,
            "aligned": aligned,
            "frames": np.broadcast_to(frames, (count, *frames.shape)),
            "goals": np.broadcast_to(frames[-1], (count, *shape)),
            "lengths": np.full(count, horizon),
            "actions": rng.uniform(-1, 1, (count, horizon, axes)).astype(np.float32),
        }

    domains = range(len(run.workers.task_spec.domains["train"]))
    run.workers.learn(GoalTrainer.store, [episodes(domain, 1, True) for domain in domains])
    run.workers.learn(GoalTrainer.store, [episodes(domain, count - 1, False) for domain in domains])
    return run


def updating(run: PlainRun, network: str, count: int) -> Work:
    """Return the work of `count` updates of PA-SF's `sac` or `vae`."""
    fit = {"sac": SACController.fit_sac, "vae": VAERepresentation.fit_vae}[network]

    def update() -> int:
        run.workers.learn(fit, count)
        return count

    return update


def check_size(peer: str, weights: Iterable[Tensor], ours: int) -> None:
    """Refuse a peer whose networks are not the size of ours."""
    if (theirs := sum(math.prod(tensor.shape) for tensor in weights)) != ours:
        raise RuntimeError(
            f"{peer} built {theirs} weights, and blockrl has {ours}, so a comparison would be "
            "unfair. The peer's defaults may have changed: install the versions in constraints.txt."
        )
