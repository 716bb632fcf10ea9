"""Chains of convolutions, transposed or not, on flat channels-last maps, a row a frame."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from blockrl.algorithms.kernels.library import GROUP, Step, bind, new_grad, padded, run


@dataclass(frozen=True)
class Selection:
    """Entries of a parameter, by their flat index. A negative one stands for 0."""

    parameter: Tensor
    index: Tensor

    @classmethod
    def whole(cls, parameter: Tensor) -> "Selection":
        """Return every entry, in the parameter's shape."""
        return cls(parameter, torch.arange(parameter.numel()).view(parameter.shape))


@dataclass(frozen=True)
class Convolution:
    """Links a coarse map to a fine one: coarse[p, c] = Σ_k weight[k, c]·fine[places[p] + taps[k]].

    A linear layer has one place. Both maps have whole groups of channels, but for a chain's first.
    """

    weight: Selection
    """[taps, channels]."""
    bias: Selection
    """For each channel of its output."""
    places: Tensor
    taps: Tensor
    fine_size: int
    transposed: bool = False
    """Whether it leads from the coarse map to the fine one."""
    relu: bool = True

    @property
    def channels(self) -> int:
        """Of the coarse map."""
        return self.weight.index.shape[1]

    @property
    def sizes(self) -> tuple[int, int]:
        """Of a frame's input and its output."""
        coarse = len(self.places) * self.channels
        return (coarse, self.fine_size) if self.transposed else (self.fine_size, coarse)


def windows(
    images: int, side: int, channels: int, kernel: int, stride: int
) -> tuple[Tensor, Tensor, int]:
    """Return the `places`, `taps` and `fine_size` of a square kernel on so many square maps."""
    offsets = torch.arange(images * side * side * channels).view(images, side, side, channels)
    corners = slice(0, side - kernel + 1, stride)
    places, taps = offsets[:, corners, corners, 0], offsets[0, :kernel, :kernel]
    return places.flatten(), taps.flatten(), offsets.numel()


class Chain:
    """The passes through some layers, for a fixed number of frames.

    Attributes:
        maps: The inputs, which the caller fills, and then each layer's outputs.
    """

    def __init__(self, layers: Sequence[Convolution], frames: int) -> None:
        sizes = [layers[0].sizes[0], *(layer.sizes[1] for layer in layers)]
        self.maps = [torch.zeros(frames, size) for size in sizes]
        self._layers, self._frames = layers, frames
        self._reading: list[Step] = []
        self._forward: list[Step] = []
        self._backward: list[Step] = []
        for layer, inputs, outputs in zip(layers, self.maps, self.maps[1:], strict=False):
            self._forward += self._across(layer, inputs, outputs, layer.transposed, layer.bias)
            if layer.relu:
                self._forward.append(bind("rectify", outputs.numel(), outputs, outputs))

    def plan_backward(self, *, to_inputs: bool) -> Tensor:
        """Give the parameters a `grad`, and return where `backward` leaves the inputs' slopes."""
        slopes, steps = self.maps[-1], self._backward
        for index, layer in reversed(list(enumerate(self._layers))):
            steps += self._gradients(layer, inputs := self.maps[index], slopes)
            if not index and not to_inputs:
                return slopes[:0]
            below = torch.zeros_like(inputs)
            steps += self._across(layer, slopes, below, not layer.transposed, None)
            if index and self._layers[index - 1].relu:
                steps.append(bind("rectify", below.numel(), inputs, below))
            slopes = below
        return slopes

    def read_weights(self) -> None:
        """Take up the parameters as they stand."""
        run(self._reading)

    def forward(self) -> Tensor:
        """Return the last map."""
        run(self._forward)
        return self.maps[-1]

    def backward(self) -> None:
        """Fill each `grad`. The caller has replaced the last map by its slopes."""
        run(self._backward)

    def _across(
        self,
        layer: Convolution,
        source: Tensor,
        target: Tensor,
        rising: bool,
        bias: Selection | None,
    ) -> list[Step]:
        """Return the steps from one of a layer's maps to the other."""
        index, parameter = layer.weight.index, layer.weight.parameter
        fine_rows, coarse_rows = self._rows(layer)
        channels = torch.arange(layer.channels)
        start = torch.zeros(max(layer.channels, GROUP)) if bias is None else self._read(bias)
        if not rising:
            operands = (source, fine_rows, layer.taps), self._read(layer.weight)
            return [_product(*operands, (target, coarse_rows, channels[::GROUP]), start)]
        # Taps are gathered into whole groups, which a zero weight fills where there is none.
        groups, group = (layer.taps // GROUP).unique(return_inverse=True)
        spread = index.new_full((layer.channels, GROUP * len(groups)), -1)
        spread[:, GROUP * group + layer.taps % GROUP] = index.T
        operands = (source, coarse_rows, channels), self._read(Selection(parameter, spread))
        width = GROUP if bias is None else len(start)
        return [
            bind("fill_rows", target.numel() // width, width, start, target),
            _product(*operands, (target, fine_rows, GROUP * groups), None),
        ]

    def _gradients(self, layer: Convolution, inputs: Tensor, slopes: Tensor) -> list[Step]:
        fine, coarse = (slopes, inputs) if layer.transposed else (inputs, slopes)
        found, sums = torch.zeros(layer.weight.index.shape), torch.zeros(len(layer.bias.index))
        rows = layer.channels * torch.arange(len(found))
        target = found, rows, torch.arange(0, layer.channels, GROUP)
        zeros = torch.zeros(layer.channels)
        return [
            _product((fine, layer.taps, self._rows(layer)[0]), coarse, target, zeros),
            bind("column_sums", slopes.numel() // len(sums), len(sums), slopes, sums),
            _give(found, layer.weight),
            _give(sums, layer.bias),
        ]

    def _rows(self, layer: Convolution) -> tuple[Tensor, Tensor]:
        """Return where each place of each frame is, in the fine maps and in the coarse ones."""
        fine = (layer.fine_size * torch.arange(self._frames)[:, None] + layer.places).flatten()
        return fine, layer.channels * torch.arange(len(fine))

    def _read(self, selection: Selection) -> Tensor:
        copy, index = torch.zeros(selection.index.shape), _table(selection.index)
        self._reading.append(bind("take", copy.numel(), selection.parameter, index, copy))
        return copy


def in_groups(index: Tensor) -> Tensor:
    """Return an index whose last axis is filled up to whole groups with zeros."""
    return torch.nn.functional.pad(index, (0, padded(index.shape[-1]) - index.shape[-1]), value=-1)


def reading(frames: Tensor, maps: Tensor, offsets: Tensor, shift: float) -> Step:
    """Return the step that writes frames / 255 + `shift` to `offsets` in each one's map."""
    offsets = offsets.flatten()
    starts = (offsets.diff(prepend=offsets[:1]) != 1).nonzero()[:, 0]
    lengths = starts.diff(append=starts.new_tensor([len(offsets)]))
    runs = _table(torch.stack([starts, offsets[starts], lengths], dim=1))
    sizes = frames, len(offsets), maps, maps.shape[1]
    return bind("read_frames", len(frames), *sizes, runs, len(runs), shift)


def _product(
    a: tuple[Tensor, Tensor, Tensor],
    b: Tensor,
    c: tuple[Tensor, Tensor, Tensor],
    bias: Tensor | None,
) -> Step:
    """`a` is a map with its rows and steps, and `c` one with its rows and groups."""
    sizes = len(a[1]), len(a[2]), len(c[2])
    return bind(
        "indexed_product", *sizes, a[0], *map(_table, a[1:]), b, c[0], *map(_table, c[1:]), bias
    )


def _give(found: Tensor, selection: Selection) -> Step:
    grad, index = new_grad(selection.parameter), _table(selection.index)
    return bind("give", found.numel(), found, index, grad, grad.numel())


def _table(index: Tensor) -> Tensor:
    if index.max() >= 2**31:
        raise MemoryError("A batch's maps take over 8 GB. Lower algo.vae_batch or env.size.")
    return index.int().contiguous()
