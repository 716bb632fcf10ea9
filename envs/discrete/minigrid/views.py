"""What an agent sees in a MiniGrid environment, under the user's wrappers."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from minigrid.core.grid import Grid
from numpy.typing import NDArray
from PIL import Image

from blockrl.envs.common import adapter
from blockrl.envs.common.adapter import Env
from blockrl.envs.discrete.observations import ObservationSpec, Preprocessor

_TILE = 8
_MOST_CACHED = 7500
_PROBED_STEPS = 48
_LEAST_CORRELATION = 0.97
_STOCK_KEYS = {"image", "direction", "mission"}

_pictures: dict[tuple[type, bytes], NDArray[np.uint8]] = {}


class View(NamedTuple):
    """The agent's partial view, where that is what the observations show."""

    cells: int
    """Its width and height."""
    encoded: bool
    """It comes in MiniGrid's own encoding, and not as a picture."""


class AgentView(gymnasium.ObservationWrapper[Any, Any, Any]):
    """Shows the partial view alone, as a picture. An encoded one is drawn as MiniGrid draws it."""

    def __init__(self, env: Env, view: View) -> None:
        super().__init__(env)
        self._view, space = view, env.observation_space
        if view.encoded:
            side = view.cells * _TILE
            self.observation_space = gymnasium.spaces.Box(0, 255, (side, side, 3), np.uint8)
        else:
            self.observation_space = _image(space)

    def observation(self, observation: Any) -> Any:
        """Return the picture."""
        world, image = self.unwrapped, _image(observation)
        if not self._view.encoded:
            return image
        if (key := (type(world), image.tobytes())) not in _pictures:
            if len(_pictures) > _MOST_CACHED:
                _pictures.clear()
            _pictures[key] = _drawn(world, self._view.cells, image)
        return _pictures[key].copy()


def find_view(env: Env) -> View | None:
    """Play some steps, and return the view that the observations show, if they show it alone."""
    space, world = env.observation_space, env.unwrapped
    if isinstance(space, Mapping) and set(space) != _STOCK_KEYS:
        return None
    spec = ObservationSpec.of(_image(space))
    cells = env.get_wrapper_attr("agent_view_size")
    encoded, seen, drawn = isinstance(space, Mapping), [], []
    rng, over = np.random.default_rng(0), True
    actions: Any = env.action_space
    for seed in range(_PROBED_STEPS):
        if over:
            observation, over = adapter.reset(env, seed=seed)[0], False
        else:
            action = int(actions.start + rng.integers(min(actions.n, 3)))
            observation, _, terminated, truncated, _ = adapter.step(env, action)
            over = terminated or truncated
        image = _image(observation)
        encoded = encoded and np.array_equal(image, encoded_view(world, cells))
        if spec.kind == "image":
            whole = Preprocessor(spec, max(spec.shape))(spec.checked(image)[None])[0]
            seen.append(_brightness(whole, cells))
            drawn.append(_brightness(_drawn(world, cells), cells))
    if encoded:
        return View(cells, encoded=True)
    # A picture may be grey, resized or noisy, so long as each cell stays in its place.
    if seen and np.std(seen) and np.std(drawn):
        alike = np.corrcoef(np.ravel(seen), np.ravel(drawn))[0, 1] > _LEAST_CORRELATION
        return View(cells, encoded=False) if alike and whole.shape[2] <= 3 else None
    return None


def encoded_view(world: Any, cells: int) -> NDArray[np.uint8]:
    """Return MiniGrid's encoding of the partial view, [columns, rows, 3]."""
    grid, visible = world.gen_obs_grid(cells)
    encoding: NDArray[np.uint8] = grid.encode(visible)
    return encoding


def _drawn(world: Any, cells: int, encoding: NDArray[np.uint8] | None = None) -> NDArray[np.uint8]:
    """Draw the world's own objects, unless a wrapper has changed their `encoding`."""
    grid, visible = world.gen_obs_grid(cells)
    if encoding is not None and not np.array_equal(encoding, grid.encode(visible)):
        grid, visible = Grid.decode(encoding)
    picture: NDArray[np.uint8] = grid.render(_TILE, (cells // 2, cells - 1), 3, visible)
    return picture


def _brightness(picture: NDArray[Any], cells: int) -> NDArray[np.float32]:
    grey = Image.fromarray(picture.mean(axis=2, dtype=np.float32))
    return np.asarray(grey.resize((cells, cells), Image.Resampling.BOX))


def _image(whole: Any) -> Any:
    """Return the image of an observation or of its space, with or without MiniGrid's other keys."""
    return whole["image"] if isinstance(whole, Mapping) else whole
