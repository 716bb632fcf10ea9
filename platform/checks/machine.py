"""`blockrl check`: what would go wrong, and what a run will cost, before hours are spent."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import psutil
import torch

from blockrl.algorithms.core.settings import MEMORY_REMEDY
from blockrl.algorithms.core.updates.devices import GPU_REMEDY, gpu_fault
from blockrl.envs.common.errors import InputError
from blockrl.envs.common.findings import Finding
from blockrl.envs.datasets.audit import logs_sheet
from blockrl.envs.datasets.logs import Logs
from blockrl.envs.goal.contact_sheet import contact_sheet
from blockrl.envs.registry import env_settings_class
from blockrl.platform.checks.costs import (
    CUDA_BYTES,
    PROCESS_BYTES,
    UNKNOWN,
    Costs,
    NoEstimateError,
    in_words,
)
from blockrl.platform.checks.preflight import check_inputs, inspect
from blockrl.platform.cluster.gpus import smallest_card, unused_gpu
from blockrl.platform.cluster.jobs import lasting_folder
from blockrl.platform.policies.origin import check_origin
from blockrl.platform.runs.addresses import output_file
from blockrl.platform.runs.files import write_atomically
from blockrl.platform.spec.resolve import Spec


def check_machine() -> Iterator[Finding]:
    """Yield what this machine can do."""
    memory = in_words(psutil.virtual_memory().total)
    yield Finding("ok", f"Machine: {os.cpu_count()} CPUs and {memory} of memory.")
    yield _rendering()
    yield _gpu()


def check_spec(spec: Spec, sheet: Path) -> Iterator[Finding]:
    """Yield how the environment fits the method, then what a run will cost.

    A goal task's contact sheet is written to `sheet`.
    """
    problem = spec.problem
    try:
        check_inputs(spec)
        problem.env.check_machine()  # Even beside a cluster, it is this machine that plays now.
        env, findings = inspect(problem)
        with env.opened() as task:
            observations, actions = task.task_spec.spaces()
            yield Finding("ok", f"The spaces fit {problem.algo.name}: {observations}, {actions}.")
            yield from findings
            if spec.origin:
                check_origin(spec.origin, problem)
                yield Finding("ok", f"The weights of {spec.origin} fit.")
            if data := getattr(problem.algo, "data", None):
                yield _save_sheet(
                    logs_sheet(Logs(data, task.task_spec)), sheet, "Recorded episodes"
                )
            elif env.kind == "goal":
                with suppress(InputError):  # The audit has met it too, and has said what it is.
                    yield _save_sheet(contact_sheet(task), sheet, "Starts and goals in each domain")
        if all(finding.level != "error" for finding in findings):
            yield from _cost(replace(spec, problem=replace(problem, env=env)))
    except InputError as error:
        yield Finding("error", str(error))


def _save_sheet(picture: bytes, file: Path, what: str) -> Finding:
    try:
        write_atomically({(file := output_file(file)): picture})
    except (InputError, OSError) as error:
        return Finding("warning", f"The contact sheet was not saved: {error}", "Set --sheet.")
    return Finding("ok", f"{what}, as the learner sees them: {file}")


def _rendering() -> Finding:
    try:
        reach = env_settings_class("reach", "goal")(name="reach")
        reach.check_machine()
        frame = reach.build().start("train/0", [0]).frames  # type: ignore[attr-defined]
    except InputError as error:
        return Finding("warning", "Rendering: none, so the Sawyer tasks cannot run.", str(error))
    backend = os.environ.get("MUJOCO_GL")
    if frame.std() == 0:
        return Finding(
            "warning", f"Rendering: {backend} draws blank frames.", "Set MUJOCO_GL=osmesa."
        )
    return Finding("ok", f"Rendering: works, through {backend}.")


def _gpu() -> Finding:
    if warning := unused_gpu():
        return Finding("warning", f"GPU: {warning}")
    if not torch.cuda.is_available():
        return Finding("ok", "GPU: none, so learners use the CPU.")
    if fault := gpu_fault():
        return Finding("error", f"GPU: found, but {fault}", GPU_REMEDY)
    name = torch.cuda.get_device_name()
    return Finding(
        "ok", f"GPU: {name} computes.", "`blockrl check --gpu` tries every method on it."
    )


def _cost(spec: Spec) -> Iterator[Finding]:
    costs = Costs()
    try:
        duration = timedelta(seconds=max(1, round(costs.seconds(spec))))
        yield Finding("ok", f"Time: about {duration} on one core, starting and compiling aside.")
    except NoEstimateError as error:
        yield Finding("skipped", f"Time: {error}")
    if (bytes_ := costs.footprint(spec.problem)) == UNKNOWN:
        return
    disk = shutil.disk_usage(lasting_folder()).free
    needs = [
        ("Memory", PROCESS_BYTES + bytes_.held, psutil.virtual_memory().available),
        ("Disk", spec.checkpoint.keep * bytes_.checkpoint, disk),
    ]
    if spec.resources.gpus_per_learner != 0 and (card := smallest_card()):
        needs.append(("GPU memory", CUDA_BYTES + bytes_.on_gpu, card))
    for name, need, free in needs:
        text = f"{name}: about {in_words(need)}, of {in_words(free)}."
        yield Finding("ok", text) if need < free else Finding("error", text, MEMORY_REMEDY)
