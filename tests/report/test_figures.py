"""Each figure and table holds the numbers that went in."""

import math

import numpy as np
import pytest

from tests.report.reading import blocks, drawn, legend
from tests.report.synthetic import (
    PAPERS_SCENE,
    discrete_score,
    goal_score,
    rising_to,
    write_run,
    write_sweep,
)


def marked_lines(axes):
    return [line for line in axes.lines if line.get_marker() == "o"]


@pytest.fixture(scope="module")
def lock(tmp_path_factory):
    """n_d = 100 is cheaper and solves horizon 5 only. Seed 2 never solves."""

    def outcome(settings):
        n_d, horizon, seed = (settings[key] for key in ("algo.n_d", "env.horizon", "seed"))
        solved = seed < 2 and horizon <= n_d / 20
        return {"score": discrete_score(9.0 - seed, n_d * horizon + seed if solved else None)}

    folder = tmp_path_factory.mktemp("lock")
    grid = {"algo.n_d": [100, 200], "env.horizon": [5, 10, 40], "seed": [0, 1, 2]}
    write_sweep(folder, "tasid", "lock", grid, outcome)
    return blocks(folder)


@pytest.fixture(scope="module")
def reach(tmp_path_factory):
    """β = 1 is best on the validation domains, and worst on the test domains."""

    def pasf(settings):
        beta, seed = settings["algo.beta"], settings["seed"]
        return {"score": goal_score(0.05 * beta, 0.12 - 0.02 * beta + 0.01 * seed)}

    def skewfit(settings):
        return {"score": goal_score(0.2, [0.115, 0.2, 0.3][settings["seed"]])}

    folder = tmp_path_factory.mktemp("reach")
    betas = PAPERS_SCENE | {"algo.beta": [1, 2], "seed": [0, 1, 2, 3]}
    write_sweep(folder / "a", "pasf", "reach", betas, pasf)
    write_sweep(folder / "b", "skewfit", "reach", PAPERS_SCENE | {"seed": [0, 1, 2]}, skewfit)
    return blocks(folder)


def test_episodes_to_solve_are_medians_of_the_best_setting_with_unsolved_seeds_infinite(lock):
    ours, theirs, *_ = lock["Combination lock, episodes to solve by horizon"].rows

    assert (ours["Source"], ours["Seeds"]) == ("measured here", 3)
    assert [ours[f"H={h}"] for h in (5, 10, 15, 40)] == [501, 2001, None, math.inf]
    assert (theirs["Source"], theirs["H=40"]) == ("published by Liu et al., 2022", 156_000)


def test_the_horizon_figure_keeps_the_papers_figures_apart_and_explains_tasids(lock):
    figure = drawn(lock["Combination lock, episodes to solve"])
    ours, theirs = figure.axes

    (line,) = marked_lines(ours)
    assert line.get_xydata().tolist() == [[5, 501], [10, 2001], [40, ours.get_yticks()[-1]]]
    assert ours.get_yticklabels()[-1].get_text() == "∞"
    assert (theirs.get_title(), len(marked_lines(theirs))) == ("published by Liu et al., 2022", 5)
    assert legend(figure)[:2] == ["TASID (n=3)", "TASID, published (n=5)"]
    assert "all its episodes, or ∞" in figure.legends[0].get_title().get_text()


def test_the_heat_map_puts_each_setting_in_its_cell(lock):
    axes = drawn(lock["Combination lock, tasid by algo.n_d and env.horizon"]).axes[0]
    rows = [label.get_text() for label in axes.get_yticklabels()]
    columns = [label.get_text() for label in axes.get_xticklabels()]

    cells = {}
    for text in axes.texts:
        across, down = map(round, text.get_position())
        cells.setdefault((rows[down], columns[across]), []).append(text.get_text())

    assert cells["100", "5"] == ["501", "n=3"]
    assert cells["100", "10"] == ["∞", "n=3"]
    assert cells["200", "10"] == ["2k", "n=3"]
    assert len(cells) == 6


def test_a_three_way_grid_gets_a_heat_map_for_each_task(tmp_path):
    grid = {"algo.entropy": [0, 0.01], "algo.bonus": [0, 100], "env.horizon": [5, 10]}
    write_sweep(tmp_path, "ppo-rnd", "lock", grid, lambda _: {})

    assert [title for title in blocks(tmp_path) if "ppo-rnd by" in title] == [
        f"Combination lock, horizon={h}, ppo-rnd by algo.entropy and algo.bonus" for h in (5, 10)
    ]


@pytest.mark.parametrize(
    ("algo", "env", "settings"),
    [
        ("tasid", "lock", {"env.eta": 0.3}),
        ("tasid", "lock", {"env.distractors": 4}),
        ("pasf", "reach", {}),
        ("pasf", "reach", PAPERS_SCENE | {"env.horizon": 10}),
        ("pasf", "reach", PAPERS_SCENE | {"env.domains.test": ["train/0"]}),
    ],
)
def test_published_figures_never_stand_beside_a_changed_task(tmp_path, algo, env, settings):
    score = goal_score(0.1, 0.1) if algo == "pasf" else None
    write_run(tmp_path / "run", algo, env, settings, score=score)

    tables = [block for block in blocks(tmp_path).values() if block.kind == "table"]

    assert tables
    assert not [table.title for table in tables if "Source" in table.columns]


@pytest.mark.parametrize(("key", "values"), [("eta", [0.3, 0.1]), ("height", [30, 10])])
def test_return_is_drawn_against_eta_and_height(tmp_path, key, values):
    def outcome(settings):
        return {"score": discrete_score(settings[f"env.{key}"] + settings["seed"])}

    write_sweep(tmp_path, "tasid", "lava", {f"env.{key}": values, "seed": [0, 1]}, outcome)

    axes = drawn(blocks(tmp_path)[f"Lava crossing, return against {key}"]).axes[0]

    line, _, (bars,) = axes.containers[0]
    np.testing.assert_allclose(line.get_xydata(), [(x, x + 0.5) for x in sorted(values)])
    # Two seeds that are 1 apart: s/√n = 0.5, and t(0.975, 1) = 12.706.
    assert np.ptp(bars.get_segments()[0][:, 1]) == pytest.approx(12.706, abs=1e-3)


def test_a_curve_is_the_mean_of_finished_seeds_inside_its_interval(tmp_path):
    for seed in range(3):
        write_run(tmp_path / str(seed), settings={"seed": seed}, score=discrete_score(7.0 + seed))
    early = rising_to(discrete_score(-99.0), points=1, episodes=1000)
    write_run(tmp_path / "failed", settings={"seed": 3}, rows=early, status="failed")
    write_run(tmp_path / "running", "ppo", rows=early, status="running")

    figure = drawn(blocks(tmp_path)["Combination lock, learning curves"])

    axes = figure.axes[0]
    assert legend(figure) == ["TASID (n=3)", "PPO (n=1, unfinished)", "robust policy"]
    assert axes.lines[0].get_xydata()[[0, -1]].tolist() == [[1000, 8 * 7 / 16], [4000, 8]]
    band = axes.collections[0].get_paths()[0].vertices
    assert band[:, 1].max() == pytest.approx(8 + 4.303 / math.sqrt(3), abs=1e-3)


def test_the_results_name_each_scene_and_count_the_seeds_that_learned_nothing(tmp_path):
    for seed, scene in enumerate([{}, {}, PAPERS_SCENE]):
        settings = scene | {"seed": seed}
        run = write_run(tmp_path / str(seed), "pasf", "reach", settings, score=goal_score(0.1, 0.1))
        run.update_summary("finished", score=goal_score(0.1, 0.1), learned=seed > 0)

    rows = blocks(tmp_path)["Reach, results"].rows

    found = {row["Task"]: row["Learned nothing"] for row in rows}
    assert found == {"scene=default": "1 of 2", "scene=paper": ""}


def test_goal_settings_are_chosen_on_validation_domains(reach):
    rows = reach["Reach, results"].rows

    assert [(row["Setting"], row["Best"]) for row in rows[:2]] == [
        ("beta=1", "yes"),
        ("beta=2", ""),
    ]
    assert rows[0]["Test IQM"].value == pytest.approx(0.115)
    assert rows[2]["Test IQM"] is None


def test_final_distance_goes_by_method_and_split_with_do_nothing(reach):
    train, validation, test, theirs = drawn(reach["Reach, final distance"]).axes

    def bars(axes):
        return [bar.get_width() for bar in axes.patches]

    assert [label.get_text() for label in train.get_yticklabels()[:2]] == [
        "PA-SF (n=4)",
        "Skew-Fit (n=3)",
    ]
    assert bars(validation) == pytest.approx([0.05, 0.2])
    assert bars(test) == pytest.approx([0.115, 0.205])
    assert [0.14, 0.14] in [pytest.approx(line.get_xdata()) for line in test.lines]
    assert bars(theirs)[:2] == [0.078, 0.112]
    assert "published" in theirs.get_title()


def test_the_lower_distance_is_the_improvement(reach):
    (row,) = reach["Reach, probability of improvement"].rows

    # PA-SF's 0.10, 0.11, 0.12 and 0.13 lose only to Skew-Fit's 0.115, and only the last two.
    assert (row["A"], row["B"]) == ("PA-SF, beta=1", "Skew-Fit")
    assert row["P(A beats B)"] == pytest.approx(10 / 12)


def test_the_latent_error_rate_has_a_panel_for_each_split(reach):
    panels = drawn(reach["Reach, latent error rate"]).axes

    assert [axes.lines[0].get_ydata()[-1] for axes in panels] == pytest.approx([0.1, 0.3, 0.4])


def test_curves_stand_beside_the_do_nothing_of_their_own_episodes(reach):
    axes = drawn(reach["Reach, learning curves"]).axes[0]

    assert axes.lines[-1].get_ydata() == pytest.approx([0.13, 0.13])  # The final score's is 0.14.
