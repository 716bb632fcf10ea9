"""Find out who draws an environment's pictures, and fill in the settings that follow from that."""

import contextlib
import sys
from typing import Any, Literal

from blockrl.envs.common.adapter import Env, own_time_limit
from blockrl.envs.domains.settings import OwnAppearance
from blockrl.envs.goal.settings import LONGEST_HORIZON
from blockrl.envs.goal.spaces import has_goal_images, has_images
from blockrl.envs.rendered.source import own_goals
from blockrl.envs.scenes.settings import SceneSettings


def inspect(settings: SceneSettings) -> dict[str, Any]:
    """Open the environment, and return `scene` and the settings that a scene suggests."""
    first = next(filter(None, settings.domains.train), {})
    arguments = first if isinstance(first, dict) and not settings.scene else {}
    ours = not arguments
    try:
        env = settings.make(arguments)
    except TypeError:
        # `{background: …}` is a look for a scene, unless the environment takes it itself.
        if ours or not arguments.keys() <= OwnAppearance.model_fields.keys():
            raise
        env, ours = settings.make(), True
    with contextlib.closing(env):
        scene = settings.scene or _kind(env, settings.one_robot, ours)
        found: dict[str, Any] = {"scene": scene}
        if _needs_render_mode(env, scene, settings.one_robot):
            found["kwargs"] = {"render_mode": "rgb_array", **settings.kwargs}
        if not scene:
            return found
        if limit := own_time_limit(env):
            found["horizon"] = min(limit, LONGEST_HORIZON)
        if env.has_wrapper_attr("frames_needed"):
            found["frames"] = env.get_wrapper_attr("frames_needed")
    return found


def _kind(env: Env, one_robot: bool, our_domains: bool) -> bool | Literal["rendered"]:
    """Return `env.scene`. One that has goal images, or domains of its own, needs none of ours."""
    if has_goal_images(env.observation_space):
        return False
    observes, free = has_images(env.observation_space), our_domains and not one_robot
    if not one_robot and own_goals(env):
        return "rendered" if our_domains else False
    if not observes and "mujoco" in sys.modules:
        from blockrl.envs.scenes.simulation import Simulation

        if Simulation.find(env):
            return True
    draws = _offers_images(env) or env.has_wrapper_attr("render_segmented")
    return "rendered" if free and draws and not observes else False


def _needs_render_mode(env: Env, scene: bool | str, one_robot: bool) -> bool:
    if scene is True or env.render_mode or not _offers_images(env):
        return False
    if scene or one_robot or has_goal_images(env.observation_space):
        return bool(scene)
    return own_goals(env) is not None


def _offers_images(env: Env) -> bool:
    return "rgb_array" in env.metadata.get("render_modes", ())
