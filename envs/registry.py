"""The bundled environments, by name. Each is imported only when it is asked for."""

from dataclasses import dataclass

import gymnasium

from blockrl.envs.loading import load
from blockrl.envs.settings import EnvSettings, Kind


@dataclass(frozen=True)
class Entry:
    """Where a bundled environment lives, below `blockrl.envs`."""

    gymnasium_id: str
    settings: str
    env: str


ENVIRONMENTS = {
    "lock": Entry("CombinationLock-v0", "lock.settings:LockSettings", "lock.env:LockEnv"),
    "lava": Entry("LavaCrossing-v0", "lava.settings:LavaSettings", "lava.env:LavaEnv"),
    "reach": Entry("SawyerReach-v0", "sawyer.settings:ReachSettings", "sawyer.reach:ReachEnv"),
    "door": Entry("SawyerDoor-v0", "sawyer.settings:DoorSettings", "sawyer.door:DoorEnv"),
    "push": Entry("SawyerPush-v0", "sawyer.settings:PushSettings", "sawyer.push:PushEnv"),
    "pickup": Entry("SawyerPickup-v0", "sawyer.settings:PickupSettings", "sawyer.pickup:PickupEnv"),
}
_USER_SETTINGS = {
    "discrete": "discrete.user_settings:UserTargetSettings",
    "goal": "goal.user_settings:UserGoalSettings",
}


def bundled_name(name: str) -> str | None:
    """Return the short name of a bundled environment, given that or its Gymnasium id."""
    for short, entry in ENVIRONMENTS.items():
        if name in (short, f"blockrl/{entry.gymnasium_id}"):
            return short
    return None


def env_settings_class(name: str, kind: Kind) -> type[EnvSettings]:
    """Return the settings of a bundled environment, or else of a user's one of this kind."""
    short = bundled_name(name)
    reference = ENVIRONMENTS[short].settings if short else _USER_SETTINGS[kind]
    settings: type[EnvSettings] = load(f"blockrl.envs.{reference}")
    return settings


def register_gymnasium_ids() -> None:
    """Make the `blockrl/…` ids known to `gymnasium.make`."""
    for entry in ENVIRONMENTS.values():
        if (name := f"blockrl/{entry.gymnasium_id}") not in gymnasium.registry:
            gymnasium.register(name, f"blockrl.envs.{entry.env}")
