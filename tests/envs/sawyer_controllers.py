"""Scripted controllers on the true state. Each maps `info`'s state and goal to an action."""

import numpy as np

from blockrl.envs.tasks.sawyer.door import hooked_hand
from blockrl.envs.tasks.sawyer.physics import STEP_METRES
from blockrl.envs.tasks.sawyer.pickup import BALL_RADIUS
from blockrl.envs.tasks.sawyer.push import TOUCHING_METRES, PushPhysics


def towards(hand, place, speed=1.0):
    action = (np.asarray(place) - hand) / STEP_METRES
    return action * min(1, speed / max(np.abs(action).max(), 1e-9))


def reach(state, goal):
    return towards(state, goal)


def door(state, goal):
    hand, angle = state[:3], state[3]
    behind_handle = hooked_hand(angle, 0.21) + 0.006 * np.array([np.sin(angle), np.cos(angle)])
    if np.linalg.norm(hand[:2] - behind_handle) > 0.015:
        return towards(hand, [*behind_handle, 0.2])
    if hand[2] > 0.13:
        return towards(hand, [*behind_handle, 0.12])
    return towards(hand, [*hooked_hand(min(goal[0], angle + 0.05), 0.21), 0.12])


def push(state, goal):
    hand, puck = state[:2], state[2:]
    # A goal outside the hand's workspace is approached from the nearest point inside it.
    inside = goal.clip(PushPhysics.low[:2], PushPhysics.high[:2])
    beyond = goal - inside
    lined_up = (puck - inside) @ beyond >= 0 or np.linalg.norm(puck - inside) < 0.015
    way = (goal if lined_up else inside) - puck
    bearing = np.arctan2(*(hand - puck)[::-1])
    turn = (np.arctan2(*-way[::-1]) - bearing + np.pi) % (2 * np.pi) - np.pi
    if np.linalg.norm(goal - puck) < (0.003 if abs(turn) < 1 else 0.015):
        return np.zeros(2)  # Going round again would knock it further off.
    bearing += np.clip(turn, -0.4, 0.4)
    advance = min(0.015, np.linalg.norm(way) / 2 + 0.001)
    radius = TOUCHING_METRES + (0.003 if abs(turn) > 0.4 else -advance)
    return towards(hand, puck + radius * np.array([np.cos(bearing), np.sin(bearing)]))


def pickup(state, goal):
    hand, gap, ball = state[:2], state[2], state[3:]
    if gap < 2 * BALL_RADIUS + 0.001:
        return np.append(towards(ball, goal, speed=0.5), 1)
    action = towards(hand, [ball[0], 0.05])
    return np.append(action, 1 if np.abs(action).max() < 0.1 else -1)


CONTROLLERS = {"reach": reach, "door": door, "push": push, "pickup": pickup}
