"""From runs to a paper: data frames, comparisons across tasks, and honest figures."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import blockrl
from blockrl.platform.report import write_report
from blockrl.platform.report.data.estimates import stratified_improvement, stratified_iqm
from tests.report.reading import blocks, drawn
from tests.report.synthetic import PAPERS_SCENE, goal_score, rising_to, write_run

TESTS = {"pasf": (0.07, 0.035, 0.105), "skewfit": (0.14, 0.105, 0.07)}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    top = tmp_path_factory.mktemp("runs")
    for env in ("reach", "push"):
        for algo, tests in TESTS.items():
            for seed, test in enumerate(tests):
                score = goal_score(0.06, test) | {"domains": {"train/0": 0.05, "test/0": 2 * test}}
                rows = [r | {"loss/vae": seed + 1 / r["iteration"]} for r in rising_to(score)]
                write_run(
                    top / f"{env}-{algo}-{seed}",
                    algo,
                    env,
                    PAPERS_SCENE | {"seed": seed},
                    score=score,
                    rows=rows,
                )
    return top


def test_runs_load_as_one_frame_and_their_curves_as_another(runs):
    frame, curves = blockrl.load_runs(runs), blockrl.load_runs([runs / "push-pasf-1"], curves=True)

    means = frame.groupby(["env.name", "algo.name"])["score.test"].mean()
    assert len(frame) == 12 and means["push", "skewfit"] == pytest.approx(0.105)
    assert curves["loss/vae"].tolist() == pytest.approx([2, 1.5, 4 / 3, 1.25])
    assert set(curves["seed"]) == {1}
    run = blockrl.load_run(curves["run"][0])
    assert run.summary["score"]["test"] == 0.035 and len(run.progress) == 4
    with pytest.raises(blockrl.InputError, match="use load_runs"):
        blockrl.load_run(runs)


def test_the_iqm_is_the_trimmed_mean_and_its_interval_keeps_to_each_task():
    tasks = np.random.default_rng(0).normal(size=(4, 5))

    assert stratified_iqm(tasks).value == pytest.approx(stats.trim_mean(tasks.ravel(), 0.25))
    assert stratified_iqm(tasks).low < stratified_iqm(tasks).value < stratified_iqm(tasks).high
    apart = stratified_iqm([[0] * 9, [1]])
    assert (apart.low, apart.value, apart.high) == pytest.approx((0.5, 0.5, 0.5))


def test_the_probability_of_improvement_is_a_mean_over_tasks():
    found = stratified_improvement([[2, 3], [1, 1]], [[0, 1], [1, 5, 6]])

    assert found.value == pytest.approx((1 + 1 / 6) / 2)


def test_methods_are_compared_across_tasks(runs):
    found = blocks(runs)

    rows = found["Goal tasks, interquartile mean by method"].rows
    assert {row["Method"]: row["IQM"].value for row in rows} == pytest.approx(
        {"PA-SF": 0.5, "Skew-Fit": 0.25}
    )
    (row,) = found["Goal tasks, probability of improvement across tasks"].rows
    assert (row["A"], row["Tasks"], row["P(A beats B)"].value) == ("PA-SF", 2, pytest.approx(7 / 9))


def test_each_domain_and_each_loss_is_shown(runs):
    found = blocks(runs / "reach-pasf-0", runs / "reach-pasf-1")

    rows = found["Reach, each domain's distance"].rows
    assert [(row["Domain"], row["PA-SF"].value) for row in rows] == [
        ("train/0", 0.05),
        ("test/0", pytest.approx(0.105)),
    ]
    (axes,) = drawn(found["Reach, PA-SF, losses"]).axes
    assert axes.get_title() == "vae" and axes.lines[0].get_ydata()[0] == 1.5


def test_an_interval_that_runs_off_its_axis_is_marked(runs):
    def marks(*seeds):
        chart = blocks(*(runs / f"reach-pasf-{seed}" for seed in seeds))["Reach, final distance"]
        panels = drawn(chart).axes
        return [[line.get_marker() for line in a.lines if line.get_gid()] for a in panels[:3]]

    assert marks(1, 2) == [[], [], ["<", ">"]]
    assert marks(0) == [[], [], []]


def test_a_smoke_run_is_marked_and_never_stands_beside_a_paper(runs, tmp_path):
    write_run(
        tmp_path / "a",
        "pasf",
        "reach",
        PAPERS_SCENE | {"preset": "smoke"},
        score=goal_score(0.01, 0.01),
    )

    write_report([tmp_path / "a"], tmp_path / "report.html")

    page = (tmp_path / "report.html").read_text()
    assert "PA-SF [smoke, untrained]" in page and "1 of these is a smoke run" in page
    assert "published by" not in page
    mixed = blocks(runs, tmp_path / "a")
    assert not any("smoke" in row["Method"] for row in mixed["Reach, beside the paper"].rows)


def test_methods_are_renamed_papers_left_out_and_curves_written(runs, tmp_path):
    some = [runs / "reach-pasf-0", runs / "reach-pasf-1"]

    write_report(some, tmp_path / "r.html", names={"pasf": "Ours <b>"}, published=False)

    page, files = (tmp_path / "r.html").read_text(), tmp_path / "r-files"
    assert "Ours &lt;b&gt;" in page and "PA-SF" not in page and "published" not in page
    assert (files / "reach-final-distance.svg").read_bytes().count(b"<svg") == 1
    curves = pd.read_csv(files / "reach-learning-curves.csv").query("Curve == 'score/test'")
    assert curves["Mean"].iloc[-1] == pytest.approx(0.0525) and set(curves["Method"]) == {
        "Ours <b>"
    }
    with pytest.raises(blockrl.InputError, match="no 'psaf', but pasf"):
        write_report(some, tmp_path / "r.html", names={"psaf": "Ours"})
