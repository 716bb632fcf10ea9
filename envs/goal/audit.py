"""Play a few episodes in every domain, and say whether a goal task is what the methods assume."""

import itertools
from dataclasses import replace
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from blockrl.envs.common.errors import InputError
from blockrl.envs.common.findings import SEEDING, Finding
from blockrl.envs.goal.contract import SPLITS, Frames, GoalTask, GoalTaskSpec
from blockrl.envs.goal.layout import ObservationLayout
from blockrl.envs.goal.requirements import check_widths
from blockrl.envs.goal.rollouts import Rollout, play, replaying

EPISODES = 4
_STEPS = 20
_VISIBLE = 15
"""The least change of a channel that counts, of 255."""
_FEWEST_PIXELS = 9
_EXACT = 1e-6
_TOLERABLE = 0.1
"""Drift, as a share of how far episodes with other seeds and actions lie apart."""


@runtime_checkable
class Arranged(Protocol):
    """A task whose domains and goal images blockrl makes."""

    def choices(self) -> list[Finding]:
        """Return what was chosen for the user, and what could not be."""


@runtime_checkable
class Photographed(Protocol):
    """A task whose pictures blockrl takes itself."""

    def subject_pixels(self) -> float:
        """Return the pixels that the subject usually covers in a goal image."""


def audit(task: GoalTask) -> list[Finding]:
    """Return what was checked and found. An exception of the environment's own passes through."""
    try:
        check_widths(task_spec := task.task_spec)
        if task_spec.one_robot:  # Nothing is replayed on it, and it is moved as little as may be.
            played = replay_seeds(task, "train/0", np.arange(EPISODES))
            response = _response(played, task_spec.layout, seeded=False)
            return [_spaces(task_spec), *task_spec.findings, response]
        names = [name for split in SPLITS for name in task_spec.domains[split]]
        replays = {name: replay_seeds(task, name, np.arange(EPISODES)) for name in names}
        # Each environment now plays another seed, after another history.
        again = replay_seeds(task, names[0], np.arange(EPISODES)[::-1])
    except InputError as error:
        text, _, remedy = str(error).partition(". ")
        return [Finding("error", f"{text}.", remedy)]
    first = replays[names[0]]
    findings = task.choices() if isinstance(task, Arranged) else []
    findings += [_spaces(task_spec), *task_spec.findings, _response(first, task_spec.layout)]
    if findings[-1].level == "error":  # The other checks need images that show something.
        return findings
    findings += [_visibility(task, first), _repeatability(first, again), *_splits(task_spec)]
    if len(names) > 1:
        findings += [*_alignment(replays), _views(replays)]
    return findings


def replay_seeds(task: GoalTask, domain: str, seeds: NDArray[np.int64]) -> Rollout:
    """Play each seed with that seed's actions, and return the episodes in order of seed."""
    steps = min(task.task_spec.horizon, _STEPS)
    noise = np.random.default_rng(0).uniform(
        -0.5, 0.5, (steps, EPISODES, len(task.task_spec.action_low))
    )
    actions = (noise + noise[0]).astype(np.float32)  # A steady part takes episodes apart.
    rollout = play(task, domain, seeds.tolist(), replaying(actions.swapaxes(0, 1)[seeds]), steps)
    rollout, order = rollout.padded(steps), np.argsort(seeds)
    return replace(rollout, **{k: v[order] for k, v in vars(rollout).items() if v is not None})


def _spaces(task_spec: GoalTaskSpec) -> Finding:
    layout = task_spec.layout
    seen = [f"{layout.size}×{layout.size} from {', '.join(c.image.name for c in layout.cameras)}"]
    seen += [f"{layout.frames} steps at once"] * (layout.frames > 1)
    seen += [entry.name for entry in layout.proprio]
    return Finding(
        "ok", f"The policy sees {'; '.join(seen)}. It has {len(task_spec.action_low)} action axes."
    )


def _visibility(task: GoalTask, replay: Rollout) -> Finding:
    """Count the pixels of what counts, or else those in which goals differ from their starts."""
    layout = task.task_spec.layout
    if isinstance(task, Photographed):
        what, pixels = "The subject covers", task.subject_pixels()
        remedy = "Raise env.size, or bring the camera closer with env.view."
    else:
        gaps = np.abs(replay.goals.astype(np.int16) - replay.frames[:, 0]).max(axis=-1)
        # What has moved differs in two places: where it was, and where it is.
        pixels = (gaps[:, layout.goal_rows()] > _VISIBLE).sum(axis=(1, 2)).max() / 2
        what = "What differs between a start and its goal covers"
        remedy = "Raise env.size, or bring the camera closer."
    text = f"{what} about {pixels:.0f} pixels of {layout.size}×{layout.size}"
    if pixels < _FEWEST_PIXELS:
        return Finding("warning", f"{text}, which is too small to see well.", remedy)
    return Finding("ok", f"{text}.")


def _splits(task_spec: GoalTaskSpec) -> list[Finding]:
    findings = []
    if len(task_spec.domains["train"]) < 2:
        text = "There is one training domain, so nothing shows the learner what to ignore."
        findings.append(
            Finding("warning", text, "List two or more under env.domains.train.", hinders=False)
        )
    if not task_spec.domains["test"]:
        text = "There is no test domain, so transfer will not be scored."
        findings.append(
            Finding("warning", text, "List unseen domains under env.domains.test.", hinders=False)
        )
    return findings


def _response(replay: Rollout, layout: ObservationLayout, seeded: bool = True) -> Finding:
    for at, camera in enumerate(layout.cameras):
        rows = slice(at * layout.size, (at + 1) * layout.size)
        shown = {camera.image: replay.frames[:, :, rows], camera.goal: replay.goals[:, rows]}
        if black := next((e for e, pixels in shown.items() if e and pixels.max() <= 1), None):
            return Finding(
                "error",
                f"{black} is always black, where its space takes {black.white:g} for white.",
                "If its values run from 0 to 1, make it a Box of floats with those bounds.",
            )
    if (replay.frames == replay.frames[:, :1]).all():
        return Finding(
            "error",
            "Random actions never change the image.",
            "Render again in step(), with a camera that sees what the actions move.",
        )
    if not seeded:
        return Finding("ok", "Actions change the image.")
    if (replay.goals == replay.goals[0]).all():
        return Finding(
            "warning",
            f"{EPISODES} seeds all give one goal image.",
            "If the task has several, draw one in reset(), and return its picture as desired_goal.",
        )
    return Finding("ok", "Actions change the image, and goals differ between seeds.")


def _repeatability(first: Rollout, again: Rollout) -> Finding:
    if (drift := _drift(first, again)) > _EXACT:
        return Finding(
            "error" if drift > _TOLERABLE else "warning",
            f"One seed and one action sequence, played twice, give {_apart(drift)}.",
            SEEDING,
        )
    if (first.frames != again.frames).any() or (first.goals != again.goals).any():
        return Finding(
            "warning",
            "One seed and one action sequence, played twice, give different images, so runs will "
            "not repeat or resume exactly.",
            f"{SEEDING} Instances share a process: make each one's OpenGL context current "
            "before it renders.",
            hinders=False,
        )
    return Finding("ok", "A seed repeats its episode exactly, whatever was played before.")


def _alignment(replays: dict[str, Rollout]) -> list[Finding]:
    (reference, first), *others = replays.items()
    findings = []
    for name, replay in others:
        if (drift := _drift(first, replay)) > _EXACT:
            # Only training domains are paired in the loss. Elsewhere, drift blurs diagnostics.
            harmful = drift > _TOLERABLE and name.startswith("train/")
            text = f"The same seed and actions in {reference} and {name} give {_apart(drift)}."
            remedy = (
                "Let a domain change appearance only, and draw that from a generator of "
                "its own, so that a seed gives one start and one goal everywhere."
            )
            findings.append(Finding("error" if harmful else "warning", text, remedy))
        elif (first.states is None or replay.states is None) and not _move_alike(first, replay):
            text = f"Distances agree in {reference} and {name}, but their images do not move alike."
            remedy = 'Return the true state as info["state"], so that alignment can be checked.'
            findings.append(Finding("warning", text, remedy))
    evidence = "distances and movement" if first.states is None else "true states"
    return findings or [
        Finding("ok", f"Replayed actions give the same {evidence} in all {len(replays)} domains.")
    ]


def _views(replays: dict[str, Rollout]) -> Finding:
    for (name, replay), (other_name, other) in itertools.combinations(replays.items(), 2):
        if np.abs(replay.frames[0].astype(np.int16) - other.frames[0]).mean() < 0.25:
            return Finding(
                "warning",
                f"{name} and {other_name} look the same.",
                "Make each domain differ, and check that its arguments reach the renderer.",
                hinders=False,
            )
    return Finding("ok", "Every domain looks different from every other.")


def _drift(first: Rollout, second: Rollout) -> float:
    """Return the gap between paired episodes, as a share of that between unpaired ones."""
    signals = [(first.distances, second.distances)]
    if first.states is not None and second.states is not None:
        if first.states.shape != second.states.shape:
            return 1.0
        signals.append((first.states, second.states))
    return max(
        float(np.abs(a - b).mean() / (np.abs(a - np.roll(b, 1, axis=0)).mean() + 1e-12))
        for a, b in signals
    )


def _apart(drift: float) -> str:
    return f"true states {100 * drift:.3g}% as far apart as unrelated episodes"


def _move_alike(first: Rollout, second: Rollout) -> bool:
    """Whether each episode's changes of image are most like those of its own replay."""

    def changes(frames: Frames) -> NDArray[np.float64]:
        changed = np.abs(np.diff(frames.astype(np.int16), axis=1)).max(axis=-1) > _VISIBLE
        centred = (changed - changed.mean(axis=0)).reshape(len(frames), -1)
        return centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-12)

    likeness = changes(first.frames) @ changes(second.frames).T
    return bool((likeness.argmax(axis=1) == np.arange(len(likeness))).all())
