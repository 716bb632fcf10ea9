"""What it takes to solve 90% of a Fetch task from states, beside Stable-Baselines3's HER."""

import math
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium
from stable_baselines3 import SAC, HerReplayBuffer
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from timing import Row, Rows

from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.problem import resolve_problem

_REACH, _PUSH = (f"gymnasium_robotics:Fetch{task}-v4" for task in ("Reach", "Push"))
_EPISODES, _SOLVED, _PATIENCE = 50, 0.9, 10
_ZOO_REACH: dict[str, Any] = {"hidden": [64, 64], "tau": 0.005}


class Stage(NamedTuple):
    """A policy, after so many steps of training."""

    steps: int
    act: Callable[[Any], Any]
    reset: Callable[[], None]


def her() -> Rows:
    """Compare the steps that FetchReach takes, with the Zoo's settings, over five seeds."""
    ours = [_solve(_ours("sac-her", _REACH, seed, **_ZOO_REACH), _REACH) for seed in range(5)]
    peer = [_solve(_peer(_REACH, seed, 400, **_ZOO_REACH), _REACH) for seed in range(5)]
    steps, seconds = (
        [statistics.mean(run[at] for run in side) for side in (ours, peer)] for at in (0, 1)
    )
    return {"her/steps": Row(*steps, "steps to 90%"), "her/time": Row(*seconds, "CPU seconds")}


def planning() -> Rows:
    """Compare the CPU time that FetchPush takes. The peer is stopped at ten times ours."""
    _, ours = _solve(_ours("mpc", _PUSH, 0), _PUSH)
    _, peer = _solve(_peer(_PUSH, 0, 5000, [256, 256], 0.05), _PUSH, _PATIENCE * ours)
    stopped = ", where the peer was stopped short of it" * (peer >= _PATIENCE * ours)
    return {"planning": Row(ours, peer, f"CPU seconds to 90%{stopped}")}


def _solve(stages: Iterator[Stage], name: str, limit: float = math.inf) -> tuple[int, float]:
    """Return the steps and the CPU seconds of training. Scoring is not counted."""
    seconds, success = 0.0, 0.0
    with gymnasium.make(name) as env:
        while success < _SOLVED and seconds < limit:
            started, stage = time.process_time(), next(stages)
            seconds += time.process_time() - started
            success = statistics.mean(_play(env, stage, seed) for seed in range(_EPISODES))
    print(f"  {success:.0%} after {stage.steps:,} steps and {seconds:.0f} CPU seconds")
    return stage.steps, seconds


def _play(env: gymnasium.Env[Any, Any], stage: Stage, seed: int) -> float:
    stage.reset()
    (observation, info), ended = env.reset(seed=10_000 + seed), False
    while not ended:
        observation, _, _, ended, info = env.step(stage.act(observation))
    return float(info["is_success"])


def _ours(method: str, name: str, seed: int, **settings: Any) -> Iterator[Stage]:
    algo = {"name": method, "eval_every": 10**6, **settings}
    run = PlainRun(resolve_problem(algo, {"name": name}, seed=seed, complete=True))
    while True:
        run.step()
        policy: Any = run.method.policy.restore(run.workers.snapshot(), None)
        yield Stage(run.workers.progress.env_steps, policy.act, policy.reset)


def _peer(name: str, seed: int, every: int, hidden: list[int], tau: float) -> Iterator[Stage]:
    env = VecNormalize(DummyVecEnv([lambda: gymnasium.make(name)]), gamma=0.95)
    model = SAC(
        "MultiInputPolicy",
        env,
        learning_rate=1e-3,
        learning_starts=1000,
        gamma=0.95,
        tau=tau,
        replay_buffer_class=HerReplayBuffer,
        policy_kwargs={"net_arch": hidden},
        seed=seed,
        device="cpu",
    )

    def act(observation: Any) -> Any:
        return model.predict(env.normalize_obs(observation), deterministic=True)[0]

    while True:
        model.learn(every, reset_num_timesteps=False)
        yield Stage(model.num_timesteps, act, lambda: None)
