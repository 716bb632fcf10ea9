"""TASID's policy: decode the state from the episode so far, and take the robust action there."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from blockrl.algorithms.discrete.policy import Choose, DiscretePolicy, Memory
from blockrl.algorithms.tasid.networks import Bank, classifier, is_traced


class TASIDPolicy(DiscretePolicy):
    """π_h = ρ_h(φ_h), with φ_{h+1} = T°_h(φ_h, α_h(x_h, x_{h+1})).

    With N starts there are N rounds, each with its own inverse models. Round r supposes that
    cluster c of the first observations is start (c + r) mod N.

    Attributes:
        successors: T°, [horizon, states, actions].
        robust_actions: ρ, [horizon, states].
        starts: [N].
        round_of_cluster: The round whose supposition and models each cluster follows, [N].
        last_fitted: The last step of each round with a model, which serves later ones too, [N].
        inverse_models: f_h of round r is number r·horizon + h.
    """

    successors: Tensor
    robust_actions: Tensor
    starts: Tensor
    round_of_cluster: Tensor
    last_fitted: Tensor

    def __init__(self, description: dict[str, Any]) -> None:
        super().__init__(description)
        states, starts = description["states"], description["starts"]
        table = (self.horizon, states, self.actions)
        self.register_buffer("successors", torch.zeros(table, dtype=torch.int32))
        self.register_buffer("robust_actions", torch.zeros(table[:2], dtype=torch.int32))
        for name in ("starts", "round_of_cluster", "last_fitted"):
            self.register_buffer(name, torch.zeros(starts, dtype=torch.int64))
        self.inverse_models = Bank(self.new_classifier(self.actions, 2), starts * self.horizon)
        self.clusters = self.new_classifier(starts) if starts > 1 else None

    def new_classifier(self, outputs: int, observations: int = 1) -> nn.Sequential:
        """Return an untrained network on so many observations, joined on their last axis."""
        *sides, channels = self.preprocessor.shape
        hidden, convolutions = self.description["hidden"], self.description["convolutions"]
        shape = (*sides, observations * channels)
        return classifier(shape, outputs, hidden=hidden, convolutions=convolutions)

    def blank_memory(self, count: int) -> Memory:
        """Return the step, the decoded state, the first observation's cluster, and the last one."""
        names = ("step", "state", "cluster")
        previous = np.zeros((count, *self.preprocessor.shape), dtype=self.preprocessor.dtype)
        numbers = {name: torch.zeros(count, dtype=torch.int64) for name in names}
        return numbers | {"previous": torch.from_numpy(previous)}

    @contextmanager
    def exploring(self, rng: np.random.Generator) -> Iterator[Choose]:
        """Give the choice that inverse models learn from: a uniform action."""
        yield lambda scores, _: rng.integers(self.actions, size=len(scores))

    def forward(self, observations: Tensor, memory: Memory) -> tuple[Tensor, Memory]:
        """Decode the state, and score its robust action 1."""
        step, cluster = memory["step"], memory["cluster"]
        first = step == 0
        if self.clusters is not None and (is_traced() or bool(first.any())):
            cluster = torch.where(first, self.clusters(observations).argmax(dim=1), cluster)
        rounds, before = self.round_of_cluster[cluster], (step - 1).clamp(min=0)
        models = rounds * self.horizon + torch.minimum(before, self.last_fitted[rounds])
        logits = self.inverse_models(torch.cat([memory["previous"], observations], -1), models)

        successors = self.successors[before, memory["state"]].long()
        if self.description["mean_successor"]:
            logits = mean_by_successor(logits.softmax(dim=1), successors, self.successors.shape[1])
        decoded = successors.gather(1, logits.argmax(dim=1, keepdim=True))[:, 0]
        state = torch.where(first, self.starts[(cluster + rounds) % len(self.starts)], decoded)
        scores = self.robust_actions[step, state].long()[:, None] == torch.arange(self.actions)
        return scores.float(), {"state": state, "cluster": cluster, "previous": observations}


def mean_by_successor(probabilities: Tensor, successors: Tensor, states: int) -> Tensor:
    """Give each action the mean probability of those with its successor. Both are [batch, actions].

    The best inverse model rates such actions alike, so their mean only removes noise.
    """
    zeros = probabilities.new_zeros(probabilities.shape[0], states)
    sums = zeros.scatter_add(1, successors, probabilities)
    counts = zeros.scatter_add(1, successors, torch.ones_like(probabilities))
    return sums.gather(1, successors) / counts.gather(1, successors)
