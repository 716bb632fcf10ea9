"""A learner's state in formats 1 to 4. The manifests of the first two are not marked `whole`."""

from collections.abc import Mapping
from typing import Any

from blockrl.algorithms.core.state.stateful import Stateful
from blockrl.algorithms.goal.trainer import GoalTrainer
from blockrl.algorithms.pasf_grounded.perception.representation import GroundedRepresentation
from blockrl.algorithms.ppo.trainer import PPOTrainer
from blockrl.algorithms.tasid_em.trainer import FilterTrainer
from blockrl.platform.runs.migrations.goal_state import by_part, with_episode_lists
from blockrl.platform.runs.migrations.keypoints import without_keypoints
from blockrl.platform.runs.migrations.planner import with_new_weights
from blockrl.platform.runs.migrations.policies import with_homography, with_idle_weights
from blockrl.platform.runs.migrations.ppo_state import unflattened_state


def migrate_state(
    state: dict[str, Any], trainer: Stateful, manifest: Mapping[str, Any]
) -> dict[str, Any]:
    """Return a stored state as a new `trainer` loads it."""
    grounded = isinstance(getattr(trainer, "representation", None), GroundedRepresentation)
    if manifest.get("whole") and not (grounded and "uncertainty" not in state["representation"]):
        return state | {"policy": with_homography(state["policy"])} if grounded else state
    if isinstance(trainer, GoalTrainer):
        state = without_keypoints(migrate_networks(state), trainer)
        state["buffer"] = with_episode_lists(state["buffer"], trainer.buffer.layout)
        state = with_new_weights(state, trainer)
    elif isinstance(trainer, PPOTrainer):
        state = unflattened_state(state, trainer)
    elif isinstance(trainer, FilterTrainer) and "emission" in state:
        state = state | {
            "description": trainer.policy.description | {"emission": state["emission"]}
        }
    return _filled(state, trainer)


def migrate_networks(state: dict[str, Any]) -> dict[str, Any]:
    """Return a goal learner's state with its networks where they are today."""
    return with_idle_weights(by_part(state))


def _filled(state: dict[str, Any], owner: Stateful) -> dict[str, Any]:
    """Those formats left out what they could not store, which then keeps its first value."""
    parts = {name: getattr(owner, name, None) for name in state}
    found = {
        name: _filled(saved, part) if isinstance(part := parts[name], Stateful) else saved
        for name, saved in state.items()
    }
    return owner.state_dict() | found
