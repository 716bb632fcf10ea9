"""A network and Gaussians as models of what a state looks like, and their mathematics."""

import torch
from torch import Tensor, nn

_LEAST_VARIANCE = 1e-3


class SharedNetwork(nn.Module):
    """One network scores every state at every step: e(x | s) = exp f_s(x) / Z_{h,s}.

    Its output weights start at zero, so that at first all states look alike.
    """

    log_normalisers: Tensor

    def __init__(self, steps: int, states: int, features: int, hidden: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(features, hidden)
        # A bias would cancel against Z.
        self.output = nn.Linear(hidden, states, bias=False)
        nn.init.zeros_(self.output.weight)
        self.register_buffer("log_normalisers", torch.zeros(steps, states))

    def scores(self, features: Tensor) -> Tensor:
        """Return f_s(x), [..., states]."""
        scores: Tensor = self.output(self.hidden(features).relu_())
        return scores

    def forward(self, features: Tensor, steps: Tensor) -> Tensor:
        """Return log e, [rows, batch, states], of [rows, batch, features] at each row's step."""
        return self.scores(features) - self.log_normalisers[steps, None]


class StepGaussians(nn.Module):
    """An isotropic Gaussian for each step and state, for states that keep no one appearance."""

    means: Tensor
    variances: Tensor

    def __init__(self, steps: int, states: int, features: int) -> None:
        super().__init__()
        self.register_buffer("means", torch.zeros(steps, states, features))
        self.register_buffer("variances", torch.ones(steps, states))

    def forward(self, features: Tensor, steps: Tensor) -> Tensor:
        """Return log e, [rows, batch, states], of [rows, batch, features] at each row's step."""
        means = self.means[steps]
        distances = (
            features.square().sum(dim=2, keepdim=True)
            - 2 * features @ means.transpose(1, 2)
            + means.square().sum(dim=2)[:, None]
        )
        return gaussian_log_density(distances, self.variances[steps, None], features.shape[2])


def log_normalisers(scores: Tensor, present: Tensor, *, pooled: bool) -> Tensor:
    """Return log Z_{h,s}: the log of the mean of exp f_s over step h's observations.

    Args:
        scores: f, [steps, episodes, states].
        present: 1 for an observation and 0 for padding, [steps, episodes].
        pooled: Take the mean over all steps. A step with no observations always does.

    Returns:
        [steps, states].
    """
    peaks = scores.detach().flatten(0, 1).amax(dim=0)
    # An exponential that underflows is many times slower.
    terms = (scores - peaks).clamp(min=-70).exp()
    sums, counts = (present[:, None] @ terms)[:, 0], present.sum(dim=1, keepdim=True)
    means = (sums.sum(dim=0) / counts.sum()).expand_as(sums)
    if not pooled:
        means = torch.where(counts > 0, sums / counts.clamp(min=1), means)
    return peaks + means.log()


def favour_unseen(log_emissions: Tensor, counts: Tensor) -> Tensor:
    """Return log e, raised to at least max_s′ e(x | s′) / (2·(1 + n_s)²).

    A state that has hardly been seen could look like anything. Without this, the first sight of
    one passes for its nearest known neighbour, and collecting stalls there.

    Args:
        log_emissions: log e, [batch, states].
        counts: n, the observations that were ascribed to each state, [states].
    """
    floors = log_emissions.amax(dim=1, keepdim=True) - (2 * (1 + counts).square()).log()
    return log_emissions.maximum(floors)


def emission_loss(log_emissions: Tensor, posteriors: Tensor) -> Tensor:
    """Return the M-step's loss, −Σ γ·log e / Σ γ, of two [steps, episodes, states] arrays."""
    return -(posteriors.flatten() @ log_emissions.flatten()) / posteriors.sum()


def gaussian_log_density(distances: Tensor, variances: Tensor, features: int) -> Tensor:
    """Return log N(x; μ, variance·I) up to a constant, given ‖x − μ‖²."""
    return -0.5 * (distances / variances + features * variances.log())


def fit_gaussians(centred: Tensor, posteriors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Carry out the M-step of the per-step model.

    With n the soft count of a (step, state), σ² the variance within states, and κ the ratio of
    σ² to the variance of their means:

        μ = Σ γ·x / (n + κ),  variance = σ²·(1 + 1 / (n + κ))

    Args:
        centred: Observations less their step's mean, zero for padding, [steps, episodes, features].
        posteriors: γ, zero for padding, [steps, episodes, states].

    Returns:
        μ, [steps, states, features]; the variances, [steps, states]; and log e for each
        observation under the fit that leaves it out, [steps, episodes, states].
    """
    features = centred.shape[2]
    counts, sums = posteriors.sum(dim=1), posteriors.transpose(1, 2) @ centred
    norms, sum_norms = centred.square().sum(dim=2, keepdim=True), sums.square().sum(dim=2)
    entries = counts.sum() * features
    between = (sum_norms / counts.clamp(min=1e-6)).sum() / entries
    within = (norms.sum() / entries - between).clamp(min=_LEAST_VARIANCE)
    weights = counts + within / between.clamp(min=_LEAST_VARIANCE)

    # Without x, its state's mean is (sums − γ·x) / others.
    others = weights[:, None] - posteriors
    stretch = weights[:, None] / others
    products = centred @ sums.transpose(1, 2)
    distances = (
        stretch.square() * norms + (sum_norms[:, None] / others - 2 * stretch * products) / others
    )
    left_out = gaussian_log_density(distances, within * (1 + 1 / others), features)
    return sums / weights[..., None], within * (1 + 1 / weights), left_out
