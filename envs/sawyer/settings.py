"""The `env` section for Reach, Door, Push and Pickup."""

import dataclasses
import reprlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import Field, field_validator, model_validator

from blockrl.envs.errors import InputError
from blockrl.envs.goal.contract import SPLITS
from blockrl.envs.goal.task import GymnasiumGoalTask
from blockrl.envs.goal.user_settings import Horizon
from blockrl.envs.loading import load
from blockrl.envs.registry import ENVIRONMENTS
from blockrl.envs.rendering import choose_backend
from blockrl.envs.sawyer import domains
from blockrl.envs.sawyer.domains import Look
from blockrl.envs.settings import EnvSettings, Settings
from blockrl.envs.validation import validate


class OwnLook(Settings):
    """A domain made of your own pictures. What is left out is as in `train/0`."""

    background: Path | None = None
    """An image, a video, or a folder of images that play in the order of their names."""
    table: Path | None = None
    """An image."""

    @field_validator("background", "table")
    @classmethod
    def _expand_home(cls, path: Path | None) -> Path | None:
        if "\0" in str(path):
            raise InputError(f"{str(path)!r} is not a path: it holds a null character.")
        return path.expanduser() if path and path.parts[:1] == ("~",) else path

    def files(self) -> dict[str, Path]:
        """Return the paths that are given."""
        return self.model_dump(exclude_none=True)


def _entry(value: Any) -> str | OwnLook:
    if isinstance(value, str | OwnLook):
        return value
    if isinstance(value, Mapping):
        return validate(OwnLook, value)
    raise InputError(
        f"{reprlib.repr(value)} is not a domain. Give a name such as train/0, or "
        "{background: FILE_OR_FOLDER, table: FILE}."
    )


class SawyerDomains(Settings):
    """Each entry is a name such as `train/0`, or `{background: FILE_OR_FOLDER, table: FILE}`."""

    train: list[str | OwnLook] = Field(min_length=1)
    """The domains to learn in: names such as train/0, or {background: PATH, table: FILE}."""
    validation: list[str | OwnLook]
    """The domains to tune on."""
    test: list[str | OwnLook]
    """The domains to report on."""

    @field_validator(*SPLITS, mode="before")
    @classmethod
    def _entries(cls, values: Any) -> list[str | OwnLook]:
        return [
            _entry(value) for value in (values if isinstance(values, list | tuple) else [values])
        ]


class SawyerSettings(EnvSettings):
    """What the four tasks share."""

    kind = "goal"
    looks: ClassVar[dict[str, Look]]

    horizon: Horizon = 50
    """Steps an episode."""
    domains: SawyerDomains
    """The looks of each split. A split that is left out keeps the bundled ones."""

    @model_validator(mode="before")
    @classmethod
    def _fill_splits(cls, values: Any) -> Any:
        if isinstance(values, Mapping) and isinstance(given := values.get("domains", {}), Mapping):
            bundled = {split: domains.names_in(cls.looks, split) for split in SPLITS}
            return {**values, "domains": {**bundled, **given}}
        return values

    @field_validator("domains")
    @classmethod
    def _known_names(cls, splits: SawyerDomains) -> SawyerDomains:
        for _, entries in splits:
            for entry in entries:
                cls.look(entry)
        return splits

    @classmethod
    def look(cls, domain: Any) -> Look:
        """Return the pictures that a domain's entry stands for."""
        entry = _entry(domain)
        if isinstance(entry, OwnLook):
            return dataclasses.replace(cls.looks["train/0"], **entry.files())
        if entry not in cls.looks:
            raise InputError(
                f"There is no domain {entry!r}. Choose from {', '.join(cls.looks)}, or give your "
                "own as {background: FILE_OR_FOLDER, table: FILE}."
            )
        return cls.looks[entry]

    def anchored(self, folder: Path) -> Self:
        """Return a copy whose pictures' paths are made absolute, from `folder`."""

        def anchor(entry: str | OwnLook) -> str | OwnLook:
            if isinstance(entry, str):
                return entry
            files = entry.files().items()
            return OwnLook(**{key: (folder / path).resolve() for key, path in files})

        splits = {split: [anchor(entry) for entry in entries] for split, entries in self.domains}
        return self.model_copy(update={"domains": SawyerDomains(**splits)})

    def check(self) -> None:
        """Read every picture that a user named."""
        from blockrl.envs.sawyer.looks import background, texture

        for split, entries in self.domains:
            for index, entry in enumerate(entries):
                files = entry.files() if isinstance(entry, OwnLook) else {}
                for key, path in files.items():
                    try:
                        (background if key == "background" else texture)(path)
                    except InputError as error:
                        raise InputError(f"env.domains.{split}.{index}.{key}: {error}") from None

    def check_machine(self) -> None:
        """Raise `InputError` if MuJoCo cannot render here."""
        choose_backend()

    def build(self) -> GymnasiumGoalTask:
        """Return the task. Nothing is rendered until an episode starts."""
        env_class = load(f"blockrl.envs.{ENVIRONMENTS[self.name].env}")
        splits = {split: getattr(self.domains, split) for split in SPLITS}
        return GymnasiumGoalTask(lambda entry: env_class(entry, self.horizon), splits, self.horizon)


class ReachSettings(SawyerSettings):
    """Bring a Sawyer arm's hand to the place in a goal image. Backgrounds and tables vary."""

    looks = domains.REACH
    name: str = "reach"


class DoorSettings(SawyerSettings):
    """Hook a door open to the angle in a goal image. Backgrounds, tables and the box vary."""

    looks = domains.DOOR
    name: str = "door"
    horizon: Horizon = 100
    """Steps an episode."""


class PushSettings(SawyerSettings):
    """Push a puck to the place in a goal image. Tables vary."""

    looks = domains.PUSH
    name: str = "push"


class PickupSettings(SawyerSettings):
    """Grasp a ball and carry it to the place in a goal image. Backgrounds vary."""

    looks = domains.PICKUP
    name: str = "pickup"
