"""Environments as RLlib's users name them: by `tune.register_env`, or by their class."""

from collections.abc import Mapping
from typing import Any

from ray import tune
from ray.rllib.env.env_context import EnvContext

from blockrl.algorithms.core.cluster.private import registered_env
from blockrl.envs.common.errors import InputError
from blockrl.envs.common.settings import Kind
from blockrl.envs.registry import bundled_name, env_settings_class


def env_section(env: Any, env_config: Mapping[str, Any], kind: Kind) -> dict[str, Any]:
    """Return a spec's `env`. A registered creator gets the keys that are not the section's own."""
    if isinstance(creator := env, type):
        tune.register_env(env := creator.__qualname__, lambda config: creator(config))
    if not isinstance(env, str):
        raise InputError(
            f"The environment must be given by name or class, got {env!r}. Call .environment() "
            "with a bundled name, a registered one, a Gymnasium id or 'module:callable'."
        )
    if bundled_name(env) or ":" in env or not registered_env(env):
        return {**env_config, "name": env}
    fields = env_settings_class(env, kind).model_fields.keys() - {"name"}
    theirs = {key: value for key, value in env_config.items() if key not in fields}
    kwargs = {**env_config.get("kwargs", {}), **theirs, "registered_as": env}
    ours = {key: value for key, value in env_config.items() if key in fields}
    return {**ours, "name": f"{__name__}:make", "kwargs": kwargs}


def make(registered_as: str, **config: Any) -> Any:
    """Return a new instance, as RLlib would make it."""
    if not (creator := registered_env(registered_as)):
        raise InputError(
            f"The environment {registered_as!r} came from tune.register_env, which this program "
            "has not called. Call it first, or use blockrl.load_policy, which needs none."
        )
    return creator(EnvContext(config, worker_index=0))
