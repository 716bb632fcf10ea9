"""Measure blockrl beside its peers. docs/performance.md gives the method and the figures."""

import argparse
import importlib
import importlib.util
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from timing import Rows, short


class Benchmark(NamedTuple):
    """Where a benchmark is. Its module is imported only when it runs."""

    function: str
    about: str
    default: bool = True
    peer: str | None = None
    """The module of the `benchmarks` extra that it needs."""


_SB3 = "stable_baselines3"
# Those that start Ray come last, since its threads would count in the others' CPU time.
BENCHMARKS = {
    "ppo": Benchmark("on_policy:ppo", "PPO on the lock, sampling and learning", peer=_SB3),
    "sampling": Benchmark("on_policy:sampling", "lock steps, policy included", peer=_SB3),
    "sac": Benchmark("off_policy:sac", "SAC updates at the paper's size", peer=_SB3),
    "sac_small": Benchmark("off_policy:small", "those at cpu's size, beside both", peer="sbx"),
    "stack": Benchmark("on_policy:stack", "ppo, with 16 trials as one batched model", peer=_SB3),
    "sawyer": Benchmark("frames:sawyer", "Reach, beside MuJoCo's default renderer settings"),
    "lava": Benchmark("frames:lava", "noisy frames, beside MiniGrid's RGB view"),
    "batched": Benchmark(
        "on_policy:batched", "ppo and sampling, with the peer on our batched lock", False, _SB3
    ),
    "mixed": Benchmark("off_policy:mixed", "sac, with ours in bfloat16", False, _SB3),
    "her": Benchmark("state_goals:her", "sac-her to 90% of FetchReach", False, _SB3),
    "planning": Benchmark("state_goals:planning", "mpc to 90% of FetchPush", False, _SB3),
    "shadowless": Benchmark("frames:shadowless", "sawyer, with the peer's shadows off", False),
    "act": Benchmark("acting:act", "a goal policy on 640×480 images, beside 48×48", False),
    "matmul": Benchmark("updates:matmul", "updates, beside one large matrix product", False),
    "compiled": Benchmark("updates:compiled", "compiled updates, beside eager ones", False),
    "split": Benchmark("split:split", "an iteration's sampling, beside its learning", False),
    "growth": Benchmark("growth:growth", "ten times the horizon, buffer and domains", False),
    "states": Benchmark("growth:states", "tasid-em on ten times the states, twice", False),
    "trials": Benchmark("growth:trials", "a sweep with ten times the trials", False),
    "ray": Benchmark("on_ray:ray", "iterations through RLlib, beside a plain loop"),
    "runners": Benchmark("on_ray:runners", "Reach frames from two runners, beside one"),
    "actors": Benchmark("on_ray:actors", "ray, with a remote runner and learner", False),
}
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def main() -> None:
    """Run the benchmarks that the command line names."""
    parser = _parser()
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in BENCHMARKS]:
        parser.error(f"Unknown benchmark {unknown[0]!r}. Choose from {', '.join(BENCHMARKS)}.")
    names = arguments.names or [name for name, entry in BENCHMARKS.items() if entry.default]
    chosen = {name: entry for name, entry in BENCHMARKS.items() if name in names}
    if not importlib.util.find_spec("blockrl"):
        parser.error("blockrl is not installed. In the checkout, run: pip install -e .")
    for name, entry in chosen.items():
        if entry.peer and not importlib.util.find_spec(entry.peer):
            parser.error(
                f"{entry.peer} is not installed, and {name} is measured beside it. "
                "In the checkout, run: pip install -e '.[benchmarks]'"
            )

    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, "1"))
    rows: Rows = {}
    with _stdout_to_stderr():
        for name, entry in chosen.items():
            print(f"{name}: {entry.about}")
            module, function = entry.function.split(":")
            rows |= getattr(importlib.import_module(module), function)()
    print(_as_json(rows) if arguments.json else _as_table(rows))


def _parser() -> argparse.ArgumentParser:
    lines = [
        f"  {name:12}{entry.about}{'' if entry.default else ' (on request)'}"
        for name, entry in BENCHMARKS.items()
    ]
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(["benchmarks:", *lines]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="the benchmarks to run")
    parser.add_argument("--json", action="store_true", help="print ours, peer and ratio by name")
    return parser


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Divert the file descriptor, so that C libraries and child processes are diverted too."""
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)


def _as_json(rows: Rows) -> str:
    figures = {n: {"ours": r.ours, "peer": r.peer, "ratio": r.ratio} for n, r in rows.items()}
    return json.dumps(figures, indent=2)


def _as_table(rows: Rows) -> str:
    width = max(map(len, ["name", *rows]))
    lines = [f"{'name':{width}} {'ours':>10} {'peer':>10} {'ratio':>8}  unit"]
    for name, row in rows.items():
        figures = f"{short(row.ours):>10} {short(row.peer):>10} {short(row.ratio):>8}"
        lines.append(f"{name:{width}} {figures}  {row.unit}")
    return "\n".join(lines)


if __name__ == "__main__":
    main()
