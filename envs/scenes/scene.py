"""All that is worked out once about a scene: what counts, what is hidden, and where to look."""

import copy
import functools
from dataclasses import replace
from typing import Any

import gymnasium
import mujoco
import numpy as np

from blockrl.envs.common.errors import InputError
from blockrl.envs.scenes.distance import GoalDistance
from blockrl.envs.scenes.goals import Poser, draw_from_play
from blockrl.envs.scenes.play import play
from blockrl.envs.scenes.settings import SceneSettings, View
from blockrl.envs.scenes.simulation import (
    Pose,
    Simulation,
    Vector,
    descendants,
    place,
    point_bodies,
    point_names,
    points,
    trees,
)
from blockrl.envs.scenes.subject import fit_readout, moving_bodies, named_point
from blockrl.envs.scenes.views import markers
from blockrl.envs.scenes.views.camera import SceneCamera
from blockrl.envs.scenes.views.framing import TANGENT, choose_view

_HIDDEN_GROUP = 5
_FRAMED_PLAY = 0.8
"""The share of play that is framed, beside every start and goal."""
_VIEWED_POSES = 16
_FEWEST_ACROSS = 7
_REMEMBERED_GOALS = 1024


class Scene:
    """Shared by all instances of an environment in a process.

    Args:
        env: An instance, which is played in and may then be reused.
        simulation: Its own.
        settings: What the user has set.
    """

    def __init__(
        self, env: gymnasium.Env[Any, Any], simulation: Simulation, settings: SceneSettings
    ) -> None:
        self._settings = settings
        self._play = played = play(env, simulation, settings.horizon)
        self._model = model = copy.copy(simulation.model)
        self._data = mujoco.MjData(model)
        self.own_goals = played.desired is not None and settings.goals != "play"
        self.body = None if settings.body is None else named_point(model, played, settings.body)
        """The point that `env.body` names."""
        self._refuse_missing_goals()

        owner, tree = point_bodies(model), trees(model)
        among = None if self.body is None else tree == tree[owner[self.body]]
        self._readout = self._distance = None
        if played.achieved is not None and (self.own_goals or self.body is None):
            self._readout = fit_readout(model, played, played.achieved, among)
            self._distance = GoalDistance(model, played, self._readout)
            if self._readout:
                lag = self._readout.lag(played.points, played.observed_points)
                self._play = played = replace(played, achieved=played.achieved + lag)
        self._subject = self._find_subject()
        self._poser = Poser(model, played, self._subject)
        self._posed: dict[bytes, Pose] = {}

        if settings.hide is None:
            self._hidden = markers.find_markers(model, played, self._subject)
        else:
            self._hidden = markers.named_markers(model, settings.hide)
        model.site_group[self._hidden[: model.nsite]] = _HIDDEN_GROUP
        model.geom_group[self._hidden[model.nsite + model.nbody :]] = _HIDDEN_GROUP
        self._parts = self._drawn_parts()

    @functools.cached_property
    def view(self) -> View:
        """The camera called `overview`."""
        if (given := self._settings.view or View()).is_complete():
            return given
        played, poser, subject = self._play, self._poser, self._subject
        goals = self._sample_goals()
        ends = np.concatenate([played.points[played.starts], [self._points(at) for at in goals]])
        framed = [ends[:, subject].reshape(-1, 3)]
        middle = framed[0].mean(axis=0)
        # An object that has fallen off the table is not worth the pixels.
        furthest = 2 * (np.linalg.norm(framed[0] - middle, axis=1).max() + self._radius())
        for point in (*subject, *([] if poser.hand is None else [poser.hand])):
            visited = played.points[:, point]
            strayed = np.linalg.norm(visited - middle, axis=1)
            framed.append(visited[strayed <= min(np.quantile(strayed, _FRAMED_PLAY), furthest)])
        stride = max(len(played.poses) // (2 * _VIEWED_POSES), 1)
        poses = np.concatenate([goals[:_VIEWED_POSES], played.poses[::stride]])
        model = self._model
        if poser.hand is not None:  # An object must show above all while the hand is beside it.
            turns = np.linspace(0, 2 * np.pi, len(goals), endpoint=False)
            sides = self._radius() * np.column_stack([np.cos(turns), np.sin(turns), 0 * turns])
            beside = [poser.reaching(model, *each) for each in zip(goals, sides, strict=True)]
            poses = np.concatenate([poses, beside])
        own = np.isin(model.body_weldid, model.body_weldid[point_bodies(model)[self._parts]])
        places = np.concatenate(framed)
        radius = max(self._radius(), 0.05 * float(np.ptp(places, axis=0).max()))
        return choose_view(model, poses, subject, own, places, radius, given)

    def has_tiny_object(self) -> bool:
        """Return whether the subject is an object that spans too few pixels to be pushed well."""
        assert self.view.distance is not None
        half_width = self.view.distance * TANGENT
        across = self._settings.size * self._radius() / half_width
        return self._poser.hand is not None and bool(across < _FEWEST_ACROSS)

    @functools.cached_property
    def camera(self) -> SceneCamera:
        """The process's one renderer of the scene."""
        return SceneCamera(self._model, self.view, self._settings.size, self._table())

    def goal(
        self, model: mujoco.MjModel, start: Pose, observation: Any, rng: np.random.Generator
    ) -> tuple[Pose, Vector]:
        """Return the pose to photograph for an episode, and the vector that its distance is to."""
        if not self.own_goals:
            reached = self._play.achieved if self.body is None else self._play.points[:, self.body]
            assert reached is not None
            state = draw_from_play(reached, self.achieved(model, start, observation), rng)
            pose = self._poser.cleared(model, self._poser.as_in_play(start, state))
            return pose, reached[state] if self.body is None else self.achieved(model, pose, None)
        assert self._readout is not None
        desired = np.array(observation["desired_goal"], np.float64).ravel()
        # Scoring meets the same goals in every domain.
        key = start.tobytes() + desired.tobytes() + model.body_pos.tobytes()
        if key not in self._posed:
            if len(self._posed) >= _REMEMBERED_GOALS:
                self._posed.clear()
            self._posed[key] = self._poser.at_goal(model, start, self._readout, desired)
        return self._posed[key], desired

    def achieved(self, model: mujoco.MjModel, pose: Pose, observation: Any) -> Vector:
        """Return the vector that the distance is from."""
        if self.own_goals or self.body is None:
            return np.array(observation["achieved_goal"], np.float64).ravel()
        place(model, self._data, pose)
        return np.array(points(self._data)[self.body])

    def distance(self, achieved: Vector, desired: Vector) -> float:
        """Return how far two such vectors lie apart."""
        if self._distance is None:
            return float(np.linalg.norm(achieved - desired))
        return self._distance(achieved, desired)

    def refreshed(self, observation: Any, simulation: Simulation) -> Any:
        """Return the observation with the `achieved_goal` of the pose that is photographed."""
        if self._readout is None or not self._readout.by_points.any():
            return observation
        lag = self._readout.lag(simulation.points(), points(simulation.data))
        return {**observation, "achieved_goal": np.ravel(observation["achieved_goal"]) + lag}

    def subject_pixels(self, cameras: list[str]) -> float:
        """Return the pixels of the subject in a usual goal, in its best camera."""
        model, counts = self._model, []
        sites, geoms = self._parts[: model.nsite], self._parts[model.nsite + model.nbody :]
        for pose in self._sample_goals()[:_VIEWED_POSES]:
            self.camera.stage(model, pose)
            counts.append(max(self.camera.pixels_of(name, sites, geoms) for name in cameras))
        return float(np.median(counts))

    def describe(self) -> str:
        """Return what was chosen, in words."""
        model = self._model
        names, owner = point_names(model), point_bodies(model)

        def listed(spots: Any) -> str:
            labels = (names[at] or f"part of {model.body(owner[at]).name!s}" for at in spots)
            return ", ".join(dict.fromkeys(labels)) or "nothing"

        goals = "the environment's own" if self.own_goals else "from play"
        view = ", ".join(
            f"{key}: {value}" for key, value in self.view.model_dump(mode="json").items()
        )
        return (
            f"What counts is {listed(self._subject)}, and its goals are {goals}. Hidden: "
            f"{listed(np.flatnonzero(self._hidden))}. env.view is {{{view}}}."
        )

    def close(self) -> None:
        """Free the renderer, if there is one."""
        if camera := vars(self).pop("camera", None):
            camera.close()

    def _refuse_missing_goals(self) -> None:
        settings = self._settings
        if self._play.desired is None and (self.body is None or settings.goals == "own"):
            raise InputError(
                f"{settings.name} has no goal of its own, as vectors 'achieved_goal' and "
                "'desired_goal'. Name the body that counts with env.body, and goals will come "
                f"from play. These move: {', '.join(moving_bodies(self._model, self._play))}."
            )

    def _find_subject(self) -> list[int]:
        if self._readout is not None:
            return self._readout.points
        if self.own_goals:
            raise InputError(
                f"The goals of {self._settings.name} cannot be photographed: its achieved_goal is "
                f"not the position of {'env.body' if self.body else 'any body, site or joint'}. "
                "Set env.goals=play to photograph states that random play reaches."
            )
        if self.body is not None:
            return [self.body]
        travel = self._play.travel()
        return [int(point) for point in np.flatnonzero(travel >= travel.max() / 2)]

    def _drawn_parts(self) -> markers.Mask:
        """Return the sites and geoms that show the subject: its own, or its carrier's."""
        model = self._model
        owner, drawn = point_bodies(model), markers.drawn(model)
        bodies = owner[self._subject]
        while not (parts := drawn & descendants(model, bodies)[owner]).any():
            bodies = model.body_parentid[bodies]
            if not trees(model)[bodies].any():
                break
        return np.asarray(parts)

    def _radius(self) -> float:
        model = self._model
        radii = np.concatenate([model.site_size[:, 0], np.zeros(model.nbody), model.geom_rbound])
        return float(np.median(radii[self._parts])) if self._parts.any() else 0.0

    def _sample_goals(self) -> Vector:
        """Return a goal's pose for each episode of play."""
        played, rng, poses = self._play, np.random.default_rng(0), []
        for row in played.starts:
            observation = {}
            if played.achieved is not None and played.desired is not None:
                observation = {
                    "achieved_goal": played.achieved[row],
                    "desired_goal": played.desired[row],
                }
            poses.append(self.goal(self._model, played.poses[row], observation, rng)[0])
        return np.array(poses)

    def _points(self, pose: Pose) -> Vector:
        place(self._model, self._data, pose)
        return points(self._data)

    def _table(self) -> int:
        """Return the geom of the scenery that most often lies below the subject."""
        model, played = copy.copy(self._model), self._play
        model.geom_group[trees(model)[model.geom_bodyid] > 0] = _HIDDEN_GROUP
        self._points(played.poses[0])
        down, hit, below = np.array([0.0, 0.0, -1.0]), np.zeros(1, np.int32), []
        for spot in played.points[:: len(played.points) // 32 + 1, self._subject[0]]:
            above = spot - self._radius() * down
            mujoco.mj_ray(model, self._data, above, down, markers.GROUPS, True, -1, hit)
            below.append(hit[0] + 1)
        return int(np.bincount(below).argmax()) - 1
