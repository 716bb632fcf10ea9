"""Which of RLlib's own options a method honours. Any other must keep its default."""

from typing import Any

from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.utils import force_list

from blockrl.envs.common.errors import InputError

_HONOURED = {
    *("algo_class", "env", "env_config", "seed", "log_level", "log_sys_usage", "callbacks_class"),
    *("learner_threads", "may_compile", "needs_ray", "_learner_class"),
    *("stream_seed", "working_dir", "preset", "stop", "settings", "_resolved"),
    *("placement_strategy", "num_cpus_for_main_process", "custom_resources_for_main_process"),
    *("extra_python_environs_for_driver", "extra_python_environs_for_worker"),
    *("num_env_runners", "num_cpus_per_env_runner", "num_gpus_per_env_runner"),
    *("custom_resources_per_env_runner", "restart_failed_env_runners"),
    *("max_num_env_runner_restarts", "delay_between_env_runner_restarts_s"),
    *("env_runner_health_probe_timeout_s", "env_runner_restore_timeout_s"),
    *("num_learners", "num_cpus_per_learner", "num_gpus_per_learner"),
    *("custom_resources_per_learner", "local_gpu_idx"),
    # The environment's own take their place, and RLlib fills the last in when it validates.
    *("observation_space", "action_space", "simple_optimizer"),
}
_ON_EPISODES = (
    "on_episode_created",
    "on_episode_start",
    "on_episode_step",
    "on_episode_end",
    "on_sample_end",
)
_CALLED = (
    *_ON_EPISODES,
    "on_algorithm_init",
    "on_train_result",
    "on_evaluate_start",
    "on_evaluate_end",
    "on_checkpoint_loaded",
    "on_env_runners_recreated",
)
_INSTEAD = {
    "evaluat": "Every result holds the latest scores, and Algorithm.evaluate() takes a full one.",
    "callbacks": f"These are called: {', '.join(_CALLED)}.",
    "connector": "Wrap the environment instead.",
    "module": "Choose algo.encoder, or write a plug-in.",
    "model": "Choose algo.encoder, or write a plug-in.",
    "compile": "Use training(compile=…).",
    "num_gpus": "Use learners(num_gpus_per_learner=…).",
    "num_envs": "For your own environment, set env_config's `instances`.",
}


def watches_episodes(config: Any) -> bool:
    """Return whether any callback would hear of episodes. They are written down only then."""
    classes = force_list(config.callbacks_class)
    return any(
        getattr(config, f"callbacks_{name}") or any(_overrides(each, name) for each in classes)
        for name in _ON_EPISODES
    )


def refuse_ignored(config: Any, settings: set[str]) -> None:
    """Raise `InputError` for an option or a callback that would have no effect. `settings` have."""
    honoured = _HONOURED | settings | {f"callbacks_{name}" for name in _CALLED}
    for key, default in vars(type(config)()).items():
        value = getattr(config, key)
        if key == "policies":  # A copy holds their specs in another form.
            value, default = list(value), list(default)
        bookkeeping = key.startswith("_") and isinstance(value, bool)
        if key not in honoured and not bookkeeping and _differs(value, default):
            hint = next((text for word, text in _INSTEAD.items() if word in key), "Leave it out.")
            name = key.removeprefix("_")
            raise InputError(f"{config.method_name} cannot honour RLlib's {name!r}. {hint}")
    for callbacks in force_list(config.callbacks_class):
        for name in (n for n in vars(RLlibCallback) if n.startswith("on_") and n not in _CALLED):
            if _overrides(callbacks, name):
                raise InputError(
                    f"{config.method_name} never calls {callbacks.__name__}.{name}. "
                    f"{_INSTEAD['callbacks']}"
                )


def _overrides(callbacks: Any, name: str) -> bool:
    return getattr(callbacks, name, None) not in (None, getattr(RLlibCallback, name))


def _differs(value: Any, default: Any) -> bool:
    if isinstance(value, dict) and isinstance(default, dict):
        return value.keys() != default.keys() or any(_differs(value[k], default[k]) for k in value)
    if isinstance(value, list | tuple) and isinstance(default, list | tuple):
        return list(value) != list(default)
    return bool(value != default)
