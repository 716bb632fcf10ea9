"""TASID-EM's learner."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from blockrl.algorithms.core.cost import Footprint
from blockrl.algorithms.core.method import Metrics
from blockrl.algorithms.core.policy import Arrays
from blockrl.algorithms.core.settings import Stop
from blockrl.algorithms.core.trainer import Trainer
from blockrl.algorithms.discrete.policy import describe_target
from blockrl.algorithms.tasid_em.emissions.codebook import Guess
from blockrl.algorithms.tasid_em.emissions.selection import Fitted, ModelSelection, newest
from blockrl.algorithms.tasid_em.emissions.tiles import Layout
from blockrl.algorithms.tasid_em.episodes import Episodes, columns_of, standardise
from blockrl.algorithms.tasid_em.hmm import carried_out
from blockrl.algorithms.tasid_em.policy import FilterPolicy
from blockrl.algorithms.tasid_em.settings import TASIDEMSettings
from blockrl.algorithms.tasid_em.table import repair as mending
from blockrl.algorithms.tasid_em.table.coverage import MANY_STATES, renumbered, states_to_fit
from blockrl.algorithms.tasid_em.validation.diagnostics import estimate_eta
from blockrl.algorithms.tasid_em.validation.held_out import validate
from blockrl.envs.discrete.contract import DiscreteTaskSpec, Simulator
from blockrl.envs.discrete.observations import Preprocessor
from blockrl.envs.discrete.planning import robust_q

STORED = ("observations", "actions", "lengths", "terminated")
_FIRST_ETA, _LEAST_FITTING_ETA = 0.25, 0.05


def working_bytes(settings: TASIDEMSettings, task_spec: DiscreteTaskSpec) -> int:
    """Return the memory that each episode adds to a fit."""
    features = math.prod(Preprocessor(task_spec.observation, settings.image_size).shape)
    states = min(task_spec.simulator.states, MANY_STATES)
    return (
        4 * (4 * features + 4 * settings.hidden + 12 * states) * (task_spec.simulator.horizon + 1)
    )


def buffer_episodes(settings: TASIDEMSettings, task_spec: DiscreteTaskSpec) -> int:
    """Return the most episodes that a fit uses."""
    fitting = int(settings.memory_mb * 1e6) // working_bytes(settings, task_spec)
    return max(fitting, settings.first_episodes)


class FilterTrainer(Trainer[TASIDEMSettings, DiscreteTaskSpec]):
    """Keeps the episodes, and fits an emission model to them every iteration.

    A fit couples all its episodes, so data-parallel ranks each make the whole of it.
    """

    policy: FilterPolicy

    def __init__(
        self, settings: TASIDEMSettings, task_spec: DiscreteTaskSpec, device: torch.device
    ) -> None:
        super().__init__(settings, task_spec, device)
        self._buffer: Arrays = {}
        self._contradicted: mending.Edits = {}
        eta = _FIRST_ETA if settings.eta == "auto" else settings.eta or 0.0
        self.policy = self._flat_policy(task_spec.simulator, eta, {"emission": "network"})

    def add(self, *episodes: Arrays) -> None:
        """Store episodes, in place of the oldest if the buffer is full."""
        limit = buffer_episodes(self.settings, self.task_spec)
        for name in STORED:
            parts = [self._buffer[name]] if name in self._buffer else []
            self._buffer[name] = np.concatenate([*parts, *(each[name] for each in episodes)])[
                -limit:
            ]

    @torch.no_grad()
    def refit(self, stuck: bool = False) -> Metrics:
        """Keep the model that best predicts held-out episodes, check it, and plan.

        Args:
            stuck: The last choice has done badly on many episodes, so every model is tried again.
        """
        whole, centre, scale = self.standardised()
        simulator, layout = self.task_spec.simulator, self._layout(-centre / scale)
        earlier = self._guess(centre, scale, None), self.policy.counts, self.disagreements()[0]
        states = states_to_fit(whole, *earlier) if layout is None else None
        guess = self._guess(centre, scale, states) if self.policy.counts.any() else None
        contest = ModelSelection(
            self.settings, whole.among(states), guess, layout, self, images=self._images
        )
        last = None if stuck else self.policy.description["emission"]
        fits = [contest.fit(name) for name in contest.entrants(last)]
        gains = {fitted.name: fitted.gain(contest.held_out(fitted.data)) for fitted in fits}
        self.average(list(gains.values()))
        best = contest.winner(fits, {name: float(gain) for name, gain in gains.items()})

        eta, _ = self._eta(best)
        original = self._original(whole).among(states).successors
        mended, contradicted, unconfirmed = contest.mend(best, original, eta)
        changed = mending.differences(original, mended.data.successors)
        if self.settings.mend:
            best = mended
        else:
            changed, contradicted = {}, changed | contradicted
        self._contradicted = renumbered(contradicted, states)
        simulator = mending.mended(simulator, renumbered(changed, states))

        eta, measured = self._eta(best)
        description = {"emission": best.name, "sizes": getattr(best.fit.model, "sizes", {})}
        fitted = {} if states is None else {"fitted": len(states) + 1}
        policy = self._flat_policy(simulator, eta, description | fitted)
        held_out = contest.held_out(best.data).slipping(eta)
        checks = validate(best, held_out, policy, simulator, states, self.rng)

        data = best.data.slipping(max(eta, _LEAST_FITTING_ETA * (self.settings.eta == "auto")))
        best.fit.finish(data)
        policy.emission, policy.centre, policy.scale = best.fit.model, centre, scale
        visits = (p.smooth(best.follow(p)[1]).sum(dim=(0, 1)) for p in data.parts(len(data.start)))
        policy.counts = sum(visits, torch.zeros_like(data.start))
        if states is not None:
            policy.columns = columns_of(states, simulator.states)
            policy.counts = policy.counts.index_fill(0, policy.columns.max(), 0)[policy.columns]
        self.policy = policy
        return {
            "loss/held_out": -float(gains[best.name]),
            "fit/gaussian": float(best.name == "gaussian"),
            **{f"fit/{name}_gain": float(gain) for name, gain in gains.items()},
            **checks,
            **measured,
            "fit/mended": len(changed),
            "fit/contradicted": len(contradicted),
            "fit/unconfirmed": unconfirmed,
        }

    def disagreements(self) -> tuple[mending.Edits, mending.Edits]:
        """Return the moves that the last fit has mended, and those that it has only found."""
        original = torch.tensor(self.task_spec.simulator.successors)
        return mending.differences(original, self.policy.successors.cpu()), self._contradicted

    def standardised(self) -> tuple[Episodes, Tensor, Tensor]:
        """Return the buffer on the device, and the centre and scale of its features."""
        lengths, policy = self._buffer["lengths"], self.policy
        steps = np.arange(lengths.max() + 1)[:, None]
        present = self._tensor(steps <= lengths).float()
        observations = self._tensor(self._buffer["observations"][:, : len(steps)].swapaxes(0, 1))
        features = observations.flatten(2).float()
        centre, scale = standardise(features, present, images=self._images)
        terminated = (steps == lengths) & self._buffer["terminated"]
        # Many environments report the horizon as a termination, whatever the state.
        silent = (steps > lengths) | (steps == policy.horizon)
        actions = self._tensor(self._buffer["actions"][:, : len(steps) - 1].T)
        eta = max(policy.eta, _LEAST_FITTING_ETA * (self.settings.eta == "auto"))
        data = Episodes(
            features=features,
            present=present,
            terminated=self._tensor(np.where(silent, 0.5, terminated)).float(),
            probs=carried_out(actions, policy.actions, eta),
            start=policy.start,
            successors=policy.successors,
            ended=policy.ended,
        )
        return data, centre, scale

    def footprint(self, stop: Stop) -> Footprint:
        """Return what a run needs, if it spends its whole budget."""
        settings, state = self.settings, super().footprint(stop).checkpoint
        most = buffer_episodes(settings, self.task_spec)
        kept = min(most, 2 * stop.episodes) if stop.episodes else most  # The last batch doubles.
        held = state + kept * working_bytes(settings, self.task_spec)
        stored = kept * (self.policy.horizon + 1) * self.policy.preprocessor.nbytes
        return Footprint(held, held, state + stored)

    def state_dict(self) -> dict[str, Any]:
        """Return the episodes and the policy."""
        return {
            "buffer": self._buffer,
            "description": self.policy.description,
            "weights": dict(self.policy.state_dict()),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take over a saved state."""
        self._buffer = dict(state["buffer"])
        self.policy = FilterPolicy(state["description"])
        self.policy.load_state_dict(state["weights"])
        self.policy.to(self.device)

    @property
    def _images(self) -> bool:
        return self.task_spec.observation.kind == "image"

    def _layout(self, black: Tensor) -> Layout | None:
        views = self.task_spec.simulator.views
        if views is None or self.settings.emission != "auto":
            return None
        return Layout(self._tensor(views), self.policy.preprocessor.shape, black)

    def _original(self, data: Episodes) -> Episodes:
        return replace(data, successors=self._tensor(self.task_spec.simulator.successors))

    def _guess(self, centre: Tensor, scale: Tensor, states: Tensor | None) -> Guess:
        """Return the last policy's log e, over `Episodes.among(states)`."""
        policy, rows = self.policy, None if states is None else torch.cat([states, states[:1]])
        return lambda data: policy.log_emissions(data.features * scale + centre, data.steps(), rows)

    def _eta(self, fitted: Fitted) -> tuple[float, Metrics]:
        """Return the η to plan with, and the estimate with its standard error."""
        data = newest(fitted.data)
        estimate, error = estimate_eta(data, fitted.follow(data)[0])
        planned = min(estimate, 0.5) if self.settings.eta == "auto" else self.settings.eta or 0.0
        return planned, {"fit/eta": estimate, "fit/eta_error": error}

    def _flat_policy(self, simulator: Simulator, eta: float, model: dict[str, Any]) -> FilterPolicy:
        policy = FilterPolicy(
            describe_target(self.task_spec, self.settings.image_size)
            | {"states": simulator.states, "eta": eta, "hidden": self.settings.hidden, **model}
        )
        policy.start[list(simulator.starts)] = 1 / len(simulator.starts)
        policy.successors.copy_(torch.tensor(simulator.successors))
        policy.ended.copy_(torch.tensor(simulator.ended))
        policy.q.copy_(torch.from_numpy(robust_q(simulator, eta)))
        return policy.to(self.device)

    def _tensor(self, array: Any) -> Tensor:
        return torch.from_numpy(np.array(array, order="C")).to(self.device)
