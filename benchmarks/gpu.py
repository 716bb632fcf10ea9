"""The table of docs/gpus.md, a row as soon as it is known. It needs no Ray."""

import argparse
import multiprocessing
import os
import time
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from dataclasses import replace
from functools import cache
from itertools import repeat
from sys import stderr
from typing import Any

import torch
from timing import OURS, device_clock, median_rates, short
from workloads import HELD, filled_run, problem, updating

from blockrl.algorithms.core.plain import PlainRun, RolloutWorker
from blockrl.algorithms.core.policy import Arrays, Snapshot
from blockrl.algorithms.core.problem import resolve_problem
from blockrl.algorithms.core.registry.methods import find_algorithm
from blockrl.algorithms.core.settings import GPU_STACK, Stop
from blockrl.algorithms.core.updates.lockstep import in_lockstep
from blockrl.envs.common.errors import InputError
from blockrl.platform.checks.conformance import DOTS
from blockrl.platform.console.display import terminal

Row = tuple[str, str, str]
"""What is measured, its target, and the figure."""

_PAPER_S = 300.0
_MOST_RUNNERS = 12


def sac(device: str) -> Iterator[Row]:
    """Time SAC's updates, each with its draw, in rounds of a run's own length."""
    from off_policy import baselines

    algo = {"name": "pasf", "hidden": (256, 256), "sac_batch": 256}
    pasf = resolve_problem(algo, DOTS | {"horizon": 50}, preset="paper")
    run: Any = _with_graphs(filled_run(pasf, HELD // 3, device))
    networks = run.trainer.controller.sac.actor, run.trainer.controller.sac.critic
    weights = sum(tensor.numel() for network in networks for tensor in network.parameters())
    count = 1500 if device == "cuda" else 30
    peer = baselines(pasf.algo, weights, device, count // 10, len(run.workers.task_spec.action_low))
    rates = median_rates({OURS: updating(run, "sac", count), "peer": peer}, device_clock(device), 5)
    what = "SAC updates, 256×256 and batch 256, against Stable-Baselines3"
    yield what, "10×", f"{short(rates[OURS] / rates['peer'])}×"
    yield "The same, a second", "1,500", short(rates[OURS])


def stack(device: str) -> Iterator[Row]:
    """Time whole iterations of PPO, sampling included, over seeds and rates."""
    count, episodes = (GPU_STACK, 1000) if device == "cuda" else (4, 10)
    sizes = {"iteration_episodes": episodes, "eval_episodes": 1, "compile": False}
    problems = (
        replace(problem("ppo", "lock", "paper", {"horizon": 10}, lr=1e-5 * n, **sizes), seed=n)
        for n in range(1, count + 1)
    )
    runs = [_with_graphs(PlainRun(each, device=device)) for each in problems]
    contenders = {
        "stack": lambda: len(in_lockstep([run.step for run in runs])),
        "alone": lambda: len([run.step() for run in runs[:2]]),
    }
    rates = median_rates(contenders, device_clock(device), 2)
    what = f"{count} PPO trials in a stack, against one after another"
    yield what, "20×", f"{short(rates['stack'] / rates['alone'])}×"


def paper(device: str) -> Iterator[Row]:
    """Time a whole run with its final score. Its runners are plain processes."""
    what, target = "`pasf reach preset=paper`, with CPU runners", "under 300 s"
    pasf, started = _reach(device), time.monotonic()
    try:
        pasf.env.check_machine()
    except InputError as error:
        yield what, target, f"not measured: {error}"
        return
    runners = min(max((os.cpu_count() or 1) - 2, 1), _MOST_RUNNERS)
    with ProcessPoolExecutor(runners, multiprocessing.get_context("spawn")) as pool:

        def run_requests(snapshot: Snapshot, requests: Sequence[Any]) -> list[Arrays]:
            return list(pool.map(_serve, repeat(device), repeat(snapshot), requests))

        run = _with_graphs(PlainRun(pasf, device=device, run_requests=run_requests))
        while not run.done and time.monotonic() - started < _PAPER_S:
            run.step()
        if not run.done:
            yield what, target, f"cut short at {run.workers.progress.share_done(pasf.stop):.0%}"
            return
        score = run.finish()
    figure = f"{time.monotonic() - started:.0f} s on {runners} runners"
    yield what, target, f"{figure}, to a test distance of {score['test']:.3f}"


def _reach(device: str) -> Any:
    pasf = problem("pasf", "reach", "paper" if device == "cuda" else "smoke", diagnostics_every=0)
    return pasf if device == "cuda" else replace(pasf, stop=Stop(iterations=2))


@cache
def _runner(device: str) -> RolloutWorker:
    (pasf := _reach(device)).env.check_machine()
    return RolloutWorker(find_algorithm("pasf").method(), pasf.algo, pasf.env.build())


def _serve(device: str, snapshot: Snapshot, request: Any) -> Arrays:
    return _runner(device)(snapshot, [request])[0]


def _with_graphs(run: PlainRun) -> PlainRun:
    run.trainer.updater.has_graphs = True  # In a rehearsal too.
    return run


def main() -> None:
    """Print the table, and exit with 1 if a row failed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="take fewer steps, on the CPU")
    device, failed = "cpu" if parser.parse_args().rehearse else "cuda", False
    if device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no GPU. --rehearse takes the steps on the CPU.")
    torch.set_num_threads(1)
    where = torch.cuda.get_device_name() if device == "cuda" else "Rehearsal, not a GPU's figure"
    print(f"| What | Target | {where} |\n|---|--:|--:|", flush=True)
    for measure in (sac, stack, paper):
        try:
            with terminal(), redirect_stdout(stderr):
                rows = list(measure(device))
        except Exception as error:
            traceback.print_exc()
            rows, failed = [(measure.__name__, "", f"failed: {type(error).__name__}")], True
        for row in rows:
            print(f"| {' | '.join(row)} |", flush=True)
    raise SystemExit(int(failed))


if __name__ == "__main__":
    main()
