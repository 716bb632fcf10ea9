"""Time every way to call blockrl, on a small and a large input, each in a new process."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

from private_ray import scratch_home

_INPUTS = {
    "small": {
        "algo": "tasid",
        "env": "lock",
        "settings": {"env.horizon": 7, "preset": "smoke"},
        "trials": 4,
        "episodes": 20,
    },
    "large": {
        "algo": "pasf",
        "env": "push-two",
        "settings": {
            **{"preset": "smoke", "env.size": 96, "env.frames": 2, "algo.warmup_steps": 3000},
            **{"algo.replay_frames": 3000, "algo.aligned_frames": 3000},
        },
        "trials": 200,
        "episodes": 100,
    },
}
_CONFIG = """
from blockrl import plugin
own = lambda section: {k.partition(".")[2]: v for k, v in settings.items() if k.startswith(section)}
config = plugin.rllib_config(algo).environment(env, env_config=own("env."))
config.training(preset="smoke", **own("algo."))
"""
_PROGRAMS = {
    "blockrl.train": "import blockrl; blockrl.train(algo, env, settings, out='python')",
    "build_algo": _CONFIG
    + "made = config.build_algo()\nwhile not made.train()['done']: pass\nmade.evaluate()",
    "A Tuner trial": _CONFIG
    + "from ray import tune; tune.Tuner(config.algo_class, param_space=config).fit()",
    "load_policy, and 1,000 of act": """
import blockrl, numpy as np
policy = blockrl.load_policy("run")
image = np.zeros((640, 640, 3), np.uint8)
seen = {"observation": image, "desired_goal": image}
seen = seen if algo == "pasf" else np.zeros(policy.preprocessor.spec.shape, np.float32)
for _ in range(1000):
    policy.act(seen)
""",
}


def calls(size: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each interface's name and command. Later ones read what earlier ones wrote."""
    given = _INPUTS[size]
    settings: dict[str, object] = given["settings"]  # type: ignore[assignment]
    run = [given["algo"], given["env"], *(f"{key}={value}" for key, value in settings.items())]
    grid = ["ppo", "lock", "preset=smoke", f"seed={list(range(int(str(given['trials']))))}"]
    commands = {
        "list": ["list", given["algo"]],
        "check": ["check", *run],
        "train": ["train", *run, "--out", "run"],
        "resume": ["resume", "run", "stop.iterations=4"],
        "evaluate": ["evaluate", "run", "--episodes", given["episodes"] if size == "small" else 8],
        "export": ["export", "run", "--onnx", "policy.onnx"],
        "record": ["record", *run, "--episodes", given["episodes"], "--out", "logs"],
        "sweep --dry-run": ["sweep", *grid, "--dry-run"],
        "sweep": ["sweep", *grid, "--out", "sweep"],
        "status": ["status", "sweep"],
        "report": ["report", "sweep", "run"],
    }
    for name, words in commands.items():
        yield name, [sys.executable, "-m", "blockrl", *map(str, words)]
    names = f"algo, env, settings = {given['algo']!r}, {given['env']!r}, {settings!r}\n"
    for name, program in _PROGRAMS.items():
        yield name, [sys.executable, "-c", names + program]


def measure(command: list[str], folder: str, env: dict[str, str]) -> tuple[float, float]:
    """Return a command's seconds, and the longest that it printed nothing."""
    started = spoke = time.monotonic()
    silence, lines = 0.0, []
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=folder, env=env, **pipes) as process:  # type: ignore[call-overload]
        for line in process.stdout:
            silence, spoke = max(silence, time.monotonic() - spoke), time.monotonic()
            lines.append(line)
    if process.returncode:
        raise RuntimeError(f"{command} failed:\n{''.join(lines[-30:])}")
    return time.monotonic() - started, max(silence, time.monotonic() - spoke)


def main() -> None:
    """Print a line for each interface and size."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=list(_INPUTS), help="only this one")
    chosen = parser.parse_args().size
    print(f"{'interface':<32}{'input':<8}{'seconds':>8}{'longest silence':>18}")
    for size in [chosen] if chosen else _INPUTS:
        with scratch_home() as private, tempfile.TemporaryDirectory() as folder:
            for name, command in calls(size):
                seconds, silence = measure(command, folder, os.environ | private)
                print(f"{name:<32}{size:<8}{seconds:8.1f}{silence:18.1f}", flush=True)


if __name__ == "__main__":
    main()
