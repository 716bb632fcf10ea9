"""The `algo` and `stop` sections of a spec."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import PositiveInt

from blockrl.envs.common.settings import EnvSettings, Kind, Settings

PresetName = Literal["smoke", "cpu", "paper"]
GPU_STACK = 64
"""The trials in one batched update on a GPU."""
MEMORY_REMEDY = "Choose smaller buffers, smaller images, a smaller budget or a smaller preset."
SHARED_GPU = (
    "{} learners ask for {:g} GPU each, but NCCL takes one rank a GPU. Give each learner a whole "
    "GPU, or use one learner."
)


class Stop(Settings):
    """A run ends after the iteration that reaches any limit, or when its method is done."""

    episodes: PositiveInt | None = None
    """Episodes that the learner used, in all domains."""
    env_steps: PositiveInt | None = None
    """Environment steps that the learner used, in all domains."""
    iterations: PositiveInt | None = None
    """Training iterations."""

    def share_spent(self, used: Mapping[str, float]) -> float:
        """Return the largest part of any limit that the counts of those names use, at most 1."""
        return max((min(used[name] / limit, 1.0) for name, limit in self if limit), default=0.0)


@dataclass(frozen=True)
class Preset:
    """Values that stand in for those that a spec leaves out."""

    algo: dict[str, Any] = field(default_factory=dict)
    stop: Stop = field(default_factory=Stop)


class AlgoSettings(Settings):
    """A method's settings: flat fields. Modules that define one import neither Ray nor torch."""

    kind: ClassVar[Kind]
    """The kind of environment that the method trains on."""
    stacks: ClassVar[bool] = False
    """Whether several trials can train as one batched model, under `sweep.stack`."""

    name: str
    """The method."""
    module_dir: Path | None = None
    """The folder that holds a plug-in's module. Left out: the spec's, then the current one."""
    compile: bool | Literal["auto"] = "auto"
    """Compile updates with torch's compiler. `auto`: on a CPU, a loss that reaches 2,000 steps."""
    cuda_graphs: bool = True
    """With one learner on a GPU, replay each update as a CUDA graph."""

    @property
    def gains_from_gpu(self) -> bool:
        """Whether the networks are large enough to claim a GPU that others may want."""
        return self.kind == "goal"

    @classmethod
    def preset(cls, name: PresetName, env: EnvSettings) -> Preset:
        """Return the preset's values for this environment."""
        raise NotImplementedError

    @classmethod
    def preset_given(cls, name: PresetName, env: EnvSettings, given: Mapping[str, Any]) -> Preset:
        """Return `preset`, for a method whose values also follow the settings that are given."""
        return cls.preset(name, env)

    def check(self, env: EnvSettings) -> None:
        """Raise `InputError` if these settings do not suit `env`. Runs before Ray starts."""

    def budgeted(self, given: bool) -> Self:
        """Return a copy with whatever depends on whether the spec has given a `stop`."""
        return self

    def completed(self, env: EnvSettings) -> Self:
        """Return a copy with whatever only the environment can say filled in. This may open it."""
        return self

    def check_task(self, task_spec: Any) -> None:
        """Raise `InputError` if they do not suit a user's task, once that has been opened."""
