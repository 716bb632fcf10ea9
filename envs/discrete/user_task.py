"""Any Gymnasium environment with discrete actions, stepped in batches."""

import math
import reprlib
from collections.abc import Callable
from functools import cached_property
from typing import Any, NoReturn

import gymnasium
import numpy as np
from numpy.typing import NDArray

from blockrl.envs.common import adapter, lanes
from blockrl.envs.common.adapter import Env
from blockrl.envs.common.errors import InputError
from blockrl.envs.discrete.contract import DiscreteTaskSpec, Episodes, Indices, Outcome, Simulator
from blockrl.envs.discrete.observations import Bounds, ObservationSpec, Preprocessor


class GymnasiumTarget:
    """A user's target. Whatever its environment raises passes through unchanged."""

    truth = None

    def __init__(
        self, make: Callable[[], Env], simulator: Callable[[range], Simulator], instances: int
    ) -> None:
        self._make, self._simulator = make, simulator
        self._instances = instances
        self._envs: list[Env] = []

    @cached_property
    def task_spec(self) -> DiscreteTaskSpec:
        """The simulator, and the environment's spaces."""
        env = self._pool(1)[0]
        actions, observation = action_range(env), ObservationSpec.of(env.observation_space)
        return DiscreteTaskSpec(
            self._simulator(actions), observation, self._instances, actions.start
        )

    def start(self, count: int, rng: np.random.Generator, preprocessor: Preprocessor) -> Episodes:
        """Begin episodes, which ends those last started."""
        seeds = rng.integers(1 << 31, size=count).tolist()
        return _GymnasiumEpisodes(
            self._pool(count), seeds, preprocessor, self._bounds, self.task_spec.first_action
        )

    def true_states(self, episodes: Episodes) -> NoReturn:
        """Raise `InputError`: nothing says what state a user's target is in."""
        raise InputError("Only the bundled targets, lock and lava, show their true states.")

    def randomised(self, rng: np.random.Generator) -> NoReturn:
        """Raise `InputError`: nothing says how a user's target could look instead."""
        raise InputError("Only the bundled targets, lock and lava, can be randomised.")

    def close(self) -> None:
        """Close every environment."""
        envs, self._envs = self._envs, []
        adapter.close_all(envs)

    @cached_property
    def _bounds(self) -> Bounds:
        return Bounds(self._pool(1)[0].observation_space, self.task_spec.observation)

    def _pool(self, count: int) -> list[Env]:
        while len(self._envs) < count:
            env = (self._envs and lanes.next_lane(self._envs[-1], self._make)) or self._make()
            if any(env.unwrapped is other.unwrapped for other in self._envs):
                raise InputError(
                    "env.name gave the same environment twice, but episodes run side by side. "
                    "Make a new one on every call, or set env.instances=1."
                )
            self._envs.append(env)
        return self._envs[:count]


def action_range(env: Env) -> range:
    """Return the environment's own numbers for its actions, or raise `InputError`."""
    space = env.action_space
    if not isinstance(space, gymnasium.spaces.Discrete):
        raise InputError(
            f"The action space is {space}, but this method needs a Discrete one. Number the "
            "actions with gymnasium.wrappers.TransformAction or DiscretizeAction."
        )
    return range(int(space.start), int(space.start) + int(space.n))


class Slippery(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Replaces a share `eta` of the actions by uniform ones."""

    def __init__(self, env: Env, eta: float) -> None:
        if isinstance(env.unwrapped, lanes.Lane):
            raise InputError("env.eta: a VectorEnv's actions cannot be replaced. Leave it out.")
        super().__init__(env)
        self._eta, self._rng = eta, np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Begin an episode. The seed decides its slips too."""
        if seed is not None:
            self._rng = np.random.default_rng((seed, 1))
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        """Ask for an action."""
        space: Any = self.action_space
        if self._rng.random() < self._eta:
            action = int(space.start + self._rng.integers(space.n))
        return self.env.step(action)


class _GymnasiumEpisodes:
    """Shrinks each observation as it comes, so that only one is ever held at its full size."""

    def __init__(
        self,
        envs: list[Env],
        seeds: list[int],
        preprocessor: Preprocessor,
        bounds: Bounds,
        first_action: int,
    ) -> None:
        self._bounds = bounds
        self._envs, self._preprocessor, self._first_action = envs, preprocessor, first_action
        self._terminated = np.zeros(len(envs), dtype=bool)
        self._truncated = np.zeros(len(envs), dtype=bool)
        self.observations = np.empty((len(envs), *preprocessor.shape), dtype=preprocessor.dtype)
        lanes.reset_together(envs, seeds)
        for row, (env, seed) in enumerate(zip(envs, seeds, strict=True)):
            observation, _ = adapter.reset(env, seed=seed)
            self.observations[row] = self._shrink(observation)

    def step(self, actions: Indices) -> Outcome:
        observations, rewards = self.observations.copy(), np.zeros(len(self._envs))
        terminated, truncated = self._terminated.copy(), self._truncated.copy()
        running = np.flatnonzero(~(terminated | truncated))
        envs = (self._envs[row] for row in running)
        lanes.step_together(envs, actions[running] + self._first_action)
        for row in running:
            result = adapter.step(self._envs[row], int(actions[row]) + self._first_action)
            observation, reward, terminated[row], truncated[row], _ = result
            observations[row], rewards[row] = self._shrink(observation), _finite(reward)
        self.observations, self._terminated, self._truncated = observations, terminated, truncated
        return Outcome(observations, rewards, terminated, truncated)

    def keep(self, rows: Indices) -> None:
        self._envs = [self._envs[row] for row in rows]
        self.observations = self.observations[rows]
        self._terminated, self._truncated = self._terminated[rows], self._truncated[rows]

    def _shrink(self, observation: Any) -> NDArray[Any]:
        array = self._preprocessor.spec.checked(observation)
        self._bounds.check(observation)
        shrunk: NDArray[Any] = self._preprocessor(array[None])[0]
        return shrunk


def _finite(reward: Any) -> float:
    try:
        number = float(np.asarray(reward).item())
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise InputError(
            f"The environment gave the reward {reprlib.repr(reward)}. Return one finite number."
        )
    return number
