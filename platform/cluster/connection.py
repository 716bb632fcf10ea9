"""Join a Ray cluster or start a private one, and learn what it has."""

import logging
import os
import signal
import sys
import threading
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from blockrl.algorithms.core.cluster.local import starting_privately
from blockrl.algorithms.core.cluster.private import cluster_config
from blockrl.algorithms.core.problem import Problem
from blockrl.envs.common.errors import InputError
from blockrl.envs.common.loading import UserEnvSettings
from blockrl.platform.cluster.allocation import Bundle
from blockrl.platform.cluster.jobs import is_temporary
from blockrl.platform.cluster.reaper import reaping

_PATIENCE_S = 30.0
_ANSWER_S = 4.0
_MAX_FUTURE_NODES = 1000


def joins_a_cluster() -> bool:
    """Whether work goes to a cluster that is already up, rather than to this machine alone."""
    running = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    return running or os.environ.get("RAY_ADDRESS", "") not in ("", "local")


def check_address() -> None:
    """Raise `InputError` if this process would reach Ray in a way that cannot run a driver."""
    address, ray = os.environ.get("RAY_ADDRESS", ""), sys.modules.get("ray")
    if ray and ray.is_initialized():
        address = "ray://" if ray.util.client.ray.is_connected() else ""
    if "://" in address:
        kind = "a dashboard" if address.startswith("http") else "Ray Client"
        raise InputError(
            f"The Ray address {address!r} is that of {kind}, and blockrl's driver must run on a "
            "node of the cluster. Send it there with `ray job submit -- blockrl …`. On a node, "
            "set RAY_ADDRESS=auto; to train on this machine alone, RAY_ADDRESS=local."
        )


@contextmanager
def connected(problems: list[Problem]) -> Iterator[None]:
    """Use the Ray that is running here, or that `RAY_ADDRESS` names, or else a private one."""
    private = not joins_a_cluster()
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    os.environ.setdefault("TRAIN_PLACEMENT_GROUP_TIMEOUT_S", str(10**6))  # We say why we wait.
    import ray

    if ray.is_initialized():
        yield
        return
    on_terminate = signal.getsignal(signal.SIGTERM)
    with reaping() if private else nullcontext(lambda: None) as ray_is_up:
        try:
            if private:
                _start()
            else:
                _join(problems)
            ray_is_up()
            if on_terminate and threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, on_terminate)  # Ray puts in its own.
            yield
        finally:
            ray.shutdown()


def nodes() -> list[Bundle]:
    """Return the resources of each node, this one first, and of any that an autoscaler reports."""
    import ray

    here = ray.get_runtime_context().get_node_id()
    alive = sorted((n for n in ray.nodes() if n["Alive"]), key=lambda n: n["NodeID"] != here)
    live = [dict(node["Resources"]) for node in alive]
    config = cluster_config()
    possible = [
        dict(group.resources)
        for group in (config.node_group_configs if config else ())
        for _ in range(
            group.max_count if 0 <= group.max_count < _MAX_FUTURE_NODES else _MAX_FUTURE_NODES
        )
    ]
    return [live[0], *possible] if len(possible) > len(live) else live


def health_check() -> Callable[[], bool]:
    """Return a function, for any thread, that says whether Ray and this node still answer."""
    import ray

    here = ray.get_runtime_context().get_node_id()

    def answers() -> bool:
        alive: list[str] = []

        def ask() -> None:
            with suppress(Exception):
                alive.extend(node["NodeID"] for node in ray.nodes() if node["Alive"])

        # Ray itself would try for a minute.
        asker = threading.Thread(target=ask, daemon=True)
        if ray.is_initialized():
            asker.start()
            asker.join(_ANSWER_S)
        return here in alive

    return answers


def free_resources() -> str:
    """Return what the cluster has free now, in words."""
    import ray

    free = ray.available_resources()
    hidden = ("node:", "memory", "object_store", "bundle", "accelerator_type")
    shown = {k: v for k, v in free.items() if not k.startswith(hidden) and "_group_" not in k}
    return ", ".join(f"{amount:g} {name}" for name, amount in sorted(shown.items())) or "nothing"


@contextmanager
def explaining_waits(explain: Callable[[], None]) -> Iterator[None]:
    """Call `explain` every half minute for as long as the body takes."""
    over = threading.Event()

    def watch() -> None:
        while not over.wait(_PATIENCE_S):
            explain()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        over.set()
        watcher.join()


def check_shared(folder: Path) -> None:
    """Raise `InputError` unless every node with CPUs sees this same folder."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    here = ray.get_runtime_context().get_node_id()
    others = [
        node
        for node in ray.nodes()
        if node["Alive"] and node["NodeID"] != here and node["Resources"].get("CPU")
    ]
    marker = folder / f".shared-{uuid.uuid4().hex}"
    marker.touch()
    try:
        sees = ray.remote(num_cpus=0)(lambda: marker.exists())
        places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in others]
        seen = ray.get([sees.options(scheduling_strategy=place).remote() for place in places])
    finally:
        marker.unlink()
    if blind := [n["NodeManagerAddress"] for n, ok in zip(others, seen, strict=True) if not ok]:
        raise InputError(
            f"The nodes at {', '.join(blind)} do not share {folder}, and trials may run there. "
            "Give --out a folder that all nodes mount, or an s3:// address."
        )


def _start() -> None:
    import ray
    import torch

    gpus = None if torch.cuda.is_available() else 0  # A CPU build cannot use one.
    with starting_privately():
        ray.init("local", num_gpus=gpus, logging_level=logging.WARNING)


def _join(problems: list[Problem]) -> None:
    import ray

    envs = [problem.env for problem in problems if isinstance(problem.env, UserEnvSettings)]
    modules = {module for env in envs for module in env.local_modules()}
    modules.update(plugin for problem in problems for plugin in problem.local_plugins())
    # Of two modules with one name, a node that lacks their folders would import either.
    names = Counter(module.stem for module in modules)
    shipped = sorted(str(m) for m in modules if names[m.stem] == 1 and not is_temporary(m))
    runtime_env = {"py_modules": shipped} if shipped else None
    try:
        ray.init(runtime_env=runtime_env, logging_level=logging.WARNING)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"Cannot reach the cluster that RAY_ADDRESS names: {error}") from None
