import copy

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from minigrid.wrappers import ImgObsWrapper, RGBImgPartialObsWrapper

from blockrl.algorithms.core.collector import RolloutRequest
from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.problem import resolve_problem
from blockrl.algorithms.core.settings import Stop
from blockrl.algorithms.tasid_em.collector import FilterCollector
from blockrl.algorithms.tasid_em.emissions.selection import ModelSelection
from blockrl.algorithms.tasid_em.policy import FilterPolicy
from blockrl.algorithms.tasid_em.trainer import working_bytes
from blockrl.envs.common.errors import InputError
from blockrl.envs.discrete.observations import Preprocessor
from blockrl.platform.policies.export import export_onnx
from tests.algorithms.blindfold import Blindfold
from tests.algorithms.slippery_taxi import robust_return, taxi_section

LOCK = {"name": "lock", "horizon": 8}
EMISSIONS = ["network", "gaussian"]


def problem(env=LOCK, episodes=None, preset="cpu", **algo):
    algo = {"name": "tasid-em", "eval_episodes": 200 if preset == "cpu" else 4, **algo}
    return resolve_problem(algo, env, preset=preset, stop={"episodes": episodes})


def train(problem, task=None):
    run = PlainRun(problem, task)
    rows = []
    while not run.done:
        rows.append(run.step())
    return run, rows


def assert_same_weights(first, second):
    np.testing.assert_equal(first.workers.snapshot().weights, second.workers.snapshot().weights)


@pytest.mark.parametrize(
    ("env", "algo"),
    [
        ({}, {"emission": "network"}),
        ({}, {"emission": "gaussian"}),
        ({"distractors": 10}, {}),
        ({"starts": 3}, {}),
    ],
    ids=str,
)
def test_it_solves_the_lock_and_stays_quiet(env, algo):
    run, rows = train(problem(LOCK | env, 256, first_episodes=64, **algo))

    assert rows[-1]["score/ratio"] >= 0.98
    assert run.workers.progress.warnings == []


def test_held_out_likelihood_picks_the_gaussians_for_reshuffled_codes():
    env = {"name": "lock", "horizon": 15, "shuffle_codes": True}

    run, rows = train(problem(env, 256, first_episodes=64))

    assert rows[-1]["fit/gaussian_gain"] > rows[-1]["fit/network_gain"]
    assert run.workers.snapshot().description["emission"] == "gaussian"
    assert rows[-1]["score/ratio"] >= 0.95


@pytest.mark.parametrize("emission", EMISSIONS)
def test_it_warns_when_observations_are_pure_noise(emission):
    hopeless = problem(LOCK, 128, first_episodes=64, emission=emission)
    task = hopeless.env.build()
    task.emit = lambda step, states, rng: rng.normal(size=(len(states), 16))

    run, rows = train(hopeless, Blindfold(task))

    assert rows[-1][f"fit/{emission}_gain"] < 0.01
    assert "cannot tell the simulator's states apart" in run.workers.progress.warnings[0]


def test_it_warns_when_the_target_slips_more_than_eta_allows():
    run, _ = train(problem(LOCK | {"eta": 0.4}, 512, first_episodes=128, eta=0.05))

    assert any("seem not to follow the simulator" in text for text in run.workers.progress.warnings)


def test_a_warning_is_withdrawn_once_the_fit_is_good():
    run = PlainRun(problem(LOCK, 128, first_episodes=2))

    run.step()
    assert run.workers.progress.warnings
    run.finish()
    assert not run.workers.progress.warnings


def test_it_learns_the_same_without_true_states_or_rewards():
    def start_unpaid(*arguments):
        episodes = start(*arguments)
        step = episodes.step
        episodes.step = lambda actions: step(actions)._replace(rewards=np.nan)
        return episodes

    settings = problem(LOCK, 64, first_episodes=32)
    task = Blindfold(settings.env.build())
    start, task.start = task.start, start_unpaid

    blindfolded, _ = train(settings, task)
    sighted, rows = train(settings)

    assert_same_weights(blindfolded, sighted)
    assert rows[-1]["score/ratio"] >= 0.95


def test_the_data_doubles_until_the_budget_and_the_buffer_keeps_the_newest():
    settings = problem(preset="smoke")
    an_episode = working_bytes(settings.algo, settings.env.build().task_spec) / 1e6
    run = PlainRun(problem(LOCK, 70, "smoke", memory_mb=20.5 * an_episode))
    counts, buffers = [], []

    while not run.done:
        counts.append(run.step()["episodes"])
        buffers.append(run.trainer.state_dict()["buffer"]["observations"])

    assert counts == [4, 8, 16, 32, 52, 72]
    assert len(buffers[-1]) == 20
    np.testing.assert_array_equal(buffers[3][:4], buffers[2][-4:])


def test_the_smallest_budget_ends_after_the_first_iteration():
    run, rows = train(problem(LOCK, 1, "smoke"))

    assert [row["episodes"] for row in rows] == [4]
    assert run.workers.progress.warnings


@pytest.mark.parametrize("emission", [*EMISSIONS, "codebook"])
def test_a_resumed_run_equals_an_unbroken_one(emission):
    settings = problem(preset="smoke", emission=emission)
    unbroken, resumed = PlainRun(settings), PlainRun(settings)
    unbroken.step()
    resumed.trainer.load_state_dict(copy.deepcopy(unbroken.trainer.state_dict()))
    resumed.workers.progress = copy.deepcopy(unbroken.workers.progress)

    assert resumed.finish() == unbroken.finish()
    assert_same_weights(resumed, unbroken)


@pytest.mark.parametrize("emission", EMISSIONS)
def test_the_policy_holds_the_beliefs_that_the_fit_computes(emission):
    run, _ = train(problem(preset="smoke", emission=emission))
    policy, buffer = (
        FilterPolicy.restore(run.workers.snapshot()),
        run.trainer.state_dict()["buffer"],
    )
    data, _, _ = run.trainer.standardised()
    emissions = policy.emission(data.features, torch.arange(9))
    expected = data.filter(data.likelihoods(emissions)).filtered

    memory = policy.blank_memory(16)
    for step in range(8):
        seen, taken = torch.tensor(buffer["observations"][:, step]), buffer["actions"][:, step]
        scores = policy.forward(seen, memory)[0]
        memory = policy.step(seen, memory, lambda *_, taken=taken: taken)[1]

        torch.testing.assert_close(memory["belief"], expected[step], atol=1e-4, rtol=0)
        torch.testing.assert_close(scores, expected[step] @ policy.q[step], atol=1e-3, rtol=0)


def test_act_opens_the_gymnasium_lock():
    run, rows = train(problem(LOCK, 64, first_episodes=32))
    policy = FilterPolicy.restore(run.workers.snapshot())
    env, returns = gymnasium.make("blockrl/CombinationLock-v0", horizon=8), np.zeros(150)

    for seed in range(len(returns)):
        policy.reset()
        observation, _ = env.reset(seed=seed)
        for _ in range(8):
            observation, reward, *_ = env.step(policy.act(observation))
            returns[seed] += reward

    assert returns.mean() == pytest.approx(rows[-1]["score/return"], abs=0.5)


@pytest.mark.parametrize("emission", EMISSIONS)
def test_a_fit_stays_on_its_device(emission):
    settings = problem(preset="smoke", emission=emission)
    on_meta = PlainRun(settings, device="meta").trainer
    on_meta.add(
        PlainRun(settings).workers.sample([RolloutRequest(FilterCollector.explore, count=4)])[0]
    )
    data, _, _ = on_meta.standardised()

    contest = ModelSelection(settings.algo, data, None, None, on_meta, images=False)

    model = contest.fit(emission).fit.model

    assert all(tensor.is_meta for tensor in model.state_dict().values())


def test_the_estimate_covers_the_buffer_of_the_whole_run():
    run = PlainRun(problem(preset="smoke"))

    size = run.trainer.footprint(Stop(episodes=1000))

    observation_bytes = 1000 * 9 * 16 * 4
    assert observation_bytes < size.checkpoint < 2.2 * observation_bytes < size.held
    assert run.method.estimate(run.workers, Stop(episodes=1000)) > 0


def test_it_crosses_the_lava_from_pixels():
    small = {"first_episodes": 32, "eval_episodes": 32}
    run = PlainRun(problem({"name": "lava", "horizon": 20}, 64, emission="network", **small))

    score = run.finish()

    assert score["return"] > max(score["nominal"], score["blind"]) + 0.1
    assert run.trainer.state_dict()["buffer"]["observations"].dtype == np.uint8


@pytest.mark.parametrize("pixels", [False, True], ids=["numbers", "pixels"])
def test_it_drives_a_users_taxi(tmp_path, pixels):
    env = taxi_section(tmp_path, starts=(1,), pixels=pixels, horizon=14)
    small = {"first_episodes": 32, "gaussian_passes": 4, "gradient_steps": 60}

    run, rows = train(problem(env, 128, eta=0.1, **small))

    assert (run.trainer.state_dict()["buffer"]["lengths"] < 14).any()
    assert rows[-1]["score/return"] > robust_return(run.workers.task_spec.simulator, 0.1) - 1.5


@pytest.mark.parametrize("eta", [0, 0.1])
def test_a_target_with_no_slips_and_no_noise_is_played_perfectly(tmp_path, eta):
    env = taxi_section(tmp_path, starts=(1,), eta=0, pixels=True, horizon=14)

    run, rows = train(problem(env, preset="smoke", eta=eta))

    assert rows[-1]["score/return"] == robust_return(run.workers.task_spec.simulator, 0)


@pytest.mark.exhaustive
def test_it_drives_a_users_taxi_from_several_starts(tmp_path):
    env = taxi_section(tmp_path, starts=(328, 62, 213), pixels=True)

    run, rows = train(problem(env, eta=0.1, emission="network", episodes=256))

    assert rows[-1]["score/return"] > robust_return(run.workers.task_spec.simulator, 0.1) - 2


@pytest.mark.parametrize("emission", EMISSIONS)
def test_a_fit_of_a_large_table_covers_the_states_near_its_episodes(emission):
    hall = {"name": "lava", "height": 20, "horizon": 10}
    run = PlainRun(problem(hall, preset="smoke", emission=emission))
    labels = np.array(run.workers.task_spec.simulator.labels)

    run.step()

    counts = run.trainer.policy.counts.numpy()
    assert 0 < np.count_nonzero(counts) <= 300 < len(counts)
    assert counts.sum() == pytest.approx(4 * 11, rel=1e-4)
    assert counts[labels == "1,2>"] >= 3.99


def test_rows_at_different_steps_get_what_each_would_get_alone():
    policy = train(problem(preset="smoke"))[0].trainer.policy
    memory = policy.blank_memory(3)
    memory["step"], memory["action"] = torch.tensor([0, 3, 6]), torch.tensor([0, 4, 7])
    memory["belief"], evidence = torch.rand(2, *memory["belief"].shape).softmax(dim=2)

    together, _ = policy.weigh(evidence, memory)

    for row in range(3):
        alone, _ = policy.weigh(evidence[[row]], {k: v[[row]] for k, v in memory.items()})
        torch.testing.assert_close(alone[0], together[row])


@pytest.mark.parametrize("eta", [0.1, 0.4])
def test_it_estimates_eta_and_ends_by_itself(eta):
    run, rows = train(problem(LOCK | {"eta": eta}, eta="auto"))

    assert rows[-1]["episodes"] <= 1024 and rows[-1]["score/ratio"] >= 0.95
    assert run.trainer.policy.eta == pytest.approx(eta, abs=0.05)
    assert run.workers.progress.warnings == []


@pytest.mark.exhaustive
def test_it_crosses_the_lava_when_half_its_actions_are_replaced():
    lava = {"name": "lava", "eta": 0.5}
    settings = problem(lava, eta="auto", emission="codebook", first_episodes=32, eval_episodes=100)
    run, _ = train(settings, Blindfold(settings.env.build()))
    sighted = PlainRun(settings)

    sighted.restore(run)

    score = sighted.finish()
    assert score["ratio"] >= 0.95 and score["trust"] >= 0.95 and score["success"] > 0.8
    assert score["eta"] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    ("episodes", "eta", "early"), [(None, 0.1, True), (64, "auto", True), (64, 0.1, False)]
)
def test_a_given_budget_is_spent_whole_unless_eta_is_unknown(episodes, eta, early):
    assert problem(LOCK, episodes, eta=eta).algo.stop_early is early


@pytest.mark.parametrize(
    ("algo", "eta"), [("tasid-em", 0.7), ("tasid-em", "some"), ("tasid", "auto")]
)
def test_a_wrong_eta_is_refused_by_name(algo, eta):
    with pytest.raises(InputError, match=r"^algo\.eta[: ]"):
        resolve_problem({"name": algo, "eta": eta}, LOCK)


def test_it_opens_stock_minigrids_door_from_any_start(tmp_path):
    name = "minigrid:MiniGrid-DoorKey-5x5-v0"
    algo = {"name": "tasid-em", "eval_episodes": 20}
    run = PlainRun(resolve_problem(algo, {"name": name}, complete=True))
    score = run.finish()
    policy, wins = FilterPolicy.restore(run.workers.snapshot()), 0
    stock = ImgObsWrapper(RGBImgPartialObsWrapper(gymnasium.make(name)))

    for seed in range(20):
        policy.reset()
        (view, _), reward = stock.reset(seed=seed), 0
        for _ in range(policy.horizon):
            view, reward, terminated, _, _ = stock.step(policy.act(view))
            if terminated:
                break
        wins += reward > 0

    assert (wins, score["success"], run.workers.progress.warnings) == (20, 1, [])


@pytest.mark.parametrize(
    "env",
    [{"name": "lava", "height": 20, "horizon": 10}, {"name": "minigrid:MiniGrid-LavaGapS5-v0"}],
    ids=["codebook", "tiles"],
)
def test_the_newer_models_export_to_onnx(env, tmp_path):
    algo = {"name": "tasid-em", "emission": "codebook" if env["name"] == "lava" else "auto"}
    problem = resolve_problem(algo, env, preset="smoke", complete=True)
    policy = FilterPolicy.restore(train(problem)[0].workers.snapshot())
    whole = Preprocessor(policy.preprocessor.spec, 56)
    views = problem.env.build().start(2, np.random.default_rng(0), whole).observations
    graph = policy.graph()
    inputs = graph.inputs | {"observation": torch.tensor(views)}

    export_onnx(policy, tmp_path / "policy.onnx")

    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    found = session.run(None, {name: value.numpy() for name, value in inputs.items()})
    for ours, theirs in zip(graph.module(*inputs.values()), found, strict=True):
        np.testing.assert_allclose(theirs, ours, atol=1e-4)


@pytest.mark.parametrize("seed", [1, 6])
def test_it_does_not_stop_on_a_lucky_fit_where_looks_change_with_the_step(seed):
    env = {"name": "lock", "horizon": 40, "shuffle_codes": True}
    settings = resolve_problem({"name": "tasid-em", "eval_episodes": 300}, env, seed=seed)

    _, rows = train(settings)

    assert rows[-1]["score/ratio"] >= 0.95
