"""The sections of a spec that decide how a run is carried out, never its result."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from blockrl.algorithms.core.settings import PresetName, Stop
from blockrl.algorithms.core.state.format import FORMAT
from blockrl.envs.common.settings import Settings
from blockrl.envs.datasets.settings import DataSettings
from blockrl.envs.goal.settings import as_list

Count = Annotated[int, Field(ge=0, le=10_000)]


class Resources(Settings):
    """What a run asks of the cluster. Whatever is left out is fitted to it."""

    runners: Count | None = None
    """Rollout actors. With 0 the driver collects."""
    learners: Count | None = None
    """Learner actors. With 0 the driver learns; 2 or more train data-parallel."""
    gpus_per_learner: Annotated[float, Field(ge=0, le=1)] | None = None
    """A fraction lets trials share a GPU. Left out: one if it helps, or a trial's share of it."""
    cpus_per_runner: NonNegativeFloat | None = None
    """CPUs reserved. Left out: 1, or a half or a quarter if that is what fits."""
    cpus_per_learner: NonNegativeFloat | None = None
    """CPUs reserved. Left out: as for runners, times `learner_threads`."""
    learner_threads: Annotated[int, Field(ge=1, le=256)] = 1
    """Torch threads on a learner. More are faster on a CPU, and round differently."""
    custom_per_runner: dict[str, PositiveFloat] = {}
    """Custom Ray resources that each runner needs."""
    custom_per_learner: dict[str, PositiveFloat] = {}
    """Custom Ray resources that each learner needs."""
    wait_for_nodes: bool = False
    """Wait for nodes that have yet to join, rather than refuse a request that does not fit."""


class Checkpointing(Settings):
    """When to save."""

    every: PositiveInt | None = None
    """Iterations between checkpoints. Left out: every 2 to 60 seconds, as their cost allows."""
    keep: PositiveInt = 2
    """Checkpoints kept. The one before the last stands in if that is damaged."""


class Sweeping(Settings):
    """How a sweep runs its trials."""

    search: Literal["grid", "random", "optuna"] = "grid"
    """How the grid's `algo` keys are tried. Its other keys, such as `seed`, are always crossed."""
    trials: Annotated[int, Field(ge=1, le=100_000)] | None = None
    """The settings that a search tries on each task. Each runs on every seed."""
    seed: Annotated[int, Field(ge=0)] = 0
    """Decides a search's own draws."""
    scheduler: Literal["fifo", "asha"] = "fifo"
    """`asha` stops trials that lag behind others on the same task."""
    grace: PositiveInt = 5
    """Iterations before ASHA may stop a trial."""
    reduction: Annotated[int, Field(ge=2)] = 3
    """ASHA keeps one in so many trials at each rung."""
    max_concurrent: PositiveInt | None = None
    """Trials at once, or stacks of them. Left out: as many as fit."""
    stack: Annotated[int, Field(ge=1, le=256)] | Literal["auto"] = "auto"
    """The most trials of `tasid` or PPO on one task that share a process, as one batched model."""
    tuned_by: Path | None = None
    """An earlier sweep's folder or `best.yaml`, whose chosen settings every trial takes."""

    @model_validator(mode="after")
    def _has_a_budget(self) -> "Sweeping":
        if (self.search == "grid") != (self.trials is None):
            raise ValueError("sweep.trials goes with sweep.search=random or optuna. Give both.")
        if self.stack not in (1, "auto") and self.scheduler == "asha":
            raise ValueError("ASHA cannot stop one trial of a stack. Leave out sweep.stack.")
        return self


class Sections(Settings):
    """A whole spec, before the method and the environment check their own sections."""

    format: int = FORMAT
    """The version of the spec format."""
    description: str | None = ""
    """Free text."""
    algo: dict[str, Any]
    env: dict[str, Any]
    data: DataSettings | None = None
    """Recorded episodes to learn from: data.path, data.cameras, data.proprio, data.relative_to."""
    origin: str | None = Field(default=None, alias="from", min_length=1)
    """A run whose weights this one starts from: a folder or an s3:// address."""
    preset: PresetName = "cpu"
    """Gives the settings that are left out: `smoke`, `cpu` or `paper`."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Decides every random number."""
    stop: Stop = Stop()
    resources: Resources = Resources()
    checkpoint: Checkpointing = Checkpointing()
    sweep: Sweeping = Sweeping()
    log: Annotated[list[Literal["wandb", "mlflow"]], BeforeValidator(as_list)] = []
    """Trackers that are sent the settings, curves and pictures: `wandb`, `mlflow`."""

    @field_validator("format")
    @classmethod
    def _readable(cls, version: int) -> int:
        if not 1 <= version <= FORMAT:
            raise ValueError(
                f"this blockrl reads formats 1 to {FORMAT}, not {version}. Upgrade blockrl."
            )
        return version
