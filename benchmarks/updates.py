"""How near the VAE's and SAC's updates come to the machine's matrix-multiply rate."""

from typing import Any

import torch
from timing import Row, Rows, Work, compare, median_rates, repeated, short
from torch.utils.flop_counter import FlopCounterMode
from workloads import filled_run, problem, updating

from blockrl.algorithms.core.plain import PlainRun

_SIDE = 1024
_GIGA = 1e9
_UPDATES = {"paper": {"sac": 8, "vae": 15}, "cpu": {"sac": 80, "vae": 25}}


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
            contenders[f"{network}/{preset}"] = _arithmetic(run, f"fit_{network}", count)
    rates = median_rates(contenders)
    limit, unit = rates.pop("product"), "GFLOP a CPU second, beside one large product"
    return {f"matmul/{name}": Row(rate, limit, unit) for name, rate in rates.items()}


def compiled() -> Rows:
    """Compare updates whose losses go through `torch.compile` with plain ones, at `cpu` size."""
    plain, traced = (filled_run(problem("pasf", "reach"), 2000) for _ in range(2))
    rows = {}
    for network, count in _UPDATES["cpu"].items():
        module: Any = getattr(traced.trainer, network)
        module.loss = torch.compile(module.loss, dynamic=False)
        ours, peer = (updating(run, f"fit_{network}", count) for run in (traced, plain))
        rows[f"compiled/{network}"] = compare(ours, {"no compiler": peer}, "updates")
    return rows


def _arithmetic(run: PlainRun, method: str, count: int) -> Work:
    """Return updates that count as the GFLOP of their products and convolutions."""
    with FlopCounterMode(display=False) as counter:
        updating(run, method, 1)()
    each, update = counter.get_total_flops() / _GIGA, updating(run, method, count)
    print(f"  {method}: {short(each)} GFLOP an update")
    return lambda: each * update()
