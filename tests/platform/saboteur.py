"""Run a command in a process of its own, and send it a real signal at a chosen moment."""

import multiprocessing
import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil

# Forked from a process that has done the slow imports, a command starts in a second or two.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["blockrl.platform.cli.commands", "blockrl.platform.sweep.tuning", "torch._dynamo"]
)


def start(env, log, arguments, fault=None):
    process = _CONTEXT.Process(target=_main, args=(env, log, [str(a) for a in arguments], fault))
    process.start()
    return process


def run(env, log, arguments, fault=None):
    process = start(env, log, arguments, fault)
    process.join(600)
    if process.is_alive():
        process.kill()
    return SimpleNamespace(status=process.exitcode, output=log.read_text(), pid=process.pid)


def _main(env, log, arguments, fault):
    from blockrl.platform.cli import main

    os.setsid()
    os.environ.clear()
    os.environ.update(env)
    os.chdir(log.parent)
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    if fault:
        _FAULTS[fault]()
    main(arguments)


def _after_row(iteration, act):
    from blockrl.platform.runs.progress_log import ProgressLog

    append = ProgressLog.append

    def sabotaged(self, row):
        append(self, row)
        if row["iteration"] == iteration:
            act()

    ProgressLog.append = sabotaged


def _after_sampling(iteration, act):
    from blockrl.algorithms.core.workers import Workers

    sample, acts = Workers.sample, {iteration - 1: act}

    def sabotaged(self, *arguments, **options):
        episodes = sample(self, *arguments, **options)
        acts.pop(self.progress.iteration, lambda: None)()
        return episodes

    Workers.sample = sabotaged


def _before_replacing(name):
    replace = Path.replace

    def sabotaged(self, target):
        if target.name == name:
            _kill()
        return replace(self, target)

    Path.replace = sabotaged


def _kill():
    os.kill(os.getpid(), signal.SIGKILL)


def _terminate_all():
    """Signal every process of the job, and let Ray's end before the driver goes on."""
    driver = psutil.Process()
    others = driver.children(recursive=True)
    for process in [*others, driver]:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
    time.sleep(1)


def _terminate_all_and_lose_the_store():
    """The raylet keeps the object store. Ray ends a driver that touches it afterwards."""
    (raylet,) = [child for child in psutil.Process().children() if child.name() == "raylet"]
    raylet.kill()
    _terminate_all()


def _terminate_the_node_first():
    """Ray's head then reports the node's objects as lost, and a driver that owns one may end."""
    (raylet,) = [child for child in psutil.Process().children() if child.name() == "raylet"]
    raylet.terminate()
    time.sleep(3)
    _terminate_all()


def _on_ray_without_actors(act):
    """As a run does that leases a GPU, or is a job."""
    from blockrl.platform.train import launch

    launch.allocation_without_ray = lambda *_: None
    _after_row(3, act)


def _note_family():
    family = psutil.Process().children(recursive=True)
    Path("family").write_text(" ".join(str(process.pid) for process in family))
    return family


def _ctrl_c():
    _note_family()
    os.killpg(0, signal.SIGINT)


def _kill_beside_agents():
    # A stopped process notices nothing, so only what kills it can end it.
    for process in _note_family():
        if "Agent" in process.name() or "Agent" in " ".join(process.cmdline()):
            process.suspend()
    _kill()


_FAULTS = {
    "sigterm to all": lambda: _after_row(3, _terminate_all),
    "sigterm to all, the node first": lambda: _on_ray_without_actors(_terminate_the_node_first),
    "sigterm to all, with episodes in hand": lambda: _after_sampling(
        3, _terminate_all_and_lose_the_store
    ),
    "kill, with agents that linger": lambda: _after_row(2, _kill_beside_agents),
    "kill before the first checkpoint": lambda: _after_row(1, _kill),
    "kill between a row and its checkpoint": lambda: _after_row(3, _kill),
    "kill inside a checkpoint": lambda: _before_replacing("000000003.json"),
    "kill inside the policy": lambda: _before_replacing("policy.json"),
    "ctrl-c": lambda: _after_row(2, _ctrl_c),
    "sigterm": lambda: _after_row(2, lambda: os.kill(os.getpid(), signal.SIGTERM)),
}
