"""Score a stored policy again, in its own domains or in new ones. Needs no Ray."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from blockrl.algorithms.core.crew import Prober
from blockrl.algorithms.core.method import Score
from blockrl.algorithms.core.plain import JobRunner
from blockrl.algorithms.registry import find_algorithm
from blockrl.envs.errors import InputError
from blockrl.platform.runs.folder import RunFolder
from blockrl.platform.runs.policy_files import read_policy
from blockrl.platform.spec.keys import flatten

_VIDEO_FRAME_MS = 80


def evaluate(
    path: Path, overrides: Mapping[str, Any], episodes: int | None, video: Path | None
) -> Score:
    """Return the score of the run at `path`, with its environment changed by `overrides`."""
    folder = RunFolder(path)
    snapshot = read_policy(path).snapshot()
    problem = folder.read_spec(overrides).problem
    if fixed := [key for key in flatten(overrides) if key != "seed" and key[:4] != "env."]:
        raise InputError(f"{fixed[0]} has no effect on a trained policy. Set env keys or seed.")
    if video is not None:
        _check_video(video, problem.env.kind)
    problem.env.check()
    problem.env.check_machine()
    task = problem.env.build()
    if overrides:
        _check_fit(folder, task.facts)
    method = find_algorithm(problem.algo.name).method()
    run_jobs = JobRunner(method, problem.algo, task)
    prober = Prober(problem.algo, task.facts, problem.seed, run_jobs, lambda: snapshot)
    score = method.evaluate(prober, episodes)
    if video is not None:
        _write_video(video, prober)
    return score


def _check_fit(folder: RunFolder, facts: Any) -> None:
    """Refuse an environment that the policy cannot act in."""
    trained_on = folder.read_spec().problem.env
    try:
        original = trained_on.build().facts
    except InputError:
        return  # The overrides stand in for files that are gone.
    if original.spaces() != facts.spaces():
        raise InputError(
            f"The policy was trained on the spaces {original.spaces()}, and these settings give "
            f"{facts.spaces()}. Change only what leaves the spaces as they are."
        )
    if trained_on.kind == "discrete" and original.simulator.horizon != facts.simulator.horizon:
        raise InputError(
            f"The policy plans for a horizon of {original.simulator.horizon}, and these settings "
            f"give {facts.simulator.horizon}. Train a new run for another horizon."
        )


def _check_video(video: Path, kind: str) -> None:
    from importlib.util import find_spec

    if kind != "goal":
        raise InputError("--video shows a policy beside its goal image, so it needs a goal task.")
    if video.suffix.lower() not in (".gif", ".mp4"):
        raise InputError(f"--video writes a .gif or an .mp4 file, not {video.name!r}.")
    if video.suffix.lower() == ".mp4" and not find_spec("imageio_ffmpeg"):
        raise InputError("Writing .mp4 needs `pip install imageio-ffmpeg`. Or name a .gif file.")


def _write_video(video: Path, prober: Prober[Any, Any]) -> None:
    import imageio.v2 as imageio

    from blockrl.algorithms.goal.video import record

    gif = video.suffix.lower() == ".gif"
    pace: dict[str, Any] = {"duration": _VIDEO_FRAME_MS, "loop": 0}
    imageio.mimwrite(
        video, list(record(prober)), **(pace if gif else {"fps": 1000 / _VIDEO_FRAME_MS})
    )
