"""PA-SF's settings and presets."""

import math
from typing import Any, Literal

from pydantic import Field

from blockrl.algorithms.core.settings import Preset, PresetName
from blockrl.algorithms.goal.settings.hindsight import HindsightSettings
from blockrl.algorithms.goal.settings.presets import PerTask, goal_preset, reach_or
from blockrl.algorithms.goal.settings.shared import BatchSize, Count, Weight, Width
from blockrl.envs.common.errors import InputError
from blockrl.envs.common.settings import EnvSettings

# By schedule: the epoch from which the VAE trains only now and then, and how often.
_THINNING = {1: (300, 3), 2: (100, 2)}

_PAPER = {
    "alpha_mmd": PerTask(reach=1000.0, door=1000.0, push=200.0, pickup=100.0),
    "alpha_diff": PerTask(reach=0.1, door=1.0, push=0.04, pickup=0.04),
    "beta": PerTask(reach=20.0, door=20.0, push=20.0, pickup=10.0),
    "skew_power": PerTask(reach=-0.1, door=-0.5, push=-1.0, pickup=-1.0),
    "aligned_share": PerTask(reach=1 / 6, door=1 / 3, push=1 / 6, pickup=1 / 6),
    "latent_size": PerTask(reach=8, door=20, push=8, pickup=20),
    "vae_schedule": PerTask(reach=2, door=1, push=2, pickup=1),
    "replay_frames": PerTask(reach=30_000, door=50_000, push=50_000, pickup=40_000),
    "aligned_frames": PerTask(reach=15_000, door=15_000, push=15_000, pickup=12_000),
}
_CPU = {
    **_PAPER,
    "sac_batch": 256,
    "initial_temperature": 0.1,
    "vae_batch": 8,
    "early_epochs": 4,
    "aligned_epochs": 4,
    "sac_from": 4,
    "skew_from": 4,
    # The paper's stronger powers put a short run's weights on a handful of frames.
    "skew_power": -0.1,
    "density_samples": 1,
    "alpha_mmd": reach_or(3000.0, 1000.0),
    "beta": PerTask(reach=60.0, door=20.0, push=20.0, pickup=10.0),
    "vae_early_batches": reach_or(2000, 3000),
    "vae_batches": reach_or(100, 200),
    "sac_updates": reach_or(1300, 3000),
}
_SMOKE = {
    "latent_size": 4,
    "aligned_share": 1 / 3,
    "aligned_length": 16,
    "aligned_frames": 64,
    "aligned_epochs": 1,
    "early_epochs": 1,
    "skew_from": 2,
    "vae_early_batches": 3,
    "vae_batches": 2,
    "vae_batch": 4,
    "density_samples": 1,
}
PRESETS: dict[str, dict[str, Any]] = {
    "smoke": _SMOKE,
    "cpu": _CPU,
    "paper": _PAPER,
}


class PASFSettings(HindsightSettings):
    """PA-SF: reach goal images in unseen domains, by aligning a VAE's latents across seen ones."""

    latent_size: Width = 8
    """The length of a frame's code."""
    alpha_mmd: Weight = 1000.0
    """The weight of the MMD loss, which pulls the domains' latents together."""
    alpha_diff: Weight = 0.1
    """The weight of the difference loss, which keeps different states apart."""
    squared_norms: bool = False
    """Square the norms in those two, as the paper prints them. Its results did not."""
    beta: Weight = 20.0
    """The weight of the VAE's KL term."""
    domain_decoder: bool = True
    """Tell the decoder the domain, so that the latents need not carry it."""
    aligned_epochs: Count = 6
    """The first epochs, in which the aligned batch also serves for reconstruction."""

    vae_batch: BatchSize = 32
    """Replay frames a domain in a VAE update, and as many aligned ones."""
    early_epochs: Count = 10
    """The first epochs, in which the VAE trains for longer."""
    vae_early_batches: Count = 1000
    """VAE updates in each of those."""
    vae_batches: Count = 200
    """VAE updates in a later epoch."""
    vae_schedule: int = Field(2, ge=1, le=2)
    """1: from epoch 300, the VAE trains every third epoch. 2: from epoch 100, every second."""

    skew_from: Count = 10
    """The first epoch that draws frames by their skew weights."""
    density_samples: int = Field(10, ge=1, le=1000)
    """Latent samples behind each frame's density."""
    pixel_variance: float = Field(math.e, gt=0)
    """The variance of a pixel in that density, as in the authors' code. Less makes more skew."""
    goals_from: Literal["buffer", "prior"] = "buffer"
    """Where new goals come from: the skewed buffer, or the VAE's prior."""
    sac_from: Count = 0
    """The first epoch with SAC updates. A short run saves them until the latents mean something."""

    @classmethod
    def preset(cls, name: PresetName, env: EnvSettings) -> Preset:
        """Return the preset's values for this environment."""
        return goal_preset(name, env, PRESETS)

    def check(self, env: EnvSettings) -> None:
        """Raise `InputError` for settings that contradict each other."""
        super().check(env)
        if (self.alpha_mmd or self.alpha_diff) and not self.aligned_share:
            raise InputError(
                "algo.aligned_share is 0, but the MMD and difference losses need aligned frames. "
                "Raise it, or set algo.alpha_mmd=0 and algo.alpha_diff=0."
            )

    def vae_batches_in(self, epoch: int) -> int:
        """Return an epoch's VAE updates, by the schedule."""
        if epoch < self.early_epochs:
            return self.vae_early_batches
        thinned_from, every = _THINNING[self.vae_schedule]
        return self.vae_batches if epoch < thinned_from or epoch % every == 0 else 0

    def sac_updates_in(self, epoch: int) -> int:
        """Return an epoch's SAC updates."""
        return self.sac_updates if epoch >= self.sac_from else 0

    def aligned_only_in(self, epoch: int) -> bool:
        """Return whether an epoch's VAE updates use the aligned batch alone."""
        return self.aligned_share > 0 and epoch < self.aligned_epochs

    def skewed_after(self, epoch: int) -> bool:
        """Return whether the epochs after this one draw by skew weights."""
        return self.skew_power < 0 and epoch + 1 >= self.skew_from
