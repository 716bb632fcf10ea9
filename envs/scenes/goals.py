"""Poses in which to photograph a goal: the environment's own, or one from play."""

import mujoco
import numpy as np
from numpy.typing import NDArray

from blockrl.envs.scenes.play import STILL, Play
from blockrl.envs.scenes.simulation import (
    Pose,
    Vector,
    place,
    point_bodies,
    points,
    pose_bodies,
    scalar_joints,
    trees,
)
from blockrl.envs.scenes.subject import Readout

_NEIGHBOURS = 100
_ITERATIONS = 30
_LONGEST_STEP = 0.3
_NUDGE = 1e-6
_PUSHES = 3
_OTHER_POSES = 32
_TOO_NEAR = 0.25
"""A goal from play lies at least this share of the far ones' distance from the start."""
_FAR_OUT = 2.0
"""Nor does it lie more than this many times as far from the middle of play as nine in ten do."""


def draw_from_play(achieved: Vector, start: Vector, rng: np.random.Generator) -> int:
    """Return a state of play whose `achieved` makes a fair goal for an episode at `start`."""
    strayed = np.linalg.norm(achieved - np.median(achieved, axis=0), axis=1)
    usual = strayed <= _FAR_OUT * np.quantile(strayed, 0.9)
    gaps = np.linalg.norm(achieved - start, axis=1)
    fair = usual & (gaps > _TOO_NEAR * np.quantile(gaps, 0.9))
    return int(rng.choice(np.flatnonzero(fair if fair.any() else gaps == gaps.max())))


class Poser:
    """Moves the subject to a goal, and leaves the rest as the episode began.

    Inverse kinematics starts from the nearest state of play, and moves the joints together as play
    did. So a hand keeps the bearing that its controller gives it, and an idle base stays put.

    Args:
        model: The scene.
        play: Its states.
        subject: The points that count.
    """

    def __init__(self, model: mujoco.MjModel, play: Play, subject: list[int]) -> None:
        self._play = play
        self._subject = subject
        self._data = mujoco.MjData(model)
        tree = trees(model)
        self._pose_trees, point_trees = tree[pose_bodies(model)], tree[point_bodies(model)]
        self._trees = np.unique(point_trees[subject])
        self._own = np.isin(self._pose_trees, self._trees)
        self._geom_trees = tree[model.geom_bodyid]
        ends = model.body_weldid[point_bodies(model)[subject]]
        carried = np.isin(model.body_weldid[model.body_parentid], ends)
        self._ends = np.union1d(ends, model.body_weldid[carried])
        """The bodies that have the subject's points, and their fingers."""

        joints = scalar_joints(model)
        free = model.jnt_qposadr[model.jnt_type == int(mujoco.mjtJoint.mjJNT_FREE)]
        mocap = model.nq + np.arange(3 * model.nmocap)
        self._floating = np.append(free[:, None] + np.arange(3), mocap)
        self._movable = np.sort(np.append(model.jnt_qposadr[joints], self._floating))
        self._limits = np.tile([[-np.inf], [np.inf]], len(self._own))
        limited = joints[model.jnt_limited[joints].astype(bool)]
        self._limits[:, model.jnt_qposadr[limited]] = model.jnt_range[limited].T
        # Limits are soft, and an environment may even keep a joint outside its own.
        reached = np.concatenate([self._limits, play.poses])
        self._limits = np.stack([reached.min(axis=0), reached.max(axis=0)])

        self._loose = len(np.unique(pose_bodies(model)[self._own])) == 1
        """It is one body, such as a block, and no limb of the robot."""
        self._falls = self._loose and self._own[free].any() and model.opt.gravity[2] < 0
        travel = play.travel() * ~np.isin(point_trees, self._trees)
        travel[np.isin(point_trees, np.flatnonzero(model.body_mocapid >= 0))] = 0
        sites = travel[: model.nsite]
        far = sites if sites.max(initial=0) > travel.max() / 2 else travel
        self.hand = int(far.argmax()) if self._loose and far.max() > STILL else None
        """Where there is an object: the robot's point that travels furthest, by choice a site."""
        self._hand_tree = point_trees[self.hand or 0]

    def as_in_play(self, start: Pose, state: int) -> Pose:
        """Return the start, with the subject as it was in a state of play."""
        return np.where(self._own, self._play.poses[state], start)

    def at_goal(self, model: mujoco.MjModel, start: Pose, readout: Readout, goal: Vector) -> Pose:
        """Return a pose whose readout is the goal, or as near as joints and scenery allow."""
        assert self._play.achieved is not None
        nearest = int(np.linalg.norm(self._play.achieved - goal, axis=1).argmin())
        pose = start.copy() if self._loose else self.as_in_play(start, nearest)
        rows, numbers = np.nonzero(readout.by_pose)
        pose[numbers] = (goal - readout.offset)[rows] / readout.by_pose[rows, numbers]
        free = self._own.copy()
        free[numbers] = False
        self._solve(model, pose, free, readout, goal)
        for _ in range(0 if self._loose else _PUSHES):
            if not (push := self._way_out(model)).any():
                break
            places = points(self._data)
            goal = goal + readout(pose, places + push) - readout(pose, places)
            self._solve(model, pose, free, readout, goal)
        if self.hand is None:
            return pose
        return self.reaching(model, pose) if self._in_the_air(model) else self.cleared(model, pose)

    def cleared(self, model: mujoco.MjModel, pose: Pose) -> Pose:
        """Return the pose, with the robot elsewhere if it would stand inside an object."""
        if self.hand is None:
            return pose
        robot = self._pose_trees == self._hand_tree
        stride = max(len(self._play.poses) // _OTHER_POSES, 1)
        for other in (pose, *self._play.poses[1::stride]):
            if not self._overlaps(model, candidate := np.where(robot, other, pose)):
                return candidate
        return pose

    def reaching(self, model: mujoco.MjModel, pose: Pose, offset: Vector | float = 0) -> Pose:
        """Return the pose with the hand at the object, or so far from it."""
        assert self.hand is not None
        place(model, self._data, pose)
        places = points(self._data)
        goal = places[self._subject].mean(axis=0) + offset
        nearest = np.linalg.norm(self._play.points[:, self.hand] - goal, axis=1).argmin()
        robot = self._pose_trees == self._hand_tree
        pose = np.where(robot, self._play.poses[nearest], pose)
        by_points = np.eye(3, places.size, 3 * self.hand)
        hand = Readout(np.zeros((3, len(pose))), by_points, np.zeros(3), [self.hand])
        self._solve(model, pose, robot, hand, goal)
        return pose

    def _solve(
        self,
        model: mujoco.MjModel,
        pose: Pose,
        free: NDArray[np.bool_],
        readout: Readout,
        goal: Vector,
    ) -> None:
        """Change the pose's `free` numbers in place, by Δq = Σ·Jᵀ·(J·Σ·Jᵀ + λ)⁻¹·error."""

        def read(at: Pose) -> Vector:
            place(model, self._data, at)
            return readout(at, points(self._data))

        numbers, metric = self._movable[free[self._movable]], None
        nudges = _NUDGE * np.eye(len(pose))[numbers]
        for _ in range(_ITERATIONS if len(numbers) else 0):
            error = goal - (here := read(pose))
            if np.abs(error).max() < STILL:
                return
            jacobian = np.array([read(pose + nudge) - here for nudge in nudges]).T / _NUDGE
            if metric is None:
                acting = np.abs(jacobian).max(axis=0) > 1e-6
                metric = self._covariance(pose, numbers) * np.outer(acting, acting)
            gram = jacobian @ metric @ jacobian.T
            damping = (1e-4 * np.trace(gram) + 1e-12) * np.eye(len(goal))
            step = metric @ jacobian.T @ np.linalg.solve(gram + damping, error)
            pose[numbers] += step / max(np.abs(step).max() / _LONGEST_STEP, 1)
            pose[numbers] = pose[numbers].clip(*self._limits[:, numbers])
        read(pose)

    def _covariance(self, pose: Pose, numbers: NDArray[np.int64]) -> Vector:
        """Return how these numbers vary together in the states of play around a pose."""
        visited = self._play.poses[:, numbers]
        near = visited[np.linalg.norm(visited - pose[numbers], axis=1).argsort()[:_NEIGHBOURS]]
        covariance = np.atleast_2d(np.cov(near.T))
        # An object that play never lifted can still be put in the air.
        slack = 1e-3 * covariance.diagonal() + (self._loose & self._own[numbers])
        return covariance + np.diag(slack + np.isin(numbers, self._floating))

    def _way_out(self, model: mujoco.MjModel) -> Vector:
        """Return the least move that takes a limb out of the scenery, as out of a table's top."""
        mujoco.mj_fwdPosition(model, self._data)
        contacts = self._data.contact
        bodies = model.geom_bodyid[contacts.geom]
        limb = np.isin(model.body_weldid[bodies], self._ends)
        sunk = limb.any(axis=1) & (self._geom_trees[contacts.geom] == 0).any(axis=1)
        depths = np.where(sunk, -contacts.dist, 0)
        if depths.max(initial=0) < 10 * STILL:
            return np.zeros(3)
        deepest = depths.argmax()  # A contact's normal points from its first geom to its second.
        sign = 1 if limb[deepest, 1] else -1
        return np.asarray(sign * depths[deepest] * contacts.frame[deepest, :3])

    def _in_the_air(self, model: mujoco.MjModel) -> bool:
        if not self._falls:
            return False
        body = int(point_bodies(model)[self._subject[0]])
        radius = model.geom_rbound[self._geom_trees == self._trees[0]].max(initial=0)
        down = np.array([0.0, 0.0, -1.0])
        drop = mujoco.mj_ray(
            model, self._data, self._data.xipos[body], down, None, True, body, None
        )
        return not 0 <= drop <= radius

    def _overlaps(self, model: mujoco.MjModel, pose: Pose) -> bool:
        place(model, self._data, pose)
        mujoco.mj_fwdPosition(model, self._data)
        contacts = self._data.contact
        sides = self._geom_trees[contacts.geom[contacts.dist < -10 * STILL]]
        between = np.isin(sides, self._trees).any(axis=1) & (sides == self._hand_tree).any(axis=1)
        return bool(between.any())
