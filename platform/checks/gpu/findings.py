"""The parts of the check, each in a process of its own: one CUDA error spoils all later calls."""

import multiprocessing
import os
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from dataclasses import replace

import torch

from blockrl.algorithms.core.registry.methods import ALGORITHMS
from blockrl.algorithms.core.updates.devices import GPU_REMEDY, gpu_fault
from blockrl.envs.common.findings import Finding
from blockrl.platform.checks.gpu import on_ray, trials

Part = Callable[[str, str], Finding]
"""Is given a method's name and a device."""

_MOST_AT_ONCE = 12
_TIMED_ELSEWHERE = ("skewfit", "skewfit-rad", "ppo-rnd")
"""Their updates are nearly another method's."""


def check_gpu(methods: list[str], *, rehearse: bool, with_ray: bool) -> Iterator[Finding]:
    """Yield what works on the GPU, as it is found.

    Args:
        methods: Left empty: all.
        rehearse: Take the same steps on the CPU.
        with_ray: Try EGL, actors and sweeps, in place of the methods.
    """
    device = "cpu" if rehearse else "cuda"
    if rehearse:
        yield Finding("warning", "This is a rehearsal: the CPU stands in, and captures no graph.")
    elif fault := gpu_fault():
        yield Finding("error", f"GPU: {fault}", GPU_REMEDY)
        return
    else:
        build = f"torch {torch.__version__}, CUDA {torch.version.cuda}"
        yield Finding("ok", f"GPU: {torch.cuda.get_device_name()}, with {build}.")
    if with_ray:
        parts = on_ray.render_with_egl, on_ray.train_with_actors, on_ray.sweep
        for title, part in zip(("EGL", "Ray", "Sweeps"), parts, strict=True):
            yield from _apart([(title, part)], device)
        return
    names = methods or list(ALGORITHMS)
    jobs = [[(name, trials.with_objects)] for name in names if name == "pasf-grounded"]
    jobs += [[(name, part) for part in trials.OF_EVERY_METHOD] for name in names]
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_AT_ONCE)) as threads:
        for done in as_completed([threads.submit(list, _apart(job, device)) for job in jobs]):
            yield from done.result()
    # Alone on the machine, for the timings' sake.
    timed = (name for name in names if methods or name not in _TIMED_ELSEWHERE)
    yield from _apart([(name, trials.speed) for name in timed], device)


def _apart(job: Sequence[tuple[str, Part]], device: str) -> Iterator[Finding]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        for title, part in job:
            try:
                found = process.submit(_attempt, part, title, device).result()
            except BrokenExecutor:
                yield Finding("error", f"{title}: {part.__name__} crashed its process.")
                return
            yield replace(found, text=f"{title}: {found.text}")


def _attempt(part: Part, name: str, device: str) -> Finding:
    os.environ.pop("MUJOCO_GL", None)  # Or importing mujoco makes this process's one choice.
    torch.set_num_threads(1)
    try:
        return part(name, device)
    except ModuleNotFoundError as error:
        return Finding("error", f"{error.name} is not installed.")
    except Exception as error:
        traceback.print_exc()
        cause = str(error).strip().partition("\n")[0]
        return Finding("error", f"{part.__name__} failed. {type(error).__name__}: {cause}")
