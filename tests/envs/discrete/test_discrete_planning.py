import itertools

import numpy as np
import pytest

from blockrl.envs.discrete.contract import Simulator, Truth
from blockrl.envs.discrete.planning import (
    reference_values,
    robust_policy,
    robust_q,
    robust_value,
    target_return,
)


def simulator_of(successors, rewards, starts=(0,)):
    successors, rewards = np.array(successors), np.array(rewards, dtype=float)
    states = successors.shape[1]
    labels = tuple(map(str, range(states)))
    return Simulator(successors, rewards, starts, np.zeros(states, dtype=bool), labels)


def random_simulator(rng, shape, starts=(0,)):
    return simulator_of(rng.integers(shape[1], size=shape), rng.normal(size=shape), starts)


def random_truth(rng, shape, starts=(0,)):
    slips = rng.dirichlet(np.ones(shape[2]), shape[:2])
    return Truth(random_simulator(rng, shape, starts), 0.3, rng.uniform(0, 0.3, shape[:2]), slips)


def paths(simulator):
    """Every sequence of carried-out actions from the starts: its steps, and its return."""
    for start in simulator.starts:
        for actions in itertools.product(range(simulator.actions), repeat=simulator.horizon):
            state, steps = start, []
            for step, action in enumerate(actions):
                steps.append((step, state, action))
                state = simulator.successors[step, state, action]
            yield steps, sum(simulator.rewards[entry] for entry in steps) / len(simulator.starts)


def enumerated_return(truth, asked):
    """`asked[h, s, a]` is the chance of asking for a."""
    chance = truth.slip_chance[..., None]
    carried_out = (1 - chance) * asked + chance * truth.slips
    return sum(
        np.prod([carried_out[entry] for entry in steps]) * total
        for steps, total in paths(truth.simulator)
    )


@pytest.mark.parametrize("shape", [(3, 2, 2), (2, 3, 3), (3, 3, 2)])
@pytest.mark.parametrize("eta", [0.0, 0.1, 0.5])
@pytest.mark.parametrize("seed", range(2))
def test_robust_value_is_the_best_policy_against_its_worst_adversary(shape, eta, seed):
    simulator = random_simulator(np.random.default_rng(seed), shape)
    horizon, states, actions = shape
    # A policy and an adversary each name one action for every step and state.
    tables = np.array(list(itertools.product(range(actions), repeat=horizon * states)))
    tables = tables.reshape(-1, horizon, states)
    returns = np.zeros((len(tables), len(tables)))
    for steps, total in paths(simulator):
        chance = 1.0
        for step, state, action in steps:
            names = tables[:, step, state] == action
            chance = chance * ((1 - eta) * names[:, None] + eta * names[None, :])
        returns += chance * total
    guaranteed = returns.min(axis=1)

    assert robust_value(simulator, eta) == pytest.approx(guaranteed.max())
    [ours] = np.flatnonzero((tables == robust_policy(simulator, eta)).all(axis=(1, 2)))
    assert guaranteed[ours] == pytest.approx(guaranteed.max())


def test_without_slips_the_plan_earns_the_best_path():
    simulator = random_simulator(np.random.default_rng(0), (5, 6, 3))

    best = max(total for _, total in paths(simulator))
    assert robust_q(simulator, 0.0)[0, 0].max() == pytest.approx(best)


def test_exact_values_equal_a_sum_over_all_paths():
    truth = random_truth(np.random.default_rng(1), (4, 4, 3), starts=(0, 2))
    one_hot, exact = np.eye(3), reference_values(truth)

    robust, nominal = (robust_policy(truth.simulator, eta) for eta in (0.3, 0.0))
    assert exact.robust == pytest.approx(enumerated_return(truth, one_hot[robust]))
    assert exact.nominal == pytest.approx(enumerated_return(truth, one_hot[nominal]))
    assert exact.random == pytest.approx(enumerated_return(truth, np.full((4, 4, 3), 1 / 3)))


def test_any_policy_earns_the_robust_return_plus_its_summed_advantages():
    rng = np.random.default_rng(2)
    truth = random_truth(rng, (4, 4, 3))
    policy, exact = rng.integers(3, size=(4, 4)), reference_values(truth)
    paid = np.take_along_axis(exact.advantages, policy[..., None], axis=-1).repeat(3, axis=-1)
    paying = simulator_of(truth.simulator.successors, paid)

    summed = enumerated_return(
        Truth(paying, 0.3, truth.slip_chance, truth.slips), np.eye(3)[policy]
    )
    assert exact.robust + summed == pytest.approx(target_return(truth, policy))


def test_a_state_is_settled_only_if_it_is_never_left_again():
    stay, leave = [[0, 0], [1, 1]], [[0, 1], [1, 1]]
    simulator = simulator_of([stay, leave, stay], np.zeros((3, 2, 2)))

    assert simulator.settled().tolist() == [[False, True], [False, True], [True, True]]
    assert simulator.reachable()[:, 1].tolist() == [False, False, True, True]
