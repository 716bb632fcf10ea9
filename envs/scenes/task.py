"""A scene as a goal task."""

import contextlib

from blockrl.envs.common.adapter import Env
from blockrl.envs.common.errors import InputError
from blockrl.envs.common.findings import Finding
from blockrl.envs.goal.contract import SPLITS
from blockrl.envs.goal.task import GymnasiumGoalTask
from blockrl.envs.scenes.env import SceneEnv
from blockrl.envs.scenes.scene import Scene
from blockrl.envs.scenes.settings import OVERVIEW, SceneSettings
from blockrl.envs.scenes.simulation import Simulation

_MEMORY_BUDGET = 500 * 10**6


class SceneTask(GymnasiumGoalTask):
    """One batch of instances plays every domain, and one renderer draws them all."""

    def __init__(self, settings: SceneSettings) -> None:
        splits = {split: getattr(settings.domains, split) for split in SPLITS}
        super().__init__(
            self._instance, splits, settings, shared=True, batched=False, budget=_MEMORY_BUDGET
        )
        self._own = settings
        self._scene: Scene | None = None

    @property
    def scene(self) -> Scene:
        """What was worked out about the environment."""
        if self._scene is None:
            with contextlib.closing(self._instance(None)) as env:
                return env.scene
        return self._scene

    def subject_pixels(self) -> float:
        """Return the pixels that the subject usually covers in a goal image."""
        return self.scene.subject_pixels(self._own.cameras or [OVERVIEW])

    def choices(self) -> list[Finding]:
        """Return what was chosen for the user, and what could not be."""
        return [Finding("ok", self.scene.describe()), *self._own.overlooked()]

    def close(self) -> None:
        """Close every instance, and the renderer."""
        super().close()
        if self._scene:
            self._scene.close()

    def _instance(self, _: object) -> SceneEnv:
        with contextlib.ExitStack() as stack:
            env = stack.enter_context(self._own.make())
            if (simulation := Simulation.find(env)) is None:
                raise InputError(
                    f"env.scene: {self._own.name} holds no mujoco.MjModel and mujoco.MjData. Keep "
                    "them as the attributes `model` and `data`, of it or of a wrapper. If it draws "
                    "itself, set env.scene=rendered."
                )
            wrapped = SceneEnv(env, simulation, self._own, self._worked_out)
            stack.pop_all()
        return wrapped

    def _worked_out(self, env: Env, simulation: Simulation) -> Scene:
        self._scene = self._scene or Scene(env, simulation, self._own)
        return self._scene
