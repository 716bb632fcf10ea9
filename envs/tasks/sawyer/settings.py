"""The `env` section for the Sawyer tasks."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from blockrl.envs.common.errors import InputError
from blockrl.envs.common.loading import load
from blockrl.envs.common.settings import Settings
from blockrl.envs.domains.settings import OwnAppearance, check_pictures, read_appearance
from blockrl.envs.goal.contract import SPLITS
from blockrl.envs.goal.settings import GoalEnvSettings, Horizon, as_list
from blockrl.envs.goal.task import GymnasiumGoalTask
from blockrl.envs.registry import ENVIRONMENTS
from blockrl.envs.rendering.backend import choose_backend
from blockrl.envs.tasks.sawyer import domains
from blockrl.envs.tasks.sawyer.domains import Appearance


class SawyerDomains(Settings):
    """Each entry is a name such as `train/0`, or `{background: FILE_OR_FOLDER, table: FILE}`."""

    train: list[str | OwnAppearance] = Field(min_length=1)
    """The domains to learn in: names such as train/0, or {background: PATH, table: FILE}."""
    validation: list[str | OwnAppearance]
    """The domains to tune on."""
    test: list[str | OwnAppearance]
    """The domains to report on."""

    @field_validator(*SPLITS, mode="before")
    @classmethod
    def _entries(cls, values: Any) -> list[str | OwnAppearance]:
        return [read_appearance(value) for value in as_list(values)]


class SawyerSettings(GoalEnvSettings):
    """What the tasks share."""

    appearances: ClassVar[dict[str, Appearance]]

    domains: SawyerDomains
    """The domains of each split. A split that is left out keeps the bundled ones."""
    webcam: bool = False
    """Give each domain a lamp of its own, and every frame sensor noise and JPEG's losses."""
    scene: Literal["paper"] | None = None
    """`paper` has the cameras, table, light and proportions of PA-SF's authors. Left out: ours."""

    @model_validator(mode="before")
    @classmethod
    def _fill_splits(cls, values: Any) -> Any:
        if isinstance(values, Mapping) and isinstance(given := values.get("domains", {}), Mapping):
            bundled = {split: domains.names_in(cls.appearances, split) for split in SPLITS}
            return {**values, "domains": {**bundled, **given}}
        return values

    @field_validator("domains")
    @classmethod
    def _known_names(cls, splits: SawyerDomains) -> SawyerDomains:
        for _, entries in splits:
            for entry in entries:
                cls.appearance(entry)
        return splits

    @field_validator("cameras", "proprio")
    @classmethod
    def _offered(cls, names: list[str], info: ValidationInfo) -> list[str]:
        only = "observation" if info.field_name == "cameras" else "joint_angles"
        if unknown := [name for name in names if name != only]:
            raise InputError(f"a Sawyer task has {only!r} alone, not {unknown[0]!r}.")
        return names

    @classmethod
    def appearance(cls, domain: Any) -> Appearance:
        """Return the pictures that a domain's entry stands for."""
        entry = read_appearance(domain)
        if isinstance(entry, OwnAppearance):
            return dataclasses.replace(cls.appearances["train/0"], **entry.files())
        if entry not in cls.appearances:
            raise InputError(
                f"There is no domain {entry!r}. Choose from {', '.join(cls.appearances)}, or "
                "give your own as {background: FILE_OR_FOLDER, table: FILE}."
            )
        return cls.appearances[entry]

    def anchored(self, folder: Path) -> Self:
        """Return a copy whose pictures' paths are made absolute, from `folder`."""
        splits = {
            split: [
                entry if isinstance(entry, str) else entry.anchored(folder) for entry in entries
            ]
            for split, entries in self.domains
        }
        return self.model_copy(update={"domains": SawyerDomains(**splits)})

    def check(self) -> None:
        """Read every picture that a user named."""
        check_pictures(self.domains, self.size)

    def check_machine(self) -> None:
        """Raise `InputError` if MuJoCo cannot render here."""
        choose_backend()

    def build(self) -> GymnasiumGoalTask:
        """Return the task. Nothing is rendered until an episode starts."""
        env_class = load(f"blockrl.envs.tasks.{ENVIRONMENTS[self.name].env}")
        splits = {split: getattr(self.domains, split) for split in SPLITS}
        options = {"size": self.size, "joint_angles": bool(self.proprio), "webcam": self.webcam}
        return GymnasiumGoalTask(
            lambda entry: env_class(entry, self.horizon, scene=self.scene, **options), splits, self
        )


class ReachSettings(SawyerSettings):
    """Bring a Sawyer arm's hand to the place in a goal image. Backgrounds and tables vary."""

    appearances = domains.REACH
    name: str = "reach"


class DoorSettings(SawyerSettings):
    """Hook a door open to the angle in a goal image. Backgrounds, tables and the box vary."""

    appearances = domains.DOOR
    name: str = "door"
    horizon: Horizon = 100
    """Steps an episode."""


class PushSettings(SawyerSettings):
    """Push a puck to the place in a goal image. Tables vary."""

    appearances = domains.PUSH
    name: str = "push"


class PushTwoSettings(SawyerSettings):
    """Push two pucks of one colour to the places in a goal image. Tables vary."""

    appearances = domains.PUSH
    name: str = "push-two"
    scene: None = None
    """The paper has no such task."""
    horizon: Horizon = 100
    """Steps an episode."""


class PickupSettings(SawyerSettings):
    """Grasp a ball and carry it to the place in a goal image. Backgrounds vary."""

    appearances = domains.PICKUP
    name: str = "pickup"
