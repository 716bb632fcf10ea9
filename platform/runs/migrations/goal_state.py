"""A goal learner's state in formats 1 and 2."""

from typing import Any

import torch

from blockrl.algorithms.goal.replay.buffer import Layout


def by_part(state: dict[str, Any]) -> dict[str, Any]:
    """Return it by part. Format 1 stored it by kind: networks, optimisers and columns."""
    if "networks" not in state:
        return state
    networks: dict[str, dict[str, Any]] = {}
    for key, weights in state["networks"].items():
        name, _, rest = key.partition(".")
        networks.setdefault(name, {})[rest] = weights
    optimizers, columns = dict(state["optimizers"]), dict(state["columns"])
    controller = {"sac": networks.pop("sac"), "optimizer": optimizers.pop("sac", {})}
    ((name, optimizer),) = optimizers.items()
    if name == "vae":
        networks["vae"] = networks.pop("encoder")
    reward = {key: columns.pop(key) for key in columns.keys() & {"rewards"}}
    return {
        "buffer": state["buffer"],
        "controller": controller,
        "representation": {**networks, **columns, "optimizer": optimizer},
        "goals": {"skewed": state.get("skewed", False)},
        "reward": reward,
    }


def with_episode_lists(buffer: dict[str, Any], layout: Layout) -> dict[str, Any]:
    """Return a buffer's state. Both formats count episodes, which all have the full length."""
    if "added" not in buffer:
        return buffer
    rings = [(layout.replay_steps, layout.horizon)] * layout.domains
    rings += [(layout.aligned_steps, layout.aligned_length)] * layout.domains
    start, episodes = 0, []
    for (steps, length), added in zip(rings, buffer["added"], strict=True):
        room = -(-steps // length)
        kept = range(max(added - room, 0), added)
        episodes.append(torch.tensor([[start + at % room * (length + 2), length] for at in kept]))
        start += room * (length + 2)
    return buffer | {"episodes": episodes}
