"""An environment that draws itself, as a goal task: in our domains, or in its own."""

import contextlib
from typing import Any

from blockrl.envs.common.adapter import Env
from blockrl.envs.common.findings import Finding
from blockrl.envs.goal.contract import SPLITS
from blockrl.envs.goal.spaces import has_goal_images
from blockrl.envs.goal.task import GymnasiumGoalTask
from blockrl.envs.rendered.env import RenderedEnv, Shared
from blockrl.envs.rendered.source import own_goals
from blockrl.envs.scenes.settings import SceneSettings

_LEAST_STILL = 0.7
_GOALS = {
    "desired_goal": "its own images, from the observation",
    "goal": 'its own images, from info["goal"]',
    "goal_state": "its own, drawn after set_state",
    "play": "states that random play reaches from each start",
}


class RenderedTask(GymnasiumGoalTask):
    """One batch of instances plays every domain."""

    restageable = False
    """Its scenery is found once, through one camera, and its pictures are kept."""

    def __init__(self, settings: SceneSettings) -> None:
        splits = {split: getattr(settings.domains, split) for split in SPLITS}
        super().__init__(self._instance, splits, settings, shared=True)
        self._own, self._common = settings, Shared(settings)

    def choices(self) -> list[Finding]:
        """Return what was chosen for the user, and what could not be."""
        return [self._scenery(), *self._own.overlooked()]

    def close(self) -> None:
        """Close every instance."""
        with contextlib.closing(self._common):
            super().close()

    def _scenery(self) -> Finding:
        with contextlib.closing(self._instance(None)) as env:
            self._common.still(source := env.studio)
        if (share := self._common.still_share) < _LEAST_STILL:
            return Finding(
                "warning",
                f"Only {share:.0%} of its picture stays still, so the rest is never repainted, and "
                "its unseen domains are partly seen ones.",
                "Use a fixed camera, or give it render_segmented() in a wrapper.",
            )
        scenery = "by its segmentation" if source.segmented else "as what stays still"
        text = f"It draws itself. Its scenery is found {scenery}, and its goals are "
        return Finding("ok", f"{text}{_GOALS[source.origin]}.")

    def _instance(self, _: object) -> RenderedEnv:
        return RenderedEnv(self._own.make(), self._own, self._common)


class OwnDomainsTask(GymnasiumGoalTask):
    """A domain is a set of the environment's arguments. A goal from `info` is observed too."""

    def __init__(self, settings: SceneSettings) -> None:
        splits = {split: getattr(settings.domains, split) for split in SPLITS}
        super().__init__(self._instance, splits, settings)
        self._own = settings
        self._common: dict[str, Shared] = {}

    def close(self) -> None:
        """Close every instance."""
        with contextlib.ExitStack() as stack:
            for common in self._common.values():
                stack.callback(common.close)
            super().close()

    def _instance(self, entry: dict[str, Any]) -> Env:
        with contextlib.ExitStack() as stack:
            env = stack.enter_context(self._own.make(entry))
            if not has_goal_images(env.observation_space) and own_goals(env):
                common = self._common.setdefault(repr(entry), Shared(self._own, entry))
                env = RenderedEnv(env, self._own, common)
            stack.pop_all()
        return env
