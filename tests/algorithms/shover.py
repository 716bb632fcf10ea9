"""A goal task with an object, in colours that are not the Sawyer's: a bar that shoves a block."""

import numpy as np

from blockrl.envs.goal.contract import GoalTaskSpec, Truth
from tests.algorithms.goal_toys import HORIZON, LAYOUT, STEP, WALLS

BAR, BLOCK = (250, 250, 250), (250, 110, 0)
REACH = 0.3


def band(places, half_width):
    return np.abs(np.arange(48) - 23.5 - 14 * places[:, None]) < half_width


class ShoverEpisodes:
    """The bar starts left of the block, and can push it to the right, but never pull it."""

    def __init__(self, domain, seeds, torques, repainted):
        self.domain, self.torques, self.repainted = domain, torques, repainted
        self.bars = np.full(len(seeds), -REACH)
        self.speeds = np.zeros(len(seeds))
        self.proprio = np.zeros((len(seeds), 0), np.float32)
        drawn = np.array([np.random.default_rng(seed).uniform(0, 0.5, 2) for seed in seeds])
        self.blocks, self.wanted = drawn[:, 0], 0.2 + drawn.sum(axis=1)
        self.goals = self.draw(np.full(len(seeds), -1.0), self.wanted)
        self.frames = self.draw(self.bars, self.blocks)

    def step(self, actions):
        # Under `torques` the action only tells after a step, and then for good.
        pushes = STEP * actions[:, 0]
        self.bars = np.clip(self.bars + (self.speeds if self.torques else pushes), -1, 1)
        self.speeds = np.where(np.abs(self.bars) < 1, self.speeds, -self.speeds) + pushes
        self.blocks = np.maximum(self.blocks, self.bars + REACH)
        self.frames = self.draw(self.bars, self.blocks)
        return self.frames

    def draw(self, bars, blocks):
        frames = np.empty((len(bars), 48, 48, 3), np.uint8)
        frames[:] = wall = np.array(WALLS[self.domain])
        for rows, places, colour in ((slice(8, 34), bars, BAR), (slice(22, 32), blocks, BLOCK)):
            shown = np.where(band(places, 2)[:, None, :, None], colour, frames[:, rows])
            frames[:, rows] = shown
        if self.repainted:
            stripes = 255 * np.random.default_rng(wall).integers(2, size=(48, 1, 3))
            return np.where((frames != wall).any(-1, keepdims=True), stripes, frames).astype("u1")
        return frames

    def truth(self):
        state = np.stack([self.bars, self.blocks], axis=1)
        return Truth(np.abs(self.blocks - self.wanted), state, None, None)


class Shover:
    """`repainted` gives what moves other stripes in each domain."""

    def __init__(self, torques=False, repainted=False):
        self.torques, self.repainted = torques, repainted
        splits = ("train", "validation", "test")
        domains = {split: tuple(n for n in WALLS if n.startswith(split)) for split in splits}
        self.task_spec = GoalTaskSpec(HORIZON, (-1.0,), (1.0,), LAYOUT, domains)

    def start(self, domain, seeds):
        return ShoverEpisodes(domain, seeds, self.torques, self.repainted)
