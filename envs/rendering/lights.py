"""Change the lights of a MuJoCo scene that is about to be drawn."""

import mujoco
import numpy as np
from numpy.typing import ArrayLike, NDArray


def relight(scene: mujoco.MjvScene, gains: ArrayLike, rotation: NDArray[np.float64]) -> None:
    """Scale the red, green and blue of every light, and turn the way that each one shines."""
    for light in scene.lights[: scene.nlight]:
        for colour in (light.ambient, light.diffuse, light.specular):
            colour *= gains
        light.dir[:] = rotation @ light.dir
