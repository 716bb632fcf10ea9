import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy import stats
from scipy.linalg import hadamard

from blockrl.envs.common.errors import InputError
from blockrl.envs.discrete.observations import Preprocessor
from blockrl.envs.discrete.planning import reference_values, robust_policy, target_return
from blockrl.envs.discrete.tabular import perturb
from blockrl.envs.tasks.lock.task import DEAD, RISKY, SAFE, LockSettings

LOCK = "blockrl/CombinationLock-v0"


def unmixed(task, step, state, count=4000):
    observations = task.emit(step, np.full(count, state), np.random.default_rng(0))
    size = observations.shape[1]
    return observations @ hadamard(size) / size


def hot_entries(task, step, state):
    return set(np.flatnonzero(unmixed(task, step, state, 50).mean(axis=0) > 0.8).tolist())


@pytest.mark.parametrize(
    ("horizon", "robust", "nominal", "blind"),
    [
        (5, 9.14, 8.64, 7.01),
        (10, 8.79, 6.52, 4.86),
        (40, 7.25, 2.18, 1.09),
        (100, 5.03, 1.04, 0.89),
    ],
)
def test_exact_values_match_an_independent_implementation(horizon, robust, nominal, blind):
    # Its figures are means over five instances of its own, hence the tolerances.
    found = [
        reference_values(LockSettings(horizon=horizon, instance=i).build().truth) for i in range(20)
    ]

    assert np.mean([values.robust for values in found]) == pytest.approx(robust, abs=0.06)
    assert np.mean([values.nominal for values in found]) == pytest.approx(nominal, abs=0.25)
    assert np.mean([values.blind for values in found]) == pytest.approx(blind, abs=0.15)
    assert np.mean([values.random for values in found]) == pytest.approx(1, abs=0.15)


def test_moves_and_rewards_are_the_papers():
    simulator = LockSettings(horizon=4).build().task_spec.simulator

    def outcomes(step, state):
        pairs = zip(simulator.successors[step, state], simulator.rewards[step, state], strict=True)
        return sorted(pairs)

    assert outcomes(1, SAFE) == [(SAFE, -0.25)] + [(RISKY, 0)] * 9
    assert outcomes(1, RISKY) == [(SAFE, 0), (RISKY, 0)] + [(DEAD, 1)] * 8
    assert outcomes(3, RISKY) == [(SAFE, 9.5), (RISKY, 10)] + [(DEAD, 0)] * 8
    assert outcomes(3, DEAD) == [(DEAD, 0)] * 10


def test_actions_are_replaced_as_the_truth_says():
    truth, count = LockSettings(eta=0.3).build().truth, 100_000
    states, asked, rng = np.full(count, RISKY), np.full(count, 4), np.random.default_rng(0)

    counts = np.bincount(perturb(truth, 2, states, asked, rng))
    expected = 0.3 * truth.slips[2, RISKY] + 0.7 * (np.arange(10) == 4)
    assert stats.chisquare(counts, count * expected).pvalue > 1e-3
    assert (perturb(truth, 9, states, asked, rng) == 4).all()


def test_sampled_returns_match_the_exact_value():
    task = LockSettings(starts=2).build()
    plan = robust_policy(task.task_spec.simulator, 0.1)
    episodes = task.start(
        20_000, np.random.default_rng(0), Preprocessor(task.task_spec.observation, 56)
    )

    returns = sum(episodes.step(actions[task.true_states(episodes)]).rewards for actions in plan)
    assert returns.mean() == pytest.approx(
        target_return(task.truth, plan), abs=4 * stats.sem(returns)
    )


@pytest.mark.parametrize(("horizon", "size"), [(4, 8), (5, 16), (12, 16), (40, 64)])
def test_an_observation_is_two_noisy_one_hots_mixed(horizon, size):
    plain = unmixed(LockSettings(horizon=horizon).build(), step=2, state=RISKY)
    used = plain[:, : horizon + 4]
    means = used.mean(axis=0).round()

    assert plain.shape[1] == size
    assert np.abs(plain[:, horizon + 4 :]).max(initial=0) < 1e-5
    assert sorted(means) == [0] * (horizon + 2) + [1, 1]
    assert stats.kstest((used - means).ravel(), stats.norm(0, 0.1).cdf).pvalue > 1e-3
    assert np.abs(np.corrcoef(used.T) - np.eye(horizon + 4)).max() < 0.08


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_state_keeps_its_code_unless_codes_are_shuffled(shuffle):
    task = LockSettings(shuffle_codes=shuffle).build()

    codes = [hot_entries(task, step, SAFE) - hot_entries(task, step, DEAD) for step in range(11)]
    assert all(len(code) == 1 for code in codes)
    assert len(set().union(*codes)) == (3 if shuffle else 1)


def test_distractors_are_fair_coins():
    means = unmixed(LockSettings(distractors=7).build(), 0, SAFE).mean(axis=0)

    assert np.sum(np.abs(means - 0.5) < 0.05) == 7


def test_each_start_has_its_own_combination():
    simulator = LockSettings(starts=3).build().task_spec.simulator
    plan = robust_policy(simulator, 0.1)

    assert len({tuple(plan[:, start]) for start in simulator.starts}) == 3


def test_a_randomised_lock_keeps_the_simulator_alone():
    task = LockSettings().build()
    other = task.randomised(np.random.default_rng(0))

    assert np.array_equal(other.task_spec.simulator.successors, task.task_spec.simulator.successors)
    assert not np.array_equal(other.truth.slips, task.truth.slips)
    assert hot_entries(other, 0, SAFE) != hot_entries(task, 0, SAFE)


def test_the_instance_follows_the_seed_unless_it_is_set():
    assert LockSettings().seeded(7).instance == 7
    assert LockSettings(instance=0).seeded(7).instance == 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("options", [{}, {"starts": 3, "distractors": 20, "shuffle_codes": True}])
def test_the_lock_passes_check_env(options):
    check_env(gymnasium.make(LOCK, horizon=6, instance=3, **options).unwrapped)


def test_with_no_slips_the_gymnasium_lock_pays_ten_for_the_combination():
    env = gymnasium.make(LOCK, horizon=6, eta=0)
    plan, (_, info), steps = robust_policy(env.unwrapped.simulator, 0), env.reset(seed=0), []
    for actions in plan:
        _, reward, terminated, truncated, info = env.step(actions[info["state"]])
        steps.append((reward, terminated, truncated))

    assert steps == [(0, False, False)] * 5 + [(10, True, False)]
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"eta": 0.6}, "0 to 0.5, got 0.6"), ({"horizn": 3}, "horizon"), ({"horizon": 0}, "horizon")],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        gymnasium.make(LOCK, **options)


@pytest.mark.parametrize("action", [-1, 10, 0.5])
def test_an_action_outside_the_space_is_refused(action):
    env = gymnasium.make(LOCK).unwrapped
    env.reset(seed=0)

    with pytest.raises(InputError, match="0 to 9"):
        env.step(action)
