"""Every private name of Ray's that blockrl uses. A test looks each of `NAMES` up."""

import importlib
import os
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

NAMES = (
    "ray._private.node:Node.dead_processes",
    "ray._private.node:Node.get_session_dir_path",
    "ray._private.node:Node.kill_all_processes",
    "ray._private.node:Node.node_id",
    "ray._private.node:Node.start_api_server",
    "ray._private.node:Node.start_gcs_server",
    "ray._private.node:Node.start_ray_processes",
    "ray._private.ray_constants:DEBUG_AUTOSCALING_STATUS",
    "ray._private.state:state.get_cluster_config",
    "ray._raylet:DASHBOARD_AGENT_LISTEN_PORT_NAME",
    "ray._raylet:persist_port",
    "ray.experimental.internal_kv:_internal_kv_get",
    "ray.rllib.algorithms.algorithm:Algorithm._setup_logdir",
    "ray.rllib.core.learner.learner_group:_get_backend_config",
    "ray.tune.registry:_global_registry.get",
    "ray.tune.tune:_ray_auto_init",
)


class NoFolderOutsideTune:
    """Outside Tune an `Algorithm` logs nothing, and RLlib would leave an empty folder at home."""

    tune_storage: Any = None

    def _setup_logdir(self: Any) -> None:
        if self.tune_storage:
            super()._setup_logdir()  # type: ignore[misc]
        else:
            self._logdir = tempfile.gettempdir()


def nodes_extended_by(mixin: type) -> AbstractContextManager[Any]:
    """Have `ray.init` make its node with these overrides."""
    from ray._private import node

    return patch.object(node, "Node", type("Node", (mixin, node.Node), {}))


def report_agents_port(node: Any, port: int) -> None:
    """Tell the raylet the one port that it would wait for, even if the node was given it."""
    raylet = importlib.import_module("ray._raylet")
    name = raylet.DASHBOARD_AGENT_LISTEN_PORT_NAME
    raylet.persist_port(node.get_session_dir_path(), node.node_id, name, port)


def learners_joined_by(backend_config: Any) -> AbstractContextManager[Any]:
    """Have RLlib set up its learner actors with this backend of Ray Train's."""
    name = "ray.rllib.core.learner.learner_group._get_backend_config"
    return patch(name, lambda _: backend_config)


def let_tune_start_ray_with(start: Callable[[], None]) -> None:
    """Replace the `ray.init()` that a `Tuner` calls before it touches its trainable."""
    from ray.tune import tune

    if os.environ.get("TUNE_DISABLE_AUTO_INIT") != "1":
        tune._ray_auto_init = lambda entrypoint: start()


def registered_env(name: str) -> Any:
    """Return what `tune.register_env` holds under this name, or None."""
    from ray.tune.registry import ENV_CREATOR, _global_registry

    try:
        return _global_registry.get(ENV_CREATOR, name)
    except ValueError:
        return None


def cluster_config() -> Any:
    """Return the node groups that an autoscaler has reported, if one has."""
    from ray._private.state import state

    return state.get_cluster_config()


def autoscaler_status() -> bytes | None:
    """Return the JSON that the first autoscaler last wrote."""
    from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
    from ray.experimental.internal_kv import _internal_kv_get

    status: bytes | None = _internal_kv_get(DEBUG_AUTOSCALING_STATUS)
    return status
