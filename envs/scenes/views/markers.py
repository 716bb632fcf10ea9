"""What a scene draws for its user's eyes alone, and a real camera would not see."""

import re

import mujoco
import numpy as np
from numpy.typing import NDArray

from blockrl.envs.common.errors import InputError, suggest
from blockrl.envs.scenes.play import STILL, Play
from blockrl.envs.scenes.simulation import descendants, point_bodies, point_names, trees
from blockrl.envs.scenes.subject import fit_readout

Mask = NDArray[np.bool_]

_MARKER_NAME = re.compile("goal|target|marker", re.IGNORECASE)
DRAWN_GROUPS = 3
"""MuJoCo draws the geoms and sites of the groups below this one."""
GROUPS = (np.arange(6) < DRAWN_GROUPS).astype(np.uint8)
"""The same, as `mj_ray` takes it."""


def drawn(model: mujoco.MjModel) -> Mask:
    """Return which points MuJoCo draws. A body has nothing of its own to draw."""

    def visible(rgba: NDArray[np.float32], material: NDArray[np.int32], group: Mask) -> Mask:
        alpha = np.append(model.mat_rgba[:, 3], 1)[material]
        return np.asarray(group & (rgba[:, 3] > 0) & (alpha > 0))

    sites = visible(model.site_rgba, model.site_matid, model.site_group < DRAWN_GROUPS)
    geoms = visible(model.geom_rgba, model.geom_matid, model.geom_group < DRAWN_GROUPS)
    return np.concatenate([sites, np.zeros(model.nbody, bool), geoms])


def find_markers(model: mujoco.MjModel, play: Play, subject: list[int]) -> Mask:
    """Return the points that mark a goal or a command, given those of the subject."""
    owner, kinds = point_bodies(model), (model.nsite, model.nbody, model.ngeom)
    is_site, _, is_geom = np.repeat(np.eye(3, dtype=bool), kinds, axis=1)
    tree = trees(model)
    collides = np.zeros(len(owner), bool)
    collides[is_geom] = (model.geom_contype | model.geom_conaffinity) > 0
    collides &= not model.opt.disableflags & int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
    # What is only drawn on a body that collides is that body's skin. The world's geoms are apart.
    solid = collides | (np.isin(owner, owner[collides]) & (owner > 0) & is_geom)
    named = np.array([bool(_MARKER_NAME.search(name)) for name in point_names(model)])
    named |= descendants(model, owner[named & ~is_site & ~is_geom])[owner]
    placed_anew = (play.spread() > STILL) & (play.travel() < STILL)
    markers = ~solid & (named | placed_anew | (model.body_mocapid[owner] >= 0))

    # Sites annotate, unless one is all that shows of a body that moves.
    bare = ~np.isin(owner, owner[drawn(model) & is_geom & ~markers])
    markers |= is_site & ~(bare & (tree[owner] > 0))
    others = ~np.isin(tree, tree[owner[subject]])
    if play.desired is not None and (at_goal := fit_readout(model, play, play.desired, others)):
        markers |= descendants(model, owner[at_goal.points])[owner]
    own = np.isin(owner, owner[subject]) & (is_geom | bare)
    return np.asarray(markers & ~own & drawn(model))


def named_markers(model: mujoco.MjModel, hide: list[str]) -> Mask:
    """Return the points that `env.hide` names: sites, geoms, and all that hangs from bodies."""
    names, owner = point_names(model), point_bodies(model)
    for name in hide:
        if not name or name not in names:
            hint = suggest(name, set(filter(None, names)))
            raise InputError(f"env.hide: the scene has no body, geom or site {name!r}. {hint}")
    listed = np.isin(names, hide)
    bodies = np.flatnonzero(listed[model.nsite : model.nsite + model.nbody])
    return np.asarray((listed | descendants(model, bodies)[owner]) & drawn(model))
