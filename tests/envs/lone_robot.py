"""A robot that no seed resets, with a bare camera, and a connection that drops when told to."""

import os
import threading
import time

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from tests.envs.dot_logs import HEIGHT, WIDTH, draw


class Workshop:
    """What has been done to the robot, over all connections."""

    def __init__(self):
        self.place = np.array([30.0, 48.0])
        self.processes, self.open, self.most_open = [], 0, 0
        self.steps = self.steps_while_learning = 0
        self.drops_at, self.stays_down, self.down = set(), False, False


WORKSHOP = Workshop()


def clear():
    vars(WORKSHOP).update(vars(Workshop()))


class LoneRobot(gymnasium.Env):
    observation_space = Box(0, 255, (HEIGHT, WIDTH, 3), np.uint8)
    action_space = Box(np.float32([-0.3, -0.1]), np.float32([0.3, 0.1]))

    def __init__(self, period=0.0):
        if WORKSHOP.down:
            raise ConnectionRefusedError("the arm does not answer")
        self.period = period
        WORKSHOP.processes.append(os.getpid())
        WORKSHOP.open += 1
        WORKSHOP.most_open = max(WORKSHOP.most_open, WORKSHOP.open)

    def reset(self, *, seed=None, options=None):
        return draw(WORKSHOP.place), {}

    def step(self, action):
        assert self.action_space.contains(action)
        assert threading.current_thread() is threading.main_thread()
        WORKSHOP.steps += 1
        WORKSHOP.steps_while_learning += "learning" in [t.name for t in threading.enumerate()]
        if WORKSHOP.steps in WORKSHOP.drops_at:
            WORKSHOP.down = WORKSHOP.stays_down
            raise ConnectionResetError("the cable is out")
        time.sleep(self.period)
        WORKSHOP.place = (WORKSHOP.place + 4 * action / self.action_space.high).clip(6, (58, 90))
        return draw(WORKSHOP.place), 0.0, False, False, {}

    def close(self):
        WORKSHOP.open -= 1
