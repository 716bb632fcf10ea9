"""The bundled environments, by name. Each is imported only when it is asked for."""

from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Any

import gymnasium

from blockrl.envs.common.errors import InputError
from blockrl.envs.common.loading import load, loading_plugin
from blockrl.envs.common.settings import EnvSettings, Kind
from blockrl.envs.datasets.env_settings import DatasetEnvSettings
from blockrl.envs.datasets.settings import NO_ENV


@dataclass(frozen=True)
class Entry:
    """Where a bundled environment lives, below `blockrl.envs.tasks`."""

    gymnasium_id: str
    settings: str
    env: str


ENVIRONMENTS = {
    "lock": Entry("CombinationLock-v0", "lock.task:LockSettings", "lock.env:LockEnv"),
    "lava": Entry("LavaCrossing-v0", "lava.task:LavaSettings", "lava.env:LavaEnv"),
    "reach": Entry("SawyerReach-v0", "sawyer.settings:ReachSettings", "sawyer.reach:ReachEnv"),
    "door": Entry("SawyerDoor-v0", "sawyer.settings:DoorSettings", "sawyer.door:DoorEnv"),
    "push": Entry("SawyerPush-v0", "sawyer.settings:PushSettings", "sawyer.push:PushEnv"),
    "push-two": Entry(
        "SawyerPushTwo-v0", "sawyer.settings:PushTwoSettings", "sawyer.push_two:PushTwoEnv"
    ),
    "pickup": Entry("SawyerPickup-v0", "sawyer.settings:PickupSettings", "sawyer.pickup:PickupEnv"),
}
STATE_GOALS = "Gymnasium goal environments that observe vectors"
STATE_GOAL_EXAMPLE = "gymnasium_robotics:FetchPush-v4"
"""None of that kind is bundled."""
_USER_SETTINGS = {
    "discrete": "discrete.user_settings:UserTargetSettings",
    "goal": "user_goal:UserGoalSettings",
    "state_goal": "state_goal.settings:StateGoalSettings",
}


def bundled_name(name: str) -> str | None:
    """Return the short name of a bundled environment, given that or its Gymnasium id."""
    for short, entry in ENVIRONMENTS.items():
        if name in (short, f"blockrl/{entry.gymnasium_id}"):
            return short
    return None


def env_settings_class(name: str, kind: Kind) -> type[EnvSettings]:
    """Return the settings of a bundled environment, or else of a user's one of this kind."""
    if name == NO_ENV:
        return DatasetEnvSettings
    short = bundled_name(name)
    reference = f"tasks.{ENVIRONMENTS[short].settings}" if short else _USER_SETTINGS[kind]
    settings: type[EnvSettings] = load(f"blockrl.envs.{reference}")
    return settings


def installed_task(name: str) -> dict[str, Any]:
    """Return the `env` section that an installed package offers by this name, if one does."""
    if bundled_name(name) or ":" in name:
        return {}
    for offered in entry_points(group="blockrl.tasks", name=name):
        with loading_plugin(name):
            found = offered.load()
            if not callable(found) and not (isinstance(found, dict) and "name" in found):
                raise InputError("A task is a callable, or an `env` section with a `name`.")
        return {"name": offered.value} if callable(found) else dict(found)
    return {}


def register_gymnasium_ids() -> None:
    """Make the `blockrl/…` ids known to `gymnasium.make`."""
    for entry in ENVIRONMENTS.values():
        if (name := f"blockrl/{entry.gymnasium_id}") not in gymnasium.registry:
            gymnasium.register(name, f"blockrl.envs.tasks.{entry.env}")
