"""With the `paper` preset's buffers full, a learner stays under 4 GB, saving and loading too."""

import gc
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.problem import resolve_problem
from blockrl.algorithms.core.state.packing import Packed, Unpacker, chunk_names
from blockrl.algorithms.goal.control.controller import SACController
from blockrl.algorithms.goal.trainer import GoalTrainer
from blockrl.algorithms.pasf.parts import VAERepresentation


def fill(run):
    layout, rng = run.trainer.buffer.layout, np.random.default_rng(0)
    for aligned, steps, length in (
        (False, layout.replay_steps, layout.horizon),
        (True, layout.aligned_steps, layout.aligned_length),
    ):
        # Straight into the buffer, since `refresh` will encode the frames.
        for _ in range(steps // length):
            frames = np.frombuffer(rng.bytes((length + 1) * 6912), np.uint8)
            frames = frames.reshape(1, length + 1, 48, 48, 3)
            actions = np.zeros((1, length, len(run.trainer.task_spec.action_low)), np.float32)
            for domain in range(layout.domains):
                episode = {"frames": frames, "goals": frames[:, 0], "actions": actions}
                run.trainer.buffer.add(domain, episode, aligned=aligned)
    run.trainer.buffer.index()


def report(stage):
    # `ru_maxrss` would start at the peak of the process that started this one.
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    print(stage, int(peak) * 1024 / 1e9)


def measure():
    # Push has the largest buffers. More density samples take more time, and no more memory.
    algo = {"name": "pasf", "density_samples": 1}
    problem = resolve_problem(algo, {"name": "push"}, preset="paper")
    run = PlainRun(problem)
    fill(run)
    run.workers.learn(GoalTrainer.refresh, True)
    run.workers.learn(VAERepresentation.fit_vae, 2)
    run.workers.learn(SACController.fit_sac, 2)
    report("training")

    packed = Packed(run.trainer.state_dict())
    report("saving")

    unpacker = Unpacker(packed.manifest)
    for name in chunk_names(packed.manifest):
        unpacker.put(name, packed.chunk(name))
    # A resumed run starts in a new process, without the old trainer.
    del run, packed
    gc.collect()
    PlainRun(problem).trainer.load_state_dict(unpacker.state())
    report("loading")


@pytest.mark.exhaustive
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_full_buffers_fit_in_4_gb():
    command = [sys.executable, "-c", f"from {__name__} import measure; measure()"]
    # With a backend named, importing MuJoCo imports PyOpenGL, which must not keep the first run.
    env = os.environ | {"MUJOCO_GL": "osmesa"}
    output = subprocess.run(command, capture_output=True, text=True, check=True, env=env).stdout

    peaks = {stage: float(peak) for stage, peak in map(str.split, output.splitlines())}

    print(peaks)
    frames = 3 * (50_000 + 15_000) * 6912 / 1e9
    assert frames < peaks["training"]
    assert peaks["saving"] < peaks["training"] + 0.1
    assert peaks["loading"] < 4
