"""Score a policy on recorded episodes: shown a later frame, does it head the way that they went?

    error = 1 − Σ ‖A‖·cos(a, A) / Σ ‖A‖

a is the policy's action, and A the sum of the recorded ones up to that frame. Doing nothing and
random play both score 1.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from blockrl.algorithms.core.policy import Arrays
from blockrl.algorithms.goal.policy import GoalPolicy
from blockrl.algorithms.pasf_grounded.losses import evenly
from blockrl.algorithms.pasf_grounded.still_matte import StillMatte
from blockrl.envs.goal.rollouts import Actions
from blockrl.envs.goal.scaling import resize
from blockrl.envs.looks.pixels import background, texture
from blockrl.envs.scenes.looks import LOOKS

_AHEAD = 4
_TIMID = 0.25
"""An action shorter than this gets credit in proportion."""
_MATTED = 400


def heading_errors(policy: GoalPolicy, batch: Arrays, still: Actions) -> Arrays:
    """Return the error as `recorded`, and `pasted` over the validation looks' pictures."""
    frames = torch.tensor(batch["frames"])
    matte = StillMatte(policy.layout.frame_shape)
    matte.fit(evenly(frames.flatten(0, 1), _MATTED)[None])
    scenery, pasted = _scenery(policy), []
    for index, film in enumerate(frames):
        colours, opacity = matte(film[None]).float().split(3, dim=-1)
        pasted.append((colours + (1 - opacity / 255) * scenery[index % len(scenery)]).byte())
    actions, proprio = torch.tensor(batch["actions"]), torch.tensor(batch["proprio"])
    return {
        name: _error(policy, films, proprio, actions, torch.tensor(still))
        for name, films in (("recorded", frames), ("pasted", torch.stack(pasted)))
    }


def _error(
    policy: GoalPolicy, films: Tensor, proprio: Tensor, actions: Tensor, still: Tensor
) -> float:
    ahead = min(_AHEAD, actions.shape[1])
    sums = (actions - still).unfold(1, ahead, 1).sum(-1)
    now = torch.arange(sums.shape[1])
    stacked = (now[:, None] - torch.arange(policy.layout.frames)).clamp(min=0)
    rows, taken = torch.tensor(policy.layout.goal_rows())[:, None, None], []
    for film, readings in zip(films, proprio, strict=True):
        latents = policy.encoder(film)
        goals = latents if rows.all() else policy.encoder(film * rows)
        taken.append(policy.actor(policy.states(latents[stacked], goals[ahead:], readings[now])))
    agreed = (functional.normalize(torch.stack(taken) - still, dim=-1, eps=_TIMID) * sums).sum()
    return 1 - float(agreed / sums.norm(dim=-1).sum().clamp(min=1e-9))


def _scenery(policy: GoalPolicy) -> Tensor:
    size, pictures = policy.layout.size, []
    for name, look in LOOKS.items():
        if name.startswith("validation/") and look.background and look.table:
            pictures += [background(look.background, size)[0], resize(texture(look.table), size)]
    return torch.tensor(np.array(pictures)).repeat(1, len(policy.layout.cameras), 1, 1)
