"""Score a stored policy again, in its own domains or in new ones. Needs no Ray."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from blockrl.algorithms.core.method import Score
from blockrl.algorithms.core.plain import RolloutWorker
from blockrl.algorithms.core.registry.methods import find_algorithm
from blockrl.algorithms.core.workers import Evaluator
from blockrl.algorithms.goal.policy import GoalPolicy
from blockrl.algorithms.state_goal.policy import StatePolicy
from blockrl.envs.common.errors import InputError
from blockrl.platform.console.display import Display
from blockrl.platform.runs.folder import RunFolder
from blockrl.platform.runs.policy_files import read_run_policy
from blockrl.platform.runs.shift_files import policy_digest, save_shifts
from blockrl.platform.runs.storage import Storage
from blockrl.platform.spec.keys import flatten

_VIDEO_FRAME_MS = 80
_CHANGEABLE = ("seed", "env.", "data.")


def evaluate(
    path: Path, overrides: Mapping[str, Any], episodes: int | None, video: Path | None
) -> Score:
    """Return the score of the run at `path`, with its environment changed by `overrides`."""
    stored = _StoredRun(path, overrides)
    if video is not None:
        _check_video(video, stored.problem.env.kind)
    with stored.opened() as task:
        evaluator = stored.evaluator(task)
        score = stored.method.evaluate(evaluator, episodes)
        if video is not None:
            _write_video(video, evaluator)
    return score


def evaluate_shifts(
    storage: Storage, overrides: Mapping[str, Any], episodes: int | None, display: Display
) -> Score:
    """Return a goal policy's score under each shift. A finished run keeps its own."""
    with storage.reading() as path:
        finished = (RunFolder(path).summary_if_sound() or {}).get("status") == "finished"
        stored = _StoredRun(path, overrides)
        if stored.problem.env.kind != "goal":
            raise InputError(
                "--shifts changes what a camera sees, so it needs a goal task on images."
            )
        from blockrl.algorithms.goal.evaluation.robustness import score_shifts

        policy = policy_digest(path)
        with stored.opened() as task, closing(display):
            found = score_shifts(task, stored.evaluator, episodes, display.update)
    display.say(f"Each score is of {found.episodes} episodes in each {found.split} domain.")
    if "camera/mild" not in found.scores:
        display.say("Shifts of the scene are left out: MuJoCo does not draw this environment.")
    if overrides:
        display.say("These are not the run's own settings, so its report will not show the scores.")
    elif not finished:
        display.say("The run has not finished, so its report will not show the scores.")
    else:
        try:
            save_shifts(storage, found, policy)
        except (InputError, OSError) as error:
            display.say(f"warning: The scores were not kept for the report. {error}")
    return found.scores


class _StoredRun:
    """A run's policy, and its problem as some overrides change it."""

    def __init__(self, path: Path, overrides: Mapping[str, Any]) -> None:
        self._folder = RunFolder(path)
        self._changed = bool(overrides)
        self._policy = read_run_policy(path)
        self.problem = self._folder.read_spec(overrides).problem
        if fixed := [key for key in flatten(overrides) if not key.startswith(_CHANGEABLE)]:
            raise InputError(f"{fixed[0]} has no effect on a trained policy. Set env keys or seed.")
        method = find_algorithm(self.problem.algo.name).method()
        self.method = replace(method, policy=type(self._policy))

    @contextmanager
    def opened(self) -> Iterator[Any]:
        """Give the task, unless the policy cannot act in it."""
        env = self.problem.env
        env.check()
        env.check_machine()
        with env.opened() as task:
            if isinstance(self._policy, GoalPolicy | StatePolicy):
                self._policy.check_fit(task.task_spec)
            elif original := self._changed and _original(self._folder):
                _check_discrete_fit(original, task.task_spec)
            yield task

    def evaluator(self, task: Any) -> Evaluator[Any, Any]:
        """Return what plays the policy in a task."""
        problem, snapshot = self.problem, self._policy.snapshot()
        run_requests = RolloutWorker(self.method, problem.algo, task)
        return Evaluator(problem.algo, task.task_spec, problem.seed, run_requests, lambda: snapshot)


def _original(folder: RunFolder) -> Any:
    try:
        with folder.read_spec().problem.env.opened() as task:
            return task.task_spec
    except InputError:
        return None  # The overrides stand in for files that are gone.


def _check_discrete_fit(original: Any, task_spec: Any) -> None:
    if original.spaces() != task_spec.spaces():
        raise InputError(
            f"The policy was trained on the spaces {original.spaces()}, and these settings give "
            f"{task_spec.spaces()}. Change only what leaves the spaces as they are."
        )
    if original.simulator.horizon != task_spec.simulator.horizon:
        raise InputError(
            f"The policy plans for a horizon of {original.simulator.horizon}, and these settings "
            f"give {task_spec.simulator.horizon}. Train a new run for another horizon."
        )


def _check_video(video: Path, kind: str) -> None:
    from importlib.util import find_spec

    if kind != "goal":
        raise InputError("--video shows a policy beside its goal image, and this task has none.")
    if video.suffix.lower() not in (".gif", ".mp4"):
        raise InputError(f"--video writes a .gif or an .mp4 file, not {video.name!r}.")
    if video.suffix.lower() == ".mp4" and not find_spec("imageio_ffmpeg"):
        raise InputError("Writing .mp4 needs `pip install imageio-ffmpeg`. Or name a .gif file.")


def _write_video(video: Path, evaluator: Evaluator[Any, Any]) -> None:
    import imageio.v2 as imageio

    from blockrl.algorithms.goal.evaluation.video import record

    gif = video.suffix.lower() == ".gif"
    pace: dict[str, Any] = {"duration": _VIDEO_FRAME_MS, "loop": 0}
    imageio.mimwrite(
        video, list(record(evaluator)), **(pace if gif else {"fps": 1000 / _VIDEO_FRAME_MS})
    )
