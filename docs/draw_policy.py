"""Film the bundled Push policy in the test domains, for the README. No episode is picked."""

from pathlib import Path

import gymnasium
import numpy as np
from PIL import Image

import blockrl
from blockrl.algorithms.core.policy import Policy
from blockrl.algorithms.goal.evaluation.video import tile

DOMAINS, EPISODES, FRAME_MS = 4, 3, 60


def play(policy: Policy, domain: str, seed: int) -> dict[str, np.ndarray]:
    """Return an episode's frames and its goal, at the size that the policy sees."""
    with gymnasium.make("blockrl/SawyerPush-v0", domain=domain) as env:
        observation, _ = env.reset(seed=seed)
        policy.reset()
        film, done = [observation["observation"]], False
        while not done:
            observation, _, terminated, truncated, _ = env.step(policy.act(observation))
            film.append(observation["observation"])
            done = terminated or truncated
    return {"film": np.stack(film), "goal": observation["desired_goal"]}


if __name__ == "__main__":
    policy, frames = blockrl.load_policy("bundled://push"), []
    for episode in range(EPISODES):
        films = {
            f"test/{index}: frame, goal": play(policy, f"test/{index}", episode * DOMAINS + index)
            for index in range(DOMAINS)
        }
        frames += map(Image.fromarray, tile(films, zoom=2))
    file = Path(__file__).parent / "images" / "unseen.gif"
    frames[0].save(file, save_all=True, append_images=frames[1:], duration=FRAME_MS, loop=0)
