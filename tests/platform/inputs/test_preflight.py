"""`train`, `sweep` and `check` meet a user's environment alike, in both families."""

import json
import shutil
from pathlib import Path

import pytest

import blockrl
from blockrl.algorithms.core.state.format import FORMAT
from blockrl.platform.runs.folder import RunFolder
from tests.envs import mishaps
from tests.envs.corridor import Corridor, corridor_section
from tests.runs import summary, weights

FAMILIES = ["discrete", "goal"]


@pytest.fixture(autouse=True)
def _all_are_closed(monkeypatch):
    monkeypatch.setattr("blockrl.platform.checks.machine.check_machine", lambda: iter(()))
    # A shared corridor would be stepped after its end.
    monkeypatch.setattr(Corridor, "strict", False)
    mishaps.OPEN.clear()
    yield
    assert not mishaps.OPEN


def spec(family, mishap=None, **kwargs):
    env = {"name": "tests.envs.mishaps:make", "horizon": 8}
    env["kwargs"] = {"family": family, "mishap": mishap, **kwargs}
    if family == "goal":
        algo = {"name": "skewfit", "diagnostics_every": 0}
        env["domains"] = {"train": [{"wall": 10}, {"wall": 60}], "test": [{"wall": 120}]}
    else:
        algo = {"name": "tasid-em", "eta": 0.2}
        env |= {"simulator": corridor_section(Path())["simulator"].name, "start": "0"}
    local = {"runners": 0, "learners": 0}
    values = {"algo": algo, "env": env, "preset": "smoke", "resources": local}
    Path("spec.yaml").write_text(json.dumps(values))
    return "spec.yaml"


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("command", ["train", "sweep", "check"])
@pytest.mark.parametrize(
    ("mishap", "status", "words"),
    [
        ("old step", 2, "(observation, reward, terminated, truncated, info)"),
        ("old step, wrapped", 2, "(observation, reward, terminated, truncated, info)"),
        ("no seed", 2, "def reset(self, *, seed=None, options=None)"),
        ("exits", 1, "step() called sys.exit(0)"),
        ("raises", 1, "ZeroDivisionError"),
    ],
)
def test_a_broken_environment_costs_no_work(cli, command, family, mishap, status, words):
    result = cli(command, spec(family, mishap))

    assert result.status == status
    assert words in result.out + result.err
    assert ("Traceback" in result.err) == (mishap == "raises")
    assert not list(Path().glob("runs/*/spec.yaml"))


@pytest.mark.parametrize(
    ("family", "mishap", "words"),
    [
        *((family, "limit", "The wrapper TimeLimit cuts episodes after 3") for family in FAMILIES),
        *((family, "drifting", "The wrapper Drifting carries state") for family in FAMILIES),
        ("discrete", "normalised", "The wrapper NormalizeObservation carries state"),
    ],
)
def test_a_wrapper_that_changes_episodes_is_named(cli, family, mishap, words):
    result = cli("check", spec(family, mishap))

    assert words in result.out
    assert "np_random" not in result.out


@pytest.mark.parametrize(
    ("mishap", "family"),
    [
        ("shared", "discrete"),
        ("only one", "discrete"),
        ("shared", "goal"),
        pytest.param("only one", "goal", marks=pytest.mark.exhaustive),
    ],
)
def test_copies_that_cannot_stand_side_by_side_take_turns(cli, ray_cluster, family, mishap):
    cli("train", spec(family), "env.instances=1", "--out", "control")

    result = cli("train", spec(family, mishap), "--out", "run")

    assert result.status == 0, result.err
    assert (
        "env.instances=1" in result.err and "env.instances=1" in summary(Path("run"))["warnings"][0]
    )
    assert weights(Path("run")) == weights(Path("control"))
    assert cli("evaluate", "run", "seed=1").status == 0


@pytest.mark.parametrize("family", FAMILIES)
def test_noise_that_no_seed_repeats_is_not_taken_for_sharing(cli, family):
    result = cli("check", spec(family, fault={"goal": "noisy camera"}.get(family, "unseeded")))

    assert "np_random" in result.out and "env.instances=1" not in result.out


def test_a_table_with_no_reward_in_reach_is_refused_unless_nothing_plans_in_it(cli, ray_cluster):
    file = spec("discrete")
    Path("corridor.csv").write_text("state,action,next_state,reward\n0,0,l,0\n0,1,0,0\n0,2,0,0")

    refused, trained = cli("train", file), cli("train", file, "algo.name=ppo")

    assert refused.status == 2 and "No reward can be reached" in refused.err
    assert "['l']" in refused.err
    assert trained.status == 0 and "warning: No reward can be reached" in trained.err


def test_an_exit_after_the_checks_fails_the_run(cli, ray_cluster):
    result = cli("train", spec("discrete", "exits"), "env.audit=false", "--out", "run")

    assert (result.status, summary(Path("run"))["status"]) == (1, "failed")
    assert "sys.exit(0)" in summary(Path("run"))["error"]


def test_relative_paths_hold_in_trials_and_on_their_runners(cli, ray_cluster):
    Path("asset.txt").touch()

    result = cli("sweep", spec("discrete", "asset"), "resources.runners=1", "--out", "sweep")

    assert result.status == 0, result.err


@pytest.mark.parametrize("damage", ["", '{"format": 2, "stat', "[]"])
def test_a_damaged_summary_is_no_bar_to_resuming(cli, ray_cluster, damage):
    cli("train", spec("discrete"), "--out", "run")
    whole, run = summary(Path("run")), RunFolder(Path("run"))
    run.summary_file.write_text(damage)

    assert cli("resume", "run").status == 0
    assert run.read_summary()["score"] == whole["score"]

    run.summary_file.write_text(damage)
    shutil.rmtree(run.checkpoint_dir)
    assert "would replace the policy" in cli("resume", "run").err


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_format_1_run_resumes_whatever_its_tables_encoding(cli, ray_cluster, encoding):
    file = spec("discrete")
    table = (
        Path("corridor.csv").read_text().replace("\n0,", "\nentrée,").replace(",0,-", ",entrée,-")
    )
    Path("corridor.csv").write_text(table, encoding=encoding)
    old = ["algo.name=ppo", "env.start=entrée", "algo.standardise=false", "stop.iterations=1"]
    cli("train", file, *old, "--out", "run")
    stored = Path("run/spec.yaml")
    lines = stored.read_text().replace(f"format: {FORMAT}", "format: 1").splitlines(keepends=True)
    stored.write_text("".join(x for x in lines if "standardise" not in x and "audit" not in x))

    result = cli("resume", "run", "stop.iterations=2")

    assert result.status == 0 and "Continuing after iteration 1" in result.err, result.err
    assert "standardise: false" in stored.read_text()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_policy_takes_an_observation_and_not_the_pair(cli, ray_cluster, family):
    cli("train", spec(family, **({"look": "dict"} if family == "discrete" else {})), "--out", "run")
    policy = blockrl.load_policy("run")

    with mishaps.make(family, **({"look": "dict"} if family == "discrete" else {})) as env:
        assert env.action_space.contains(policy.act(env.reset(seed=0)[0]))
        with pytest.raises(blockrl.InputError, match="whole pair"):
            policy.act(env.reset(seed=0))
