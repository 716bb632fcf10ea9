"""Compile a task's MuJoCo model, and render it in a look."""

import atexit
import copy
import dataclasses
import functools
import string
from importlib import resources

import mujoco
import numpy as np

from blockrl.envs.goal.contract import FRAME_SIZE, Frames
from blockrl.envs.rendering import new_gl_context


@dataclasses.dataclass(frozen=True)
class Scene:
    """A task's parts of `scene.xml`, as MJCF."""

    camera: str
    tool: str
    timestep: float
    weld: str
    """The weld's time constant and damping ratio."""
    objects: str = ""
    extras: str = ""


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
    return mujoco.MjModel.from_xml_string(template.substitute(dataclasses.asdict(scene)))


class Camera:
    """Draws a scene's states. It keeps nothing from one frame to the next but textures.

    Args:
        scene: What to draw.
        fast: Draw with no multisampling or shadows, and with coarse curves. Otherwise keep
            MuJoCo's defaults, which the benchmark compares with.
    """

    def __init__(self, scene: Scene, fast: bool) -> None:
        self._model = model = copy.copy(compiled(scene))
        if fast:
            quality = model.vis.quality
            quality.offsamples, quality.shadowsize = 0, 0
            quality.numslices, quality.numstacks, quality.numquads = 10, 4, 1
        self._gl = new_gl_context(FRAME_SIZE)
        self._gl.make_current()
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self._context.readDepthMap = mujoco.mjtDepthMap.mjDEPTH_ZEROFAR
        atexit.register(self._free)

        self._geoms = mujoco.MjvScene(model, maxgeom=64)
        self._options = mujoco.MjvOption()
        self._view = mujoco.MjvCamera()
        self._view.type, self._view.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, 0
        self._viewport = mujoco.MjrRect(0, 0, FRAME_SIZE, FRAME_SIZE)
        self._colour = np.empty((FRAME_SIZE, FRAME_SIZE, 3), np.uint8)
        self._depth = np.empty((FRAME_SIZE, FRAME_SIZE), np.float32)
        self._textures: dict[str, Frames] = {}

    def draw(self, data: mujoco.MjData, backdrop: Frames, textures: dict[str, Frames]) -> Frames:
        """Return a new frame, with `backdrop` wherever the depth buffer shows nothing."""
        self._gl.make_current()
        for surface, pixels in textures.items():
            if self._textures.get(surface) is not pixels:
                self._upload(surface, pixels)
        mujoco.mjv_updateScene(
            self._model,
            data,
            self._options,
            None,
            self._view,
            mujoco.mjtCatBit.mjCAT_ALL,
            self._geoms,
        )
        mujoco.mjr_render(self._viewport, self._geoms, self._context)
        mujoco.mjr_readPixels(self._colour, self._depth, self._viewport, self._context)
        frame = backdrop.copy()
        # One element a pixel makes the masked copy several times faster. OpenGL's rows run upwards.
        np.copyto(
            frame.view("V3")[::-1, :, 0], self._colour.view("V3")[..., 0], where=self._depth > 0
        )
        return frame

    def _upload(self, surface: str, pixels: Frames) -> None:
        texture = self._model.texture(surface)
        start = texture.adr[0]
        self._model.tex_data[start : start + pixels.size] = pixels.ravel()
        mujoco.mjr_uploadTexture(self._model, self._context, texture.id)
        self._textures[surface] = pixels

    def _free(self) -> None:
        self._gl.make_current()
        self._context.free()
        self._gl.free()


@functools.cache
def shared_camera(scene: Scene, fast: bool) -> Camera:
    """Return the process's one camera for a scene."""
    return Camera(scene, fast)
