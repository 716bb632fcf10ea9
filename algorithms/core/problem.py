"""From loose values to a checked problem: a method, an environment, a seed and a budget."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import gymnasium

from blockrl.algorithms.core import hooks
from blockrl.algorithms.core.registry.methods import find_algorithm
from blockrl.algorithms.core.registry.plugins import import_plugins, plugin_modules
from blockrl.algorithms.core.settings import AlgoSettings, PresetName, Stop
from blockrl.envs.common.errors import InputError, suggest
from blockrl.envs.common.loading import find_module
from blockrl.envs.common.settings import EnvSettings
from blockrl.envs.common.validation import validate
from blockrl.envs.datasets.logs import fingerprinted
from blockrl.envs.datasets.settings import NO_ENV, DataSettings
from blockrl.envs.registry import (
    ENVIRONMENTS,
    STATE_GOAL_EXAMPLE,
    STATE_GOALS,
    bundled_name,
    env_settings_class,
    installed_task,
)

_SMOKE_HORIZON = 50
"""Under `smoke`, a scene's own time limit is cut to this."""


@dataclass(frozen=True)
class Problem:
    """Everything that decides a run's result."""

    algo: AlgoSettings
    env: EnvSettings
    seed: int
    stop: Stop

    def dump(self) -> dict[str, Any]:
        """Return plain values, for `load` in another process."""
        sections = {name: getattr(self, name).model_dump() for name in ("algo", "env", "stop")}
        return sections | {"seed": self.seed}

    @classmethod
    def load(cls, values: Mapping[str, Any]) -> Self:
        """Return the problem that was dumped. Nothing is filled in or opened again."""
        algo, env = values["algo"], values["env"]
        import_plugins(algo, Path.cwd())
        algo_class = find_algorithm(algo["name"]).settings()
        env = env | {"data": algo["data"]} if env["name"] == NO_ENV else env
        return cls(
            validate(algo_class, hooks.migrate_settings(algo_class, algo), "algo"),
            validate(env_settings_class(env["name"], algo_class.kind), env, "env"),
            values["seed"],
            Stop(**values["stop"]),
        )

    def local_plugins(self) -> list[Path]:
        """Return the files and packages of its plug-ins that are not installed."""
        folder, modules = self.algo.module_dir, plugin_modules(vars(self.algo))
        return [path for name in modules if folder and (path := find_module(name, folder))]


def resolve_problem(
    algo: Mapping[str, Any],
    env: Mapping[str, Any],
    *,
    preset: PresetName = "cpu",
    seed: int = 0,
    stop: Mapping[str, Any] | None = None,
    folder: Path | None = None,
    complete: bool = False,
) -> Problem:
    """Check the sections and fill them from the preset.

    A `stop` with any limit in it replaces the preset's whole. Paths are relative to `folder`.
    The plug-ins that `algo` names are imported. Nothing that `env` names is, unless `complete` lets
    it be opened for the settings that only it can give, such as a MuJoCo scene's horizon.
    That also takes a dataset's fingerprint, unless it has one.
    """
    folder = folder or Path.cwd()
    algo = {**algo, "module_dir": import_plugins(algo, folder)}
    env = _with_installed_task(env)
    if algo.get("data") is not None:
        algo, env = _with_data(algo, env, folder, complete)
    env_name = str(env["name"])
    algo_class, env_class = settings_classes(str(algo["name"]), env_name)
    env_settings = validate(env_class, {**env, "name": bundled_name(env_name) or env_name}, "env")
    env_settings = env_settings.anchored(folder).seeded(seed)
    if complete:
        env_settings = env_settings.completed(folder)
        if algo.get("data") is None:  # Logs say for themselves what their actions are.
            env_settings = env_settings.probed()
        if preset == "smoke" and env_class.kind != "discrete" and env.get("horizon") is None:
            horizon = min(env_settings.model_dump()["horizon"], _SMOKE_HORIZON)
            env_settings = env_settings.model_copy(update={"horizon": horizon})
    algo = hooks.migrate_settings(algo_class, algo)
    defaults = algo_class.preset_given(preset, env_settings, algo)
    settings = validate(algo_class, defaults.algo | algo, "algo")
    settings.check(env_settings)
    if complete:
        settings = settings.completed(env_settings)
    limits = validate(Stop, stop or {}, "stop")
    given = limits != Stop()
    return Problem(settings.budgeted(given), env_settings, seed, limits if given else defaults.stop)


def settings_classes(algo: str, env: str) -> tuple[type[AlgoSettings], type[EnvSettings]]:
    """Return the settings of a method and an environment that go together."""
    algo_class = find_algorithm(algo).settings()
    env = installed_task(env).get("name", env)
    if env != NO_ENV and not bundled_name(env) and ":" not in env and env not in gymnasium.registry:
        raise InputError(
            f"Unknown environment {env!r}. {suggest(env, ENVIRONMENTS)} "
            "For your own, give a Gymnasium id, module:Id-v0 or module:callable."
        )
    kind = algo_class.kind
    env_class = env_settings_class(env, kind)
    if env_class.kind != kind:
        fitting = [other for other in ENVIRONMENTS if env_settings_class(other, kind).kind == kind]
        listed = ", ".join(fitting) or f"{STATE_GOALS}, such as {STATE_GOAL_EXAMPLE}"
        raise InputError(f"{algo} cannot train on {env}. It trains on: {listed}.")
    return algo_class, env_class


def _with_data(
    algo: Mapping[str, Any], env: Mapping[str, Any], folder: Path, complete: bool
) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
    """Return both sections. With no environment, it is the dataset that has the spaces."""
    if "data" not in find_algorithm(str(algo["name"])).settings().model_fields:
        raise InputError(f"data.path: {algo['name']} cannot learn from logs. Use pasf-grounded.")
    data = validate(DataSettings, algo["data"], "data").anchored(folder)
    if complete and data.action_low and env["name"] != NO_ENV:
        raise InputError("data.action_low: the environment gives the bounds. Leave both keys out.")
    # `record` may be about to write the dataset.
    if complete and any(data.path.glob("*")) and not data.fingerprint:
        data = fingerprinted(data, with_bounds=env["name"] == NO_ENV)
    return {**algo, "data": data}, {**env, "data": data} if env["name"] == NO_ENV else env


def _with_installed_task(env: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the section, laid over the one that its name stands for."""
    offered = installed_task(str(env["name"]))
    nested = (key for key in offered.keys() & env.keys() if isinstance(env[key], dict))
    merged = {key: {**offered[key], **env[key]} for key in nested}
    return {**offered, **env, **merged, "name": offered.get("name", env["name"])}
