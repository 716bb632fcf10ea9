"""Try a fitted policy in the simulator, to learn what it would lose without touching the target."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from blockrl.algorithms.tasid_em.emissions.tiles import Mosaics
from blockrl.algorithms.tasid_em.episodes import Episodes
from blockrl.algorithms.tasid_em.hmm import carried_out, correct, likelihoods, predict
from blockrl.envs.discrete.contract import Indices, Simulator, Truth
from blockrl.envs.discrete.planning import robust_policy, target_q, target_return
from blockrl.envs.discrete.tabular import perturb

Evidence = Callable[[int, Indices, np.random.Generator], Tensor]
"""Returns e(x | ·) of an observation x of each of these states, at this step."""

_MOST_EPISODES, _FEWEST_EPISODES, _ENTRIES = 2000, 200, 500_000
# An observation from another step stands in with this weight, falling by e every `_REACH` steps.
_BORROWED, _REACH = 0.03, 3.0
_NOTHING_SEEN = 1e-3


class SimulatedEvaluation:
    """The simulator with uniform slips at rate η, which is the filter's own prior.

    On entering a state, the policy is shown the evidence of a held-out observation of it. So it
    must recognise a slip from the observation alone. A fit that merely follows the requested
    actions fails this, however sure of itself it is.
    """

    def __init__(self, simulator: Simulator, eta: float) -> None:
        shape = simulator.rewards.shape
        uniform = np.broadcast_to(1 / simulator.actions, shape)
        self._prior = Truth(simulator, eta, np.broadcast_to(eta, shape[:2]), uniform)
        robust = robust_policy(simulator, eta)
        q = target_q(self._prior, robust)
        self._losses = np.take_along_axis(q, robust[..., None], axis=-1) - q
        self.value = target_return(self._prior, robust)
        """v^ρ."""
        self.stake = self.value - target_return(self._prior, None)
        """v^ρ − v^random."""

    def loss(
        self,
        data: Episodes,
        q: Tensor,
        columns: Indices,
        evidence: Evidence,
        rng: np.random.Generator,
    ) -> tuple[float, float]:
        """Return v^ρ − v^π, and the share of π's episodes that terminate.

        Args:
            data: Holds the tables of the states that π's filter tracks.
            q: π's Q over those.
            columns: The number that each of the simulator's states has among them.
            evidence: Over those.
            rng: Draws the simulated episodes.
        """
        prior, simulator = self._prior, self._prior.simulator
        count = min(max(_ENTRIES // len(data.start), _FEWEST_EPISODES), _MOST_EPISODES)
        states, belief, lost = rng.choice(simulator.starts, count), data.start.expand(count, -1), 0
        settled = simulator.settled() & (np.ptp(self._losses, axis=2) == 0).all(axis=0)
        ended = 0
        for step in range(simulator.horizon):
            going = ~settled[step, states]
            if not going.any():
                break
            states = states[going]
            belief = correct(belief[torch.from_numpy(going)], evidence(step, columns[states], rng))
            chosen = (belief @ q[step]).argmax(dim=1)
            asked = chosen.cpu().numpy()
            lost += self._losses[step, states, asked].sum()
            states = simulator.successors[step, states, perturb(prior, step, states, asked, rng)]
            ended += simulator.ended[states].sum()
            probs = carried_out(chosen, simulator.actions, prior.eta)
            belief = predict(belief, data.successors[step].flatten(), probs)
        return float(lost / count), float(ended / count)


def resampled(
    likelihood: Tensor, posteriors: Tensor, *, timeless: bool, constant: bool
) -> Evidence:
    """Draw held-out observations that were ascribed to the state. One with none gives no evidence.

    They come from the same step if possible, unless the model is `timeless`. Where appearances are
    not `constant` from step to step, they come from no other.
    """
    # Unsquared, the faint doubts about a common state would outweigh a rare one's examples.
    squares = posteriors.square().cpu().numpy()
    counts = squares.sum(axis=1)

    def evidence(step: int, states: Indices, rng: np.random.Generator) -> Tensor:
        gaps = np.abs(np.arange(len(counts)) - step) * (not timeless)
        nearness = np.where(gaps == 0, 1, constant * _BORROWED * np.exp(-gaps / _REACH))
        weights = counts[:, states].T * nearness
        steps = _draw(weights, rng)
        episodes = _draw(squares[steps, :, states], rng)
        drawn = likelihood[torch.from_numpy(steps), torch.from_numpy(episodes)]
        unseen = rng.random(len(states)) * (weights.sum(axis=1) + _NOTHING_SEEN) < _NOTHING_SEEN
        drawn[torch.from_numpy(unseen)] = 1
        return drawn

    return evidence


def bootstrapped(model: Mosaics, data: Episodes, posteriors: Tensor) -> Evidence:
    """Add a held-out residual to the state's mean: most states are in no held-out episode."""
    seen = data.present > 0
    residuals = data.features[seen] - model.means[model.views[posteriors.argmax(dim=2)[seen]]]

    def evidence(step: int, states: Indices, rng: np.random.Generator) -> Tensor:
        drawn = residuals[torch.from_numpy(rng.integers(len(residuals), size=len(states)))]
        shown = model.means[model.views[torch.from_numpy(states)]] + drawn
        return likelihoods(model(shown, data.steps()), data.ended, torch.zeros_like(shown[:, 0]))

    return evidence


def _draw(weights: NDArray[np.floating], rng: np.random.Generator) -> Indices:
    """Return a column for each row, in proportion to its weights."""
    sums = weights.cumsum(axis=1)
    columns: Indices = (sums < rng.random((len(sums), 1)) * sums[:, -1:]).sum(axis=1)
    return columns
