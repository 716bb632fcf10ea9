"""The `AlgorithmConfig` that every method's config extends."""

import inspect
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar, Self

from ray.exceptions import RayTaskError
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from blockrl.algorithms.core import hooks
from blockrl.algorithms.core.cluster.local import start_unless_running
from blockrl.algorithms.core.cluster.private import (
    learners_joined_by,
    let_tune_start_ray_with,
)
from blockrl.algorithms.core.cluster.rendezvous import Rendezvous
from blockrl.algorithms.core.problem import Problem, resolve_problem
from blockrl.algorithms.core.registry.methods import find_algorithm
from blockrl.algorithms.core.registry.plugins import import_plugins
from blockrl.algorithms.core.rllib.learner import MethodLearner
from blockrl.algorithms.core.rllib.module import PolicyModule
from blockrl.algorithms.core.rllib.options import refuse_ignored
from blockrl.algorithms.core.rllib.registered import env_section
from blockrl.algorithms.core.rllib.runner import MethodRunner
from blockrl.algorithms.core.settings import AlgoSettings, PresetName
from blockrl.envs.common.errors import InputError, suggest

_STOCK_KEYS = inspect.signature(AlgorithmConfig.training).parameters.keys()
_RLLIBS_OWN = ("model", "optimizer", "learner_class")
_OTHERS_KEYS = ("class", "trial_resources", "wandb", "mlflow")
"""What RLlib, Tune and its trackers put into a config themselves."""

let_tune_start_ray_with(start_unless_running)


class MethodConfig(AlgorithmConfig):
    """A method's settings, in RLlib's terms.

    `environment(name, env_config=…)` is a spec's `env` section, `training(…)` its `algo`,
    `preset` and `stop`, and `debugging(seed=…)` its seed. In a Tune `param_space`, a method's
    settings may also stand as top-level keys.
    """

    method_name: ClassVar[str]
    plugin_dir: ClassVar[Path | None]
    algorithm: ClassVar[Callable[[], type]]
    task_spec: ClassVar[Any] = None
    """Set while an algorithm starts. It may be too large to copy with every config."""

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class=algo_class or type(self).algorithm())
        self.env_runner_cls = MethodRunner
        self.num_env_runners = 0
        self.delay_between_env_runner_restarts_s = 0.0
        self.merge_env_runner_states = False
        self.broadcast_env_runner_states = False
        self.log_sys_usage = False
        self.learner_threads = 1
        self.may_compile = True
        self.needs_ray = True
        """Some of RLlib's methods start Ray even without actors. blockrl's commands call none."""
        self.stream_seed = 0
        self.working_dir = Path.cwd()
        self.preset: PresetName = "cpu"
        self.stop: dict[str, Any] = {}
        self._resolved: tuple[str, dict[str, Any]] = "", {}
        """A problem, and the text of the options that it follows from."""
        self.settings: dict[str, Any] = {}

    @classmethod
    def from_problem(cls, problem: Problem) -> Self:
        """Return the config of a resolved problem."""
        config = cls().training(
            stop=problem.stop.model_dump(), **problem.algo.model_dump(exclude={"name"})
        )
        config.environment(problem.env.name, env_config=problem.env.model_dump(exclude={"name"}))
        config.debugging(seed=problem.seed)
        config.remember(problem)
        return config

    def training(
        self,
        *,
        preset: PresetName | None = None,
        stop: dict[str, Any] | None = None,
        **settings: Any,
    ) -> Self:
        """Set the method's settings. `blockrl list NAME` shows them.

        Args:
            preset: Gives the settings that are left out.
            stop: The budget, as in a spec. A result's `done` is true once it is spent.
            **settings: Keys of a spec's `algo` section.
        """
        # RLlib calls this method with those when it reads a dict.
        super().training(**{k: settings.pop(k) for k in _RLLIBS_OWN if k in settings})
        fields, settings = self._fields(), hooks.migrate_settings(self._settings_class(), settings)
        if unknown := sorted(settings.keys() - fields):
            raise InputError(
                f"{self.method_name} has no setting {unknown[0]!r}. {suggest(unknown[0], fields)}"
            )
        self.preset = preset or self.preset
        self.stop = self.stop if stop is None else stop
        self.settings = hooks.migrate_settings(self._settings_class(), self.settings) | settings
        # So that `config.gamma` reads as it does for RLlib's own algorithms.
        self.__dict__.update({key: settings[key] for key in settings.keys() & _STOCK_KEYS})
        return self

    def problem(self) -> Problem:
        """Return everything that decides the result, checked and filled in from the preset."""
        self._refuse_unread()
        if self._resolved[0] == self._options_text():
            return Problem.load(self._resolved[1])
        kind = find_algorithm(self.method_name).settings().kind
        return resolve_problem(
            self._algo_section(),
            env_section(self.env, self.env_config, kind),
            preset=self.preset,
            seed=self.stream_seed if self.seed is None else self.seed,
            stop=self.stop,
            # Tune moves a trial elsewhere, and another node may lack the folder.
            folder=self.working_dir if self.working_dir.is_dir() else None,
            complete=True,
        )

    def remember(self, problem: Problem) -> None:
        """Note what the options resolve to, so that runners and learners need not find out."""
        self._resolved = self._options_text(), problem.dump()

    def validate(self) -> None:
        """Refuse what would be ignored, and then make RLlib's own checks."""
        self._refuse_unread()
        if not self.in_evaluation:  # RLlib derives such a copy, and changes it itself.
            refuse_ignored(self, self._fields())
        if not issubclass(self.learner_class, MethodLearner):
            raise InputError("learner_class must extend config.get_default_learner_class().")
        super().validate()

    def update_from_dict(self, config_dict: dict[str, Any]) -> Self:
        """Take RLlib's keys, and the method's settings beside them."""
        config_dict = hooks.migrate_settings(self._settings_class(), config_dict)
        ours = {key: config_dict[key] for key in self._fields() & config_dict.keys()}
        super().update_from_dict({k: v for k, v in config_dict.items() if k not in ours})
        return self.training(**ours)

    def to_dict(self) -> dict[str, Any]:
        """Return the config with the method's settings at its top, where Tune looks for them."""
        stock = super().to_dict()
        hidden = {*self._fields(), "settings", "_resolved"}
        return {key: value for key, value in stock.items() if key not in hidden} | self.settings

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        """Return the module that holds the method's policy."""
        spaces = self.observation_space, self.action_space
        return RLModuleSpec(PolicyModule, *spaces, model_config={"method_name": self.method_name})

    def get_default_learner_class(self) -> type[MethodLearner]:
        """Return the learner. A subclass, given as `learner_class`, changes what is trained."""
        return MethodLearner

    def build_learner_group(self, **options: Any) -> Any:
        """Start the learners, which open no port beyond their node's own address."""
        # A learner makes its own modules. Of their spec it needs only what the task is like.
        options["rl_module_spec"] = known = SimpleNamespace(task_spec=self.task_spec)
        try:
            with learners_joined_by(Rendezvous()):
                return super().build_learner_group(**options)
        except RayTaskError as error:
            raise error.cause if isinstance(error.cause, InputError) else error from None
        finally:
            known.task_spec = None  # Or every checkpoint would hold it.

    def __setattr__(self, key: str, value: Any) -> None:
        # `config.lr = …` would otherwise set an attribute of RLlib's that nothing reads.
        if "settings" in vars(self) and key in self._fields():
            self.training(**{key: value})
        else:
            super().__setattr__(key, value)

    def _refuse_unread(self) -> None:
        """Raise for a key that no config has, and for a changed one of RLlib's own algorithms."""
        plain, fields = type(self)(), self._fields()
        for key, value in vars(self).items():
            public = key.removeprefix("_")
            unknown = (
                not key.startswith("_") and not hasattr(plain, key) and key not in _OTHERS_KEYS
            )
            stock = public in _STOCK_KEYS - {*fields, "learner_class"}
            if unknown or (stock and value != getattr(plain, key, value)):
                hint = suggest(public, fields)
                raise InputError(f"{self.method_name} has no setting {public!r}. {hint}")

    def _options_text(self) -> str:
        seed = self.stream_seed if self.seed is None else self.seed
        return repr((self.settings, self.env, self.env_config, self.preset, self.stop, seed))

    def _algo_section(self) -> dict[str, Any]:
        found = {"module_dir": self.plugin_dir} if self.plugin_dir else {}
        return {**found, **getattr(self, "settings", {}), "name": self.method_name}

    def _fields(self) -> set[str]:
        return self._settings_class().model_fields.keys() - {"name"}

    def _settings_class(self) -> type[AlgoSettings]:
        import_plugins(self._algo_section(), Path.cwd())
        return find_algorithm(self.method_name).settings()
