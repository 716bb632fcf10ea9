"""Random search and Optuna, and `blockrl status`."""

import math
import os
import signal

import pandas as pd
import pytest

from blockrl import InputError
from blockrl.platform.runs.addresses import find_storage
from blockrl.platform.runs.folder import RunFolder
from blockrl.platform.spec.raw import spec_from_names
from blockrl.platform.spec.sections import Sweeping
from blockrl.platform.sweep import tuning
from blockrl.platform.sweep.extending import extend
from blockrl.platform.sweep.folder import SweepRecord
from blockrl.platform.sweep.plan import plan_sweep
from blockrl.platform.sweep.search import Study
from tests.clusters import wait_for
from tests.platform import saboteur
from tests.platform.sweep.test_sweeps import ONE_AT_A_TIME, finished, stamps
from tests.report.synthetic import discrete_score, fill, goal_score, write_sweep
from tests.runs import words

RATES = {"low": 1e-5, "high": 0.1, "log": True}
RANDOM = {"sweep.search": "random", "sweep.trials": 40}


def planned(overrides):
    return plan_sweep(spec_from_names("tasid", "lock", overrides))


def test_a_random_search_crosses_its_draws_with_seeds_and_tasks():
    space = {
        "algo.lr": RATES,
        "algo.n_d": {"low": 100, "high": 300},
        "algo.mean_successor": [True, False],
    }

    plan = planned(space | RANDOM | {"seed": [0, 1], "env.horizon": [3, 5]})

    drawn = pd.DataFrame([trial.settings for trial in plan.trials])
    assert set(drawn.groupby(["env.horizon", *space]).size()) == {2} and len(drawn) == 160
    assert 2e-4 < drawn["algo.lr"].median() < 5e-3 and drawn["algo.lr"].between(1e-5, 0.1).all()
    assert drawn["algo.n_d"].dtype == int and drawn["algo.n_d"].nunique() > 40
    assert [spec.problem.algo.lr for spec in plan.specs] == drawn["algo.lr"].tolist()


def test_a_search_tries_no_setting_twice():
    assert len(planned({"algo.n_d": [10, 20, 30]} | RANDOM).trials) == 3


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"algo.lr": RATES}, "is a range. Set sweep.search"),
        ({"algo.lr": RATES, "sweep.search": "optuna"}, "sweep.trials goes with"),
        ({"seed": [0, 1]} | RANDOM, "nothing to search"),
        ({"algo.lr": RATES | {"low": 0}} | RANDOM, "above 0 with log"),
        ({"algo.lr": {"min": 1, "max": 2}} | RANDOM, "algo.lr.min"),
        ({"algo.n_d": {"low": -5, "high": 9}} | RANDOM, "algo.n_d should be greater"),
        ({"algo.rate": RATES} | RANDOM, "Unknown key 'algo.rate'"),
    ],
)
def test_a_wrong_search_is_refused_before_it_starts(overrides, message):
    with pytest.raises(InputError, match=message):
        planned(overrides)


def test_optuna_closes_in_on_the_best_where_random_search_does_not():
    def later_misses(search):
        study, tried = Study({"algo.lr": RATES | {"whole": False}}, [{}]), []
        for _ in range(40):
            misses = [abs(math.log10(candidate["algo.lr"]) + 2) for candidate in tried]
            tried.append(study.propose(Sweeping(search=search, trials=40), tried, misses))
        return pd.Series(misses[20:]).median()

    assert later_misses("optuna") < 0.7 * later_misses("random")


def test_a_search_learns_from_the_seeds_mean_on_validation_domains_alone(tmp_path, monkeypatch):
    grid = {
        "algo.beta": {"low": 1, "high": 50},
        "seed": [0, 1],
        "sweep.search": "optuna",
        "sweep.trials": 5,
    }
    record = write_sweep(tmp_path, "pasf", "reach", grid, lambda _: {})
    validation, test = [0.1, 0.9, 0.4, 0.4, 0.2, 1.0], [0.0, 0.0, 0.9, 0.9, 0.5, 0.5]
    scores = dict(
        zip((t.name for t in record.trials), map(goal_score, validation, test), strict=True)
    )
    told = []
    monkeypatch.setattr(
        Study, "propose", lambda *given: told.append(given[3]) or {"algo.beta": 7.0}
    )

    added = extend(record, find_storage(tmp_path), scores, busy=False)

    assert told == [[1, 0, 2]]
    specs = [RunFolder(tmp_path / trial.name).read_spec().problem for trial in added]
    assert [(spec.algo.beta, spec.seed) for spec in specs] == [(7, 0), (7, 1)]


def test_a_killed_search_goes_on_as_an_unbroken_one_does(ray_cluster, cli, tmp_path, monkeypatch):
    search = ["algo.lr={low: 1e-5, high: 0.03, log: true}", "sweep.search=optuna"]
    command = ["sweep", *words("ppo", {"seed": [0, 1]}), *search, "sweep.trials=6", ONE_AT_A_TIME]
    env, out = {**ray_cluster.env, "RAY_ADDRESS": ray_cluster.address}, tmp_path / "killed"
    sweep = saboteur.start(env, tmp_path / "log", [*command, "--out", out])
    wait_for(lambda: len(finished(out)) >= 7 or not sweep.is_alive(), "seven trials")
    os.kill(sweep.pid, signal.SIGKILL)
    sweep.join()
    before, seen, relay = stamps(done := finished(out)), [], tuning._Relay.on_trial_result

    def spy(self, **given):
        seen.append((given["trial"].config["algo.lr"], given["result"]["score/return"]))
        relay(self, **given)

    assert 7 <= len(done) < 12, (tmp_path / "log").read_text()
    assert "Nothing is running" in cli("status", out).out
    wait_for(lambda: "Another process" not in cli("resume", out).err, "the actor to end")
    monkeypatch.setattr(tuning._Relay, "on_trial_result", spy)
    assert cli(*command, "--out", "whole").status == 0

    killed, whole = (
        pd.read_csv(f"{name}/trials.csv").drop(columns="wall_s") for name in (out, "whole")
    )
    pd.testing.assert_frame_equal(killed, whole)
    assert len(whole) == 12 and stamps(done) == before
    assert {rate for rate, _ in seen} == set(whole["algo.lr"])
    assert cli("resume", out, "sweep.trials=7").status == 0 and len(finished(out)) == 14


@pytest.mark.exhaustive
def test_asha_stops_a_searchs_lagging_trials(ray_cluster, cli):
    search = [
        "algo.lr={low: 1e-7, high: 0.01, log: true}",
        "sweep.search=optuna",
        "sweep.trials=8",
    ]
    asha = ["sweep.scheduler=asha", "sweep.grace=2", "sweep.reduction=2", ONE_AT_A_TIME]

    result = cli(
        "sweep", "ppo", "lock", "env.horizon=2", "stop.iterations=4", *search, *asha, "--out", "s"
    )

    statuses = pd.read_csv("s/trials.csv")["status"]
    assert result.status == 0 and len(statuses) == 8 and set(statuses) == {"finished", "stopped"}


def test_status_shows_counts_causes_the_best_and_the_time_left(cli, tmp_path):
    def outcome(settings):
        return {"score": discrete_score(9.0, episodes=10 * settings["algo.n_d"])}

    record = write_sweep(
        tmp_path / "s", "tasid", "lock", {"algo.n_d": [900, 500, 10, 20, 30]}, outcome
    )
    running, failed, waiting = (RunFolder(tmp_path / "s" / t.name) for t in record.trials[2:])
    running.update_summary("running", share=0.25, wall_s=20.0)
    fill(failed, status="failed", error="Out of lava")
    waiting.update_summary("pending", wall_s=0.0)

    with find_storage(tmp_path / "s").writing():
        lines = cli("status", "s").out.splitlines()

    assert lines[1:5] == [
        "trials  2 finished, 1 running, 1 failed, 1 pending",
        "running 2_n_d-10: 25%",
        "failed  3_n_d-20: Out of lava",
        "best    algo.name=tasid: algo.n_d=500",
    ]
    assert lines[-1] == "left    about 0:01:08"
    assert "1 interrupted" in cli("status", "s").out
    assert cli("status", ".").status == 2
    assert SweepRecord.read(tmp_path / "s").unplanned() == 0
