"""What other scenery, paint, clutter, a moved camera and a poor sensor do to a frame and its goal.

Images are floats in 0…1, [2, pairs, planes, size, size], and both of a pair meet the same. Nothing
here imitates JPEG, gamma, uneven light, shadows or parallax, so that scores under those show
whether the rest carries over.
"""

from typing import cast

import torch
from torch import Generator, Tensor
from torch.nn import functional

from blockrl.algorithms.goal.networks.encoders import by_camera
from blockrl.algorithms.goal.networks.spatial_softmax import cell_middles
from blockrl.algorithms.goal.trainer import Augmentation
from blockrl.algorithms.pasf_grounded.augmentation.randomisation import DomainRandomiser
from blockrl.algorithms.pasf_grounded.perception.labelled import Labelled
from blockrl.algorithms.pasf_grounded.perception.losses import evenly
from blockrl.algorithms.pasf_grounded.segmentation.segmenter import OBJECT
from blockrl.algorithms.pasf_grounded.settings import PASFGroundedSettings
from blockrl.envs.goal.contract import Frames

_STOCK = 8
"""Random pictures, for each pair of an update."""
_PALETTE = 256
_BORROWED = 0.4
_LANDMARK = 0.08
"""A foreground below this share of the picture has no shape to be known or placed by. So it is
warped and repainted less often, and less clutter takes its colours."""
_PAINTED, _BEHIND, _IN_FRONT, _MOVED, _KNOCKED, _SENSOR = 0.4, 0.5, 0.3, 0.7, 0.12, 0.8
"""Probabilities. Each pair multiplies them all by a severity from 0 to twice the setting's."""


class Corrupted(Augmentation[PASFGroundedSettings]):
    """Shows aligned states, of which the second half is paired with the first."""

    def renew(self) -> None:
        """Invent a stock of scenery, clutter and noise."""
        self._randomise(self.noise)

    def show(self, slots: Tensor, generator: Generator) -> Tensor:
        """Return each pair in one domain, corrupted. `slots` are the first domain's."""
        starts, grounded = self.buffer.aligned_starts, self._grounded
        domains = torch.randint(
            len(starts), (len(slots) // 2,), generator=generator, device=self.device
        )
        states = slots - grounded.states.first
        frames = self.buffer.frames.index_select(0, states + starts[domains].repeat(2))
        images, cutouts = (
            by_camera(pixels).permute(0, 3, 1, 2).contiguous().unflatten(0, (2, -1)) / 255
            for pixels in (frames, grounded.states.cutouts.index_select(0, states))
        )
        draws = _Draws(images, generator, self.settings.severity)
        shown = self._staged(images, cutouts[:, :, :3], cutouts[:, :, 3:], draws)
        first = _homographies(draws, _MOVED, self._bulk)
        self._moves = torch.cat([first, first @ _homographies(draws, _KNOCKED, 0.6 * self._bulk)])
        both = torch.cat([shown, cutouts[:, :, 3:]], dim=2)
        shown, self._opacity = _warp(both, self._moves).split(3, dim=2)
        shown = _photograph(shown, draws.pick(self._grain), draws).mul_(255)
        return shown.flatten(0, 1).permute(0, 2, 3, 1).reshape(frames.shape)

    def show_scenery(self, slots: Tensor, generator: Generator) -> Tensor:
        """Return as many frames without the robot. Some are blank, as under a lens cap."""
        frames = self.buffer.frames.index_select(0, slots)
        draws = _Draws(by_camera(frames).unflatten(0, (2, -1)), generator, 1.0)
        contrast = (2 * draws.uniform(1, 1, 1) - 0.3).clamp(0, 1)
        scenery = draws.pick(self._scenery).sub_(0.5) * contrast + draws.uniform(1, 1, 1)
        shown = _photograph(scenery, draws.pick(self._grain), draws).mul_(255)
        return shown.flatten(0, 1).permute(0, 2, 3, 1).reshape(frames.shape)

    @property
    def opacity(self) -> Tensor:
        """The foreground in the images last shown, [images, 1, size, size]."""
        return self._opacity.flatten(0, 1)

    @property
    def moves(self) -> Tensor:
        """The camera's, in those images, for `moved_places`."""
        return self._moves

    def picture(self, count: int) -> Frames:
        """Return rows of frames: as stored, their foreground, its objects, and corrupted."""
        grounded, generator = self._grounded, self.trainer.common_generator()
        self._randomise(generator)
        states = evenly(grounded.states.steps(), count)
        slots, size = states + grounded.states.first, self.trainer.task_spec.layout.size
        frames, (colours, opacity) = (
            self.buffer.frames[slots],
            grounded.states.cutouts[states].split(3, -1),
        )
        hidden = torch.ones_like(opacity, dtype=torch.bool)
        if grounded.finder.count:
            hidden[:, :size, :, 0] = grounded.finder.probs(states)[:, OBJECT] < 0.5
        shown = self.show(slots.repeat(2), generator)[: len(slots)].byte()
        rows = frames, colours + (255 - opacity) // 2, frames.masked_fill(hidden, 127), shown
        return torch.stack(rows).cpu().numpy()

    @property
    def _grounded(self) -> Labelled:
        return cast(Labelled, self.trainer.representation)

    def _randomise(self, generator: Generator) -> None:
        """Some colours are the foreground's, so that no colour gives the robot away."""
        states, size = self._grounded.states, self.trainer.task_spec.layout.size
        pixels = states.cutouts[evenly(states.steps(), 16)].flatten(0, 2) / 255
        self._bulk = (pixels[:, 3].mean() / _LANDMARK).clamp(max=1)
        probs = pixels[:, 3] ** 4 + 1e-9
        drawn = torch.multinomial(probs, _PALETTE, replacement=True, generator=generator)
        randomiser = DomainRandomiser(
            _STOCK * self.settings.pairs, size, pixels[drawn, :3], generator
        )
        self._scenery = randomiser.scenery()
        self._behind = randomiser.clutter(10, 0.12, _BORROWED * self._bulk)
        self._in_front = randomiser.clutter(3, 0.3, _BORROWED * self._bulk)
        self._grain = torch.randn(self._scenery.shape, generator=generator, device=self.device)

    def _staged(self, images: Tensor, colours: Tensor, opacity: Tensor, draws: "_Draws") -> Tensor:
        """Return the images with other scenery, paint and clutter."""
        share = self.settings.pasted * self._grounded.matte.slopes.any()
        pasted = (draws.uniform(1, 1, 1) < share).float()
        front = (colours / (opacity + 1e-3)).lerp_(images, 1 - pasted)
        # Clutter is painted with the foreground, so some of it keeps the colour of an object.
        colours, cover = draws.pick(self._behind).split(3, dim=2)
        cover.mul_(draws.chance(_BEHIND, 1, 1, 1))
        front = _repaint(front.lerp_(colours, cover * (1 - opacity)), draws, self._bulk)
        shown = images.lerp_(draws.pick(self._scenery), pasted)
        shown.lerp_(front, torch.maximum(opacity, cover))
        colours, cover = draws.pick(self._in_front).split(3, dim=2)
        return shown.lerp_(colours, cover.mul_(draws.chance(_IN_FRONT, 1, 1, 1)))


def moved_places(places: Tensor, moves: Tensor) -> Tensor:
    """Return where places, [images, points, 2], are seen after moves, [images, 3, 3]."""
    # The inverse's transpose, but for a scale. A solver may wait for the GPU, which a graph cannot.
    cofactors = torch.linalg.cross(moves.roll(-1, dims=1), moves.roll(-2, dims=1))
    moved = functional.pad(places, (0, 1), value=1) @ cofactors
    seen: Tensor = moved[..., :2] / moved[..., 2:]
    return seen


class _Draws:
    """Random numbers, a row a pair."""

    def __init__(self, images: Tensor, generator: Generator, severity: float) -> None:
        self._count, self.device, self._generator = images.shape[1], images.device, generator
        self._severities = 2 * severity * self.uniform()

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand((self._count, *shape), generator=self._generator, device=self.device)

    def signed(self, *shape: int) -> Tensor:
        return 2 * self.uniform(*shape) - 1

    def chance(self, share: float | Tensor, *shape: int) -> Tensor:
        return (self.uniform(*shape) < share * self._severities.view(-1, *[1] * len(shape))).float()

    def pick(self, stock: Tensor) -> Tensor:
        return stock.index_select(1, (self.uniform() * stock.shape[1]).long())


def _repaint(images: Tensor, draws: _Draws, bulk: Tensor) -> Tensor:
    """Give each colour another, and keep some of the shading."""
    pixels = images.flatten(3)
    shading = pixels.amax(2, keepdim=True)
    hues = torch.cat([pixels / (shading + 0.05), shading], dim=2).sub_(0.5)
    colours = ((3 * draws.signed(3, 4)) @ hues).add_(draws.signed(3, 1)).sigmoid_()
    light = (shading * (0.6 + draws.uniform(1, 1))).add_(0.5 * draws.uniform(1, 1)).clamp_(max=1)
    blend = draws.chance(_PAINTED * bulk, 1, 1) * (2 * draws.uniform(1, 1)).clamp(max=1)
    return pixels.lerp_(colours.mul_(light), blend).view(images.shape)


def _homographies(draws: _Draws, share: float, most: Tensor) -> Tensor:
    """Return camera moves, [pairs, 3, 3]: turn, zoom, shear, offset and perspective."""
    strength = most * draws.chance(share, 1) * (1.5 * draws.uniform(1)).clamp(max=1)
    turn, zoom, shear, squeeze, across, down, lean, tilt = (strength * draws.signed(8)).unbind(1)
    turn, zoom = 0.25 * turn, 1 + 0.15 * zoom
    entries = [
        *(zoom + 0.06 * squeeze, 0.2 * shear - turn, 0.22 * across),
        *(turn, zoom - 0.12 * squeeze, 0.22 * down),
        *(0.08 * lean, 0.08 * tilt, torch.ones_like(turn)),
    ]
    return torch.stack(entries, dim=1).view(-1, 3, 3)


def _warp(images: Tensor, moves: Tensor) -> Tensor:
    """Edges repeat."""
    size = images.shape[-1]
    columns, rows = cell_middles(size, images.device).T
    sources = moves @ torch.stack([columns, rows, torch.ones_like(rows)])
    grid = (sources[:, :2] / sources[:, 2:]).mT.unflatten(1, (size, size))
    flat = images.flatten(0, 1)
    warped = functional.grid_sample(flat, grid, padding_mode="border", align_corners=False)
    return warped.view(images.shape)


def _photograph(images: Tensor, grain: Tensor, draws: _Draws) -> Tensor:
    """Change exposure and white balance, and add haze, blur and `grain`, which is normal noise."""
    strength = draws.chance(_SENSOR, 1, 1, 1)
    gains = (strength * (0.7 * draws.signed(1, 1, 1) + 0.3 * draws.signed(3, 1, 1))).exp()
    haze = 0.6 * strength * draws.uniform(1, 1, 1).square()
    images = torch.addcmul(haze * draws.uniform(1, 1, 1), images, gains * (1 - haze))

    pixels = torch.arange(images.shape[-1], device=images.device)
    widths = 0.2 + 1.1 * strength * draws.chance(0.6, 1, 1, 1) * draws.uniform(1, 1, 1)
    kernels = (-0.5 * ((pixels[:, None] - pixels) / widths).square()).clamp_(min=-30).softmax(-1)
    images = kernels @ images @ kernels.mT
    return images.addcmul_(grain, 0.07 * strength * draws.uniform(1, 1, 1)).clamp_(0, 1)
