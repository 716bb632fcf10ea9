"""Compiled gradient steps, beside eager ones and the machine's matrix-multiply rate."""

from functools import partial
from typing import Any

import torch
from timing import Row, Rows, Work, compare, median_rates, repeated, short
from torch.utils.flop_counter import FlopCounterMode
from workloads import filled_run, problem, updating

_SIDE = 1024
_GIGA = 1e9
_UPDATES: dict[Any, dict[str, int]] = {
    "paper": {"sac": 40, "vae": 100},
    "cpu": {"sac": 800, "vae": 300},
}


def matmul() -> Rows:
    """Compare the useful arithmetic of whole updates with that of one float32 product."""
    left, right, product = torch.rand(3, _SIDE, _SIDE)

    def multiply() -> float:
        torch.mm(left, right, out=product)
        return 2 * _SIDE**3 / _GIGA

    contenders = {"product": repeated(multiply, 8)}
    for preset, counts in _UPDATES.items():
        for network, count in counts.items():
            one_update = _updates(preset, network, 1, compile=False)
            with FlopCounterMode(display=False) as counter:
                one_update()
            each = counter.get_total_flops() / _GIGA
            print(f"  {network}/{preset}: {short(each)} GFLOP an update")
            work = _updates(preset, network, count, compile=True)
            contenders[f"{network}/{preset}"] = partial(
                lambda each, work: each * work(), each, work
            )
    rates = median_rates(contenders)
    limit, unit = rates.pop("product"), "GFLOP a CPU second, beside one large product"
    return {f"matmul/{name}": Row(rate, limit, unit) for name, rate in rates.items()}


def compiled() -> Rows:
    """Compare PA-SF's updates with `algo.compile` on and off."""
    rows = {}
    for preset, counts in _UPDATES.items():
        for network, count in counts.items():
            ours, eager = (_updates(preset, network, count, compile=on) for on in (True, False))
            rows[f"compiled/{network}/{preset}"] = compare(
                ours, {"eager": eager}, "updates", repeats=3
            )
    return rows


def _updates(preset: Any, network: str, count: int, **settings: Any) -> Work:
    return updating(filled_run(problem("pasf", "reach", preset, **settings), 2000), network, count)
