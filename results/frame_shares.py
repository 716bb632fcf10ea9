"""Print how much of a goal image each thing fills, and how much of it differs between domains."""

import gymnasium
import mujoco
import numpy as np

from blockrl.envs.registry import ENVIRONMENTS
from blockrl.envs.rendering.canvas import Canvas
from blockrl.envs.tasks.sawyer.physics import Physics

GOALS = 100
PARTS = ("arm", "object", "table", "background")


def shares(task: str, scene: str | None) -> list[float]:
    """Return each part's share of the pixels, and then the mean squared differences of images.

    Those are between two goals in one domain, and between a training and a test domain's one goal.
    """
    name = f"blockrl/{ENVIRONMENTS[task].gymnasium_id}"
    first = gymnasium.make(name, scene=scene).unwrapped
    tests = [domain for domain in first.settings_class.looks if domain.startswith("test/")]
    seen, *unseen = (
        np.array([env.reset(seed=seed)[0]["desired_goal"] for seed in range(GOALS)]) / 255
        for env in (first, *(gymnasium.make(name, scene=scene, domain=test) for test in tests))
    )
    by_state = np.square(seen - np.roll(seen, 1, axis=0)).sum((1, 2, 3)).mean()
    by_appearance = np.square(seen - np.array(unseen)).sum((2, 3, 4)).mean()
    return [*_filled(first.physics), by_state, by_appearance]


def _filled(physics: Physics) -> list[float]:
    """Draw each part in a flat colour of its own."""
    model, rng, counts = physics.model, np.random.default_rng(0), np.zeros(len(PARTS))
    arm = model.body_rootid[model.geom_bodyid] == model.body("link0").id
    parts = np.where(arm, 0, 1)
    parts[model.geom("table").id] = 2
    canvas, camera = Canvas(model, 96), mujoco.MjvCamera()
    camera.type, camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, 0
    for _ in range(GOALS):
        physics.reset()
        physics.pose_goal(rng)
        canvas.update(physics.data, camera, mujoco.mjtCatBit.mjCAT_ALL)
        for geom in canvas.scene.geoms[: canvas.scene.ngeom]:
            geom.rgba[:3], geom.matid, geom.emission = np.eye(3)[parts[geom.objid]], -1, 1
        colours, nearness = canvas.render()
        counts += np.bincount(np.where(nearness > 0, colours.argmax(-1), 3).flatten(), minlength=4)
    return list(counts / counts.sum())


if __name__ == "__main__":
    print("task", "scene", *PARTS, "by_state", "by_look", sep="\t")
    for task in ("reach", "door", "push", "pickup"):
        for scene in (None, "paper"):
            print(task, scene or "ours", *(f"{x:.3g}" for x in shares(task, scene)), sep="\t")
