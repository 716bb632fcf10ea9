"""Find out whether an environment is a scene, and fill in the settings that follow from that."""

import contextlib
import sys
from typing import Any

from blockrl.envs.common.adapter import own_time_limit
from blockrl.envs.domains.settings import OwnAppearance
from blockrl.envs.goal.settings import LONGEST_HORIZON
from blockrl.envs.goal.spaces import has_images
from blockrl.envs.scenes.settings import SceneSettings


def inspect(settings: SceneSettings) -> dict[str, Any]:
    """Open the environment, and return `scene` and, for a scene with a time limit, `horizon`."""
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
        if not settings.scene:
            if has_images(env.observation_space) or "mujoco" not in sys.modules:
                return {"scene": False}
            from blockrl.envs.scenes.simulation import Simulation

            if Simulation.find(env) is None:
                return {"scene": False}
        limit = own_time_limit(env)
    return {"scene": True} | ({"horizon": min(limit, LONGEST_HORIZON)} if limit else {})
