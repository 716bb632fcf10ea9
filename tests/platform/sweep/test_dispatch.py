"""Which of a sweep's trials get a share of a GPU."""

import pytest

from blockrl.platform.cluster.allocation import allocate, total
from blockrl.platform.spec.sections import Resources
from blockrl.platform.sweep.dispatch import TrialConfig, TrialQueue
from tests.runs import small_spec

BOX = {"CPU": 64, "GPU": 1}


def queue(
    algo,
    asked=None,
):
    gains = small_spec(algo).problem.algo.gains_from_gpu
    allocation = allocate(Resources(gpus_per_learner=asked), [BOX], trial=True, gpu=gains)
    return TrialQueue(
        [TrialConfig(str(n), None, allocation, "") for n in range(100)], lambda: BOX, False
    )


def take(queue, keys):
    trial_configs = [queue.take(str(key)) for key in keys]
    return total([bundle for t in trial_configs if t for bundle in t.allocation.bundles()])


def test_a_trials_device_does_not_depend_on_which_others_are_running():
    assert take(queue("pasf"), range(100)) == {"CPU": 100, "GPU": 25}


@pytest.mark.parametrize("algo", ["ppo", "tasid"])
def test_small_networks_leave_the_gpu_to_others(algo):
    assert take(queue(algo), range(64)) == {"CPU": 64}


def test_a_trial_that_asked_for_a_gpu_waits_for_it():
    assert take(queue("ppo", asked=0.5), range(8)) == {"CPU": 8, "GPU": 4}


def test_a_stack_holds_trials_of_one_task_and_reserves_for_one():
    allocation = allocate(Resources(gpus_per_learner=0.5), [BOX], trial=True, gpu=False)
    tasks = zip("abaaabac", [3] * 6 + [1, 3], strict=True)
    configs = [TrialConfig(str(n), None, allocation, t, stack=s) for n, (t, s) in enumerate(tasks)]
    sweep = TrialQueue(configs, lambda: BOX, False)

    stacks = [sweep.take(str(key)) for key in range(5)]

    assert ["".join(m.name for m in s.members) for s in stacks] == ["023", "15", "4", "6", "7"]
    assert stacks[0].allocation == allocation and sweep.take("5") is None
