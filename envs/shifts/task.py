"""A goal task under a shift. Its true states are those of the task as it was."""

import functools
import zlib
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from blockrl.envs.common.adapter import Env
from blockrl.envs.goal.contract import Frames, GoalEpisodes, GoalTask, Truth
from blockrl.envs.goal.layout import ObservationLayout, Vectors
from blockrl.envs.goal.task import GymnasiumGoalTask
from blockrl.envs.shifts import picture
from blockrl.envs.shifts.catalogue import Shift
from blockrl.envs.shifts.scene import ShiftedScene

Streams = Callable[[str], np.random.Generator]


def renders_with_mujoco(task: GoalTask) -> bool:
    """Return whether shifts of the scene reach a task's frames. Needs `intercepting`."""
    if not isinstance(task, GymnasiumGoalTask) or not task.restageable:
        return False
    watched: list[ShiftedScene] = []

    def watch(env: Env, _: int) -> Env:
        watched.append(ShiftedScene(env, {}, functools.partial(_stream, "", 0)))
        return watched[-1]

    task.start("train/0", [0], watch)
    return watched[0].rendered


class ShiftedTask:
    """Each episode draws its own shift, from its seed and its domain. Needs `intercepting`."""

    def __init__(self, task: GoalTask, shift: Shift) -> None:
        self.task_spec = task.task_spec
        self._task = task
        self._shift = shift

    def start(self, domain: str, seeds: Sequence[int]) -> GoalEpisodes:
        """Begin an episode for each of the first seeds."""
        task, shift = self._task, self._shift

        def restage(env: Env, seed: int) -> Env:
            return ShiftedScene(env, shift.scene, functools.partial(_stream, domain, seed))

        episodes: GoalEpisodes
        if shift.scene:
            assert isinstance(task, GymnasiumGoalTask)
            episodes = task.start(domain, seeds, restage)
        else:
            episodes = task.start(domain, seeds)
        streams = [functools.partial(_stream, domain, s) for s in seeds[: len(episodes.frames)]]
        return (
            _Episodes(episodes, self.task_spec.layout, shift, streams)
            if shift.picture
            else episodes
        )


class _Episodes:
    def __init__(
        self,
        inner: GoalEpisodes,
        layout: ObservationLayout,
        shift: Shift,
        streams: Sequence[Streams],
    ) -> None:
        self._inner = inner
        self._changes = [
            [_changes(shift.picture, stream, camera) for camera in range(len(layout.cameras))]
            for stream in streams
        ]
        goals = inner.goals if shift.after_goal else self._shifted(inner.goals)
        self.goals: Frames = goals * layout.goal_rows()[:, None, None]
        self.frames = self._shifted(inner.frames)

    @property
    def proprio(self) -> Vectors:
        return self._inner.proprio

    def step(self, actions: NDArray[np.float32]) -> Frames:
        self.frames = self._shifted(self._inner.step(actions))
        return self.frames

    def truth(self) -> Truth:
        return self._inner.truth()

    def _shifted(self, frames: Frames) -> Frames:
        side = frames.shape[2]
        images = frames.reshape(len(frames), -1, side, side, 3).astype(np.float64)
        for episode, cameras in zip(images, self._changes, strict=True):
            for image, changes in zip(episode, cameras, strict=True):
                for change in changes:
                    np.clip(change(image), 0, 255, out=image)
        return np.rint(images).astype(np.uint8).reshape(frames.shape)


def _changes(amounts: dict[str, float], streams: Streams, camera: int) -> list[picture.Change]:
    def stream(name: str) -> np.random.Generator:
        return streams(f"{name}/{camera}")

    turn, zoom, offset = (amounts.get(name, 0) for name in ("turn", "zoom", "offset"))
    warps = [picture.warp(turn, zoom, offset, stream)] if turn or zoom or offset else []
    makers = picture.CHANGES.items()
    return warps + [make(amounts[name], stream(name)) for name, make in makers if name in amounts]


def _stream(domain: str, seed: int, name: str) -> np.random.Generator:
    return np.random.default_rng([int(seed), zlib.crc32(f"{domain} {name}".encode())])
