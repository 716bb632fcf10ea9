"""Gradient steps, beside the machine's matrix-multiply rate, torch alone and autograd."""

import os
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from timing import Row, Rows, Work, compare, median_rates, repeated, short
from torch.utils.flop_counter import FlopCounterMode
from workloads import filled_run, problem, updating

from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.discrete.descent import Descent
from blockrl.algorithms.goal.networks import mlp
from blockrl.algorithms.kernels.library import SWITCH
from blockrl.algorithms.ppo.losses import Coefficients, Targets, ppo_losses, table_slope

_SIDE = 1024
_GIGA = 1e9
_UPDATES: dict[Any, dict[str, int]] = {
    "paper": {"sac": 10, "vae": 25},
    "cpu": {"sac": 150, "vae": 80},
}
_on_torch = patch.dict(os.environ, {SWITCH: "0"})


def matmul() -> Rows:
    """Compare the useful arithmetic of whole updates with that of one float32 product."""
    left, right, product = torch.rand(3, _SIDE, _SIDE)

    def multiply() -> float:
        torch.mm(left, right, out=product)
        return 2 * _SIDE**3 / _GIGA

    contenders = {"product": repeated(multiply, 8)}
    for preset in ("paper", "cpu"):
        run = filled_run(problem("pasf", "reach", preset), 2000)
        for network, count in _UPDATES[preset].items():
            contenders[f"{network}/{preset}"] = _arithmetic(run, network, count)
    rates = median_rates(contenders)
    limit, unit = rates.pop("product"), "GFLOP a CPU second, beside one large product"
    return {f"matmul/{name}": Row(rate, limit, unit) for name, rate in rates.items()}


def kernels() -> Rows:
    """Compare updates on the C kernels with those that torch carries out alone."""
    rows = {}
    for preset, counts in _UPDATES.items():
        run = filled_run(problem("pasf", "reach", preset), 2000)
        for network, count in counts.items():
            ours = updating(run, network, count)
            rows[f"kernels/{network}/{preset}"] = compare(
                ours, {"torch": _on_torch(ours)}, "updates"
            )
    return rows


def backward() -> Rows:
    """Compare PPO's hand-written gradient step with autograd's and torch's fused Adam."""
    trainer: Any = PlainRun(problem("ppo", "lock", "paper")).trainer
    networks, settings, actions = trainer.networks, trainer.settings, trainer.policy.actions
    observations = torch.randn(settings.minibatch, *trainer.policy.preprocessor.shape)
    chosen = torch.eye(actions)[:, torch.randint(actions, (settings.minibatch,))]
    targets = Targets(chosen, *torch.rand(3, settings.minibatch))
    weights = Coefficients(settings.clip, settings.value_weight, settings.entropy)
    rows, table = networks.rows(observations), torch.vstack(targets).numpy()
    descent = Descent(trainer, networks.adam, networks.shape, rows, table, table_slope, weights)

    def by_hand() -> int:
        descent.take_steps([np.arange(settings.minibatch)] * 2000, settings.minibatch)
        return 2000

    sizes = (observations.shape[1], [settings.hidden] * 2)
    actor, critic = mlp(*sizes, actions), mlp(*sizes, 1)
    parameters = [*actor.parameters(), *critic.parameters()]
    adam = torch.optim.Adam(parameters, settings.learning_rate, fused=True)

    def by_autograd() -> int:
        adam.zero_grad()
        terms = ppo_losses(actor(observations).T, critic(observations)[:, 0], targets, weights)
        terms["total"].backward()
        torch.nn.utils.clip_grad_norm_(parameters, settings.gradient_clip, foreach=True)
        adam.step()
        return 1

    peers = {"autograd": repeated(by_autograd, 200)}
    return {"backward": compare(by_hand, peers, "updates")}


def _arithmetic(run: PlainRun, network: str, count: int) -> Work:
    """Return updates that count as the GFLOP of their products and convolutions."""
    with _on_torch, FlopCounterMode(display=False) as counter:
        updating(run, network, 1)()
    each, update = counter.get_total_flops() / _GIGA, updating(run, network, count)
    print(f"  {network}: {short(each)} GFLOP an update")
    return lambda: each * update()
