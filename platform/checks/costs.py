"""What runs will take, from a little of their work. Like runs are looked at once."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

import torch

from blockrl.algorithms.core.cost import Footprint
from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.problem import Problem
from blockrl.algorithms.core.registry.methods import find_algorithm
from blockrl.algorithms.core.updates import compiler
from blockrl.algorithms.core.updates.timing import DiscountingUpdater
from blockrl.envs.common.errors import InputError
from blockrl.envs.common.tally import TALLY
from blockrl.platform.spec.resolve import Spec

R = TypeVar("R")

PROCESS_BYTES = 900_000_000
"""Of a process that has loaded Ray, torch and an environment."""
CUDA_BYTES = 750_000_000
"""An allowance for what each process takes of a GPU before it holds any tensor."""
UNKNOWN = Footprint(0, 0, 0)


class NoEstimateError(InputError):
    """Nothing is wrong with a run, but it cannot be timed."""


class Costs:
    """Estimates that are shared by runs which differ only in seeds, rates and coefficients."""

    def __init__(self) -> None:
        self._known: dict[object, Any] = {}

    def footprint(self, problem: Problem) -> Footprint:
        """Return a run's bytes, or zeros if they cannot be found here. Nothing is played."""
        return self._once(("bytes", kind_of(problem)), lambda: self._footprint(problem))

    def seconds(self, spec: Spec, device: str = "cpu") -> float:
        """Return a run's seconds in one process, compiling aside, or raise `InputError`."""
        key = device, spec.resources.learner_threads, kind_of(spec.problem)
        return self._once(key, lambda: _seconds(spec, device))

    def _footprint(self, problem: Problem) -> Footprint:
        def task_spec() -> Any:
            with problem.env.opened() as task:
                return task.task_spec

        # Whatever is wrong with a run is that run's to report. A robot is left alone.
        with suppress(Exception):
            if not problem.env.one_robot:
                seen = self._once(shape_of(problem.env), task_spec)
                method = find_algorithm(problem.algo.name).method()
                trainer = method.new_trainer(problem.algo, seen, 0, torch.device("meta"))
                return trainer.footprint(problem.stop)
        return UNKNOWN

    def _once(self, key: object, find: Callable[[], R]) -> R:
        if key not in self._known:
            self._known[key] = find()
        found: R = self._known[key]
        return found


def kind_of(problem: Problem) -> str:
    """Return a text that is the same for runs of like cost."""
    return repr((shape_of(problem.algo), shape_of(problem.env), problem.stop))


def will_compile(spec: Spec) -> bool:
    """Return whether a long run of this spec compiles its updates on this machine's CPU."""
    possible = compiler.has_compiler() and not compiler.is_disabled()
    return possible and bool(spec.problem.algo.compile)


def in_words(count: float) -> str:
    """Return a number of bytes."""
    if count >= 1e12:
        return f"{count / 1e12:.1f} TB"
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{max(count / 1e6, 1):.0f} MB"


def shape_of(settings: Any) -> str:
    """Return settings as text, in which a rate or a coefficient is only 0 or not."""
    values = settings.model_dump(exclude={"instance"})
    return repr({k: bool(v) if isinstance(v, float) else v for k, v in values.items()})


def _seconds(spec: Spec, device: str) -> float:
    problem, threads = spec.problem, torch.get_num_threads()
    if problem.env.one_robot:
        raise NoEstimateError("one robot plays by the clock.")
    problem.env.check_machine()
    TALLY.announce(f"timing {problem.algo.name} on {problem.env.name}")
    eager = replace(problem, algo=problem.algo.model_copy(update={"compile": False}))
    torch.set_num_threads(spec.resources.learner_threads)
    try:
        with problem.env.opened() as task:
            run = PlainRun(eager, task, device)
            if device == "cpu" and will_compile(spec):
                run.trainer.updater = DiscountingUpdater(run.trainer)
            seconds = run.method.seconds(run.workers)
    finally:
        torch.set_num_threads(threads)
    if seconds is None:
        raise NoEstimateError("the method has no estimate.")
    return seconds
