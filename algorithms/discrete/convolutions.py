"""The paper's convolutional trunk, for images of any size."""

from torch import nn


def convolutional_trunk(height: int, width: int, channels: int) -> tuple[nn.Sequential, int]:
    """Return a network from [batch, channels, height, width] to flat features, and their number.

    At 56×56 it is that of Liu et al. (2022): 8×8×16 at stride 4, then 4×4×32 at stride 2, each
    with ReLU. At other sizes the first layer scales, so that it covers the same part of the image.
    """
    down, across = (max(1, round(side / 14)) for side in (height, width))
    rows, columns = height // down - 1, width // across - 1
    kernel = min(4, rows), min(4, columns)
    trunk = nn.Sequential(
        nn.Conv2d(channels, 16, (2 * down, 2 * across), (down, across)),
        nn.ReLU(),
        nn.Conv2d(16, 32, kernel, 2),
        nn.ReLU(),
        nn.Flatten(),
    )
    return trunk, 32 * ((rows - kernel[0]) // 2 + 1) * ((columns - kernel[1]) // 2 + 1)
