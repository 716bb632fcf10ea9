"""Photograph a goal, wander off, and let a policy bring the arm back at 30 Hz.

python control_loop.py RUN [ROOM]
"""

import sys
import time

import numpy as np
from arm import Arm

import blockrl

PERIOD_S = 1 / 30

policy = blockrl.load_policy(sys.argv[1])
with Arm(*sys.argv[2:]) as arm:
    for action in [(1, 1, 0.5)] * 4:
        goal = arm.step(np.float32(action))[0]
    for action in [(-1, -1, -0.5)] * 8:
        image = arm.step(np.float32(action))[0]

    policy.reset()
    before, late, started = np.abs(image - goal.astype(int)).mean(), 0, time.monotonic()
    for tick in range(1, 61):
        image = arm.step(policy.act({"observation": image, "desired_goal": goal}))[0]
        spare = started + tick * PERIOD_S - time.monotonic()
        late += spare < 0
        time.sleep(max(spare, 0))
    after = np.abs(image - goal.astype(int)).mean()
print(f"The picture was {before:.1f} levels from its goal, and is {after:.1f}. Late steps: {late}.")
