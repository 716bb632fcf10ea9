"""Hand a sweep's unfinished trials to Ray Tune."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler
from ray.tune.search import Searcher

from blockrl.platform.cluster.connection import free_resources
from blockrl.platform.console.interrupts import Interrupts
from blockrl.platform.spec.sections import Sweeping
from blockrl.platform.sweep.dispatch import TrialConfig, TrialQueue
from blockrl.platform.sweep.trial import TrialRun

_PATIENCE_S = 30.0
_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # Each trial keeps its own folder,
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",  # and those folders are all that a resume needs.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_MAX_PENDING_TRIALS_PG": "200",  # All that an autoscaler sees of the demand.
    "RAY_AIR_NEW_OUTPUT": "0",
}


class Listener(Protocol):
    """Hears how trials go."""

    def advanced(self, name: str, share: float) -> None:
        """A trial has run an iteration."""

    def ended(self, name: str, failure: str | None) -> None:
        """A trial has finished or failed."""

    def stopped(self, name: str) -> None:
        """ASHA has stopped a trial."""

    def more(self, busy: bool) -> list[TrialConfig]:
        """There is room for a search's next trials, if it is ready to choose them."""


def tune_trials(
    trial_configs: list[TrialConfig],
    sweeping: Sweeping,
    listener: Listener,
    interrupts: Interrupts,
    say: Callable[[str], None],
    *,
    grows: bool,
    unplanned: int,
) -> None:
    """Run the trials until all have ended, or a signal comes.

    `grows` is as for `TrialQueue`, and `unplanned` is the most trials that a search will add.
    """
    with _tune_settings(), tempfile.TemporaryDirectory(prefix="blockrl-tune-") as scratch:
        tune.Tuner(
            TrialRun,
            tune_config=tune.TuneConfig(
                search_alg=_Dispatcher(
                    TrialQueue(trial_configs, ray.cluster_resources, grows, listener.more)
                ),
                num_samples=len(trial_configs) + unplanned,
                reuse_actors=True,
                max_concurrent_trials=sweeping.max_concurrent,
                scheduler=_ASHAByTask(sweeping, listener) if sweeping.scheduler == "asha" else None,
            ),
            run_config=tune.RunConfig(
                storage_path=scratch,
                verbose=0,
                stop=_OnSignal(interrupts),
                callbacks=[_Relay(listener, say)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()


@contextmanager
def _tune_settings() -> Iterator[None]:
    """They would stay, and spoil a plain `Tuner` later in the same program."""
    ours = {name: value for name, value in _TUNE_SETTINGS.items() if name not in os.environ}
    os.environ.update(ours)
    try:
        yield
    finally:
        for name in ours:
            del os.environ[name]


class _DriverOnly:
    """Tune pickles its whole set-up for a restore that we never use, so these pickle empty."""

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self


class _Dispatcher(_DriverOnly, Searcher):
    def __init__(self, queue: TrialQueue) -> None:
        super().__init__(metric="share", mode="max")
        self._queue = queue

    def suggest(self, trial_id: str) -> Any:
        if trial_config := self._queue.take(trial_id):
            return {**trial_config.settings, "trial": trial_config}
        return Searcher.FINISHED if self._queue.idle else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self._queue.release(trial_id)

    def save(self, checkpoint_path: str) -> None:
        pass


class _OnSignal(_DriverOnly, tune.Stopper):
    def __init__(self, interrupts: Interrupts) -> None:
        self._interrupts = interrupts

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._interrupts.signalled


class _Relay(_DriverOnly, tune.Callback):
    def __init__(self, listener: Listener, say: Callable[[str], None]) -> None:
        self._listener = listener
        self._say = say
        self._active_at = time.monotonic()
        self._ended: set[str] = set()

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        if time.monotonic() - self._active_at < _PATIENCE_S:
            return
        self._active_at = time.monotonic()
        pending = [trial for trial in trials if trial.status == "PENDING"]
        if pending and not any(trial.status == "RUNNING" for trial in trials):
            needs = pending[0].config["trial"].allocation
            self._say(
                f"Waiting for a trial's process to start, or for its {needs}. "
                f"Not yet reserved: {free_resources()}."
            )

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: Any, **_: Any
    ) -> None:
        for warning in result["warnings"]:
            self._say(warning)
        for member in result["members"]:
            if member["done"]:
                self._ended.add(member["name"])
                self._listener.ended(member["name"], member.get("failure"))
            else:
                self._listener.advanced(member["name"], member["share"])

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        cause = str(trial.get_pickled_error() or "it left no message").strip().partition("\n")[0]
        for member in trial.config["trial"].members:
            if member.name not in self._ended:
                self._listener.ended(member.name, f"The trial's process died: {cause}")


class _ASHAByTask(_DriverOnly, FIFOScheduler):
    """One ASHA for each task, since scores on different tasks do not compare."""

    def __init__(self, sweeping: Sweeping, listener: Listener) -> None:
        super().__init__()
        self._sweeping = sweeping
        self._listener = listener
        self._schedulers: dict[str, Any] = {}

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        task = trial.config["trial"].task
        if task not in self._schedulers:
            self._schedulers[task] = ASHAScheduler(
                time_attr="iteration",
                metric="merit",
                mode="max",
                max_t=10**9,
                grace_period=self._sweeping.grace,
                reduction_factor=self._sweeping.reduction,
            )
        self._schedulers[task].on_trial_add(tune_controller, trial)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        scheduler = self._schedulers[trial.config["trial"].task]
        decision: str = scheduler.on_trial_result(tune_controller, trial, result)
        if decision == self.STOP:
            self._listener.stopped(trial.config["trial"].name)
        return decision
