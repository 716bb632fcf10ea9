"""What the discrete methods count and learn from, and how their budgets extend."""

import gymnasium
import numpy as np
import pytest

from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.problem import resolve_problem

METHODS = ["tasid", "tasid-em", "ppo", "ppo-rnd"]
HORIZON = 5


def climb(height, action):
    return height + action, float(action), height + action == 3


class Ladder(gymnasium.Env):
    """Ends at its top, or at a step drawn from `ends`. Each observation has a serial number."""

    action_space = gymnasium.spaces.Discrete(2)
    observation_space = gymnasium.spaces.Box(0, np.inf, (2,), np.float32)
    log = None
    """Where a test wants them: each episode's observations, and the actions between them."""

    def __init__(self, ends, truncates):
        self.ends, self.truncates = ends, truncates

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.height, self.left, self.over = 0, self.np_random.choice(self.ends), False
        self.seen, self.actions = [], []
        if Ladder.log is not None:
            Ladder.log.append((self.seen, self.actions))
        return self._observe(), {}

    def step(self, action):
        assert not self.over, "stepped after the end"
        self.height, reward, terminated = climb(self.height, action)
        self.left -= 1
        self.actions.append(action)
        self.over = terminated or not self.left
        terminated = terminated or (self.over and not self.truncates)
        return self._observe(), reward, terminated, self.over and not terminated, {}

    def _observe(self):
        self.seen.append((self.height, float(self.np_random.integers(1 << 24))))
        return np.float32(self.seen[-1])


def ladder(ends, truncates=True):
    return {
        "name": f"{__name__}:Ladder",
        "kwargs": {"ends": ends, "truncates": truncates},
        "simulator": f"{__name__}:climb",
        "start": [0],
        "horizon": HORIZON,
    }


def new_run(name, env, **stop):
    algo = {"name": name, "eta": 0.1, "eval_episodes": 2}
    return PlainRun(resolve_problem(algo, env, preset="smoke", stop=stop))


def watch_sampling(run, monkeypatch, change=lambda result: result):
    """Return the episodes that the environment sees while the run samples, and the results."""
    played, results, sample = [], [], run.workers.sample

    def watched(requests, **options):
        monkeypatch.setattr(Ladder, "log", played)
        new = [change(result) for result in sample(requests, **options)]
        monkeypatch.setattr(Ladder, "log", None)
        results.extend(new)
        return new

    run.workers.sample = watched
    return played, results


@pytest.mark.parametrize("truncates", [False, True], ids=["terminated", "truncated"])
@pytest.mark.parametrize("ends", [[1], [1, 2, 3, 4, 5, 6]], ids=["first step", "any step"])
@pytest.mark.parametrize("name", METHODS)
def test_only_real_steps_are_stored_and_counted(monkeypatch, name, ends, truncates):
    run = new_run(name, ladder(ends, truncates), iterations=3)
    played, results = watch_sampling(run, monkeypatch)

    run.finish()

    progress = run.workers.progress
    assert progress.episodes == len(played)
    assert progress.env_steps == sum(len(actions) for _, actions in played)
    real = [
        (*seen[step], *seen[step + 1], action)
        for seen, actions in played
        for step, action in enumerate(actions)
    ]
    if name == "tasid":
        stored = [
            (*pair, a) for r in results for pair, a in zip(r["pairs"], r["actions"], strict=True)
        ]
        assert set(stored) <= set(real) and bool(stored) == (ends != [1])
    else:
        assert real == [
            (*r["observations"][row, step : step + 2].ravel(), r["actions"][row, step])
            for r in results
            for row, length in enumerate(r["lengths"])
            for step in range(length)
        ]


@pytest.mark.parametrize("name", ["tasid-em", "ppo", "ppo-rnd"])
def test_what_pads_an_episode_is_not_learned_from(monkeypatch, name):
    def scribble(result):
        after = np.arange(HORIZON) >= result["lengths"][:, None]
        assert not result["actions"][after].any()
        result["observations"][:, 1:][after] = 2
        result["actions"][after] = 1
        if "rewards" in result:
            result["rewards"][after] = 7
        return result

    plain, scribbled = (new_run(name, ladder([1, 2, 3, 6]), iterations=1) for _ in range(2))
    watch_sampling(scribbled, monkeypatch, scribble)

    plain.step(), scribbled.step()

    found = scribbled.workers.snapshot().weights
    for key, expected in plain.workers.snapshot().weights.items():
        np.testing.assert_allclose(found[key], expected, rtol=1e-3, atol=1e-4, err_msg=key)


@pytest.mark.parametrize(
    ("key", "first", "second"), [("episodes", 5, 70), ("env_steps", 13, 150), ("iterations", 1, 3)]
)
@pytest.mark.parametrize("name", METHODS)
def test_a_larger_budget_extends_a_run_exactly(name, key, first, second):
    short, extended, whole = (
        new_run(name, ladder([2, 4, 6]), **{key: budget}) for budget in (first, second, second)
    )
    short.finish()

    extended.restore(short)

    assert not extended.done
    assert extended.finish() == whole.finish()
    assert extended.workers.progress == whole.workers.progress
    np.testing.assert_equal(extended.workers.snapshot().weights, whole.workers.snapshot().weights)
