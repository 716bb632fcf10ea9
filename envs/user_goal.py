"""The `env` section for a goal environment that is not bundled: a scene, a robot or any other."""

import contextlib
from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from blockrl.envs.common.adapter import Env
from blockrl.envs.common.errors import InputError
from blockrl.envs.common.validation import validate
from blockrl.envs.domains.settings import check_pictures, read_appearance
from blockrl.envs.domains.user_pictures import photographs_in, read_photograph
from blockrl.envs.goal.robot.wrapper import RobotTask
from blockrl.envs.goal.scaling import image_sides
from blockrl.envs.goal.task import GymnasiumGoalTask
from blockrl.envs.goal.user_settings import UserDomains
from blockrl.envs.rendered.completion import inspect
from blockrl.envs.rendered.task import OwnDomainsTask, RenderedTask
from blockrl.envs.rendering.backend import choose_backend
from blockrl.envs.scenes.settings import SceneSettings
from blockrl.envs.scenes.views.domains import DOMAINS, appearance_of

_SCENE_KEYS = ("view", "body", "goals", "hide")
_LARGER_SIZE = 64
_completed: dict[str, Any] = {}
"""By settings: a sweep's trials would each open their environment and play in it."""


class UserGoalSettings(SceneSettings):
    """Your own goal environment: one that observes images, a MuJoCo scene, or any that renders."""

    @model_validator(mode="after")
    def _suits_its_kind(self) -> Self:
        entries = [entry for _, split in self.domains for entry in split]
        if self.goal_images and (self.scene or not self.one_robot):
            raise InputError(
                "env.goal_images is for one robot with a camera of its own. Set env.instances=1, "
                "and give one training domain."
            )
        if self.scene == "rendered":
            for key in ("view", "body", "hide", "cameras"):
                if getattr(self, key):
                    raise InputError(
                        f"env.{key} is for a MuJoCo scene that blockrl photographs, and "
                        f"{self.name} draws itself. Leave it out, or set env.scene=true."
                    )
        if self.scene:
            for entry in entries:
                appearance_of(entry)
        elif self.scene is not None:
            keys = [f"env.{key}" for key in _SCENE_KEYS if getattr(self, key) is not None]
            if misplaced := keys + [f"the domain {e!r}" for e in entries if isinstance(e, str)]:
                raise InputError(
                    f"{misplaced[0]} is for a MuJoCo scene that blockrl photographs, and "
                    f"{self.name} is not taken for one. If it is one, set env.scene=true."
                )
        return self

    def anchored(self, folder: Path) -> Self:
        """Return a copy that records where the module was found, and a scene's pictures."""
        settings = super().anchored(folder)
        if self.goal_images:
            photographs = (folder / self.goal_images.expanduser()).resolve()
            settings = settings.model_copy(update={"goal_images": photographs})
        if not self.scene:
            return settings

        def anchor(entry: Any) -> Any:
            appearance = read_appearance(entry)
            return (
                appearance if isinstance(appearance, str) else appearance.anchored(folder).files()
            )

        given = self.domains.model_fields_set
        splits = {
            split: list(map(anchor, entries)) if split in given else _bundled(split)
            for split, entries in self.domains
        }
        return settings.model_copy(update={"domains": UserDomains.model_validate(splits)})

    def completed(self, folder: Path) -> Self:
        """Return a copy that says whether this is a scene, and has a scene's horizon and camera.

        A run stores the camera, so that its policy is never scored through another.
        """
        framed = self.scene == "rendered" or (self.view is not None and self.view.is_complete())
        if self.scene is False or (self.scene and framed and "horizon" in self.model_fields_set):
            return self
        given = self.model_dump(exclude_unset=True)
        if (key := repr((given, folder))) not in _completed:
            found = inspect(self)
            kept = _set({name: given[name] for name in given if name != "kwargs"})
            settings = validate(type(self), given | found | kept, "env")
            if settings.scene:
                settings = settings.anchored(folder)
                settings = settings.model_copy(update={"horizon": settings.horizon})
            if settings.scene is True:
                from blockrl.envs.scenes.task import SceneTask

                with contextlib.closing(SceneTask(settings)) as task:
                    chosen: dict[str, Any] = {"view": task.scene.view}
                    if not (framed or "size" in given) and task.scene.has_tiny_object():
                        chosen["size"] = _LARGER_SIZE
                    settings = settings.model_copy(update=chosen)
            _completed[key] = settings
        completed: Self = _completed[key]
        return completed

    def check(self) -> None:
        """Make one environment, and check its spaces and any pictures."""
        with self.opened() as task:
            camera = task.task_spec.layout.cameras[0].image
        for file in photographs_in(self.goal_images) if self.goal_images else ():
            read_photograph(file, *image_sides(camera.shape))
        if self.scene:
            check_pictures(self.domains, self.size)

    def check_machine(self) -> None:
        """Raise `InputError` if this is a scene, and MuJoCo cannot render here."""
        if self.scene is True:
            choose_backend()

    def build(self) -> GymnasiumGoalTask:
        """Return the task. Environments are made when they are first needed."""
        settings = self.completed(Path.cwd())
        if settings.scene == "rendered":
            return RenderedTask(settings)
        if settings.scene:
            from blockrl.envs.scenes.task import SceneTask

            return SceneTask(settings)
        return RobotTask(self) if self.one_robot else OwnDomainsTask(settings)

    def _find_reading(self, env: Env) -> str | None:
        """Seek it among a MuJoCo scene's joints too, which position actuators command."""
        if (reading := super()._find_reading(env)) or self.scene is not True:
            return reading
        from blockrl.envs.scenes.env import with_joint_angles

        return super()._find_reading(with_joint_angles(env))


def _bundled(split: str) -> list[str]:
    return [name for name in DOMAINS if name.startswith(f"{split}/")]


def _set(given: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in given.items() if value is not None}
