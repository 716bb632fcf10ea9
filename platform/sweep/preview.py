"""`sweep --dry-run`: a sweep's trials on one screen, and what they will cost."""

import os
import shutil
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

import psutil
import torch

from blockrl.envs.common.errors import InputError
from blockrl.platform.checks.costs import UNKNOWN, Costs, in_words, kind_of, shape_of, will_compile
from blockrl.platform.cluster import autoscaler, connection
from blockrl.platform.cluster.allocation import Bundle, allocate, total
from blockrl.platform.cluster.gpus import smallest_card
from blockrl.platform.cluster.jobs import lasting_folder
from blockrl.platform.console.display import Display
from blockrl.platform.spec.raw import RawSpec
from blockrl.platform.spec.resolve import Spec
from blockrl.platform.sweep.folder import SweepRecord
from blockrl.platform.sweep.plan import Plan, plan_sweep, task_text
from blockrl.platform.sweep.sizing import Machines, Size, Sizer, disk_bytes

_STARTING_S = 25.0
"""For Ray and for the trials' processes."""
_TRIAL_S = 1.0
"""For a trial's folder, its last checkpoint and its pictures."""
_COMPILING_S = {"discrete": 25.0, "goal": 100.0, "state_goal": 50.0}
_SHORT_S = 2.0
"""A run that is over so soon takes too few updates to compile any."""


@dataclass(frozen=True)
class _Trial:
    spec: Spec
    size: Size
    needs: Bundle
    seconds: float
    disk: int


def costs_of(raw: RawSpec, plan: Plan, display: Display) -> Iterator[str]:
    """Yield the lines of the estimate. It may be of a sweep that is meant for other machines."""
    try:
        if any(spec.problem.env.one_robot for spec in plan.specs):
            raise InputError("one robot plays by the clock.")
        plan = plan_sweep(raw, complete=True)
    except InputError as error:
        yield f"The cost is not known here: {error}"
        return
    machines, costs = _machines(plan), Costs()
    try:
        yield from list(_estimate(plan, machines, costs, display))
    except InputError as error:
        yield from _estimate(plan, Machines(machines.nodes, grows=True), costs, display)
        yield f"On these machines the sweep would be refused: {error}"


def _estimate(plan: Plan, machines: Machines, costs: Costs, display: Display) -> Iterator[str]:
    trials = list[_Trial]()
    tasks = [task_text(s, trial) for s, trial in zip(plan.specs, plan.trials, strict=True)]
    sizer = Sizer(tasks, plan.sweeping, machines, costs)
    sizes = [sizer.size(spec, task) for spec, task in zip(plan.specs, tasks, strict=True)]
    untimed: dict[str, str] = {}
    for spec, size in zip(plan.specs, sizes, strict=True):
        nodes = None if machines.grows else machines.nodes
        needs = total(allocate(spec.resources, nodes, trial=True, gpu=size.gpu).bundles())
        display.update(len(trials) / len(sizes), "timing a little of each kind of trial")
        device = "cuda" if needs.get("GPU") and torch.cuda.is_available() else "cpu"
        seconds, kind = 0.0, kind_of(spec.problem)
        try:
            seconds = 0.0 if kind in untimed else _TRIAL_S + costs.seconds(spec, device)
        except InputError as error:
            untimed[kind] = str(error)
        trials.append(_Trial(spec, size, needs, seconds, disk_bytes(spec, costs)))
    display.close()

    yield from _by_method(trials)
    # Those that Optuna has yet to choose are taken to be like its first.
    scale = 1 + SweepRecord.of(plan).unplanned() / len(trials)
    yield from _totals(trials, scale, machines, sizer.most_at_once(sizes))
    if untimed:
        count = sum(not trial.seconds for trial in trials)
        yield f"The times leave out {count:,} trials: {next(iter(untimed.values()))}"
    if count := sum(costs.footprint(spec.problem) == UNKNOWN for spec in plan.specs):
        yield f"Memory and disk leave out the buffers of {count:,} trials."


def _machines(plan: Plan) -> Machines:
    if connection.joins_a_cluster():
        with connection.connected([spec.problem for spec in plan.specs]):
            return Machines(connection.nodes(), smallest_card(), autoscaler.is_present())
    own = {"CPU": os.cpu_count() or 1, "memory": psutil.virtual_memory().available}
    return Machines([own | {"GPU": torch.cuda.device_count()}], smallest_card())


def _by_method(trials: list[_Trial]) -> Iterator[str]:
    methods = defaultdict(list)
    for trial in trials:
        methods[trial.spec.problem.algo.name].append(trial)
    width = max(map(len, ["method", *methods])) + 2
    yield f"\n{'method':<{width}}trials  core-hours  longest    largest process"
    for name, own in methods.items():
        largest = max(own, key=lambda trial: trial.size.memory + trial.size.gpu_memory)
        size, needs = largest.size, ", ".join(f"{n:g} {k}" for k, n in largest.needs.items())
        needs += f", {in_words(size.memory)}"
        needs += f", {in_words(size.gpu_memory)} on the GPU" * bool(largest.needs.get("GPU"))
        needs += f", a stack of {size.stack}" * (size.stack > 1)
        hours, longest = _hours(_used(own, "CPU")), _duration(max(t.seconds for t in own))
        yield f"{name:<{width}}{len(own):<8,}{hours:<12}{longest:<11}{needs}"


def _totals(
    trials: list[_Trial], scale: float, machines: Machines, most: int | None
) -> Iterator[str]:
    offered, on_gpu = total(machines.nodes), [t for t in trials if t.needs.get("GPU")]
    long = (t.spec for t in trials if t.seconds > _TRIAL_S + _SHORT_S and "GPU" not in t.needs)
    kinds = {(s.problem.algo.name, shape_of(s.problem.env)): s for s in long}
    compiling = sum(_COMPILING_S[s.problem.algo.kind] for s in kinds.values() if will_compile(s))
    cores, cards = scale * _used(trials, "CPU") + compiling, scale * _used(trials, "GPU")
    processes = sum(1 / trial.size.stack for trial in trials)
    at_once = max(min(most or processes, processes, offered.get("CPU", 0)), 1)
    seconds = _STARTING_S + max(
        cores / max(offered.get("CPU", 0), 1),
        cards / max(offered.get("GPU", 0), 1),
        (scale * sum(trial.seconds for trial in trials) + compiling) / at_once,
        max(trial.seconds * trial.size.stack for trial in trials),
    )
    timed_there = not on_gpu or torch.cuda.is_available()
    gpu_hours = _hours(cards) if timed_there else "not known. This node has no GPU to time."
    memory = round(at_once) * max(trial.size.memory for trial in trials)
    disk, free = scale * sum(t.disk for t in trials), shutil.disk_usage(lasting_folder()).free
    hardware = ", ".join(f"{offered[k]:g} {k}" for k in ("CPU", "GPU") if offered.get(k))
    included = f", with up to {_duration(compiling)} of compiling" * bool(compiling)
    yield f"\ncore-hours  {_hours(cores)}{included}"
    yield f"GPU-hours   {gpu_hours if on_gpu else 'none'}"
    yield f"memory      {in_words(memory)}, with {round(at_once):,} running at once"
    yield f"disk        {in_words(disk)}, of {in_words(free)} free here"
    yield f"time        about {_duration(seconds)} on {hardware}, or less if trials stop early"


def _used(trials: list[_Trial], resource: str) -> float:
    return sum(trial.seconds * trial.needs.get(resource, 0) for trial in trials)


def _hours(seconds: float) -> str:
    return f"{seconds / 3600:,.0f}" if seconds > 36_000 else f"{seconds / 3600:.2g}"


def _duration(seconds: float) -> str:
    if seconds >= 86_400:
        return f"{seconds / 86_400:,.1f} days"
    return str(timedelta(seconds=round(seconds)))
