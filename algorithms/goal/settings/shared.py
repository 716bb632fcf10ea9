"""The settings that all goal methods share."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from blockrl.algorithms.core.settings import AlgoSettings, Preset, PresetName
from blockrl.algorithms.goal.networks.registry import find_encoder
from blockrl.algorithms.goal.settings.presets import goal_preset
from blockrl.envs.common.errors import InputError
from blockrl.envs.common.settings import EnvSettings
from blockrl.envs.datasets.settings import DataSettings
from blockrl.envs.goal.settings import as_list

Count = Annotated[int, Field(ge=0, le=10_000_000)]
PositiveCount = Annotated[int, Field(ge=1, le=10_000_000)]
BatchSize = Annotated[int, Field(ge=2, le=65_536)]
Width = Annotated[int, Field(ge=1, le=8192)]
Layers = Annotated[tuple[Width, ...], BeforeValidator(as_list), Field(min_length=1, max_length=8)]
Rate = Annotated[float, Field(gt=0, le=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0)]


@dataclass(frozen=True)
class Alignment:
    """How much of a method's sampling is aligned across domains."""

    share: float = 0.0
    length: int = 1
    frames: int = 0


class GoalSettings(AlgoSettings):
    """Sampling, SAC and scoring. The defaults are the paper's, for PA-SF on Reach."""

    kind = "goal"

    train_on: Literal["train", "test"] = "train"
    """The domains to learn in. `test` is a reference, with the same steps and frames in all."""
    warmup_steps: PositiveCount = 2000
    """Steps of random play a domain, before the first epoch."""
    warmup_hold: PositiveCount = 1
    """Steps for which each random action is held. Longer covers more of the workspace."""
    warmup_tether: Share = 0.0
    """The most of the actions' sum so far that a random one takes back, to stay near the start."""
    epoch_steps: PositiveCount = 900
    """Environment steps an epoch, over all domains. An epoch is one iteration."""
    replay_frames: PositiveCount = 30_000
    """Steps that a domain's replay buffer holds, at 6.9 kB each for one camera of size 48."""

    encoder: str | None = None
    """A name that `blockrl list` shows, or `module:Class`. Left out: the method's own."""
    encoder_weights: str | None = None
    """For a pretrained encoder: a model on the Hugging Face hub, or an absolute folder."""
    lr: Rate = 1e-3
    """Adam's rate for the encoder, and for the models that train it."""
    hidden: Layers = (400, 300)
    """The hidden layers of the actor and of each critic."""
    relative_goal: bool = False
    """Show SAC [z, z_g − z] in place of [z, z_g]. It is the same knowledge, and sooner learned."""
    sac_updates: Count = 1500
    """SAC updates an epoch."""
    sac_batch: BatchSize = 1200
    """Transitions an update, over all domains."""
    sac_lr: Rate = 1e-3
    """Adam's rate for the actor, the critics and the temperature."""
    gamma: float = Field(0.99, ge=0, lt=1)
    """SAC's discount."""
    tau: Rate = 1e-3
    """How far the target critics move towards the critics in an update."""
    initial_temperature: float = Field(1.0, gt=0)
    """SAC's entropy weight at the start. It is then tuned towards an entropy of −|A|."""

    eval_episodes: int = Field(100, ge=1, le=100_000)
    """Episodes a domain behind the final score."""
    ler_states: int = Field(500, ge=2, le=100_000)
    """States behind the final latent error rate."""
    eval_every: PositiveCount = 5
    """Epochs between scores in `progress.csv`."""
    progress_episodes: int = Field(16, ge=1, le=100_000)
    """Episodes a domain behind each of those."""
    diagnostics_every: Count = 25
    """Epochs between t-SNE maps and reconstructions. The end has them too, unless this is 0."""

    precision: Literal["float32", "bfloat16", "auto"] = "float32"
    """Of the updates' products. `auto` is bfloat16 where it does no harm, on a CPU with it."""

    @classmethod
    def preset(cls, name: PresetName, env: EnvSettings) -> Preset:
        """Return the budget and the values that all goal methods share."""
        return goal_preset(name, env, {})

    def check(self, env: EnvSettings) -> None:
        """Raise `InputError` if there is no such encoder, or no domain to learn in."""
        if self.encoder is not None:
            find_encoder(self.encoder)
        if not getattr(getattr(env, "domains", None), self.train_on, True):
            raise InputError(
                f"algo.train_on is {self.train_on!r}, but there is no such domain. "
                f"Add one to env.domains.{self.train_on}."
            )

    @property
    def logs(self) -> DataSettings | None:
        """The recorded episodes that it learns from, in place of an environment."""
        return getattr(self, "data", None)

    def alignment(self) -> Alignment:
        """Return the method's aligned sampling: none, unless it says otherwise."""
        return Alignment()
