"""Say what a dataset holds, and whether its play covers enough to learn from."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

from blockrl.envs.common.errors import InputError
from blockrl.envs.common.findings import Finding
from blockrl.envs.datasets.cameras import check_cameras
from blockrl.envs.datasets.logs import Logs
from blockrl.envs.goal.rollouts import Recording

_SAMPLED, _LONGEST = 24, 100
_SHOWN = 8
_FEWEST_STEPS = 5000
_SHORTEST = 20
_VISIBLE = 20
"""The least change of a channel that counts, of 255."""
_LEAST_MOVED = 0.02
_LEAST_VARIETY = 0.15
_LEAST_SPREAD = 0.05
_MOST_GLITCHES = 0.05
"""A share of the steps."""
_STEADY = 0.97
_MORE = "Record play that moves every axis both ways, all over the workspace."


def sample(logs: Logs, most: int = _SAMPLED) -> list[Recording]:
    """Return the beginnings of some pieces, from all over the dataset."""
    pieces = logs.pieces()
    chosen = pieces[:: -(-len(pieces) // most)]
    return [logs.read(at._replace(stop=min(at.stop, at.start + _LONGEST))) for at in chosen]


def logs_sheet(logs: Logs) -> bytes:
    """Return a PNG with a row of frames for each of some episodes."""
    rows = [
        np.hstack(list(at.frames[np.linspace(0, len(at.actions), _SHOWN).astype(int)]))
        for at in sample(logs, _SHOWN)
    ]
    file = io.BytesIO()
    Image.fromarray(np.vstack(rows).repeat(2, 0).repeat(2, 1)).save(file, "PNG")
    return file.getvalue()


def audit(logs: Logs) -> list[Finding]:
    """Read every step that training may read, and return what was found. A fault is raised."""
    logs.dataset.verify(logs.cameras + logs.proprio)
    left_out, restless = _beyond_bounds(logs), check_cameras(logs)
    lengths = [steps for steps in logs.dataset.lengths if steps]
    task_spec, recordings = logs.task_spec, sample(logs)
    bounds = ", ".join(
        f"{low:.3g} to {high:.3g}"
        for low, high in zip(task_spec.action_low, task_spec.action_high, strict=True)
    )
    read = Finding(
        "ok",
        f"The dataset is of {logs.dataset.format}: {sum(lengths):,} steps in {len(lengths):,} "
        f"episodes of {min(lengths):,} to {max(lengths):,}. The policy sees "
        f"{', '.join(logs.cameras + logs.proprio)}, and acts from {bounds}.",
    )
    warnings = [*_amount(lengths), *_actions(recordings), *restless, *_pictures(recordings)]
    sound = Finding("ok", "The play uses every axis, and episodes differ.")
    return [read, *left_out, *(warnings or [sound])]


def _beyond_bounds(logs: Logs) -> list[Finding]:
    """A few such steps are glitches, and are left out. Many mean that the bounds are wrong."""
    masks = [logs.beyond_bounds(episode) for episode in range(len(logs.actions))]
    count, total = sum(int(mask.any(1).sum()) for mask in masks), sum(map(len, masks))
    if not count:
        return []
    episode = max(range(len(masks)), key=lambda at: masks[at].sum())
    step, axis = np.argwhere(masks[episode])[0]
    low, high = logs.task_spec.action_low[axis], logs.task_spec.action_high[axis]
    text = (
        f"{count:,} of {total:,} steps have an action beyond the policy's bounds, such as "
        f"{logs.actions[episode][step, axis]:.4g} on axis {axis}, which runs from {low:.4g} to "
        f"{high:.4g}, at frame {step} of {logs.dataset.where(episode)}."
    )
    remedy = (
        "Give the environment the dataset's units and bounds, or train without it."
        if logs.task_spec.playable
        else "If they are meant, give wider bounds in data.action_low and data.action_high."
    )
    if count > _MOST_GLITCHES * total:
        raise InputError(f"data.path: {text} {remedy} To leave episodes out, set data.skip.")
    return [Finding("warning", f"{text} They are left out, as glitches.", remedy, hinders=False)]


def _amount(lengths: Sequence[int]) -> list[Finding]:
    found = []
    if sum(lengths) < _FEWEST_STEPS:
        text = f"The play covers too little: it has {sum(lengths):,} steps."
        found.append(Finding("warning", text, "A hand alone needs about 10,000, an object 40,000."))
    if (usual := int(np.median(lengths))) < _SHORTEST:
        text = f"Most episodes have {usual} steps or fewer, and leave much of the buffer empty."
        found.append(Finding("warning", text, f"Set algo.aligned_length={max(usual, 1)}."))
    return found


def _actions(recordings: list[Recording]) -> list[Finding]:
    actions = np.concatenate([recording.actions for recording in recordings])
    spreads = actions.std(0)
    if idle := np.flatnonzero(spreads < _LEAST_SPREAD).tolist():
        text = f"The play covers too little: the action axes {idle} hardly vary."
        return [Finding("warning", text, _MORE)]
    if np.linalg.eigvalsh(np.atleast_2d(np.corrcoef(actions.T)))[0] < _LEAST_SPREAD:
        text = "The play covers too little: its action axes always move together."
        return [Finding("warning", text, _MORE)]
    changes = np.concatenate([np.diff(recording.actions, axis=0) for recording in recordings])
    if len(changes) and (1 - changes.var(0) / (2 * spreads**2)).min() > _STEADY:
        text = "The actions change so slowly that they may be positions, and not steps or speeds."
        remedy = "If they are, name the vector that they are targets for in data.relative_to."
        return [Finding("warning", text, remedy)]
    return []


def _pictures(recordings: list[Recording]) -> list[Finding]:
    frames = np.concatenate([recording.frames[::4] for recording in recordings]).astype(np.int16)
    moved = np.abs(frames - np.median(frames, axis=0).astype(np.int16)).max(-1) > _VISIBLE
    if (share := moved.any(0).mean()) < _LEAST_MOVED:
        text = f"The play covers too little: {share:.1%} of the picture ever changes."
        return [Finding("warning", text, f"Bring the camera closer. {_MORE}")]
    shortest = min(len(recording.frames) for recording in recordings)
    films = np.array([recording.frames[:shortest:4] for recording in recordings], np.int16)
    apart = (np.abs(films - np.roll(films, 1, axis=0)).max(-1) > _VISIBLE).mean()
    if len(films) > 1 and shortest > _SHORTEST and apart < _LEAST_VARIETY * moved.mean():
        text = "The play covers too little: its episodes all take nearly one path."
        return [Finding("warning", text, _MORE)]
    return []
