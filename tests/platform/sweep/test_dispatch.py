"""A sweep's stacks, shares of a GPU and costs."""

from types import SimpleNamespace

import pytest

from blockrl import InputError
from blockrl.platform.checks.costs import Costs
from blockrl.platform.cluster.allocation import allocate
from blockrl.platform.spec.raw import spec_from_names
from blockrl.platform.spec.resolve import resolve
from blockrl.platform.spec.sections import Resources, Sweeping
from blockrl.platform.sweep import sizing
from blockrl.platform.sweep.dispatch import TrialConfig, TrialQueue
from blockrl.platform.sweep.sizing import Machines, Sizer

BOX, GB, COSTS = {"CPU": 64, "GPU": 1}, 10**9, Costs()


def sizer(count, nodes=(BOX,), card=80 * GB, **sweeping):
    return Sizer(["task"] * count, Sweeping(**sweeping), Machines(list(nodes), card), COSTS)


def spec_of(algo, env, **overrides):
    return resolve(spec_from_names(algo, env, {"preset": "paper", **overrides}))


@pytest.mark.parametrize(
    ("trials", "cores", "cards", "card", "share"),
    [
        (100, 64, 1, 80, 1 / 16),
        (100, 64, 1, 8, 1 / 2),  # By memory: Pickup's buffers and the rest take 2.6 GB.
        (100, 16, 8, 80, 1 / 2),
        (4, 64, 4, 80, 1),
    ],
)
def test_goal_trials_share_the_cards_as_far_as_cores_and_memory_allow(
    trials, cores, cards, card, share
):
    fitted = sizer(trials, [{"CPU": cores, "GPU": cards}], card * GB)

    assert fitted.size(spec_of("pasf", "pickup"), "task").gpu == share


@pytest.mark.parametrize(
    ("trials", "options", "stack", "on_gpu"),
    [
        (64, {}, 1, False),
        (640, {}, 10, False),
        (6400, {}, 64, True),
        (640, {"scheduler": "asha"}, 1, False),
        (640, {"max_concurrent": 3}, 1, False),
        (640, {"stack": 2}, 2, False),
    ],
)
def test_small_networks_are_stacked_once_every_core_has_work(trials, options, stack, on_gpu):
    size = sizer(trials, **options).size(spec_of("ppo", "lock"), "task")

    assert (size.stack, bool(size.gpu)) == (stack, on_gpu)


def test_a_trial_that_has_started_keeps_its_kind_of_device():
    assert sizer(1).size(spec_of("ppo", "lock"), "task", had_gpu=True).gpu == 1
    assert sizer(1).size(spec_of("pasf", "reach"), "task", had_gpu=False).gpu == 0


def test_what_cannot_fit_is_refused_with_both_sizes(tmp_path, monkeypatch):
    large = spec_of("pasf", "pickup", **{"env.size": 128})
    monkeypatch.setattr(sizing.shutil, "disk_usage", lambda _: SimpleNamespace(free=20 * GB))

    with pytest.raises(InputError, match=r"12\.\d GB of a GPU's memory.* card of 8\.0 GB"):
        sizer(1, card=8 * GB).size(large, "task")
    with pytest.raises(InputError, match=r"8\.\d GB of memory.* has 4\.0 GB"):
        sizer(1, [{"CPU": 8, "memory": 4 * GB}]).size(large, "task")
    with pytest.raises(InputError, match=r"checkpoints need about 3\d\.\d GB.* 20\.0 GB free"):
        sizing.require_disk([large] * 2, tmp_path, COSTS)


def test_memory_limits_how_many_run_at_once():
    fitted = sizer(20, [{"CPU": 8, "memory": 7 * GB}] * 2)

    assert fitted.most_at_once([fitted.size(spec_of("pasf", "pickup"), "task")]) == 6
    assert fitted.most_at_once([fitted.size(spec_of("ppo", "lock"), "task")]) == 14


def test_a_dry_run_fits_a_screen_and_ends_with_the_cost(cli, tmp_path):
    axes = [f"seed={list(range(40))}", "env.horizon=[3,4]", "algo.lr=[0.001,0.01]"]

    result = cli("sweep", "ppo", "lock", "preset=smoke", *axes, "--dry-run")
    elsewhere = cli("sweep", "ppo", "lock", "resources.custom_per_learner.tpu=1", "--dry-run")

    lines = result.out.splitlines()
    assert result.status == 0 and len(lines) < 20 and "160 trials" in lines
    ending = [line.split()[0] for line in lines[-5:]]
    assert ending == ["core-hours", "GPU-hours", "memory", "disk", "time"]
    assert "core-hours" in elsewhere.out and "would be refused" in elsewhere.out
    assert not list(tmp_path.iterdir())


def test_a_stack_holds_trials_of_one_task_and_reserves_for_one():
    allocation = allocate(Resources(gpus_per_learner=0.5), [BOX], trial=True, gpu=False)
    tasks = zip("abaaabac", [3] * 6 + [1, 3], strict=True)
    configs = [TrialConfig(str(n), None, allocation, t, stack=s) for n, (t, s) in enumerate(tasks)]
    sweep = TrialQueue(configs, lambda: BOX, False)

    stacks = [sweep.take(str(key)) for key in range(5)]

    assert ["".join(m.name for m in s.members) for s in stacks] == ["023", "15", "4", "6", "7"]
    assert stacks[0].allocation == allocation and sweep.take("5") is None
