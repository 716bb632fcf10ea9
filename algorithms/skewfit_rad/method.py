"""Skew-Fit, with an augmentation between its buffers and its encoder."""

from torch import Generator, Tensor

from blockrl.algorithms.goal.method import vary
from blockrl.algorithms.goal.networks.encoders import by_camera
from blockrl.algorithms.goal.trainer import Augmentation
from blockrl.algorithms.pasf.method import METHOD as PASF
from blockrl.algorithms.skewfit_rad.augmentations import AUGMENTATIONS
from blockrl.algorithms.skewfit_rad.settings import SkewFitRADSettings


class RAD(Augmentation[SkewFitRADSettings]):
    """Augments VAE batches, and the frames and goals behind SAC's latents."""

    def show(self, slots: Tensor, generator: Generator) -> Tensor:
        """Return the frames, each camera's augmented on its own."""
        frames, augment = super().show(slots, generator), AUGMENTATIONS[self.settings.augmentation]
        return augment(by_camera(frames), generator).reshape(frames.shape)


METHOD = vary(PASF, settings=SkewFitRADSettings, augmentation=RAD)
