"""A run's folder, and what can be done with it."""

import json
import shutil
import subprocess
import sys

import gymnasium
import imageio.v3 as imageio
import numpy as np
import onnxruntime
import pytest
from tensorboardX.proto.event_pb2 import Event

import blockrl
from blockrl.algorithms.core.registry.methods import ALGORITHMS
from blockrl.envs.registry import ENVIRONMENTS
from blockrl.platform.checks.gpu.dots import DotPositions
from tests.clusters import ROOT
from tests.runs import METHODS, assert_as_if_unbroken, small, summary, weights, words


@pytest.fixture(scope="module")
def trained(ray_cluster, tmp_path_factory):
    """Return a function from a method to its finished small run."""
    parent = tmp_path_factory.mktemp("runs")

    def folder(algo):
        if not (parent / algo).exists():
            blockrl.train(algo, *small(algo), out=parent / algo, quiet=True)
        return parent / algo

    return folder


def make_env(algo):
    name, settings = small(algo)
    if name not in ENVIRONMENTS:
        return gymnasium.wrappers.TimeLimit(DotPositions(), settings["env.horizon"])
    name = f"blockrl/{ENVIRONMENTS[name].gymnasium_id}"
    extra = {"domain": "test/0"} if "Sawyer" in name else {"instance": 0}
    return gymnasium.make(name, horizon=settings["env.horizon"], **extra)


@pytest.mark.parametrize("algo", METHODS)
def test_rllib_matches_the_plain_loop_and_evaluate_repeats_the_score(algo, trained, cli):
    assert_as_if_unbroken(algo, trained(algo))

    again = json.loads(cli("evaluate", trained(algo), "--json").out)

    assert {"return", "train"} & again.keys()
    assert again.items() <= summary(trained(algo))["score"].items()


# The other methods share a policy class with one of these.
@pytest.mark.parametrize(
    "algo",
    [
        pytest.param(
            a,
            marks=()
            if a in ("tasid", "tasid-em", "ppo", "pasf", "dbc", "mpc", "sac-her")
            else pytest.mark.exhaustive,
        )
        for a in METHODS
    ],
)
def test_onnx_takes_the_same_actions(algo, trained, cli):
    assert cli("export", trained(algo), "--onnx", "policy.onnx").status == 0
    session = onnxruntime.InferenceSession("policy.onnx")
    policy, env = blockrl.load_policy(trained(algo)), make_env(algo)
    names = [output.name for output in session.get_outputs()]
    for seed in range(5):
        observation, _ = env.reset(seed=seed)
        policy.reset()
        inputs = {k: np.zeros_like(v.numpy()[:1]) for k, v in policy.graph().inputs.items()}
        ended = False
        while not ended:
            seen = observation if isinstance(observation, dict) else {"observation": observation}
            inputs |= {key: value[None] for key, value in seen.items() if key in inputs}
            outputs = dict(zip(names, session.run(None, inputs), strict=True))
            action = policy.act(observation)
            np.testing.assert_allclose(outputs.pop("action")[0], action, atol=1e-4)
            assert bool(outputs.pop("lost", [False])[0]) == getattr(policy, "lost", False)
            inputs |= {key.removeprefix("next_"): value for key, value in outputs.items()}
            observation, _, terminated, truncated, _ = env.step(action)
            ended = terminated or truncated


def test_a_loaded_policy_earns_the_reported_return(ray_cluster):
    run = blockrl.train("tasid", "lock", {"env.horizon": 5, "seed": 1}, out="run", quiet=True)
    policy = blockrl.load_policy(run)
    env = gymnasium.make("blockrl/CombinationLock-v0", horizon=5, instance=1)
    returns = np.zeros(400)
    for episode in range(len(returns)):
        observation, _ = env.reset(seed=episode)
        policy.reset()
        for _ in range(5):
            observation, reward, *_ = env.step(policy.act(observation))
            returns[episode] += reward

    score = run.summary["score"]
    assert score["ratio"] >= 0.95
    assert returns.mean() == pytest.approx(score["return"], abs=4 * returns.std() / 20)
    assert run.progress["episodes"].iloc[-1] == run.summary["episodes"]


def test_opening_a_strangers_run_needs_no_ray_and_imports_nothing_of_theirs(trained, tmp_path):
    for algo in METHODS:
        shutil.copytree(trained(algo), tmp_path / "runs" / algo)
    spec = tmp_path / "runs" / "tasid" / "spec.yaml"
    spec.write_text(
        "algo: {name: tasid, eta: 0.1}\n"
        "env: {name: 'trap:make', simulator: a.csv, start: a, horizon: 4}"
    )
    for folder in (tmp_path, spec.parent):
        (folder / "trap.py").write_text("raise SystemExit('imported')")
    script = """
import pathlib, pickle, sys, blockrl
from blockrl.platform.report import write_report
pickle.load = pickle.loads = None
print(len([blockrl.load_policy(run) for run in pathlib.Path("runs").iterdir()]))
write_report([pathlib.Path("runs/tasid")], pathlib.Path("report.html"))
assert "ray" not in sys.modules
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)

    assert (result.returncode, result.stdout.strip()) == (0, str(len(METHODS))), result.stderr


def test_the_stored_spec_repeats_the_run_and_no_file_names_its_folder(trained, cli, tmp_path):
    first = trained("ppo-rnd")

    assert cli("train", first / "spec.yaml", "--out", "again").status == 0

    assert weights(tmp_path / "again") == weights(first)
    files = [path for path in first.rglob("*") if path.is_file()]
    assert not [path for path in files if str(first).encode() in path.read_bytes()]


def test_tensorboard_events_hold_the_rows(trained):
    data = next(trained("ppo").glob("events.out.tfevents.*")).read_bytes()
    events = []
    while data:
        length = int.from_bytes(data[:8], "little")
        events.append(Event.FromString(data[12 : 12 + length]))
        data = data[16 + length :]

    logged = [v.simple_value for e in events for v in e.summary.value if v.tag == "iteration"]
    assert logged == [1, 2, 3, 4]


def test_evaluate_takes_new_domains_and_films_the_policy(trained, cli):
    imageio.imwrite("wall.png", np.full((20, 30, 3), 90, np.uint8))
    domains = "env.domains.test=[{background: wall.png}, test/5]"

    result = cli("evaluate", trained("pasf"), domains, "--episodes=3", "--json", "--video=a.gif")

    assert sum(name.startswith("test/") for name in json.loads(result.out)["domains"]) == 2
    assert len(imageio.imread("a.gif")) > 1


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["evaluate", "{}", "env.horizon=3"], "horizon"),
        (["evaluate", "{}", "algo.n_d=30"], "no effect"),
        (["evaluate", "{}", "--video=a.gif"], "goal image"),
        (["evaluate", "{}", "--shifts"], "goal task"),
        (["resume", "{}", "seed=4"], "cannot change"),
        (["train", "tasid", "lock", "--out", "{}"], "blockrl resume"),
    ],
)
def test_what_cannot_be_done_to_a_run_is_refused(command, message, trained, cli):
    before = (trained("tasid") / "spec.yaml").read_bytes()

    result = cli(*(word.format(trained("tasid")) for word in command))

    assert result.status == 2
    assert message in result.err
    assert (trained("tasid") / "spec.yaml").read_bytes() == before


@pytest.mark.parametrize("name", ["weights.safetensors", "policy.json"])
def test_a_cut_policy_file_is_called_damaged(name, trained, tmp_path):
    file = shutil.copytree(trained("ppo") / "policy", tmp_path / "policy") / name
    file.write_bytes(file.read_bytes()[:50])

    with pytest.raises(blockrl.InputError, match="damaged"):
        blockrl.load_policy("policy")


def test_a_request_that_can_never_be_met_gives_both_numbers(ray_cluster, cli, tmp_path):
    result = cli("train", *words("tasid", {"resources.runners": 40}), "--out", "run")

    assert result.status == 2
    assert "10 CPU, and the cluster has 2. Lower resources.runners" in result.err
    assert cli("train", *words("tasid"), "--out", "run").status == 0


@pytest.mark.parametrize("example", ["discrete_target", "goal_env"])
def test_an_example_passes_check_trains_and_outlives_its_folder(
    example, ray_cluster, cli, tmp_path
):
    spec = shutil.copytree(ROOT / "examples" / example, tmp_path / "project") / "spec.yaml"

    checked = cli("check", spec, "preset=smoke")
    trained = cli("train", spec, "preset=smoke", "--out", "run")
    spec.parent.rename("renamed")
    evaluated = cli("evaluate", "run", "env.module_dir=renamed", "--json")

    assert (checked.status, trained.status) == (0, 0), checked.out + trained.err
    assert all(word in checked.out for word in ("Rendering", "GPU", "Time", "Memory", "Disk"))
    assert json.loads(evaluated.out).items() <= summary(tmp_path / "run")["score"].items()


def test_check_fails_an_environment_that_replay_does_not_align(cli):
    domains = "env.domains={train: [{wall: 10}, {wall: 60, fault: mirrored}]}"

    result = cli("check", "pasf", "tests.envs.dot_world:DotWorld", "env.horizon=8", domains)

    assert result.status == 2
    assert "\nerror" in result.out


@pytest.mark.parametrize("runners", [0, 1])
def test_a_users_exception_arrives_with_its_traceback(runners, ray_cluster, cli, tmp_path):
    shutil.copy(ROOT / "tests/envs/dot_world.py", tmp_path / f"my_robot{runners}.py")
    settings = ["env.horizon=8", "env.domains.train=[{fault: raises}, {wall: 9}]", "preset=smoke"]

    result = cli(
        "train", "pasf", f"my_robot{runners}:DotWorld", *settings, f"resources.runners={runners}"
    )

    assert result.status == 1
    assert f'my_robot{runners}.py", line' in result.err
    assert 'KeyError: "the user\'s own"' in result.err


def test_every_method_is_listed_with_its_settings(cli):
    for algo, entry in ALGORITHMS.items():
        assert f"  {algo} " in cli("list").out
        shown = cli("list", algo).out
        for name in entry.settings().model_fields.keys() - {"name"}:
            assert ("\ndata = " if name == "data" else f"algo.{name} = ") in shown
