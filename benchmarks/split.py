"""How an iteration's time divides between sampling and learning."""

from timing import Row, Rows
from workloads import STEADY_PASF, problem

from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.problem import Problem


def split() -> Rows:
    """Compare `time/sampling_s` with `time/learning_s`, at the `cpu` preset.

    With n runners sampling takes 1/n of its time, so the ratio is the number of runners at which
    the two take equally long.
    """
    lock = {"horizon": 40}
    return {
        "split/tasid/lock": _split(problem("tasid", "lock", "cpu", lock), 40),
        "split/tasid/lava": _split(problem("tasid", "lava"), 10),
        "split/tasid-em/lock": _split(problem("tasid-em", "lock", "cpu", lock), 5),
        "split/ppo/lock": _split(problem("ppo", "lock", "cpu", lock), 6),
        "split/pasf/reach": _split(problem("pasf", "reach", **STEADY_PASF), 2),
    }


def _split(task: Problem, iterations: int) -> Row:
    """Return the means over a run's first iterations, less the very first, which starts up."""
    run = PlainRun(task)
    rows = [run.step() for _ in range(iterations)][1:]
    sampling, learning = (
        sum(row[f"time/{part}_s"] for row in rows) / len(rows) for part in ("sampling", "learning")
    )
    return Row(sampling, learning, "seconds an iteration: sampling, beside learning")
