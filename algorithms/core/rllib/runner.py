"""The rollout actor."""

from collections.abc import Sequence
from functools import cached_property
from itertools import count
from typing import Any

import ray
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.core import COMPONENT_RL_MODULE, DEFAULT_MODULE_ID
from ray.rllib.env import INPUT_ENV_SPACES
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils import force_list
from ray.rllib.utils.checkpoints import Checkpointable

from blockrl.algorithms.core.collector import Collector, Episode, Manner, RolloutRequest
from blockrl.algorithms.core.plain import RolloutWorker
from blockrl.algorithms.core.policy import Arrays, Snapshot
from blockrl.algorithms.core.registry.methods import find_algorithm
from blockrl.algorithms.core.rllib.module import PolicyModule
from blockrl.algorithms.core.rllib.options import watches_episodes
from blockrl.algorithms.core.streams import Key
from blockrl.envs.common.loading import work_in


class MethodRunner(EnvRunner, Checkpointable):
    """Plays a method's rollouts.

    Training keeps no state here: each call to `serve` brings the weights, and the keys of its
    random streams. So a replacement gives the same answers as the runner that it replaces.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._callbacks = [made() for made in force_list(self.config.callbacks_class)]
        self._weights: dict[str, Any] = {}
        self._samples = count()
        self.set_aside: list[Any] = []
        """What the last answer has for the learner by reference."""

    @property
    def module(self) -> PolicyModule:
        """The policy, with the newest weights that this runner has been sent."""
        weights, self._weights = self._weights, {}
        self._module.set_state(weights)
        return self._module

    def sample(
        self,
        *,
        num_timesteps: int | None = None,
        num_episodes: int | None = None,
        explore: bool | None = None,
        random_actions: bool = False,
        force_reset: bool = False,
    ) -> list[SingleAgentEpisode]:
        """Return new whole episodes: so many, or enough for so many steps, or else one.

        They are played in the training domains, count towards no budget, and change no run.
        """
        exploring: Manner = "greedy" if explore is False else "exploring"
        manner: Manner = "random" if random_actions else exploring
        snapshot, played = Snapshot(**self.module.get_state()), list[Episode]()
        while not played or sum(len(each.actions) for each in played) < (num_timesteps or 0):
            request = RolloutRequest(Collector.sample, num_episodes or 1, manner)
            key = (self.config.stream_seed, "sample", self.worker_index or 0, next(self._samples))
            self._worker(snapshot, [(request, key)], played)
        return self._announced(played)

    def serve(
        self, snapshot: Snapshot, requests: Sequence[tuple[RolloutRequest, Key]]
    ) -> list[Arrays]:
        """Return the results of a method's requests, in their order."""
        if not watches_episodes(self.config):
            return self._worker(snapshot, requests)
        self._weights, results = vars(snapshot), []
        for request in requests:
            played: list[Episode] = []
            results += self._worker(snapshot, [request], played)
            if played:
                self._announced(played)
        return results

    def hand_over(self) -> tuple[bool, list[Any]]:
        """Return whether anything was set aside, and that. A replacement has nothing."""
        arrays, self.set_aside = self.set_aside, []
        return bool(arrays), arrays

    def stop(self) -> None:
        """Close the environments that are open."""
        if "_worker" in vars(self):
            self._worker.close()

    def get_spaces(self) -> dict[str, Any]:
        """Return the observation and action spaces."""
        spaces = (self.config.observation_space, self.config.action_space)
        return {INPUT_ENV_SPACES: spaces, DEFAULT_MODULE_ID: spaces}

    def assert_healthy(self) -> None:
        """Pass: a runner that answers is healthy."""

    def get_metrics(self) -> dict[str, Any]:
        """Return what callbacks have logged. Counts travel with each request's result."""
        logged: dict[str, Any] = self.metrics.reduce()
        return logged

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Return the empty state."""
        return {}

    def set_state(self, state: Any) -> None:
        """Take any weights, for `module` and `sample`."""
        modules = _opened(_opened(state).get(COMPONENT_RL_MODULE, {}))
        self._weights = modules.get(DEFAULT_MODULE_ID, self._weights)

    def get_ctor_args_and_kwargs(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return what rebuilds this runner."""
        return (), {"config": self.config}

    @cached_property
    def _module(self) -> PolicyModule:
        module: PolicyModule = self.config.get_default_rl_module_spec().build()
        return module

    @cached_property
    def _worker(self) -> RolloutWorker:
        # Built on first use: an error in the constructor would reach nobody.
        if self.worker_index:
            work_in(self.config.working_dir)
        problem = self.config.problem()
        problem.env.check_machine()
        method = find_algorithm(problem.algo.name).method()
        return RolloutWorker(method, problem.algo, problem.env.build())

    def _announced(self, played: list[Episode]) -> list[SingleAgentEpisode]:
        """Return RLlib's episodes. The callbacks see each being built, step by step."""
        episodes = []
        for observations, actions, rewards, terminated in played:
            episodes.append(episode := SingleAgentEpisode())
            told = {"episode": episode, "env": None, "env_index": 0, "rl_module": self.module}
            self._call_back("on_episode_created", **told)
            episode.add_env_reset(observations[0])
            self._call_back("on_episode_start", **told)
            for step, taken in enumerate(zip(observations[1:], actions, rewards, strict=True), 1):
                last = step == len(actions)
                ends = {"terminated": last and terminated, "truncated": last and not terminated}
                episode.add_env_step(*taken, **ends)
                self._call_back("on_episode_step", **told)
            self._call_back("on_episode_end", **told, prev_episode_chunks=[])
            episode.to_numpy()
        self._call_back("on_sample_end", samples=episodes)
        return episodes

    def _call_back(self, name: str, **arguments: Any) -> None:
        arguments |= {"env_runner": self, "metrics_logger": self.metrics}
        functions = getattr(self.config, f"callbacks_{name}")
        make_callback(name, self._callbacks, functions, kwargs=arguments)


def _opened(state: Any) -> Any:
    return ray.get(state) if isinstance(state, ray.ObjectRef) else state
