"""Any method as an RLlib `Algorithm`."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any, ClassVar
from unittest.mock import patch

import ray
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.core import COMPONENT_RL_MODULE, DEFAULT_MODULE_ID
from ray.rllib.utils.metrics import (
    ENV_RUNNER_RESULTS,
    EPISODE_LEN_MEAN,
    EPISODE_RETURN_MEAN,
    LEARNER_RESULTS,
    NUM_ENV_STEPS_SAMPLED_LIFETIME,
    NUM_EPISODES_LIFETIME,
)

from blockrl.algorithms.core import hooks
from blockrl.algorithms.core.cluster.local import LOOPBACK, start_unless_running
from blockrl.algorithms.core.cluster.private import NoFolderOutsideTune
from blockrl.algorithms.core.method import Metrics, Score
from blockrl.algorithms.core.registry.methods import ALGORITHMS, find_algorithm
from blockrl.algorithms.core.rllib.config import MethodConfig
from blockrl.algorithms.core.rllib.gpus import require_gpus
from blockrl.algorithms.core.rllib.groups import Learners, Runners
from blockrl.algorithms.core.rllib.module import PolicyModule
from blockrl.algorithms.core.rllib.options import watches_episodes
from blockrl.algorithms.core.trainer import LearnerCall, Trainer
from blockrl.algorithms.core.workers import Progress, Workers
from blockrl.envs.common.errors import InputError
from blockrl.envs.common.settings import ONE_ROBOT

_PROGRESS, _SCORES, _HISTORY = "progress", "scores", "history"
_COMMON = ("lr", "gamma", "grad_clip")
"""Settings that RLlib's hooks may read from the config."""
_SCORE_GROUPS = ("score/", "distance/", "success/", "ler/")


class MethodAlgorithm(NoFolderOutsideTune, Algorithm):
    """Runs a method's `training_step` on RLlib's runners and learners.

    A result of `train()` holds the columns of `progress.csv` under their names, which
    `last_metrics` holds alone, and `done` once the budget is spent. Tune needs its metric in every
    result, so an iteration that scores nothing repeats the scores of `scored_iteration`.
    """

    config_class: ClassVar[type[MethodConfig]]
    config: MethodConfig
    standalone = True
    """False under blockrl's commands, which need no further scores or metrics, and no `sample`."""
    say: Callable[[str], None] = logging.getLogger("blockrl").warning
    """Tells the user."""
    _folder: Any = None
    _failed = False

    def __init__(self, config: Any = None, env: Any = None, **options: Any) -> None:
        self.tune_storage = options.get("storage")
        # With no Ray to ask, Tune would look this machine's name up on the network.
        address = ray.util.get_node_ip_address if ray.is_initialized() else lambda: LOOPBACK
        with patch("ray.util.get_node_ip_address", address):
            super().__init__(config, env, **options)

    @classmethod
    def get_default_config(cls) -> MethodConfig:
        """Return the method's config, with nothing set."""
        return cls.config_class()

    def setup(self, config: MethodConfig) -> None:
        """Start the runners and learners."""
        problem = self.config.problem()
        if self.config.needs_ray:
            start_unless_running()
        require_gpus(self.config)
        if problem.env.one_robot and self.config.num_env_runners:
            raise InputError(f"{ONE_ROBOT} Set num_env_runners=0.")
        with problem.env.opened() as task:
            task_spec = task.task_spec
        self.config = self.config.copy(copy_frozen=False)
        self.config.observation_space, self.config.action_space = task_spec.spaces()
        # Other nodes may lack that folder, so workers get paths that are already absolute.
        self.config.env_config = problem.env.model_dump(exclude={"name"})
        common = {name: value for name, value in problem.algo if name in _COMMON}
        self.config.training(module_dir=problem.algo.module_dir, **common)
        # Given a seed, RLlib reseeds the whole process and puts torch in a slow debugging mode.
        self.config.stream_seed, self.config.seed = problem.seed, None
        self.config.remember(problem)
        self.config.freeze()
        with ExitStack() as patches:
            patches.enter_context(patch.object(MethodConfig, "task_spec", task_spec))
            # RLlib would call `on_algorithm_init` before there is anything to look at.
            patches.enter_context(patch(f"{Algorithm.__module__}.make_callback"))
            # It would put its config in the object store, whose loss to SIGTERM ends a driver.
            if not self.config.num_env_runners:
                patches.enter_context(patch("ray.put", lambda value: value))
            super().setup(self.config)
        self.method = find_algorithm(problem.algo.name).method()
        self.learners = Learners(self.learner_group, lambda: self.workers.progress.env_steps)
        runners = Runners(self.env_runner_group, by_reference=self.learner_group.is_remote)
        self.workers: Workers[Any, Any] = Workers(
            problem.algo, task_spec, problem.seed, problem.stop, runners, self.learners
        )
        self.last_metrics: Metrics = {}
        self._scores: Metrics = {}
        self.history: list[Metrics] = []
        """In a Tune trial, the rows of `progress.csv`."""
        self.arithmetic = self.learners((), LearnerCall(Trainer.arithmetic))
        self._folder = hooks.trial_folder(self) if self.tune_storage else None
        self._sync_runners()
        self._call_back("on_algorithm_init")

    @property
    def done(self) -> bool:
        """Whether the budget is spent, or the method finished."""
        return self.workers.progress.share_done(self.workers.stop) >= 1

    def training_step(self) -> None:
        """Run one iteration of the method, unless it has nothing left to do."""
        if not self.workers.progress.finished:
            self.last_metrics = self.workers.iterate(self.method.training_step)
        known, self.arithmetic = self.arithmetic, self.learners((), LearnerCall(Trainer.arithmetic))
        for name, outcome in self.arithmetic.compiled.items():
            if outcome is not True and outcome != known.compiled.get(name):
                self.say(f"warning: The updates of {name} run eagerly, since {outcome}.")
        if self.standalone:
            self._sync_runners()
            logged = self.learners.first(lambda learner: learner.metrics.reduce())
            self.metrics.aggregate([logged], key=LEARNER_RESULTS)
        if watches_episodes(self.config):
            logs = self.env_runner_group.foreach_env_runner(lambda runner: runner.get_metrics())
            self.metrics.aggregate(logs, key=ENV_RUNNER_RESULTS)

    def step(self) -> dict[str, Any]:
        """Return RLlib's result of an iteration, with the method's metrics."""
        started, self._failed = time.monotonic(), True
        result, progress = super().step(), self.workers.progress
        scores = self._latest_scores()
        if self._folder and progress.iteration > len(self.history):
            fresh = scores if scores.get("scored_iteration") == progress.iteration else {}
            before = self.history[-1]["wall_s"] if self.history else 0.0
            row = {**fresh, **self.last_metrics, "wall_s": before + time.monotonic() - started}
            self.history.append({key: row[key] for key in row if key != "scored_iteration"})
            self._folder.after_iteration()
        counts = {
            NUM_ENV_STEPS_SAMPLED_LIFETIME: progress.env_steps,
            NUM_EPISODES_LIFETIME: progress.episodes,
        }
        episodes = {
            EPISODE_RETURN_MEAN: scores.get("score/return", -scores.get("score/train", math.nan)),
            EPISODE_LEN_MEAN: progress.env_steps / max(progress.episodes, 1),
        }
        runners = {**result.get(ENV_RUNNER_RESULTS, {}), **counts, **episodes}
        self._failed = False
        totals = {**counts, ENV_RUNNER_RESULTS: runners, "done": self.done}
        return {**result, **scores, **self.last_metrics, **totals}

    def evaluate(self, parallel_train_future: Any = None) -> Score:
        """Return the current policy's score, as in a run's `summary.json`."""
        self._call_back("on_evaluate_start")
        score = self.method.final_score(self.workers)
        self._call_back("on_evaluate_end", evaluation_metrics=score)
        return score

    def cleanup(self) -> None:
        """Leave a policy and a score, if Tune ends or pauses a trial, and stop the actors."""
        try:
            if self._folder and self.history and not self._failed:
                self._folder.end()
        finally:
            super().cleanup()

    def reset(self, new_config: dict[str, Any], storage: Any = None) -> bool:
        """End this trial, and begin another in the same actor, as `reuse_actors=True` asks."""
        self.stop()
        self.__dict__.clear()
        type(self).__init__(self, new_config, storage=storage)
        return True

    def get_module(self, module_id: str = DEFAULT_MODULE_ID) -> PolicyModule:
        """Return a copy of the current policy, as a module. Its `policy` has `reset` and `act`."""
        if module_id != DEFAULT_MODULE_ID:
            raise InputError(f"The policy is {DEFAULT_MODULE_ID!r}. Only the learner has others.")
        module: PolicyModule = self.config.get_default_rl_module_spec().build()
        module.set_state(vars(self.workers.snapshot()))
        return module

    def get_state(
        self, components: Any = None, *, not_components: Any = None, **kwargs: Any
    ) -> dict[str, Any]:
        """Return RLlib's state, with the run's counts."""
        state = super().get_state(components, not_components=not_components, **kwargs)
        ours = {_SCORES: dict(self._scores), _HISTORY: list(self.history)}
        return {**state, _PROGRESS: asdict(self.workers.progress), **ours}

    def set_state(self, state: dict[str, Any]) -> None:
        """Take over what `get_state` returned."""
        super().set_state(state)
        if _PROGRESS in state:
            self.workers.progress = Progress.restored(state[_PROGRESS])
            self._scores, self.history = dict(state.get(_SCORES, {})), list(state.get(_HISTORY, []))

    def _sync_runners(self) -> None:
        """Send runners the weights that `sample` uses. Training sends its own with each request."""
        state = {COMPONENT_RL_MODULE: {DEFAULT_MODULE_ID: vars(self.workers.snapshot())}}
        self.env_runner_group.foreach_env_runner(lambda runner: runner.set_state(state))

    def _latest_scores(self) -> Metrics:
        scores = {k: v for k, v in self.last_metrics.items() if k.startswith(_SCORE_GROUPS)}
        fill = self.method.score_columns
        if fill and self.standalone and not scores and (self.done or not self._scores):
            scores = fill(self.workers)
        if scores:
            self._scores = {**scores, "scored_iteration": self.workers.progress.iteration}
        return self._scores

    def _call_back(self, name: str, **arguments: Any) -> None:
        functions = getattr(self.config, f"callbacks_{name}")
        arguments |= {"algorithm": self, "metrics_logger": self.metrics}
        make_callback(name, self.callbacks, functions, kwargs=arguments)


def algorithm_class(name: str, module_dir: Path | None = None) -> type[MethodAlgorithm]:
    """Return a method's RLlib algorithm. Its `config_class` is the method's config."""
    return _algorithm_class(name, None if name in ALGORITHMS else module_dir)


@cache
def _algorithm_class(name: str, module_dir: Path | None) -> type[MethodAlgorithm]:
    # Pickles find a bundled method's classes in its package, and carry a plug-in's whole.
    stem, home = "Plugin", __name__
    if entry := ALGORITHMS.get(name):
        stem, home = entry.stem, entry.package
    shared = {"__module__": home, "__doc__": find_algorithm(name).settings().__doc__}
    named = {"method_name": name, "plugin_dir": module_dir}
    config: Any = type(f"{stem}Config", (MethodConfig,), shared | named)
    algorithm = type(stem, (MethodAlgorithm,), shared | {"config_class": config})
    # Behind a function, since Tune follows a trainable's class attributes round any cycle.
    config.algorithm = staticmethod(lambda: algorithm)
    return algorithm
