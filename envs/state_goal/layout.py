"""The vectors of an observation, joined: what is observed, then the achieved and desired goals."""

import math
from typing import Any, Self

import gymnasium
from gymnasium.spaces import Box, Dict, MultiBinary

from blockrl.envs.common.errors import InputError
from blockrl.envs.goal.layout import Camera, Entry, ObservationLayout
from blockrl.envs.goal.spaces import has_images, named_entries, named_spaces

_GOALS = ("achieved_goal", "desired_goal")


class StateLayout(ObservationLayout):
    """A layout with no camera. All that is read is in `proprio`."""

    size: int = 1
    frames: int = 1
    cameras: tuple[Camera, ...] = ()

    @classmethod
    def of(cls, space: gymnasium.Space[Any]) -> Self:
        """Return the layout of a goal Dict, or raise `InputError`."""
        if has_images(space):
            raise InputError(
                f"env: the observation space {space} has images, and this method reads vectors. "
                "Use a method that learns from images, such as pasf-grounded."
            )
        goals = [space.get(key) for key in _GOALS] if isinstance(space, Dict) else [None]
        shapes = {goal.shape if isinstance(goal, Box) else None for goal in goals}
        if not isinstance(space, Dict) or None in shapes or len(shapes) > 1:
            raise InputError(
                f"env: the observation space is {space}. This method needs Gymnasium's goal Dict, "
                "with Boxes of one shape as 'achieved_goal' and 'desired_goal'."
            )
        for name, part in named_spaces(space).items():
            if not isinstance(part, Box | MultiBinary):
                raise InputError(f"env: the observation's {name!r} is {part}. Make it a Box.")
        entries = named_entries(space)
        names = [*(name for name in entries if name not in _GOALS), *_GOALS]
        return cls(proprio=tuple(entries[n].model_copy(update={"dtype": "float32"}) for n in names))

    @property
    def goal_size(self) -> int:
        """The count of numbers in a goal."""
        return math.prod(self.proprio[-1].shape)

    @property
    def state_size(self) -> int:
        """The count of numbers before the desired goal. The last of them are the achieved one."""
        return self.proprio_size - self.goal_size

    def name_of(self, start: int, count: int) -> str:
        """Return a run of the joined numbers as users would index it, as in `observation[0:3]`."""
        entry: Entry
        for entry in self.proprio:
            if start < (size := math.prod(entry.shape)):
                break
            start -= size
        return f"{entry.name}[{start}:{start + count}]"
