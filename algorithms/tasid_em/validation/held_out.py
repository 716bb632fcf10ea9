"""Judge a fit, and the plan that goes with it, on held-out episodes."""

import numpy as np
from torch import Tensor
from torch.nn import functional

from blockrl.algorithms.core.method import Metrics
from blockrl.algorithms.tasid_em.emissions.selection import Fitted, newest
from blockrl.algorithms.tasid_em.emissions.tiles import Mosaics
from blockrl.algorithms.tasid_em.episodes import Episodes, columns_of
from blockrl.algorithms.tasid_em.policy import FilterPolicy
from blockrl.algorithms.tasid_em.validation import simulated
from blockrl.algorithms.tasid_em.validation.diagnostics import constancy, slip_rate, trust
from blockrl.envs.discrete.contract import Simulator

_ENDING_SLACK = 0.8
_CONSTANT = 0.4


def validate(
    fitted: Fitted,
    held_out: Episodes,
    policy: FilterPolicy,
    simulator: Simulator,
    states: Tensor | None,
    rng: np.random.Generator,
) -> Metrics:
    """Return the `fit/…` columns that judge a fit on the states that it covers."""
    images = policy.preprocessor.spec.kind == "image"
    likelihood, beliefs = fitted.follow(held_out)
    posteriors, model = held_out.smooth(beliefs), fitted.fit.model
    if isinstance(model, Mosaics):
        evidence = simulated.bootstrapped(model, held_out, posteriors)
    else:
        timeless = fitted.name == "codebook" or (fitted.name == "network" and images)
        data = newest(fitted.data)
        constant = timeless or constancy(data, data.smooth(fitted.follow(data)[1])) > _CONSTANT
        evidence = simulated.resampled(likelihood, posteriors, timeless=timeless, constant=constant)
    q, columns = policy.q, np.arange(simulator.states)
    if states is not None:
        q = functional.pad(q[:, states], (0, 0, 0, 1))
        columns = columns_of(states, simulator.states).cpu().numpy()
    trial = simulated.SimulatedEvaluation(simulator, policy.eta)
    lost, ending = trial.loss(held_out, q, columns, evidence, rng)
    if isinstance(model, Mosaics) and ending:
        # Made-up observations pass even where no real episode has been.
        ended = float((held_out.terminated == 1).any(dim=0).float().mean())
        lost += max(1 - ended / (_ENDING_SLACK * ending), 0) * trial.stake
    return {
        "fit/trust": trust(lost, trial.value, trial.stake),
        "fit/shortfall": lost / trial.stake if trial.stake > 1e-9 else 0.0,
        "fit/slip_rate": float(slip_rate(held_out, beliefs, posteriors)),
        "fit/held_out_episodes": held_out.present.shape[1],
        "fit/held_out_steps": float(held_out.present[1:].sum()),
    }
