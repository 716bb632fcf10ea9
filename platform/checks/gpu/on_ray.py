"""What needs more than torch: rendering, a learner actor beside a runner, and a sweep."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import blockrl
from blockrl.envs.common.errors import InputError
from blockrl.envs.common.findings import Finding
from blockrl.envs.registry import env_settings_class
from blockrl.platform.checks.conformance import DOTS

_STACKED = 8


def render_with_egl(_: str, __: str) -> Finding:
    """Draw the Sawyer in two poses."""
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


def train_with_actors(_: str, device: str) -> Finding:
    """Train as a user does, with a learner actor and a runner."""
    settings = {f"env.{key}": value for key, value in DOTS.items() if key != "name"}
    settings |= {"preset": "smoke", "algo.sac_updates": 50, "algo.diagnostics_every": 0}
    resources = {"runners": 1, "learners": 1, "gpus_per_learner": int(device == "cuda")}
    with tempfile.TemporaryDirectory(prefix="blockrl-") as scratch:
        name, out = str(DOTS["name"]), Path(scratch) / "run"
        run = blockrl.train("pasf", name, settings | {"resources": resources}, out=out, quiet=True)
    if device == "cuda" and not run.summary["arithmetic"]["graphed"]:
        return Finding("error", f"the learner actor replayed no graph: {run.summary['arithmetic']}")
    return Finding("ok", "a learner actor trains beside a runner, and saves.")


def sweep(_: str, device: str) -> Finding:
    """Sweep as a user does: goal trials that share the card, and a stack."""
    grids = {
        "pasf": ["reach", "seed=[0,1,2,3]", "algo.sac_updates=50"],
        "ppo": ["lock", f"seed={list(range(_STACKED))}", f"sweep.stack={_STACKED}"],
    }
    grids["ppo"] += ["algo.minibatch=4", f"resources.gpus_per_learner={int(device == 'cuda')}"]
    with tempfile.TemporaryDirectory(prefix="blockrl-") as scratch:
        for name, words in grids.items():
            command = [sys.executable, "-m", "blockrl", "sweep", name, *words, "preset=smoke"]
            done = subprocess.run([*command, "--out", f"{scratch}/{name}"], capture_output=True)
            if done.returncode:
                cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
                return Finding("error", f"a sweep of {name} failed: {cause}")
        runs = [blockrl.load_run(file.parent) for file in Path(scratch).glob("*/*/summary.json")]
    if device == "cuda" and not all(run.summary["arithmetic"]["graphed"] for run in runs):
        return Finding("error", "some trials of a sweep replayed no graph on the GPU.")
    return Finding("ok", f"{len(runs)} trials finish, of which {_STACKED} as a stack.")
