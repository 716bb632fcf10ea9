"""Runs as earlier releases stored them still open whole."""

import json
import re
import shutil
import tarfile

import numpy as np
import pytest
import safetensors.numpy
import torch

import blockrl
from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.rllib.module import PolicyModule
from blockrl.algorithms.core.state.format import FORMAT
from blockrl.algorithms.pasf_grounded.control.geometry import rectified
from blockrl.platform.runs.checkpoints import read_state
from blockrl.platform.runs.folder import RunFolder
from blockrl.platform.runs.migrations.checkpoints import migrate_state
from blockrl.platform.runs.migrations.policies import with_homography
from tests.clusters import ROOT
from tests.runs import METHODS, summary, weights

ON_STATES = {"mpc", "sac-her"}
FORMATS = range(1, 4)
SAMPLES = {
    **dict.fromkeys(FORMATS, {*METHODS} - ON_STATES),
    "3-states": ON_STATES,
    **{version: {"pasf-grounded", "mpc"} for version in (4, FORMAT)},
}


@pytest.fixture(scope="module", params=SAMPLES)
def sweep(request, tmp_path_factory):
    name, folder = f"format-{request.param}", tmp_path_factory.mktemp("stored")
    with tarfile.open(ROOT / f"tests/stored/{name}.tar.xz") as archive:
        archive.extractall(folder)
    return folder / name


def runs_in(sweep):
    return {
        RunFolder(file.parent).read_spec().problem.algo.name: file.parent
        for file in sweep.glob("*/summary.json")
    }


@pytest.mark.parametrize(("sweep", "methods"), SAMPLES.items(), indirect=["sweep"])
def test_a_stored_policy_earns_its_stored_score(cli, sweep, methods):
    assert runs_in(sweep).keys() == methods
    for algo, run in runs_in(sweep).items():
        result = cli("evaluate", run, "--json")

        key = "return" if "return" in summary(run)["score"] else "train"
        found = json.loads(result.out)[key]
        assert found == pytest.approx(summary(run)["score"][key], rel=1e-3), algo


def test_a_planner_of_format_4_stands_where_it_did_and_takes_places_as_they_are():
    stored = {"planner.lead": torch.ones(2, 3)}

    migrated = with_homography(stored)

    assert migrated["planner.lead"].allclose(0.8 * stored["planner.lead"])
    assert rectified(torch.tensor([2.0, 3]), migrated["planner.homography"]).tolist() == [2, 3]
    assert with_homography(migrated) is migrated


def test_a_stored_sweep_is_reported(cli, sweep, tmp_path):
    result = cli("report", sweep, "--out", tmp_path / "report.html")

    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert result.status == 0, result.err
    names = {"tasid-em": "TASID-EM", "pasf-grounded": "PA-SF grounded", "mpc": "MPC"}
    names |= {"ppo-rnd": "PPO+RND", "misa": "MISA", "sac-her": "SAC+HER"}
    assert all(names[algo] in page for algo in names.keys() & runs_in(sweep))


@pytest.mark.parametrize("sweep", [1], indirect=True)
def test_a_keypoint_run_goes_on_from_its_episodes_and_keeps_its_old_policy(cli, sweep, tmp_path):
    stored = runs_in(sweep)["pasf-grounded"]
    run = shutil.copytree(stored, tmp_path / "run")

    result = cli("resume", run, "stop.iterations=3")

    assert result.status == 0, result.err
    assert RunFolder(run).read_progress()["iteration"].tolist() == [1, 2, 3]
    assert summary(run)["env_steps"] > summary(stored)["env_steps"]
    assert blockrl.load_policy(run).description["encoder"] == "spatial-softmax"
    assert blockrl.load_policy(run / "policy-format-1").description["encoder"] == "keypoints"
    assert (run / "policy-format-1/weights.safetensors").read_bytes() == weights(stored)
    before, after = (read_state(at / "checkpoint")["buffer"]["frames"] for at in (stored, run))
    assert all(old.equal(new[: len(old)]) for old, new in zip(before[2:], after[2:], strict=True))


@pytest.mark.parametrize(
    ("sweep", "algo"),
    [(name, algo) for name, methods in SAMPLES.items() for algo in sorted(methods)],
    indirect=["sweep"],
)
def test_a_checkpoint_holds_the_policy_and_trains_on(cli, sweep, algo, tmp_path):
    if (algo, sweep.name) == ("pasf-grounded", "format-1"):
        pytest.skip("Its networks are learned anew, as the test above shows.")
    stored = runs_in(sweep)[algo]
    run = shutil.copytree(stored, tmp_path / "run", ignore=shutil.ignore_patterns("policy"))
    RunFolder(run).update_summary("interrupted")

    restored = cli("resume", run)
    assert "Continuing after iteration 2" in restored.err
    first = weights(run)
    before, after = (blockrl.load_policy(at).state_dict() for at in (stored, run))
    assert all(value.equal(after[key]) for key, value in before.items())
    if after.keys() - before.keys():  # Networks that it lacked are idle until they have learned.
        assert cli("evaluate", run, "--json").out == cli("evaluate", stored, "--json").out

    assert cli("resume", run, "stop.iterations=3").status == 0
    assert RunFolder(run).read_progress()["iteration"].tolist() == [1, 2, 3]
    assert weights(run) != first


@pytest.mark.parametrize("sweep", [1, 2], indirect=True)
def test_ppos_flat_state_goes_to_each_network_and_to_torchs_adam(sweep):
    run = runs_in(sweep)["ppo-rnd"]
    old, trainer = (
        read_state(run / "checkpoint"),
        PlainRun(RunFolder(run).read_spec().problem).trainer,
    )

    trainer.load_state_dict(migrate_state(old, trainer, {}))

    # The vector ends with the critic's last layer, which is padded to the actor's ten outputs.
    flat, bias = old["networks"], trainer.networks.critic[-1].bias
    at, kept = -9 * 57 - 1, trainer.optimizer.state[bias]
    assert bias == flat["weights"][at] and kept["step"] == flat["steps"] > 0
    expected = flat["moments"][:, at] * torch.tensor([0.1, 0.001])
    torch.testing.assert_close(torch.cat([kept["exp_avg"], kept["exp_avg_sq"]]), expected)
    assert trainer.novelty.fixed[-1].bias[-1] == old["novelty"]["fixed"][-1]
    assert trainer.novelty.predictor[0].weight[0, 0] == old["novelty"]["predictor"]["weights"][0]
    assert trainer.novelty.seen == old["novelty"]["seen"] > 0


@pytest.mark.parametrize("sweep", FORMATS, indirect=True)
def test_rllibs_module_takes_a_stored_policy_as_its_checkpoints_hold_it(sweep):
    run = runs_in(sweep)["pasf"]
    description = json.loads((run / "policy/policy.json").read_text())["description"]
    module = PolicyModule(model_config={"method_name": "pasf"})

    module.set_state({"description": description, "weights": safetensors.numpy.load(weights(run))})

    torch.testing.assert_close(module.policy.state_dict(), blockrl.load_policy(run).state_dict())


@pytest.mark.parametrize(
    ("gain", "radius", "controller"), [(None, 0, "sac"), (2, 0, "planner"), (2, 0.4, "pusher")]
)
@pytest.mark.parametrize("sweep", [3], indirect=True)
def test_a_run_from_before_the_planner_goes_on_under_a_named_controller(
    cli, sweep, tmp_path, gain, radius, controller
):
    run = shutil.copytree(runs_in(sweep)["pasf-grounded"], tmp_path / "run")
    spec, stored = run / "spec.yaml", safetensors.numpy.load(weights(run))
    spec.write_text(re.sub("hand_gain:.*", f"hand_gain: {json.dumps(gain)}", spec.read_text()))
    key = "actor.relations.pusher.radius"
    changed = stored | {key: np.array(radius, np.float32)}
    safetensors.numpy.save_file(changed, run / "policy/weights.safetensors")

    assert RunFolder(run).read_spec().problem.algo.controller == controller
    if not radius:
        assert cli("resume", run, "stop.iterations=3").status == 0
        assert summary(run)["score"]["controller"] == controller
        assert blockrl.load_policy(run).plans == (controller == "planner")


@pytest.mark.parametrize("version", [2, FORMAT])
def test_only_an_old_runs_own_table_may_have_two_readings(tmp_path, version):
    (table := tmp_path / "inputs/0/t.csv").parent.mkdir(parents=True)
    rows = [f"arrière,{action},arrière,{1 - action % 2},{5 + 7 * action}" for action in range(4)]
    table.write_text("\n".join(["state,action,next_state,reward,visits", *rows]), "cp1252")
    env = {"name": "FrozenLake-v1", "simulator": "inputs/0/t.csv", "start": "arrière", "horizon": 1}
    spec = {"format": version, "algo": {"name": "ppo"}, "env": env}
    (tmp_path / "spec.yaml").write_text(json.dumps(spec))
    settings = RunFolder(tmp_path).read_spec().problem.env

    if version == FORMAT:
        with pytest.raises(blockrl.InputError, match="may read"):
            _ = settings.build().task_spec
    else:
        simulator = settings.build().task_spec.simulator
        assert simulator.labels == ("arrière",)
        assert simulator.rewards[0, 0].tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize("task", ["reach", "push"])
@pytest.mark.parametrize("sweep", ["2-trained"], indirect=True)
def test_the_servo_and_the_pusher_of_a_stored_policy_still_earn_their_score(cli, sweep, task):
    one = ["env.domains.train=[train/0]", "env.domains.validation=[]", "env.domains.test=[]"]

    found = json.loads(cli("evaluate", sweep / task, *one, "--json").out)["train"]

    # Another processor rounds differently, which a push can amplify.
    assert found == pytest.approx(summary(sweep / task)["score"]["domains"]["train/0"], rel=0.25)
