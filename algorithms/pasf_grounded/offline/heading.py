"""Score a policy on recorded episodes: shown a later frame, does it head the way that they went?

    error = Σ ‖A‖·(1 − cos(a, A)) / Σ ‖A‖·(1 − cos(Σ A, A))

a is the policy's action, and A the sum of the recorded ones up to that frame. The divisor is the
error of the best constant action, so a policy that ignores what it sees scores 1 or more.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from blockrl.algorithms.core.policy import Arrays
from blockrl.algorithms.goal.policy import GoalPolicy
from blockrl.algorithms.pasf_grounded.perception.losses import evenly
from blockrl.algorithms.pasf_grounded.segmentation.still_matte import StillMatte
from blockrl.envs.domains.pixels import background, texture
from blockrl.envs.goal.rollouts import Actions
from blockrl.envs.goal.scaling import resize
from blockrl.envs.scenes.views.domains import DOMAINS

_AHEAD = 4
_TIMID = 0.25
"""An action shorter than this gets credit in proportion."""
_FLOOR = 1e-3
"""Keeps the divisor above 0 where all actions point one way."""
_MATTED = 400


def heading_errors(policy: GoalPolicy, batch: Arrays, still: Actions) -> Arrays:
    """Return the error as `recorded`, and `pasted` over the validation domains' pictures.

    With them come the errors of the baselines `do_nothing`, `random` and `constant` on the same
    steps, and the `standard_error` of the first's lead over the last.
    """
    frames = torch.tensor(batch["frames"])
    matte = StillMatte(policy.layout.frame_shape)
    matte.fit(evenly(frames.flatten(0, 1), _MATTED)[None])
    scenery, pasted = _scenery(policy), []
    for index, film in enumerate(frames):
        colours, opacity = matte(film[None]).float().split(3, dim=-1)
        pasted.append((colours + (1 - opacity / 255) * scenery[index % len(scenery)]).byte())
    moves, proprio = torch.tensor(batch["actions"] - still), torch.tensor(batch["proprio"])
    real = torch.arange(moves.shape[1]) < torch.tensor(batch["lengths"])[:, None]
    ahead = min(_AHEAD, moves.shape[1])
    # After an episode's end, its last frame is the goal and no action is added.
    sums = (moves * real[..., None]).unfold(1, ahead, 1).sum(-1)
    rng = np.random.default_rng(0)
    headings = {
        "recorded": _actions(policy, frames, proprio, ahead) - torch.tensor(still),
        "pasted": _actions(policy, torch.stack(pasted), proprio, ahead) - torch.tensor(still),
        "do_nothing": torch.zeros_like(sums),
        "random": torch.tensor(rng.uniform(-1, 1, sums.shape) - still),
        "constant": functional.normalize(sums.sum((0, 1)), dim=0),
    }
    errors = {name: _errors(taken, sums) for name, taken in headings.items()}
    scale, leads = float(errors["constant"].sum()), errors["constant"] - errors["recorded"]
    # Errors are alike within a window, so the windows are the samples.
    spread = leads.std() * len(leads) ** 0.5 if len(leads) > 1 else leads.abs().sum()
    found = {name: float(error.sum()) / scale for name, error in errors.items()}
    return found | {"standard_error": float(spread) / scale}


def _errors(taken: Tensor, sums: Tensor) -> Tensor:
    """Return each window's Σ ‖A‖·(1 − cos(a, A)), which is never quite 0."""
    agreed = (functional.normalize(taken, dim=-1, eps=_TIMID) * sums).sum(-1)
    return ((1 + _FLOOR) * sums.norm(dim=-1) - agreed).sum(1).clamp(min=1e-9)


def _actions(policy: GoalPolicy, films: Tensor, proprio: Tensor, ahead: int) -> Tensor:
    rows, taken = torch.tensor(policy.layout.goal_rows())[:, None, None], []
    memory = policy.blank_memory(len(films))
    for now in range(films.shape[1] - ahead):
        goals = policy.encode_goals(films[:, now + ahead] * rows)
        actions, _, memory = policy.step(films[:, now], proprio[:, now], goals, memory)
        taken.append(actions)
    return torch.stack(taken, dim=1)


def _scenery(policy: GoalPolicy) -> Tensor:
    size, pictures = policy.layout.size, []
    for name, appearance in DOMAINS.items():
        if name.startswith("validation/") and appearance.background and appearance.table:
            pictures += [
                background(appearance.background, size)[0],
                resize(texture(appearance.table), size),
            ]
    return torch.tensor(np.array(pictures)).repeat(1, len(policy.layout.cameras), 1, 1)
