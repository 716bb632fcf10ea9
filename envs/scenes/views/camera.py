"""Draw a scene in any domain. One model and one OpenGL context serve all instances in a process.

A compiled model takes no new textures. So the scenery is drawn in plain grey, which gives its
shading, and each of its pixels is then multiplied by the domain's texture at that point in space.
"""

import copy
from collections import OrderedDict
from dataclasses import dataclass
from functools import cache
from typing import Any

import mujoco
import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from blockrl.envs.domains.pixels import TEXTURE_SIZE, background, texture
from blockrl.envs.goal.scaling import Frames, resize
from blockrl.envs.rendering.canvas import Canvas, coarsen
from blockrl.envs.rendering.lights import relight
from blockrl.envs.rendering.meshes import decimate
from blockrl.envs.scenes.settings import OVERVIEW, View
from blockrl.envs.scenes.simulation import Pose, Vector, place, trees
from blockrl.envs.scenes.views.domains import SceneAppearance
from blockrl.envs.scenes.views.framing import FIELD_OF_VIEW, TANGENT

_GREY = 0.5
_BRIGHTEST = round(255 * _GREY * 1.2)
"""Some scenes have so much light that any texture would wash out."""
_SAMPLES = 2
"""Samples a pixel, across and down."""
_REMEMBERED = 64
_ALL, _STATIC = int(mujoco.mjtCatBit.mjCAT_ALL), int(mujoco.mjtCatBit.mjCAT_STATIC)
_ID_FLAGS = [int(mujoco.mjtRndFlag.mjRND_SEGMENT), int(mujoco.mjtRndFlag.mjRND_IDCOLOR)]
_SKY_FLAGS = [int(mujoco.mjtRndFlag.mjRND_SKYBOX), int(mujoco.mjtRndFlag.mjRND_HAZE)]
_PER_INSTANCE = ("geom_size", "site_size", "site_rgba")
"""What an environment may change at a reset, beside positions, geoms' colours and materials."""


@dataclass(frozen=True)
class _Scenery:
    """What stands still, as one camera sees it in one domain."""

    nearness: NDArray[np.float32]
    paint: NDArray[np.float32]
    """The factor on each pixel's grey."""
    open: NDArray[np.bool_]
    """Where the background shows."""


class SceneCamera:
    """Draws poses of a scene. A frame never depends on the ones before it.

    Args:
        model: The scene, with its markers hidden.
        view: The camera called `overview`.
        size: The side of a frame.
        table: The geom below the subject, or -1.
    """

    def __init__(self, model: mujoco.MjModel, view: View, size: int, table: int) -> None:
        assert view.distance is not None
        self._size, self._side = size, _SAMPLES * size
        self._width = 2 * view.distance * TANGENT
        self._model = model = copy.copy(model)
        model.vis.global_.fovy = FIELD_OF_VIEW
        model.vis.global_.orthographic = False
        model.vis.map.znear = min(model.vis.map.znear, 0.1 * view.distance / model.stat.extent)
        model.vis.map.zfar = max(model.vis.map.zfar, 10 * view.distance / model.stat.extent)
        model.light_castshadow[:] = False
        model.mat_reflectance[:] = 0
        coarsen(model, self._side)
        decimate(model, self._width / size)
        self._canvas = Canvas(model, self._side)
        self._data = mujoco.MjData(model)
        self._overview = mujoco.MjvCamera()
        for name, value in view:
            setattr(self._overview, name, value)

        self._still = trees(model)[model.geom_bodyid] == 0
        self._materials = model.geom_matid.copy()
        # Scenery that is painted alike, such as a maze's walls, is one surface.
        planes = model.geom_type == int(mujoco.mjtGeom.mjGEOM_PLANE)
        paints = np.column_stack([model.geom_matid, model.geom_rgba, planes])[self._still]
        self._surfaces = np.full(model.ngeom + 1, -1)
        self._surfaces[:-1][self._still] = np.unique(paints, axis=0, return_inverse=True)[1].ravel()
        self._table = self._surfaces[table]
        self._floor = np.append(planes, True)
        """By geom, and last for where there is none."""
        self._sceneries: OrderedDict[tuple[object, ...], _Scenery] = OrderedDict()

    def stage(self, model: mujoco.MjModel, pose: Pose) -> mujoco.MjData:
        """Put the scene in a pose of the instance that has this model, and return its data."""
        data = self._data
        place(model, data, pose)
        for step in (mujoco.mj_comPos, mujoco.mj_camlight, mujoco.mj_flex, mujoco.mj_tendon):
            step(model, data)
        for name in _PER_INSTANCE:
            getattr(self._model, name)[:] = getattr(model, name)
        self._colours = model.geom_rgba
        return data

    def draw(self, camera: str, appearance: SceneAppearance, time: int) -> Frames:
        """Return what a camera sees of the staged pose. A moving background is at `time`."""
        model, scene, view = self._model, self._canvas.scene, self._view(camera)
        model.geom_rgba[:], model.geom_matid[:] = self._colours, self._materials
        scene.flags[_SKY_FLAGS] = appearance.background is None
        if appearance.background is not None:
            model.geom_rgba[self._still, :3], model.geom_matid[self._still] = _GREY, -1
        self._canvas.update(self._data, view, _ALL)
        relight(scene, appearance.light, _turning(appearance.turn))
        pixels, nearness = self._canvas.render()
        if appearance.background is not None:
            scenery = self._scenery(view, appearance)
            behind = (nearness <= scenery.nearness)[..., None]
            painted = np.minimum(np.minimum(pixels, _BRIGHTEST) * scenery.paint, 255)
            np.copyto(pixels, painted, "unsafe", where=behind)
            backdrops = background(appearance.background, self._side)
            backdrop = backdrops[time % len(backdrops), ::-1]
            np.copyto(pixels, backdrop, where=behind & scenery.open[..., None])
        return resize(np.ascontiguousarray(pixels[::-1]), self._size)

    def pixels_of(self, camera: str, sites: NDArray[np.bool_], geoms: NDArray[np.bool_]) -> float:
        """Return the pixels of a frame that these sites and geoms cover in the staged pose."""
        self._canvas.update(self._data, self._view(camera), _ALL)
        kinds = ((mujoco.mjtObj.mjOBJ_SITE, sites), (mujoco.mjtObj.mjOBJ_GEOM, geoms))
        covered = sum(np.append(mask, False)[self._segment(kind)[0]].sum() for kind, mask in kinds)
        return float(covered) / _SAMPLES**2

    def close(self) -> None:
        """Free the renderer."""
        self._canvas.close()

    def _view(self, camera: str) -> mujoco.MjvCamera:
        if camera == OVERVIEW:
            return self._overview
        view = mujoco.MjvCamera()
        view.type, view.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, self._model.camera(camera).id
        return view

    def _scenery(self, view: mujoco.MjvCamera, appearance: SceneAppearance) -> _Scenery:
        """Return the scenery from where the last frame was drawn. A fixed camera's is kept."""
        eye, data, still = self._canvas.scene.camera[0], self._data, self._still
        placed = (data.geom_xpos[still], data.geom_xmat[still], self._model.geom_size[still])
        key = (appearance, *(part.tobytes() for part in (eye.pos, eye.forward, eye.up, *placed)))
        if key not in self._sceneries:
            self._canvas.update(data, view, _STATIC)
            self._sceneries[key] = self._paint(appearance)
            if len(self._sceneries) > _REMEMBERED:
                self._sceneries.popitem(last=False)
        self._sceneries.move_to_end(key)
        return self._sceneries[key]

    def _paint(self, appearance: SceneAppearance) -> _Scenery:
        geoms, nearness = self._segment(mujoco.mjtObj.mjOBJ_GEOM)
        surfaces = self._surfaces[geoms]
        on_table = (surfaces == self._table) & (surfaces >= 0)
        # Seen at a slant, so that upright faces get a texture and not stripes.
        x, y, z = np.moveaxis(self._places(nearness) - self._overview.lookat, -1, 0)
        across = 0.5 + np.stack([x + 0.7 * z, -y + 0.7 * z]) / self._width
        column, row = ((1 - np.abs(across % 2 - 1)) * (TEXTURE_SIZE - 1)).round().astype(int)
        textures = np.stack(
            [texture(source) for source in (*appearance.others, appearance.table or "oak")]
        )
        chosen = np.where(on_table, -1, surfaces % len(appearance.others))
        paint = textures[chosen, row, column] / np.float32(255 * _GREY)
        covered = on_table & (appearance.table is not None)
        return _Scenery(nearness, paint, self._floor[geoms] & ~covered)

    def _segment(self, kind: Any) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        """Return each pixel's object of this kind, or -1, and its nearness."""
        scene = self._canvas.scene
        scene.flags[_ID_FLAGS] = True
        colours, nearness = self._canvas.render()
        scene.flags[_ID_FLAGS] = False
        objects = np.full(scene.ngeom + 2, -1)
        for geom in scene.geoms[: scene.ngeom]:
            if geom.objtype == kind and geom.segid >= 0:
                objects[geom.segid + 1] = geom.objid
        return objects[np.minimum(colours @ (1, 1 << 8, 1 << 16), scene.ngeom + 1)], nearness

    def _places(self, nearness: NDArray[np.float32]) -> Vector:
        """Return the point in space that each pixel shows."""
        left, right = self._canvas.scene.camera
        near, far = left.frustum_near, left.frustum_far
        depth = near * far / (near + nearness.astype(np.float64) * (far - near))
        slopes = (2 * (np.arange(self._side) + 0.5) / self._side - 1) * left.frustum_top / near
        sideways = np.cross(left.forward, left.up)
        rays = left.forward + slopes[:, None, None] * left.up + slopes[:, None] * sideways
        return np.asarray((left.pos + right.pos) / 2 + depth[..., None] * rays)


@cache
def _turning(degrees: tuple[float, float]) -> Vector:
    return np.asarray(Rotation.from_euler("xy", degrees, degrees=True).as_matrix())
