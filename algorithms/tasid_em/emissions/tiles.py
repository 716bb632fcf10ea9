"""Emissions for a simulator that knows what lies in view: each thing has one tile, anywhere."""

import torch
from torch import Tensor, nn

from blockrl.algorithms.tasid_em.emissions.codebook import Guess
from blockrl.algorithms.tasid_em.episodes import Episodes

_TAILS = 5.0
_FLOOR = 2e-3
"""Of a standardised observation's variance, which is 1 a feature."""
_MOST_PASSES = 20
_LEAST_PROGRESS = 0.02


class Mosaics(nn.Module):
    """e(x | s) ∝ (‖x − μ_s‖² + floor)⁻⁵. Its tails are heavy, and need no variance."""

    views: Tensor
    means: Tensor

    def __init__(self, states: int, features: int, views: int) -> None:
        super().__init__()
        self.sizes = {"views": views}
        self.register_buffer("views", torch.zeros(states, dtype=torch.int64))
        self.register_buffer("means", torch.zeros(views, features))

    def forward(self, features: Tensor, steps: Tensor) -> Tensor:
        """Return log e, [rows, batch, states], of [rows, batch, features]."""
        gaps = self.means.square().sum(dim=1) - 2 * features @ self.means.T
        squares = (gaps + features.square().sum(dim=-1, keepdim=True)).clamp(min=0)
        errors = squares / features.shape[-1] + _FLOOR
        return (-_TAILS * errors.log()).index_select(-1, self.views)


class Layout:
    """Which entry of which tile each number of each distinct view shows.

    Args:
        views: The things in view, [states, rows, columns].
        shape: Of a shrunk image.
        black: The standardised features of a black image.
    """

    def __init__(self, views: Tensor, shape: tuple[int, ...], black: Tensor) -> None:
        distinct, self.views = views.unique(dim=0, return_inverse=True)
        cells, places, size = [], [], 1
        for pixels, count in zip(shape, views.shape[1:], strict=False):
            centres = (torch.arange(pixels, device=views.device) + 0.5) * count / pixels
            side = max(round(pixels / count), 1)
            cells.append(centres.long())
            places.append((centres.frac() * side).long() * size)
            size *= side
        entries = distinct[:, cells[0]][:, :, cells[1]] * size + places[0][:, None] + places[1]
        channels = torch.arange(shape[2], device=views.device)
        self.entries = (entries[..., None] * shape[2] + channels).flatten(1)
        self.black = black


class TileFit:
    """EM whose M-step averages each tile. What one state teaches holds for all that are like it."""

    def __init__(self, layout: Layout, guess: Guess | None) -> None:
        views, features = layout.entries.shape
        self.model = Mosaics(len(layout.views), features, views).to(layout.views.device)
        self.model.views = layout.views
        self._layout, self._guess = layout, guess

    def run(self, data: Episodes) -> None:
        """Start from the guess. If much is left unexplained, start from flat emissions too."""
        error = self._converge(data, self._guess)
        if self._guess and error > _FLOOR:
            means, self.model.means = self.model.means, torch.zeros_like(self.model.means)
            if self._converge(data, None) > error:
                self.model.means = means

    def finish(self, data: Episodes) -> None:
        """Make one more pass."""
        self._pass(data, None)

    def _converge(self, data: Episodes, guess: Guess | None) -> float:
        error = self._pass(data, guess)
        for _ in range(_MOST_PASSES):
            before = error
            if (
                error < _FLOOR / 10
                or (error := self._pass(data, None)) > (1 - _LEAST_PROGRESS) * before
            ):
                break
        return error

    def _pass(self, data: Episodes, guess: Guess | None) -> float:
        """Return the mean squared error that is left."""
        model, entries, black = self.model, self._layout.entries, self._layout.black
        sums, counts = torch.zeros_like(model.means), model.means.new_zeros(len(entries), 1)
        for part in data.parts(len(data.start)):
            emissions = guess(part) if guess else model(part.features, part.steps())
            posteriors = part.posteriors(emissions)[part.present > 0]
            by_view = posteriors.new_zeros(len(posteriors), len(counts))
            by_view.index_add_(1, model.views, posteriors)
            by_view.masked_fill_(by_view < 1e-9, 0)  # Denormal products are slow.
            sums += by_view.T @ part.features[part.present > 0]
            counts += by_view.sum(dim=0)[:, None]

        def by_entry(values: Tensor) -> Tensor:
            totals = values.new_zeros(int(entries.max()) + 1, dtype=torch.float64)
            return totals.index_add_(0, entries.flatten(), values.flatten().double())

        brightness, seen = by_entry(sums - counts * black), by_entry(counts.expand_as(sums))
        # A thing that has not been seen gets the mean colour.
        tiles = (brightness - 1e-3 * black.mean()) / (seen + 1e-3)
        model.means = means = tiles.float()[entries] + black
        observed = data.features[data.present > 0]
        explained = (means * (2 * sums - counts * means)).sum(dtype=torch.float64)
        return float((observed.square().sum(dtype=torch.float64) - explained) / observed.numel())
