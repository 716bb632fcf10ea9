"""The parts of the check, each in a process of its own: one CUDA error spoils all later calls."""

import multiprocessing
import os
import tempfile
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import blockrl
from blockrl.algorithms.core.registry.methods import ALGORITHMS
from blockrl.algorithms.core.updates.devices import GPU_REMEDY, gpu_fault
from blockrl.envs.common.errors import InputError
from blockrl.envs.common.findings import Finding
from blockrl.envs.registry import env_settings_class
from blockrl.platform.checks.gpu import trials

Part = Callable[[str, str], Finding]


def check_gpu(methods: list[str], *, rehearse: bool) -> Iterator[Finding]:
    """Yield what works on the GPU. To `rehearse` is to take the same steps on the CPU."""
    device = "cpu" if rehearse else "cuda"
    if rehearse:
        yield Finding("warning", "This is a rehearsal: the CPU stands in, and captures no graph.")
    elif fault := gpu_fault():
        yield Finding("error", f"GPU: {fault}", GPU_REMEDY)
        return
    else:
        build = f"torch {torch.__version__}, CUDA {torch.version.cuda}"
        yield Finding("ok", f"GPU: {torch.cuda.get_device_name()}, with {build}.")
    for name in methods or ALGORITHMS:
        yield from _apart(name, trials.trials_of(name), device)
    yield from _apart("EGL", [render_with_egl], device)
    yield from _apart("Ray", [train_on_ray], device)


def render_with_egl(_: str, __: str) -> Finding:
    """Draw the Sawyer in two poses."""
    import mujoco  # noqa: F401 -- So that its absence is a skip.

    os.environ["MUJOCO_GL"] = "egl"
    reach = env_settings_class("reach", "goal")(name="reach")
    try:
        reach.check_machine()
    except InputError as error:
        return Finding("warning", str(error))
    episodes = reach.build().start("train/0", [0])  # type: ignore[attr-defined]
    if np.array_equal(episodes.frames, episodes.goals):
        return Finding("error", "it draws every pose alike.", "Set MUJOCO_GL=osmesa.")
    from OpenGL import GL

    return Finding("ok", f"it renders, on {GL.glGetString(GL.GL_RENDERER).decode()}.")


def train_on_ray(_: str, device: str) -> Finding:
    """Train as a user does, with a learner actor and a runner."""
    import ray  # noqa: F401 -- So that its absence is a skip.

    settings = {f"env.{key}": value for key, value in trials.DOTS.items() if key != "name"}
    settings |= {"preset": "smoke", "algo.diagnostics_every": 0}
    resources = {"runners": 1, "learners": 1, "gpus_per_learner": int(device == "cuda")}
    with tempfile.TemporaryDirectory(prefix="blockrl-") as scratch:
        name, out = str(trials.DOTS["name"]), Path(scratch) / "run"
        blockrl.train(
            "pasf-grounded", name, settings | {"resources": resources}, out=out, quiet=True
        )
    return Finding("ok", "a learner actor trains and saves.")


def _apart(title: str, parts: list[Part], device: str) -> Iterator[Finding]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        for part in parts:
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
        # Learners can use a GPU without EGL or Ray, but a method that did not run has not passed.
        optional = part in (render_with_egl, train_on_ray)
        return Finding("skipped" if optional else "error", f"{error.name} is not installed.")
    except Exception as error:
        traceback.print_exc()
        cause = str(error).strip().partition("\n")[0]
        return Finding("error", f"{part.__name__} failed. {type(error).__name__}: {cause}")
