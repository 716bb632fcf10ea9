"""Find out who draws an environment's pictures, and fill in the settings that follow from that."""

import contextlib
import sys
from typing import Any, Literal

from blockrl.envs.common.adapter import Env, own_time_limit
from blockrl.envs.domains.settings import OwnAppearance
from blockrl.envs.goal.settings import LONGEST_HORIZON
from blockrl.envs.goal.spaces import as_dict, has_images, with_goals
from blockrl.envs.rendered.source import own_goals
from blockrl.envs.scenes.settings import SceneSettings


def inspect(settings: SceneSettings) -> dict[str, Any]:
    """Open the environment, and return `scene` and the settings that a scene suggests."""
    first = settings.domains.train[0]
    arguments = first if isinstance(first, dict) and not settings.scene else {}
    # `{background: …}` may be a look for a scene, or arguments for the user's own renderer.
    looks_alike = arguments.keys() <= OwnAppearance.model_fields.keys()
    try:
        env = settings.make(arguments)
    except TypeError:
        if not (arguments and looks_alike):
            raise
        env = settings.make()
    with contextlib.closing(env):
        if not (scene := settings.scene or _kind(env, settings.one_robot, looks_alike)):
            return {"scene": False}
        found: dict[str, Any] = {"scene": scene}
        if limit := own_time_limit(env):
            found["horizon"] = min(limit, LONGEST_HORIZON)
        if env.has_wrapper_attr("frames_needed"):
            found["frames"] = env.get_wrapper_attr("frames_needed")
        if scene == "rendered" and _offers_images(env) and env.render_mode is None:
            found["kwargs"] = {"render_mode": "rgb_array", **settings.kwargs}
    return found


def _kind(env: Env, one_robot: bool, our_domains: bool) -> bool | Literal["rendered"]:
    """Return `env.scene`. One that has goal images, or domains of its own, needs none of ours."""
    if observes := has_images(env.observation_space):
        space = as_dict(env.observation_space)
        if with_goals(space) is space:
            return False
    free = our_domains and not one_robot
    if free and own_goals(env):
        return "rendered"
    if not observes and "mujoco" in sys.modules:
        from blockrl.envs.scenes.simulation import Simulation

        if Simulation.find(env):
            return True
    draws = _offers_images(env) or env.has_wrapper_attr("render_segmented")
    return "rendered" if free and draws and not observes else False


def _offers_images(env: Env) -> bool:
    return "rgb_array" in env.metadata.get("render_modes", ())
