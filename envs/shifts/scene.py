"""Shifts of a MuJoCo scene: its camera, lights and paint, and things that lie about in it.

Whoever renders with MuJoCo first calls `mjv_updateScene`, which lists the cameras, lights and
geoms to draw. A shift edits that list. So it reaches a user's own renderer as it does ours, and
never touches the model or the physics.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, SupportsFloat

import gymnasium
import mujoco
import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from blockrl.envs.rendering.lights import relight
from blockrl.envs.shifts.current import PLAYING

Vector = NDArray[np.float64]

_DYNAMIC = int(mujoco.mjtCatBit.mjCAT_DYNAMIC)
_SHAPES = (mujoco.mjtGeom.mjGEOM_SPHERE, mujoco.mjtGeom.mjGEOM_BOX, mujoco.mjtGeom.mjGEOM_CYLINDER)
_UP = np.array([0.0, 0.0, 1.0])


@contextlib.contextmanager
def intercepting() -> Iterator[None]:
    """Let `ShiftedScene` edit what MuJoCo is about to draw, in this process."""
    update = mujoco.mjv_updateScene

    def shifted_update(
        m: Any, d: Any, opt: Any, pert: Any, cam: Any, catmask: int, scn: mujoco.MjvScene
    ) -> None:
        update(m, d, opt, pert, cam, catmask, scn)
        if PLAYING:
            PLAYING[-1].edit(m, d, cam, int(catmask), scn)

    modules = [vars(module) for module in list(sys.modules.values()) if hasattr(module, "__dict__")]
    holders = [names for names in modules if names.get("mjv_updateScene") is update]
    for names in holders:
        names["mjv_updateScene"] = shifted_update
    try:
        yield
    finally:
        for names in holders:
            names["mjv_updateScene"] = update


@dataclass(frozen=True)
class _Eye:
    """A camera, and how far before it the action is."""

    position: Vector
    right: Vector
    up: Vector
    forward: Vector
    slope: float
    """The tangent of half the field of view."""
    distance: float

    @classmethod
    def of(cls, scene: mujoco.MjvScene, distance: float | None) -> "_Eye":
        left, right = scene.camera
        position = (left.pos + right.pos).astype(np.float64) / 2
        forward, up = np.array(left.forward, np.float64), np.array(left.up, np.float64)
        slope = left.frustum_top / left.frustum_near
        if distance is None:
            offsets = np.array([geom.pos for geom in _moving(scene)]).reshape(-1, 3) - position
            depths = offsets @ forward
            inside = np.linalg.norm(offsets, axis=1) < depths * np.hypot(1, 1.5 * slope)
            distance = float(np.median(depths[inside])) if inside.any() else 1.0
        return cls(position, np.cross(forward, up), up, forward, slope, distance)

    @property
    def focus(self) -> Vector:
        return self.position + self.distance * self.forward

    @property
    def width(self) -> float:
        return 2 * self.slope * self.distance


def _moving(scene: mujoco.MjvScene) -> list[mujoco.MjvGeom]:
    return [geom for geom in scene.geoms[: scene.ngeom] if geom.category == _DYNAMIC]


class ShiftedScene(gymnasium.Wrapper[Any, Any, Any, Any]):
    """One episode under shifts of the scene, which hold for its goal too. Needs `intercepting`.

    Args:
        env: Any that renders with MuJoCo inside `reset` and `step`.
        amounts: By the name of a shift: `camera`, `lights`, `paint`, `still_distractors` and
            `moving_distractors`.
        stream: Returns the episode's random numbers of some name, from their beginning.
    """

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        amounts: Mapping[str, float],
        stream: Callable[[str], np.random.Generator],
    ) -> None:
        super().__init__(env)
        self.rendered = False
        """Whether MuJoCo has drawn anything for this episode."""
        self._amounts = amounts
        self._streams = {name: stream(name) for name in amounts}
        self._draws = {name: rng.uniform(-1, 1, 12) for name, rng in self._streams.items()}
        self._distances: dict[tuple[int, int], float] = {}
        self._paints: dict[bytes, Vector] = {}
        self._distractors: list[tuple[Any, Vector, Vector, Vector, Vector]] | None = None
        self._time = 0

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        """Begin the episode."""
        with self._current():
            return self.env.reset(**arguments)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """Take an action."""
        self._time += 1
        with self._current():
            return self.env.step(action)

    def edit(self, model: Any, data: Any, camera: Any, categories: int, scene: Any) -> None:
        """Change a scene that was just updated."""
        self.rendered = True
        key = (int(camera.type), camera.fixedcamid)
        eye = _Eye.of(scene, self._distances.get(key))
        self._distances[key] = eye.distance
        if "camera" in self._amounts:
            self._move_camera(scene, eye)
        if categories & _DYNAMIC:
            if "lights" in self._amounts:
                self._change_lights(scene, eye)
            if "paint" in self._amounts:
                self._repaint(scene)
            if self._distractors is None:
                self._distractors = list(self._scatter(model, data, scene, eye))
            self._add_distractors(scene)

    @contextlib.contextmanager
    def _current(self) -> Iterator[None]:
        PLAYING.append(self)
        try:
            yield
        finally:
            PLAYING.pop()

    def _move_camera(self, scene: Any, eye: _Eye) -> None:
        """Orbit by the angle, tilt by up to half of it, and slide by up to a fifth of the arc."""
        angle, draws = np.radians(self._amounts["camera"]), self._draws["camera"]
        orbit = Rotation.from_rotvec(np.copysign(angle, draws[0]) * _UP)
        rotation = (orbit * Rotation.from_rotvec(angle / 2 * draws[1] * eye.right)).as_matrix()
        moved = eye.focus + angle * eye.distance / 5 * draws[2:5]
        for camera in scene.camera:
            camera.pos[:] = moved + rotation @ (camera.pos - eye.focus)
            camera.forward[:], camera.up[:] = rotation @ eye.forward, rotation @ eye.up

    def _change_lights(self, scene: Any, eye: _Eye) -> None:
        """Dim and turn the lights, and add a coloured lamp that casts shadows."""
        share, draws = self._amounts["lights"], self._draws["lights"]
        relight(scene, 1 - share, Rotation.from_rotvec(share * draws[:3]).as_matrix())
        if scene.nlight < len(scene.lights):
            lamp, away = scene.lights[scene.nlight], np.append(draws[3:5], 1)
            scene.nlight += 1
            lamp.pos[:], lamp.dir[:] = (
                eye.focus + 2 * eye.width * away,
                -away / np.linalg.norm(away),
            )
            lamp.diffuse[:] = 1.5 * share * (1 + 0.5 * draws[5:8])
            lamp.attenuation[:], lamp.cutoff, lamp.castshadow = (1, 0, 0), 45, True

    def _repaint(self, scene: Any) -> None:
        """Blend all that moves with random colours. Parts of one colour stay alike."""
        share = self._amounts["paint"]
        for geom in _moving(scene):
            if (old := geom.rgba[:3].tobytes()) not in self._paints:
                self._paints[old] = self._streams["paint"].random(3)
            geom.rgba[:3] = (1 - share) * geom.rgba[:3] + share * self._paints[old]

    def _scatter(
        self, model: Any, data: Any, scene: Any, eye: _Eye
    ) -> Iterator[tuple[Any, Vector, Vector, Vector, Vector]]:
        """Yield each distractor's shape, size, place, colour and speed across the picture."""
        # A model lists its objects after its robot, and a robot's tool after its arm.
        alike = [np.array(geom.rgba[:3], np.float64) for geom in _moving(scene)[-1:]]
        for kind in ("still_distractors", "moving_distractors"):
            for index in range(round(self._amounts.get(kind, 0))):
                rng = self._streams[kind]
                across, down = rng.uniform(-0.8, 0.8, 2) * eye.slope
                ray = eye.forward + across * eye.right + down * eye.up
                surface = mujoco.mj_ray(model, data, eye.position, ray, None, True, -1, None)
                radius = rng.uniform(0.03, 0.06) * eye.width
                furthest = 1.3 * eye.distance
                depth = min(surface, furthest) if surface > 0 else furthest
                colour = alike[0] if alike and index % 2 == 0 else rng.random(3)
                drift = rng.uniform(-1, 1, 2) @ np.stack([eye.right, eye.up])
                swing = 0.25 * eye.width * drift * (kind == "moving_distractors")
                where = eye.position + (depth - radius) * ray
                shape = _SHAPES[rng.integers(len(_SHAPES))]
                yield shape, np.full(3, radius), where, np.append(colour, 1), swing

    def _add_distractors(self, scene: Any) -> None:
        for index, (shape, size, where, colour, swing) in enumerate(self._distractors or ()):
            if scene.ngeom < scene.maxgeom:
                where = where + swing * np.sin(self._time / 6 + 2 * index)
                geom, upright = scene.geoms[scene.ngeom], np.eye(3).ravel()
                mujoco.mjv_initGeom(geom, shape, size, where, upright, colour.astype(np.float32))
                scene.ngeom += 1
