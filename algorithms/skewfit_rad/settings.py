"""The settings of Skew-Fit with RAD."""

from typing import Literal

from blockrl.algorithms.skewfit.settings import SkewFitSettings


class SkewFitRADSettings(SkewFitSettings):
    """Skew-Fit with RAD: every stored frame is augmented on its way to the encoder."""

    augmentation: Literal["crop", "cutout-color", "color-jitter", "grayscale"] = "crop"
    """What is done to the frames. The paper found `crop` best."""
