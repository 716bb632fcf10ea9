"""Compile a task's MuJoCo model, and render it in a domain."""

import copy
import dataclasses
import functools
import string
from importlib import resources
from typing import Any, Literal

import mujoco
import numpy as np
from numpy.typing import NDArray

from blockrl.envs.goal.contract import Frames
from blockrl.envs.rendering.canvas import Canvas, coarsen
from blockrl.envs.rendering.lights import relight
from blockrl.envs.shifts.current import PLAYING
from blockrl.envs.tasks.sawyer.webcam import Lamp

Quality = Literal["fast", "shadowless", "default"]

SHORT_LINK = 'mesh="short6" pos="0 0 -.082"'
"""A last link that hides less of what is behind the hand."""


@dataclasses.dataclass(frozen=True)
class Scene:
    """A task's parts of `scene.xml`, as MJCF."""

    camera: str
    tool: str
    last_link: str = 'mesh="link6" pos="0 0 -.045"'
    """How the last link is drawn."""
    timestep: float = 0.01
    weld: str = 'solref=".06 .7" solimp=".9 .9 .001"'
    """Softer than contacts, and slow enough that what is pushed does not fly on."""
    objects: str = ""
    extras: str = ""
    hand: float = 0.1445
    """How far the hand is from the last joint."""
    table: str = 'pos="0 .65 0" size=".42 .32 1"'
    headlight: str = 'ambient=".45 .45 .45" diffuse=".25 .25 .25"'
    lamp: str = ".45 .45 .45"
    paint: str = ".85 .08 .08 1"
    trim: str = ".2 .2 .22 1"
    """The paint of every other link."""


def camera_at(position: tuple[float, ...], target: tuple[float, ...], degrees: float) -> str:
    """Return the attributes of an upright camera, given its field of view."""
    forward = np.subtract(target, position)
    right = np.cross(forward, (0, 0, 1))
    axes = " ".join(map(str, [*right, *np.cross(right, forward)]))
    return f'pos="{" ".join(map(str, position))}" xyaxes="{axes}" fovy="{degrees}"'


@functools.cache
def compiled(scene: Scene) -> mujoco.MjModel:
    """Return the model that every environment of a task shares. Nothing may change it."""
    template = string.Template((resources.files(__package__) / "scene.xml").read_text("utf-8"))
    return mujoco.MjModel.from_xml_string(
        template.substitute(dataclasses.asdict(scene), rod=_rod())
    )


def _rod() -> str:
    """Return the vertices of an eight-sided rod of radius and half-length 1, with blunt points."""
    turn = np.linspace(0, 2 * np.pi, 8, endpoint=False)
    rings = [f"{np.cos(angle):.4f} {np.sin(angle):.4f} {z}" for z in (-0.9, 0.9) for angle in turn]
    return " ".join([*rings, "0 0 -1", "0 0 1"])


class Camera:
    """Draws a scene's states. A frame never depends on the ones before it.

    Args:
        scene: What to draw.
        quality: `fast` draws only what moves, with no shadows or multisampling, and with coarse
            curves. The others are for the benchmark: they draw the whole scene on MuJoCo's
            default settings, or on those without shadows.
        size: The side of a frame.
    """

    def __init__(self, scene: Scene, quality: Quality, size: int) -> None:
        self._model = model = copy.copy(compiled(scene))
        self._redrawn = mujoco.mjtCatBit.mjCAT_ALL
        if quality != "default":
            model.light_castshadow[:] = False
        if quality == "fast":
            self._redrawn = mujoco.mjtCatBit.mjCAT_DYNAMIC
            coarsen(model, size)
        self._canvas = Canvas(model, size)
        self._view = mujoco.MjvCamera()
        self._view.type, self._view.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, 0
        self._textures: dict[str, Frames] = {}
        self._lamp: Lamp | None = None
        self._still: tuple[NDArray[Any], NDArray[Any]] | None = None

    def draw(
        self,
        data: mujoco.MjData,
        backdrop: Frames,
        textures: dict[str, Frames],
        lamp: Lamp | None = None,
    ) -> Frames:
        """Return a new frame: the backdrop, what stands still, and in one render all that moves."""
        if any(self._textures.get(surface) is not pixels for surface, pixels in textures.items()):
            for surface, pixels in textures.items():
                self._upload(surface, pixels)
            self._still = None
        if lamp != self._lamp:
            self._lamp, self._still = lamp, None
        frame = backdrop.copy()
        pixels = _whole_pixels(frame)[::-1]  # OpenGL's rows run upwards.
        if PLAYING:  # Then nothing stands still from one episode to the next.
            everything, nearness = self._render(data, mujoco.mjtCatBit.mjCAT_ALL)
            np.copyto(pixels, everything, where=nearness > 0)
            return frame
        self._still = self._still or self._render(data, mujoco.mjtCatBit.mjCAT_STATIC)
        still, behind = self._still
        moving, nearness = self._render(data, self._redrawn)
        np.copyto(pixels, still, where=behind > 0)
        np.copyto(pixels, moving, where=nearness > behind)
        return frame

    def _render(self, data: mujoco.MjData, category: int) -> tuple[NDArray[Any], NDArray[Any]]:
        self._canvas.update(data, self._view, category)
        if self._lamp:
            relight(self._canvas.scene, self._lamp.gains, np.array(self._lamp.rotation))
        colour, nearness = self._canvas.render()
        return _whole_pixels(colour), nearness

    def _upload(self, surface: str, pixels: Frames) -> None:
        texture = self._model.texture(surface)
        start, size = texture.adr[0], 3 * texture.height[0] * texture.width[0]
        self._model.tex_data[start : start + size] = np.resize(pixels, size)  # A cube repeats it.
        self._canvas.upload_texture(texture.id)
        self._textures[surface] = pixels


def _whole_pixels(frame: Frames) -> NDArray[Any]:
    """Return a view with one element a pixel, which makes masked copies several times faster."""
    return frame.view("V3")[..., 0]


@functools.cache
def shared_camera(scene: Scene, quality: Quality, size: int) -> Camera:
    """Return the process's one camera for a scene."""
    return Camera(scene, quality, size)
