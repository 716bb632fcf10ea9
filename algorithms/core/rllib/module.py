"""A policy as an RLlib module."""

from typing import Any

from ray.rllib.core.rl_module.torch import TorchRLModule

from blockrl.algorithms.core.policy import Policy, Snapshot
from blockrl.algorithms.registry import find_algorithm


class PolicyModule(TorchRLModule):
    """Holds a `Policy`. `forward_inference` maps its graph's named inputs to named outputs."""

    def setup(self) -> None:
        """Start empty: a policy's shape may change as it trains."""
        self.policy: Policy | None = None

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Return the policy's description and weights."""
        return vars(self.policy.snapshot()) if self.policy else {}

    def set_state(self, state: dict[str, Any]) -> None:
        """Take over a description and weights."""
        if state:
            method = find_algorithm(self.model_config["method_name"]).method()
            self.policy = method.policy.restore(Snapshot(**state))

    def forward_exploration(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        """Refuse, since RLlib's default would return the greedy action."""
        raise NotImplementedError(
            "A method explores in its own rollouts, and its module holds only the policy that it "
            "is scored with. Call forward_inference."
        )

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        if self.policy is None:
            raise RuntimeError("This module has no weights. Get one from Algorithm.get_module().")
        graph = self.policy.graph()
        outputs = graph.module(*(batch[name] for name in graph.inputs))
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        return dict(zip(graph.outputs, outputs, strict=True))
