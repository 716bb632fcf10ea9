"""An offscreen MuJoCo renderer that gives colours and depths in one pass."""

import atexit
import copy

import mujoco
import numpy as np
from numpy.typing import NDArray

from blockrl.envs.rendering.backend import choose_backend, release_importer
from blockrl.envs.rendering.meshes import decimate

release_importer()  # Importing MuJoCo may have imported PyOpenGL.

_SPARE_GEOMS = 1000
"""Room for what a model draws beside its geoms and sites, such as tendons."""
_SHADOW_SIZE = 512
_COSTLY = [int(mujoco.mjtRndFlag.mjRND_SHADOW), int(mujoco.mjtRndFlag.mjRND_REFLECTION)]


def coarsen(model: mujoco.MjModel, size: int) -> None:
    """Set a model to draw small frames quickly: no multisampling, and coarse curves."""
    model.vis.global_.offwidth = model.vis.global_.offheight = size
    detail = model.vis.quality
    detail.offsamples, detail.shadowsize = 0, _SHADOW_SIZE
    detail.numslices, detail.numstacks, detail.numquads = 10, 4, 1


def quick_renderer(model: mujoco.MjModel, like: mujoco.Renderer, cell: float) -> mujoco.Renderer:
    """Return a renderer in place of another: with no shadows or reflections, and coarser meshes."""
    drawn, height, width = copy.copy(model), like.height, like.width
    close_renderer(like)
    coarsen(drawn, max(height, width))
    decimate(drawn, cell)
    renderer = mujoco.Renderer(drawn, height, width)
    renderer._model = model  # The meshes are uploaded. Colours may change, so read the original's.
    renderer.scene.flags[_COSTLY] = False
    return renderer


def close_renderer(renderer: mujoco.Renderer) -> None:
    """Close it. Its own `close` frees the objects of whichever context is current."""
    if renderer._gl_context:
        renderer._gl_context.make_current()
        renderer._mjr_context.free()
    renderer.close()


class Canvas:
    """Draws one model, in an OpenGL context of its own. Rows run upwards, as OpenGL's do."""

    def __init__(self, model: mujoco.MjModel, size: int) -> None:
        self._model = model
        self._size = size
        buffer = model.vis.global_
        buffer.offwidth, buffer.offheight = max(buffer.offwidth, size), max(buffer.offheight, size)
        choose_backend()
        self._gl = mujoco.GLContext(size, size)
        self._gl.make_current()
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self._context.readDepthMap = mujoco.mjtDepthMap.mjDEPTH_ZEROFAR
        atexit.register(self.close)
        self.scene = mujoco.MjvScene(model, maxgeom=model.ngeom + model.nsite + _SPARE_GEOMS)
        self._options = mujoco.MjvOption()
        self._viewport = mujoco.MjrRect(0, 0, size, size)

    def update(self, data: mujoco.MjData, camera: mujoco.MjvCamera, category: int) -> None:
        """Fill `scene` with a state's geoms of some `mjtCatBit` categories."""
        mujoco.mjv_updateScene(self._model, data, self._options, None, camera, category, self.scene)

    def render(self) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
        """Return the pixels of `scene`, and their nearness: 0 where nothing is drawn, at most 1."""
        colour = np.empty((self._size, self._size, 3), np.uint8)
        nearness = np.empty((self._size, self._size), np.float32)
        self._gl.make_current()
        mujoco.mjr_render(self._viewport, self.scene, self._context)
        mujoco.mjr_readPixels(colour, nearness, self._viewport, self._context)
        return colour, nearness

    def upload_texture(self, texture: int) -> None:
        """Take over a texture whose pixels have changed in the model."""
        self._gl.make_current()
        mujoco.mjr_uploadTexture(self._model, self._context, texture)

    def close(self) -> None:
        """Free the context, as the end of the process does."""
        atexit.unregister(self.close)
        self._gl.make_current()
        self._context.free()
        self._gl.free()
        del self._gl  # Its finaliser fails if it runs only as the interpreter ends.
