"""From a fit's metrics to the decision to stop, and to what the user is told."""

import math
from typing import Literal

from blockrl.algorithms.core.method import Metrics
from blockrl.algorithms.discrete.scoring import SOLVED
from blockrl.algorithms.tasid_em.table.repair import Edits, Move
from blockrl.envs.discrete.contract import DiscreteTaskSpec

GivenEta = float | Literal["auto"] | None

_ENOUGH_TRUST, _STUCK_TRUST, _FAIR_TRUST = 0.97, 0.8, 0.7
_ETA_ERROR, _ETA_DRIFT = 0.0125, 0.05
_FEWEST_HELD_OUT, _MANY_HELD_OUT = 16, 128
_NAMED = 4


def is_enough(fit: Metrics, last: Metrics, eta: GivenEta) -> bool:
    """Return whether more episodes would gain little, given this fit and the one before."""
    # Where states look alike, no number of episodes wins back the last of v^ρ.
    level = min(fit["fit/trust"], last["fit/trust"]) >= SOLVED
    level &= fit["fit/trust"] - last["fit/trust"] < 0.005
    known = (
        fit["fit/eta_error"] <= _ETA_ERROR and abs(fit["fit/eta"] - last["fit/eta"]) <= _ETA_DRIFT
    )
    return (
        (fit["fit/trust"] >= _ENOUGH_TRUST or level)
        # The last policy played the held-out episodes. A poor one leaves the route untested.
        and last["fit/trust"] >= _FAIR_TRUST
        and fit["fit/held_out_episodes"] >= _FEWEST_HELD_OUT
        and (known or eta != "auto")
        and not fit_warnings(fit, eta)
        and not fit["fit/contradicted"]
        # Where states look alike, some moves are never confirmed.
        and (not fit["fit/unconfirmed"] or fit["fit/held_out_episodes"] > _MANY_HELD_OUT)
        and fit["fit/mended"] == last["fit/mended"]
    )


def is_stuck(fit: Metrics) -> bool:
    """Return whether a fit is poor, though it had many episodes."""
    return fit["fit/trust"] < _STUCK_TRUST and fit["fit/held_out_episodes"] >= _MANY_HELD_OUT


def fit_warnings(fit: Metrics, eta: GivenEta) -> list[str]:
    """Return what a user should know of a fit."""
    warnings = []
    if fit["fit/trust"] < SOLVED:
        warnings.append(
            "The fit is poor: the policy cannot tell the simulator's states apart well enough. In "
            f"simulation, on held-out observations, it kept {fit['fit/trust']:.0%} of the robust "
            "policy's value. Raise stop.episodes; for images, raise algo.image_size; and check "
            "that observations show the state."
        )
    bound = 0.5 if eta == "auto" else eta or 0.0
    # Three standard errors, and a little for steps that a good fit decodes wrongly.
    allowed = bound + 3 * math.sqrt(bound * (1 - bound) / fit["fit/held_out_steps"]) + 0.02
    if fit["fit/slip_rate"] > allowed:
        given = "no η above 0.5 can be planned for" if eta == "auto" else f"algo.eta is {bound:g}"
        warnings.append(
            f"The fit is poor: {fit['fit/slip_rate']:.0%} of held-out steps seem not to follow "
            f"the simulator, but {given}. Check the simulator's table, raise stop.episodes, or "
            "set algo.eta=auto."
        )
    return warnings


def table_warnings(task_spec: DiscreteTaskSpec, mended: Edits, contradicted: Edits) -> list[str]:
    """Return a warning for the moves that were mended, and one for those that were not."""
    simulator, labels = task_spec.simulator, task_spec.simulator.labels

    def named(move: Move, successor: int, hedge: str) -> str:
        written = simulator.successors[move.step or 0, move.state, move.action]
        when = "" if move.step is None else f" at step {move.step}"
        instead = "" if successor == written else f", {hedge} {labels[successor]!r}"
        return (
            f"action {move.action + task_spec.first_action} in state {labels[move.state]!r}{when} "
            f"does not lead to {labels[written]!r}{instead}"
        )

    def listed(edits: Edits, hedge: str) -> str:
        shown = [named(*edit, hedge) for edit in list(edits.items())[:_NAMED]]
        more = [f"{len(edits) - _NAMED} more moves differ"] * (len(edits) > _NAMED)
        return f"The episodes disagree with the simulator: {'; '.join(shown + more)}."

    planned = "The policy plans on the mended table. Correct the simulator too."
    unmended = "The policy plans on those moves as they are written. Check the simulator there."
    return [
        f"{listed(edits, hedge)} {remedy}"
        for edits, hedge, remedy in (
            (mended, "but to", planned),
            (contradicted, "but perhaps to", unmended),
        )
        if edits
    ]
