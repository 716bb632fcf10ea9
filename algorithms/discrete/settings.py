"""The settings of every method for discrete targets."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

from pydantic import Field

from blockrl.algorithms.core.settings import AlgoSettings, Preset, PresetName, Stop
from blockrl.envs.common.errors import InputError
from blockrl.envs.common.loading import UserEnvSettings, load
from blockrl.envs.common.settings import EnvSettings, Kind
from blockrl.envs.discrete.settings import Eta
from blockrl.envs.discrete.user_settings import GRIDWORLD_ETA, UserTargetSettings

_MOST_RAISED = 128


class DiscreteSettings(AlgoSettings):
    """A method that is given a simulator and episodes in a target."""

    kind: ClassVar[Kind] = "discrete"
    needs_eta: ClassVar[bool] = True

    eta: Eta | None = None
    """How often the target may replace the requested action. Left out: `env.eta`."""
    image_size: int = Field(56, ge=4, le=512)
    """Images are averaged over blocks, on the runners, until neither side is longer than this."""
    raise_image_size: bool = Field(False, exclude=True)
    """Raise `image_size` before the run if it merges states. Left out: unless that is given."""
    eval_episodes: int = Field(1000, ge=1, le=10_000_000)
    """Episodes for a score. They count towards no budget."""

    @staticmethod
    def shared_defaults(name: PresetName, env: EnvSettings) -> dict[str, Any]:
        """Return the values that every `preset` starts from."""
        episodes = 32 if name == "smoke" else {"lock": 2000, "lava": 1000}.get(env.name, 100)
        return {"eta": getattr(env, "eta", None), "eval_episodes": episodes}

    @classmethod
    def preset(cls, name: PresetName, env: EnvSettings) -> Preset:
        """Return the shared values, and 3 iterations for `smoke` or else 100."""
        return Preset(
            cls.shared_defaults(name, env), Stop(iterations=3 if name == "smoke" else 100)
        )

    @classmethod
    def preset_given(cls, name: PresetName, env: EnvSettings, given: Mapping[str, Any]) -> Preset:
        """Return `preset`. Its image size is only a lower bound in a user's target."""
        preset = super().preset_given(name, env, given)
        free = isinstance(env, UserEnvSettings) and env.audit and "image_size" not in given
        values: dict[str, Any] = {"raise_image_size": free}
        if cls.needs_eta and isinstance(env, UserTargetSettings) and not env.simulator:
            values["eta"] = GRIDWORLD_ETA if env.eta is None else env.eta  # Nothing else can run.
        return replace(preset, algo=preset.algo | values)

    def completed(self, env: EnvSettings) -> Self:
        """Return a copy with an image size that merges no states, or raise `InputError`."""
        if self.needs_eta and isinstance(env, UserTargetSettings):
            env.require_simulator()
        if not self.raise_image_size:
            return self
        try:
            with env.opened() as task:
                if task.task_spec.observation.kind != "image":
                    return self.model_copy(update={"raise_image_size": False})
                eta = self.eta if isinstance(self.eta, float) else None
                frames = load("blockrl.envs.discrete.audit:play")(task, eta)[1]
        except Exception:  # The checks before a run play the same episodes, and report it.
            return self
        size = frames.smallest_size(self.image_size, _MOST_RAISED)
        if size is None:
            raise InputError(
                f"The images of {env.name} differ in details that are lost at algo.image_size="
                f"{_MOST_RAISED}, so states may look alike. Crop them to the part that shows the "
                "state, or set algo.image_size yourself."
            )
        return self.model_copy(update={"image_size": size, "raise_image_size": False})

    def check(self, env: EnvSettings) -> None:
        """Raise `InputError` if η is needed and unknown."""
        if self.needs_eta and self.eta is None:
            raise InputError(
                f"algo.eta is required for {env.name}: it bounds how often the target replaces "
                "the requested action. For one step in ten, set algo.eta=0.1; for never, 0. "
                "tasid-em also takes algo.eta=auto."
            )
