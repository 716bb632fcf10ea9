"""The VAE's encoder and decoder as chains of kernels, for a fixed number of frames."""

import torch
from torch import Tensor, nn

from blockrl.algorithms.goal.encoders import Decoder, GaussianEncoder
from blockrl.algorithms.kernels.convolutions import (
    Chain,
    Convolution,
    Selection,
    in_groups,
    reading,
    windows,
)
from blockrl.algorithms.kernels.library import bind, padded
from blockrl.envs.goal.layout import ObservationLayout

_CELL = 3
"""The decoder's last map has a cell for so many pixels a side, as its channels."""


class EncoderPasses(Chain):
    """Its last map holds the outputs of the encoder's `head`, and some zeros."""

    def __init__(self, encoder: GaussianEncoder, layout: ObservationLayout, frames: int) -> None:
        cameras, size = len(layout.cameras), layout.size
        layers, side = [], size + encoder.padding
        offsets = torch.arange(cameras * side * side * 3).view(cameras, side, side, 3)
        for layer in _convolutions(encoder.trunk):
            layers.append(_convolution(layer, cameras, side))
            side = (side - layer.kernel_size[0]) // layer.stride[0] + 1
        super().__init__([*layers, _linear(encoder.head)], frames)
        self._frames_in = torch.zeros((frames, *layout.frame_shape), dtype=torch.uint8)
        self._pixels = self.maps[0].fill_(-0.5).view(frames, *offsets.shape)[:, :, :size, :size]
        self._read_bytes = reading(self._frames_in, self.maps[0], offsets[:, :size, :size], -0.5)

    def __call__(self, frames: Tensor) -> Tensor:
        """Return the last map's rows for these frames, which may be fewer than it has room for."""
        count = len(frames)
        if frames.dtype == torch.uint8:
            self._frames_in[:count] = frames
            self._read_bytes()
        else:
            pixels = self._pixels[:count]
            pixels.copy_(frames.reshape(pixels.shape)).div_(255).sub_(0.5)
        return self.forward()[:count]


class DecoderPasses(Chain):
    """Decodes `repeats` codes for each of some frames, and compares the images with them.

    Attributes:
        frames: Bytes, which the caller fills.
        codes: Likewise, [frames, repeats, numbers].
    """

    def __init__(
        self, decoder: Decoder, layout: ObservationLayout, frames: int, repeats: int = 1
    ) -> None:
        cameras, side, layers = len(layout.cameras), decoder.cells, [_linear(decoder.stem)]
        for layer in _convolutions(decoder.trunk):
            side = (side - 1) * layer.stride[0] + layer.kernel_size[0]
            layers.append(_convolution(layer, cameras, side))
        last, offsets = _to_pixels(decoder, cameras, side + 1)
        super().__init__([*layers, last], frames * repeats)
        self.frames = torch.zeros((frames, *layout.frame_shape), dtype=torch.uint8)
        self.codes = self.maps[0].unflatten(0, (frames, repeats))[..., : decoder.stem.in_features]

        images, offsets = self.maps[-1], offsets[:, : layout.size, : layout.size]
        targets, shown = torch.zeros(frames, last.fine_size), torch.zeros(last.fine_size)
        shown[offsets] = 1
        self._errors = torch.zeros(frames, repeats)
        self._read_bytes = reading(self.frames, targets, offsets, 0.0)
        operands = images, targets, shown, self._errors
        self._compare = bind("compare_images", *images.shape, repeats, *operands, 2 / len(images))

    def __call__(self) -> Tensor:
        """Return ‖x − x̂‖², [frames, repeats]. A `backward` is then of their mean."""
        self._read_bytes()
        self.forward()
        self._compare()
        return self._errors


def _convolutions(trunk: nn.Sequential) -> list[nn.Conv2d | nn.ConvTranspose2d]:
    return [layer for layer in trunk if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d)]


def _linear(layer: nn.Linear) -> Convolution:
    weight = Selection(layer.weight, in_groups(Selection.whole(layer.weight).index.T))
    bias = Selection(layer.bias, in_groups(Selection.whole(layer.bias).index))
    places, taps = torch.zeros(1, dtype=torch.int64), torch.arange(layer.in_features)
    return Convolution(weight, bias, places, taps, padded(layer.in_features), relu=False)


def _convolution(layer: nn.Conv2d | nn.ConvTranspose2d, cameras: int, side: int) -> Convolution:
    """`side` is the finer map's. Both kinds keep weights as [coarse, fine, rows, columns]."""
    assert layer.bias is not None
    index = Selection.whole(layer.weight).index.permute(2, 3, 1, 0)
    where = windows(cameras, side, index.shape[2], layer.kernel_size[0], layer.stride[0])
    weight = Selection(layer.weight, index.flatten(0, 2))
    return Convolution(weight, Selection.whole(layer.bias), *where, transposed=layer.transposed)


def _to_pixels(decoder: Decoder, cameras: int, cells: int) -> tuple[Convolution, Tensor]:
    """Return the last layer, and where in its map each value of the images is.

    In cells, it has a kernel of 2 and a stride of 1, and channels enough to fill a vector.
    """
    weight, used = decoder.pixels.weight, 3 * _CELL**2
    places, taps, size = windows(cameras, cells, padded(used), 2, 1)
    index = Selection.whole(weight).index.unflatten(2, (2, _CELL)).permute(2, 4, 3, 1, 0)
    layer = Convolution(
        Selection(weight, index.flatten(0, 3)),
        Selection(decoder.colour, in_groups(torch.arange(used) % 3)),
        places,
        taps.view(4, -1)[:, :used].flatten(),
        size,
        transposed=True,
        relu=False,
    )
    offsets = torch.arange(size).view(cameras, cells, cells, -1)[..., :used]
    by_pixel = offsets.unflatten(-1, (_CELL, _CELL, 3)).transpose(2, 3)
    return layer, by_pixel.reshape(cameras, _CELL * cells, _CELL * cells, 3)
