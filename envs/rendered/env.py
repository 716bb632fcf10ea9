"""An environment that draws itself, seen in a domain and beside its goal."""

import functools
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, SupportsFloat, TypeVar

import gymnasium
import numpy as np
import xxhash
from gymnasium.spaces import Box, Dict
from numpy.typing import NDArray

from blockrl.envs.common import adapter, lanes, probes
from blockrl.envs.common.adapter import Env
from blockrl.envs.common.errors import InputError
from blockrl.envs.goal.positions import Sensors
from blockrl.envs.goal.requirements import own_verdict
from blockrl.envs.goal.rotations import distance_between
from blockrl.envs.rendered.painting import Picture, paint, scenery_share, still_picture
from blockrl.envs.rendered.source import Source
from blockrl.envs.scenes.settings import SceneSettings
from blockrl.envs.scenes.views.domains import appearance_of

T = TypeVar("T")
Info = dict[str, Any]

_LONGEST_LOOP = 10**6
_STILL_EPISODES = 24
_REMEMBERED_PIXELS = 4 * 10**7


class Shared:
    """What all instances in a process have in common.

    Every domain replays the same episodes, and drawing often costs more than all else. So the
    latest pictures are kept.

    Args:
        settings: The task's. Unless they are a scene's, nothing is kept or repainted.
        entry: The arguments of a domain of the user's own.
    """

    def __init__(self, settings: SceneSettings, entry: Mapping[str, Any] | None = None) -> None:
        self._settings = settings
        self._kept: OrderedDict[object, Any] = OrderedDict()
        self._room = _REMEMBERED_PIXELS // (2 * settings.size) ** 2 if settings.scene else 0
        self._entry = entry
        self._spare: Source | None = None
        self._still: NDArray[np.float32] | None = None
        self.still_share = 1.0
        """How much of a usual picture `still` takes for scenery, once it has been found."""

    def remembered(self, key: object, make: Callable[[], T]) -> T:
        """Return what `make` gave for this key, or gives now."""
        self._kept[key] = found = self._kept.pop(key) if key in self._kept else make()
        if len(self._kept) > self._room:
            self._kept.popitem(last=False)
        return found

    def studio(self, env: Env) -> Source:
        """Return where an instance's goals are drawn. A lane's reset would disturb its batch."""
        settings = self._settings
        if not isinstance(env.unwrapped, lanes.Lane):
            return Source(env, settings.size, settings.goals)
        if self._spare is None:
            self._spare = Source(settings.make(self._entry), settings.size, settings.goals)
            adapter.set_time_limit(self._spare.env, settings.horizon)
        return self._spare

    def close(self) -> None:
        """Close the instance in which lanes' goals are drawn."""
        if spare := self._spare:
            self._spare = None
            spare.env.close()

    def still(self, source: Source) -> NDArray[np.float32] | None:
        """Return the scenery, from the same random play in every process. No learner sees that."""
        if self._still is None and self._settings.scene and not source.segmented:
            pictures, horizon = [], self._settings.horizon
            for seed in range(_STILL_EPISODES):
                start = adapter.reset(source.env, seed=seed)[0]
                pictures.append(source.picture(start))
                last = source.wander(start, np.random.default_rng(seed), horizon)
                pictures.append(source.picture(last))
            self._still = still = still_picture(pictures)
            self.still_share = float(np.mean([scenery_share(p.image, still) for p in pictures]))
        return self._still


class RenderedEnv(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Observes an image, a goal image and the vectors of `env.proprio`.

    An instance has no domain of its own: `reset` takes a domain's entry as the option `domain`.
    """

    def __init__(self, env: Env, settings: SceneSettings, shared: Shared) -> None:
        super().__init__(env)
        adapter.set_time_limit(env, settings.horizon)
        self._settings, self._shared = settings, shared
        image = Box(0, 255, (settings.size, settings.size, 3), np.uint8)
        self._sensors = Sensors(env.observation_space, settings.positions)
        self._proprio = [name for name in settings.proprio if name in self._sensors.spaces]
        vectors = {name: self._sensors.spaces[name] for name in self._proprio}
        self.observation_space = Dict({"observation": image, "desired_goal": image, **vectors})

    @functools.cached_property
    def studio(self) -> Source:
        """Draws its goals, and finds its scenery."""
        return self._shared.studio(self.env)

    @functools.cached_property
    def source(self) -> Source:
        """Takes its pictures."""
        return self.studio.of(self.env)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Info]:
        """Begin an episode, and draw its goal."""
        source, rng = self.source, np.random.default_rng(None if seed is None else (seed, 1))
        seed = int(rng.integers(2**31)) if seed is None else seed
        self._still = self._shared.still(self.studio)
        domain = (options or {}).get("domain", "train/0") if self._settings.scene else "test/0"
        self._look = appearance_of(domain)
        if drawn := source.origin in ("goal_state", "play"):
            draw = functools.partial(self.studio.goal, seed, self._settings.horizon)
            self._goal = self._shared.remembered(seed, draw)
        observation, info = adapter.reset(self.env, seed=seed)
        if not drawn:
            self._goal = source.given_goal(observation, info)
        goal_time, self._time = rng.integers(_LONGEST_LOOP, size=2).tolist()
        self._goal_frame = self._painted(self._goal.picture, goal_time)
        self._history = xxhash.xxh3_128(str(seed).encode())
        return self._observe(observation, info or {})

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, Info]:
        """Take an action."""
        observation, reward, terminated, truncated, own = adapter.step(self.env, action)
        self._history.update(np.asarray(action).tobytes())
        self._time += 1
        images, info = self._observe(observation, own or {})
        return images, reward, terminated, truncated, info

    def _observe(self, observation: Any, own: Info) -> tuple[dict[str, Any], Info]:
        source, goal = self.source, self._goal
        self._history.update(probes.numbers(observation).tobytes())
        picture = self._shared.remembered(
            self._history.digest(), lambda: source.picture(observation)
        )
        sensed = self._sensors.read(observation)
        observed = {name: sensed[name] for name in self._proprio}
        observed["observation"] = self._painted(picture, self._time)
        observed["desired_goal"] = self._goal_frame

        achieved = source.achieved(observation)
        info = {"state": own.get("state", achieved)} if "state" in own or len(achieved) else {}
        if len(achieved) == len(goal.vector) > 0:
            info |= {"achieved": achieved, "desired": goal.vector}
            info["distance"] = distance_between(achieved, goal.vector)
        else:
            gaps = picture.image.astype(np.float32) - goal.picture.image
            info["distance"] = float(np.sqrt(np.square(gaps).mean()) / 255)
        return observed, info if source.origin == "play" else info | own_verdict(own)

    def _painted(self, picture: Picture, time: int) -> Any:
        if self._still is not None and picture.image.shape != self._still.shape:
            raise InputError(
                "env: the goal image and the frames have different sizes. One encoder reads both: "
                "draw them with the same camera and size."
            )
        return paint(picture, self._still, self._look, time, self._settings.size)
