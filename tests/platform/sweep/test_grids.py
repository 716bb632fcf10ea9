"""Grids, the bundled specs, and selection. None of it needs Ray."""

import itertools
from pathlib import Path

import pytest

from blockrl import InputError
from blockrl.algorithms.core.plain import PlainRun
from blockrl.platform.spec.grid import expand
from blockrl.platform.spec.keys import flatten
from blockrl.platform.spec.raw import bundled_specs, spec_from_file
from blockrl.platform.spec.syntax import write_yaml
from blockrl.platform.sweep.plan import plan_sweep
from blockrl.platform.sweep.selection import Outcome, select

LOCK = {"env.horizon": [5, 10, 15, 20, 25, 40], "seed": range(5)}
TASKS = {"env.name": ["reach", "door", "push", "pickup"]}
TUNING = {**TASKS, "seed": [100, 101, 102]}
PAPERS = {
    "tasid_lock": {**LOCK, "algo.n_d": [1000, 2500, 10000]},
    "ppo_rnd_lock": {
        **LOCK,
        "algo.entropy": [0, 0.01, 0.001],
        "algo.bonus": [0, 100, 500, 1000, 10000],
    },
    "ppo_dr_lock": {
        **LOCK,
        "algo.epopt": [0.1, 0.2, 0.5, 1],
        "algo.pretraining_episodes": [500000],
    },
    "tasid_lava_eta": {"env.eta": [0.1, 0.2, 0.3, 0.4, 0.5], "seed": range(5)},
    "tasid_lava_height": {"env.height": [10, 20, 40, 60, 80, 100], "seed": range(5)},
    "pasf_mmd": {
        **TUNING,
        "env.scene": ["paper"],
        "algo.alpha_mmd": [0, 100, 200, 1000],
        "algo.alpha_diff": [0, 0.04, 0.1, 1],
    },
    "skewfit_grid": {
        **TUNING,
        "algo.latent_size": [8, 15, 20, 25],
        "algo.beta": [15, 20, 40],
        "algo.vae_schedule": [1, 2],
        "algo.sac_updates": [1200, 2000],
    },
    "rad_augmentations": {
        **TUNING,
        "algo.augmentation": ["crop", "cutout-color", "color-jitter", "grayscale"],
    },
    "misa_grid": {**TUNING, "algo.lr": [1e-3, 1e-5], "algo.reward_weight": [0.5, 1, 2]},
    "dbc_grid": {**TUNING, "algo.lr": [1e-3, 1e-4], "algo.bisimulation_weight": [0.25, 0.5, 1]},
}


def resolved(name, keys, overrides=None):
    specs = plan_sweep(spec_from_file(name, overrides or {})).specs
    return sorted(tuple(flatten(spec.dump())[key] for key in keys) for spec in specs)


@pytest.mark.parametrize("name", PAPERS)
def test_a_bundled_spec_is_its_papers_grid(name):
    grid = {**PAPERS[name], "preset": ["paper"]}

    assert resolved(name, grid) == sorted(itertools.product(*grid.values()))


def test_the_main_comparison_has_every_method_and_the_reference():
    methods = [(name, "train") for name in ("pasf", "skewfit", "skewfit-rad", "misa", "dbc")]
    cells = itertools.product([*methods, ("skewfit", "test")], TASKS["env.name"], range(7))

    found = resolved("pasf_main", ["algo.name", "algo.train_on", "env.name", "seed"])

    assert found == sorted((*method, task, seed) for method, task, seed in cells)


@pytest.mark.parametrize("name", ["pasf_main", "pasf_ablations"])
@pytest.mark.parametrize("given", [{}, {"env.scene": None}])
def test_the_comparisons_are_in_the_papers_scenes_unless_told_otherwise(name, given):
    scenes = resolved(name, ["env.scene"], given | {"seed": 0})

    assert set(scenes) == {(given.get("env.scene", "paper"),)}


def test_the_ablations_start_from_each_tasks_own_coefficients():
    chosen = {"reach": (1000, 0.1), "door": (1000, 1), "push": (200, 0.04), "pickup": (100, 0.04)}
    expected = [
        (task, *case) for task, (mmd, d) in chosen.items() for case in ((mmd, d), (mmd, 0), (0, 0))
    ]

    found = resolved("pasf_ablations", ["env.name", "algo.alpha_mmd", "algo.alpha_diff"])

    assert found == sorted(expected * 7)


@pytest.mark.parametrize("name", bundled_specs())
def test_a_bundled_spec_trains_at_smoke(name):
    first = plan_sweep(spec_from_file(name, {"preset": "smoke", "seed": 0})).specs[0]
    run = PlainRun(first.problem)

    assert run.step()["iteration"] == 1


def test_cases_keep_a_tasks_values_together_and_an_override_picks_them():
    cases = [{"env": {"name": "reach"}, "algo.beta": [1, 2]}, {"env.name": "door", "algo.beta": 3}]
    grid = {"seed": [0, 1], "cases": cases}

    def trials(overrides):
        return [(p["env.name"], p["algo.beta"], p["seed"]) for p in expand(grid, overrides)[0]]

    assert trials({"seed": 5}) == [("reach", 1, 5), ("reach", 2, 5), ("door", 3, 5)]
    assert trials({"env.name": "door"}) == [("door", 3, 0), ("door", 3, 1)]
    assert trials({"algo.beta": 9, "seed": [4]}) == [("reach", 9, 4), ("door", 9, 4)]
    assert trials({"algo.beta": 1, "seed": 4}) == [("reach", 1, 4), ("door", 1, 4)]
    assert len(expand(cases, {})[0]) == 3


def test_a_huge_grid_is_refused_without_being_expanded():
    with pytest.raises(InputError, match=r"1,000,000,000,000 trials, past the limit of 100,000"):
        expand({key: list(range(1000)) for key in "abcd"}, {})


def test_one_bad_trial_refuses_the_sweep(cli):
    result = cli("sweep", "tasid_lock", "algo.n_d=[100, -1]")

    assert result.status == 2
    assert "algo.n_d" in result.err


def test_tuned_by_gives_each_task_the_earlier_choice():
    groups = [
        {"task": {"algo.name": "ppo-rnd", "env.horizon": h}, "best": {"algo.bonus": 7 * h}}
        for h in (5, 10)
    ]
    Path("best.yaml").write_text(write_yaml({"selection": {"groups": groups}}))
    overrides = {"sweep.tuned_by": ".", "env.horizon": [5, 10]}

    assert set(resolved("ppo_dr_lock", ["env.horizon", "algo.bonus"], overrides)) == {
        (5, 35),
        (10, 70),
    }
    with pytest.raises(InputError, match="made no choice"):
        resolved("ppo_dr_lock", [], {"sweep.tuned_by": "."})


def choose(scores_by_setting):
    (group,) = select(
        [
            Outcome("x", {"algo.setting": setting, "seed": seed}, score)
            for setting, scores in scores_by_setting.items()
            for seed, score in enumerate(scores)
        ]
    )
    return group["best"]["algo.setting"], group["value"]


def test_the_lock_goes_by_the_median_with_unsolved_seeds_infinite():
    def solving(*episodes):
        return [
            {"episodes_to_solve": count, "episodes_to_half": 1, "return": 0} for count in episodes
        ]

    scores = {"lucky": solving(1, None, None), "steady": solving(50, 60, None)}

    assert choose(scores | {"crashed": [*solving(2), {}, {}]}) == ("steady", 60)


def test_baselines_go_by_the_weaker_threshold_and_ties_by_training_return():
    def score(solve, half, mean):
        return [
            {"episodes_to_solve": solve, "episodes_to_half": half, "mean_training_return": mean}
        ]

    assert choose({"a": score(10, 9, 5), "b": score(None, 3, 1), "c": score(None, 3, 2)}) == (
        "c",
        3,
    )


def test_goal_tasks_go_by_validation_and_never_by_test():
    def score(validation, test):
        return [{"train": test, "validation": validation, "test": test, "do_nothing": 1}]

    assert choose({"a": score(0.2, 0.01), "b": score(0.1, 0.9)}) == ("b", 0.1)


def test_each_task_gets_its_own_choice():
    outcomes = [
        Outcome("x", {"env.horizon": h, "algo.n": n}, {"return": -abs(h - n)})
        for h, n in itertools.product((5, 10), repeat=2)
    ]

    assert [group["best"] for group in select(outcomes)] == [{"algo.n": 5}, {"algo.n": 10}]


def test_a_best_return_of_zero_has_no_sign():
    (group,) = select([Outcome("ppo", {}, {"return": 0.0})])

    assert str(group["value"]) == "0.0"
