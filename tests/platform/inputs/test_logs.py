"""From `record` to a policy, with or without an environment, and on from another run's weights."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import minari
import numpy as np
import pytest
import safetensors.numpy
import yaml
from gymnasium.spaces import Box

from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.verdict import judge
from blockrl.envs.datasets.minari import MinariWriter
from blockrl.envs.goal.scaling import resize
from blockrl.platform.spec.raw import spec_from_file, spec_from_names
from blockrl.platform.spec.resolve import resolve
from tests.envs.dot_world import DotWorld
from tests.runs import summary, weights

DOTS = "tests.envs.dot_world:DotWorld"
SMOKE = ["preset=smoke", "algo.diagnostics_every=0", "resources.runners=0", "resources.learners=0"]


@pytest.fixture
def play(cli):
    assert cli("record", DOTS, "env.horizon=24", "--episodes", 12, "--out", "play").status == 0
    return "play"


def from_logs(env=None, **settings):
    overrides = {"data.path": "play", "preset": "smoke", **settings}
    names = ("pasf-grounded", env) if env else ("pasf-grounded",)
    raw = (spec_from_names if env else spec_from_file)(*names, overrides)
    return PlainRun(resolve(raw, complete=True).problem)


def test_minari_opens_what_is_recorded_and_it_replays(play):
    dataset, env = minari.MinariDataset("play/data"), DotWorld()
    episode = dataset[3]
    env.reset()
    images = [env.step(action)[0]["observation"] for action in episode.actions]

    assert (dataset.total_episodes, dataset.total_steps) == (12, 288)
    assert np.array_equal(episode.observations["observation"][1:], resize(np.array(images), 48))


def test_a_discrete_task_is_recorded_too(cli):
    assert cli("record", "lock", "env.horizon=4", "--episodes", 3, "--out", "lock").status == 0

    assert [len(episode) for episode in minari.MinariDataset("lock/data")] == [4, 4, 4]


def test_logs_alone_give_a_run_that_others_start_from(cli, play, ray_cluster):
    assert cli("train", "pasf-grounded", "data.path=play", *SMOKE, "--out", "old").status == 0
    score = summary(Path("old"))["score"]

    assert score["validation"] == score["held_out"]["pasted"] != score["train"]
    found = {"controller": "planner", "latents": "action sums", "objects": 0}
    assert json.loads(cli("evaluate", "old", "--json").out) | found == score
    played = cli("evaluate", "old", f"env.name={DOTS}", "env.horizon=4", "--json")
    assert json.loads(played.out)["do_nothing"] > 1
    assert "Name one with env.name" in cli("evaluate", "old", "--shifts").err
    assert cli("report", "old").status == 0

    more = ["--episodes", 2, "--policy", "old", "--out", "more"]
    assert cli("record", DOTS, "env.horizon=4", *more).status == 0
    assert minari.MinariDataset("more/data").total_steps == 8

    frozen = ["algo.grounding_updates=0", "algo.encoder_updates=0", "stop.iterations=1"]
    new = ["train", "pasf-grounded", DOTS, "env.horizon=4", "seed=5", "--from", "old", *SMOKE]
    assert "Its channels is 4, where this one's is 6" in cli(*new, "algo.channels=6").err
    assert cli(*new, *frozen, "--out", "new").status == 0
    before, after = (safetensors.numpy.load(weights(Path(run))) for run in ("old", "new"))
    name = "encoder.network.fine.0.convolution.weight"
    assert np.array_equal(before[name], after[name])
    origin = summary(Path("new"))["from"]
    assert (origin["run"], origin["iterations"]) == (str(Path("old").resolve()), 3)
    assert origin["checkpoint"] and f"from: {origin['run']}" in Path("new/spec.yaml").read_text()

    shutil.rmtree("old")
    assert cli("resume", "new", "stop.iterations=2").status == 0


def test_the_example_goes_from_recording_to_a_control_loop(cli, ray_cluster):
    example = Path(__file__).parents[3] / "examples/one_robot"

    assert cli("record", example / "spec.yaml", "--episodes", 2, "--out", "arm").status == 0
    assert cli("train", "pasf-grounded", "data.path=arm", *SMOKE, "--out", "run").status == 0
    loop = [sys.executable, example / "control_loop.py", "run", "test/1"]

    assert "levels from its goal" in subprocess.check_output(loop, text=True)


def test_an_environment_only_scores(play, monkeypatch):
    alone, beside = from_logs(), from_logs(DOTS, **{"algo.eval_every": 99})
    monkeypatch.setattr(DotWorld, "reset", None)
    for _ in range(2):
        alone.step(), beside.step()

    one, other = (run.workers.snapshot().weights for run in (alone, beside))
    assert all(np.array_equal(one[name], other[name]) for name in one)


def test_logs_stream_through_a_smaller_buffer_and_resume(play):
    settings = {"algo.aligned_length": 12, "algo.aligned_frames": 48, "algo.epoch_steps": 48}
    run, held = from_logs(**settings), set()
    for _ in range(6):
        run.step()
        buffer = run.trainer.buffer
        held |= {row.numpy().tobytes() for row in buffer.actions[buffer.aligned_steps()]}
    other = from_logs(**settings)
    other.restore(run)

    assert len(buffer.aligned_steps()) == 48
    # One episode of the twelve is held out, and each action lasts three steps.
    assert len(held) == 11 * 24 / 3
    assert other.step()["loss/latents"] == run.step()["loss/latents"]


def test_logs_that_fit_are_read_once_and_any_budget_ends(play):
    sizes = {"algo.aligned_frames": 1000, "algo.epoch_steps": 1000, "stop.env_steps": 10**6}
    run = from_logs(**sizes)
    run.finish()

    assert (run.workers.progress.iteration, run.workers.progress.env_steps) == (12, 264)


def rerecord(folder, episodes, change=lambda episode, actions: actions):
    """Write the episodes of `play` with no declared bounds, as LeRobot's have none."""
    played = minari.MinariDataset("play/data")
    shutil.rmtree(folder, ignore_errors=True)
    Path(folder).mkdir()
    writer = MinariWriter(Path(folder), (played.observation_space, Box(-np.inf, np.inf, (2,))), "")
    for at in played.iterate_episodes(range(episodes)):
        writer.add(at.observations, change(at.id, at.actions), at.rewards, terminated=False)


def grow(folder):
    rerecord(folder, 12, lambda episode, actions: actions * (1.5 if episode >= 10 else 1))


def described(run):
    return json.loads(Path(run, "policy/policy.json").read_text())["description"]


def test_a_resume_reads_the_episodes_that_the_run_started_with(cli, play, ray_cluster):
    rerecord("logs", 10)
    for run, iterations in (("whole", 3), ("parts", 2)):
        words = ["data.path=logs", *SMOKE, f"stop.iterations={iterations}", "--out", run]
        assert cli("train", "pasf-grounded", *words).status == 0

    rerecord("logs", 10, lambda episode, actions: actions / (2 if episode == 4 else 1))
    refused = cli("resume", "parts", "stop.iterations=3")
    assert refused.status == 2 and "no longer holds the episodes" in refused.err
    grow("logs")
    assert cli("resume", "parts", "stop.iterations=3").status == 0
    assert weights(Path("parts")) == weights(Path("whole"))
    assert described("parts") == described("whole")

    anew = resolve(spec_from_file(Path("whole/spec.yaml"), {}), complete=True).problem
    assert anew.env.build().task_spec.action_high[0] > 1.2 * described("whole")["action_high"][0]


def test_a_run_with_no_fingerprint_keeps_its_policys_bounds(cli, play, ray_cluster):
    rerecord("logs", 10)
    assert cli("train", "pasf-grounded", "data.path=logs", *SMOKE, "--out", "old").status == 0
    before, spec = described("old"), yaml.safe_load(Path("old/spec.yaml").read_text())
    spec["data"] = {key: spec["data"][key] for key in ("path", "cameras", "proprio", "relative_to")}
    Path("old/spec.yaml").write_text(yaml.safe_dump(spec))
    grow("logs")

    assert cli("resume", "old", "stop.iterations=4").status == 0
    assert described("old") == before


def test_an_untrained_policy_has_not_learned_from_actions_that_all_point_one_way(play):
    rerecord("logs", 12, lambda _, actions: actions + 20)
    raw = spec_from_file("pasf-grounded", {"data.path": "logs", "preset": "smoke"})
    run = PlainRun(problem := resolve(raw, complete=True).problem)

    score = run.finish()

    assert score["train"] > 0.9 and score["train"] < score["do_nothing"] / 2
    assert not judge(problem, "smoke", run.workers.task_spec, score, []).learned


def test_check_shows_what_it_read(cli, play, monkeypatch):
    monkeypatch.setattr("blockrl.platform.checks.machine.check_machine", lambda: iter(()))
    result = cli("check", "pasf-grounded", "data.path=play", "preset=smoke", "--sheet", "seen.png")

    assert result.status == 0 and Path("seen.png").exists()
    assert "288 steps in 12 episodes" in result.out and "covers too little" in result.out
    assert "Time: about" in result.out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["train", "pasf", "data.path=play"], "cannot learn from logs"),
        (["train", "pasf-grounded", "reach", "data.path=play"], "2 action axes, but env has 3"),
        (["train", "pasf-grounded", "data.path=play", "data.skip=0-11"], "leaves no step"),
        (["train", "pasf-grounded", "data.path=play", "data.action_low=[0,0]"], "Give both"),
        (["train", "pasf-grounded", "data.path=play", "data.camera=x"], "'data.cameras'"),
        (["train", "pasf-grounded", "reach", "--from", "play"], "holds no policy"),
        (["train", "tasid", "lock", "--from", "play"], "is for goal methods"),
        (["record", "reach", "--episodes", 1, "--out", "play"], "not an empty folder"),
    ],
)
def test_bad_input_is_refused_before_a_run_begins(cli, play, words, message):
    result = cli(*words)

    assert result.status == 2 and message in result.err
    assert not Path("runs").exists()
