"""A filter over the simulator's states, and the robust Q under its belief."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from blockrl.algorithms.discrete.policy import Choose, DiscretePolicy, Memory
from blockrl.algorithms.tasid_em.emissions.codebook import Codebook
from blockrl.algorithms.tasid_em.emissions.densities import (
    SharedNetwork,
    StepGaussians,
    favour_unseen,
)
from blockrl.algorithms.tasid_em.emissions.tiles import Mosaics
from blockrl.algorithms.tasid_em.hmm import carried_out, correct, likelihoods, predict
from blockrl.algorithms.tasid_em.settings import EXPLORATION
from blockrl.envs.discrete.contract import Indices


class FilterPolicy(DiscretePolicy):
    """Takes argmax_a Σ_s b(s)·Q(s, a), where b is its belief about the simulator's state."""

    start: Tensor
    successors: Tensor
    ended: Tensor
    q: Tensor
    centre: Tensor
    scale: Tensor
    counts: Tensor

    def __init__(self, description: dict[str, Any]) -> None:
        super().__init__(description)
        self.eta: float = description["eta"]
        states, features = description["states"], math.prod(self.preprocessor.shape)
        table = (self.horizon, states, self.actions)
        self.register_buffer("start", torch.zeros(states))
        self.register_buffer("successors", torch.zeros(table, dtype=torch.int64))
        self.register_buffer("ended", torch.zeros(states))
        self.register_buffer("q", torch.zeros(table))
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))
        self.register_buffer("counts", torch.zeros(states))
        self._exploring = False
        self.columns: Tensor | None
        """Each state's place among those that were fitted. None if all were."""
        fitted = description.get("fitted")
        self.register_buffer("columns", self.successors.new_zeros(states) if fitted else None)
        sizes, kind = (fitted or states, features), description["emission"]
        self.emission: nn.Module
        if kind == "network":
            self.emission = SharedNetwork(self.horizon + 1, *sizes, description["hidden"])
        elif kind == "gaussian":
            self.emission = StepGaussians(self.horizon + 1, *sizes)
        else:
            model = {"codebook": Codebook, "tiles": Mosaics}[kind]
            self.emission = model(*sizes, **description["sizes"])

    def log_emissions(self, observations: Tensor, steps: Tensor, states: Tensor | None) -> Tensor:
        """Return log e of some states or of all, given [rows, batch, features] at a step a row."""
        emissions: Tensor = self.emission((observations - self.centre) / self.scale, steps)
        if self.columns is not None:
            states = self.columns if states is None else self.columns[states]
        return emissions if states is None else emissions.index_select(2, states)

    @contextmanager
    def exploring(self, rng: np.random.Generator, share: float = EXPLORATION) -> Iterator[Choose]:
        """Give the choice of ρ at the likeliest state, with this `share` of uniform actions.

        To commit to one state, where the policy would hedge, tests the belief. Meanwhile unseen
        states get the benefit of the doubt. Both cost some return.
        """
        q = self.q.cpu().numpy()

        def choose(scores: Tensor, memory: Memory) -> Indices:
            belief = memory["belief"].cpu().numpy()
            # Ties fall at random, so that blind episodes try every start.
            states = (belief * (1 + 1e-3 * rng.random(belief.shape))).argmax(axis=1)
            robust = q[memory["step"].cpu().numpy(), states].argmax(axis=1)
            uniform = rng.integers(self.actions, size=len(states))
            return np.where(rng.random(len(states)) < share, uniform, robust)

        self._exploring = True
        try:
            yield choose
        finally:
            self._exploring = False

    def blank_memory(self, count: int) -> Memory:
        """Return zeros for the step, the last action and the belief."""
        return {
            "step": self.successors.new_zeros(count),
            "action": self.successors.new_zeros(count),
            "belief": self.start.new_zeros(count, len(self.start)),
        }

    def forward(self, observations: Tensor, memory: Memory) -> tuple[Tensor, Memory]:
        """Update the belief, and return the robust Q under it."""
        flat = observations.flatten(1).float()[:, None]
        emissions = self.log_emissions(flat, memory["step"], None)[:, 0]
        if self._exploring:
            emissions = favour_unseen(emissions, self.counts)
        # To be asked for an action is to learn that the episode has not terminated.
        going_on = torch.zeros_like(emissions[:, 0])
        return self.weigh(likelihoods(emissions, self.ended, going_on), memory)

    def weigh(self, likelihood: Tensor, memory: Memory) -> tuple[Tensor, Memory]:
        """Carry out `forward`, given e(x | s) in place of the observations, [batch, states]."""
        step = memory["step"]
        # Episodes that are at one step share its tables. ONNX's may be at any.
        together = not torch.compiler.is_exporting() and bool((step == step[0]).all())
        at = step[0] if together else step
        table = self.successors[(at - 1).clamp(min=0)].flatten(-2)
        probs = carried_out(memory["action"], self.actions, self.eta)
        moved = predict(memory["belief"], table, probs)
        belief = correct(torch.where(step[:, None] == 0, self.start, moved), likelihood)
        q = self.q[at].expand(belief.shape[0], -1, -1)
        return torch.bmm(belief[:, None], q)[:, 0], {"belief": belief}
