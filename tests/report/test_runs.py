"""Finding runs, surviving damaged ones, and averaging only those that are alike."""

import json
import os
import shutil

import pytest

from blockrl.envs.common.errors import InputError
from blockrl.platform.report import write_report
from blockrl.platform.report.data.discovery import read_records
from blockrl.platform.report.data.grouping import group_runs
from tests.report.reading import blocks
from tests.report.synthetic import (
    add_diagnostics,
    discrete_score,
    goal_score,
    write_run,
    write_sweep,
)


def groups_in(folder):
    return group_runs(read_records([folder]))


def seeds_by_name(folder):
    return {(g.task, g.label): [run.seed for run in g.runs] for g in groups_in(folder)}


def problems(folder):
    return {row["Run"]: row for row in blocks(folder)["Unfinished runs and warnings"].rows}


def edit_summary(folder, **values):
    path = folder.path / "summary.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), **values}))


def test_runs_and_sweeps_are_found_at_any_depth_and_once(tmp_path):
    write_run(tmp_path / "a" / "deep" / "run")
    write_sweep(tmp_path / "sweep", "tasid", "lock", {"seed": [1, 2]}, lambda _: {})
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    (tmp_path / "example").mkdir()
    (tmp_path / "example" / "spec.yaml").write_text("algo: tasid")

    records = read_records([tmp_path, tmp_path / "sweep" / "0_seed-1", tmp_path / "sweep"])

    assert [r.name for r in records] == ["a/deep/run", "sweep/0_seed-1", "sweep/1_seed-2"]


def test_bad_arguments_are_refused_and_nothing_is_written(tmp_path):
    run, empty = write_run(tmp_path / "run", rows=[], status="pending").path, tmp_path / "empty"
    empty.mkdir()
    (tmp_path / "file").touch()

    for paths, out, message in [
        ([run, empty], "r.html", "empty holds no run"),
        ([tmp_path / "absent"], "r.html", "There is no folder"),
        ([], "r.html", "Name a run"),
        ([run], "run/spec.yaml", "must name an HTML file"),
        ([run], "file/r.html", "Cannot write"),
    ]:
        with pytest.raises(InputError, match=message):
            write_report(paths, tmp_path / out)
    assert {path.name for path in tmp_path.iterdir()} == {"run", "empty", "file"}


def test_only_the_seed_and_the_machinery_may_differ_within_a_group(tmp_path):
    for index, settings in enumerate(
        [
            {"seed": 0},
            {"seed": 1, "resources.runners": 2, "checkpoint.keep": 5, "description": "again"},
            {"seed": 2, "algo.lr": 0.01},
            {"seed": 3, "stop.episodes": 100},
            {"seed": 4, "env.horizon": 5},
        ]
    ):
        write_run(tmp_path / str(index), settings=settings)

    assert seeds_by_name(tmp_path) == {
        ("horizon=10", "TASID, lr=0.005 stop.episodes=none"): [0, 1],
        ("horizon=10", "TASID, lr=0.01 stop.episodes=none"): [2],
        ("horizon=10", "TASID, lr=0.005 stop.episodes=100"): [3],
        ("horizon=5", "TASID"): [4],
    }


def test_a_fixed_instance_is_a_task_and_one_that_follows_the_seed_is_not(tmp_path):
    grid = {"env.instance": [0, 1], "seed": [0, 1]}
    write_sweep(tmp_path / "fixed", "tasid", "lock", grid, lambda _: {})
    fixed = {("instance=0", "TASID"): [0, 1], ("instance=1", "TASID"): [0, 1]}
    assert seeds_by_name(tmp_path) == fixed

    write_run(tmp_path / "follower", settings={"seed": 7})
    assert seeds_by_name(tmp_path) == {**fixed, ("instance=none", "TASID"): [0, 1, 7]}


def test_files_of_one_name_and_different_contents_make_different_tasks(tmp_path):
    picture = tmp_path / "wall.png"
    for seed, content in enumerate([b"red", b"red", b"blue"]):
        picture.write_bytes(content)
        settings = {"seed": seed, "env.domains.test": [{"background": str(picture)}]}
        write_run(tmp_path / str(seed), "pasf", "reach", settings, score=goal_score(0.1, 0.1))

    assert sorted(seeds_by_name(tmp_path).values()) == [[0, 1], [2]]


def test_a_copy_of_a_run_is_not_another_seed(tmp_path):
    write_run(tmp_path / "a-unfinished", status="interrupted")
    shutil.copytree(write_run(tmp_path / "b").path, tmp_path / "c")

    assert [group.seeds for group in groups_in(tmp_path)] == [1]
    assert problems(tmp_path)["c"]["Cause"] == "Not counted: b has the same settings and seed."


def test_variants_get_the_papers_names(tmp_path):
    score = goal_score(0.1, 0.1)
    write_run(tmp_path / "a", "ppo-rnd", "lock", {"algo.pretraining_episodes": 5})
    write_run(tmp_path / "b", "ppo-rnd", "lock", {"preset": "paper"})
    write_run(tmp_path / "c", "pasf", "door", {"algo.alpha_diff": 0}, score=score)
    write_run(tmp_path / "d", "skewfit", "door", {"algo.train_on": "test"}, score=score)

    assert [group.label for group in groups_in(tmp_path)] == [
        "PPO+RND [paper]",
        "PPO+RND+DR [cpu]",
        "PA-SF w/o D",
        "Skew-Fit trained on test",
    ]


def replace(name, make):
    def damage(folder):
        (folder.path / name).unlink()
        make(folder.path / name)

    return damage


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda f: f.spec_file.write_text("algo: ["), "not valid YAML"),
        (lambda f: f.spec_file.write_bytes(bytes(64)), "not a text file"),
        (lambda f: f.spec_file.write_text("seed: 1"), "it has no algo.name"),
        (lambda f: f.spec_file.unlink(), "spec.yaml is missing"),
        (replace("spec.yaml", os.mkfifo), "not a plain file"),
        (replace("summary.json", lambda p: p.symlink_to("../good/summary.json")), "inside the run"),
        (replace("summary.json", lambda p: None), "summary.json is missing"),
        (replace("summary.json", lambda p: p.write_text('{"format": 1, "sta')), "is damaged"),
        (lambda f: edit_summary(f, format=99), "Upgrade"),
        (lambda f: edit_summary(f, score=[1]), "is damaged"),
        (lambda f: edit_summary(f, score={"return": float("nan")}), "no number"),
        (lambda f: edit_summary(f, score=discrete_score(1, "many")), "no number"),
    ],
)
def test_a_damaged_run_is_listed_with_its_cause_and_left_out(tmp_path, damage, cause):
    write_run(tmp_path / "good", score=discrete_score(7.0))
    damage(write_run(tmp_path / "bad", settings={"seed": 1}))

    found = blocks(tmp_path)

    (problem,) = found["Unfinished runs and warnings"].rows
    assert (problem["Run"], problem["Status"]) == ("bad", "unreadable")
    assert cause in problem["Cause"]
    assert str(tmp_path) not in problem["Cause"]
    (row,) = found["Combination lock, results"].rows
    assert (row["Seeds"], row["Return"].value) == (1, 7.0)


@pytest.mark.parametrize(
    "content", [b"\xff\0junk\n1\n", b'episodes\n"' + b"x" * 200_000 + b"\n"], ids=["junk", "huge"]
)
def test_a_damaged_log_costs_the_curve_but_not_the_score(tmp_path, content):
    write_run(tmp_path / "run").progress_file.write_bytes(content)

    found = blocks(tmp_path)

    assert "No learning curve" in found["Unfinished runs and warnings"].rows[0]["Cause"]
    assert found["Combination lock, results"].rows[0]["Return"].value == 9
    assert "Combination lock, learning curves" not in found


def test_pictures_that_are_damaged_or_lie_outside_the_run_are_left_out(tmp_path):
    folder = write_run(tmp_path / "run", "pasf", "reach", score=goal_score(0.1, 0.1))
    add_diagnostics(folder)
    (folder.diagnostics_dir / "tsne.csv").write_text("x,y\n1,oops\n")
    (folder.diagnostics_dir / "policy.gif").write_text("<svg onload=alert(1)>")
    sheet = folder.diagnostics_dir / "reconstructions.png"
    sheet.symlink_to(sheet.rename(tmp_path / "private.png"))

    assert problems(tmp_path)["run"]["Cause"].count("is left out") == 3
    assert not [title for title in blocks(tmp_path) if title.startswith("Reach, PA-SF")]


def test_a_sweep_shows_trials_that_failed_died_were_stopped_or_are_gone(tmp_path):
    outcomes = [
        {},
        {"status": "failed", "error": "DivergedError: NaN"},
        {"status": "running"},
        {"status": "interrupted"},
        {},
    ]
    folder, grid = tmp_path / "s", {"seed": [0, 1, 2, 3, 4]}
    record = write_sweep(folder, "tasid", "lock", grid, lambda s: outcomes[s["seed"]])
    (folder / "trials.csv").write_text("trial,status,error\n2_seed-2,failed,The actor died.\n")
    record.stopped.append("3_seed-3")
    record.write(folder)
    shutil.rmtree(folder / "4_seed-4")

    assert {name: (row["Status"], row["Cause"]) for name, row in problems(folder).items()} == {
        "s/1_seed-1": ("failed", "DivergedError: NaN"),
        "s/2_seed-2": ("failed", "The actor died."),
        "s/3_seed-3": ("stopped", ""),
        "s/4_seed-4": ("unreadable", "spec.yaml is missing."),
    }
    assert groups_in(folder)[0].seeds == "1 of 4"


def test_the_trials_of_a_damaged_sweep_are_still_read(tmp_path):
    write_sweep(tmp_path / "s", "tasid", "lock", {"seed": [0, 1]}, lambda _: {})
    (tmp_path / "s" / "sweep.json").write_text("{")

    assert "sweep.json is damaged" in problems(tmp_path)["sweep.json"]["Cause"]
    assert groups_in(tmp_path)[0].seeds == 2
