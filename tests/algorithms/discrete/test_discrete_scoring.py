import numpy as np
import pytest
import torch
from gymnasium import spaces

from blockrl.algorithms.core.problem import resolve_problem
from blockrl.algorithms.core.settings import Stop
from blockrl.algorithms.core.workers import Workers
from blockrl.algorithms.discrete import scoring
from blockrl.algorithms.discrete.collector import DiscreteCollector, request_sizes
from blockrl.algorithms.discrete.convolutions import convolutional_trunk
from blockrl.algorithms.discrete.policy import DiscretePolicy, describe_target, preprocess
from blockrl.algorithms.discrete.settings import DiscreteSettings
from blockrl.envs.common.errors import InputError
from blockrl.envs.discrete.observations import ObservationSpec, Preprocessor
from blockrl.envs.discrete.planning import reference_values, robust_policy
from blockrl.envs.tasks.lock.task import LockSettings
from tests.algorithms.blindfold import Blindfold
from tests.envs.corridor import corridor_section, corridor_task


class Replay(DiscretePolicy):
    """Plays a fixed sequence of actions."""

    def __init__(self, task_spec, sequence):
        super().__init__(describe_target(task_spec, 56))
        self.sequence = torch.tensor(sequence)

    def blank_memory(self, count):
        return {"step": torch.zeros(count, dtype=torch.int64)}

    def forward(self, observations, memory):
        return torch.eye(self.actions)[self.sequence[memory["step"]]], {}


def blind_policy(task):
    simulator, state, sequence = task.task_spec.simulator, task.task_spec.simulator.starts[0], []
    for step, actions in enumerate(robust_policy(simulator, 0.1)):
        sequence.append(actions[state])
        state = simulator.successors[step, state, actions[state]]
    return Replay(task.task_spec, sequence)


def workers_for(task, policy, eta=0.1):
    settings = DiscreteSettings(name="replay", eta=eta, eval_episodes=4000)
    collector = DiscreteCollector(settings, task)

    def run_requests(_, requests):
        return [collector.run(request, policy, key) for request, key in requests]

    return Workers(settings, task.task_spec, 0, Stop(), run_requests, lambda *_: None)


def test_summed_advantages_and_sampled_returns_both_find_the_exact_value():
    task = LockSettings().build()
    policy, exact = blind_policy(task), reference_values(task.truth)

    known, sampled = (scoring.evaluate(workers_for(t, policy)) for t in (task, Blindfold(task)))
    for score in (known, sampled):
        assert score["return"] == pytest.approx(exact.blind, abs=4 * score["return_error"])
        assert score["return_error"] < 0.1
    assert known["ratio"] == known["return"] / exact.robust
    assert set(sampled) == {"return", "return_error", "success", "simulator_robust_value"}
    assert sampled["simulator_robust_value"] < exact.robust


@pytest.mark.parametrize(
    ("returns", "robust", "to_solve", "to_half"),
    [
        ([1, 9.6, 9.4, 9.5, 10], 10, 400, 200),
        ([9.6, 9.6, 9.4], 10, None, 100),
        ([-30, -10.4, -10], -10, 200, 200),
    ],
)
def test_a_target_is_solved_from_the_first_score_that_stays_high(
    monkeypatch, returns, robust, to_solve, to_half
):
    workers = workers_for(LockSettings().build(), None)
    for value in returns:
        score = {"return": value, "robust_return": robust}
        monkeypatch.setattr(scoring, "evaluate", lambda *_, score=score: dict(score))
        workers.progress.episodes += 100
        scoring.track(workers)

    final = scoring.final_score(workers)
    assert (final["episodes_to_solve"], final["episodes_to_half"]) == (to_solve, to_half)
    assert scoring.final_score(workers, whole=False)["episodes_to_solve"] is None


def test_an_eta_of_one_half_is_allowed_with_one_warning():
    task = LockSettings(eta=0.5).build()
    workers = workers_for(task, blind_policy(task), eta=0.5)
    scoring.track(workers, 2)
    scoring.track(workers, 2)

    [warning] = workers.progress.warnings
    assert "0.5" in warning


def test_eta_is_a_bundled_targets_own_and_required_of_a_users(tmp_path):
    assert resolve_problem({"name": "tasid"}, {"name": "lava", "eta": 0.3}).algo.eta == 0.3
    with pytest.raises(InputError, match=r"algo\.eta is required"):
        resolve_problem({"name": "tasid"}, corridor_section(tmp_path))


@pytest.mark.parametrize(("limit", "length", "total"), [(None, 4, 4.7), (2, 2, -0.2)])
def test_a_rollout_counts_only_the_steps_before_the_end(tmp_path, limit, length, total):
    task = corridor_task(tmp_path, look="number", eta=0, limit=limit)
    policy = Replay(task.task_spec, [0, 1, 2, 0, 0, 0, 0, 0])

    data = DiscreteCollector(None, task).rollout(policy, np.random.default_rng(0), 40)
    assert (data["lengths"].tolist(), data["env_steps"]) == ([length] * 40, 40 * length)
    assert data["rewards"].sum(axis=1) == pytest.approx(total)
    assert (data["terminated"] == (limit is None)).all()
    assert (data["observations"].argmax(axis=2) == 50 * np.minimum(range(9), length)).all()


def test_no_input_of_the_graph_is_named_like_an_output():
    policy = Replay(LockSettings().build().task_spec, [0])
    policy.blank_memory = lambda count: {"action": torch.zeros(count, dtype=torch.int64)}

    graph = policy.graph()
    assert list(graph.inputs) == ["observation", "last_action"]
    assert graph.outputs == ("action", "next_last_action")


def test_requests_share_out_every_episode():
    assert request_sizes(5, 1024) == [5]
    assert request_sizes(2500, 1024) == [833, 833, 834]
    assert request_sizes(800, 32) == [100] * 8


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(0, 255, (56, 56, 3), np.uint8),
        spaces.Box(0, 255, (3, 25, 40), np.uint8),
        spaces.Box(0, 255, (101, 203), np.uint8),
        spaces.Box(0, 1, (2, 20, 31, 3)),
        spaces.Box(-1, 1, (2, 3), np.float64),
        spaces.Discrete(5, start=-2),
        spaces.MultiDiscrete([2, 5], start=[3, 0]),
    ],
)
def test_the_exported_shrinking_equals_the_runners(space):
    preprocessor = Preprocessor(ObservationSpec.of(space), 14)
    space.seed(0)
    batch = np.array([space.sample() for _ in range(3)])

    ours = preprocess(preprocessor, torch.from_numpy(batch))
    torch.testing.assert_close(ours, torch.from_numpy(preprocessor(batch)))


@pytest.mark.parametrize("sides", [(56, 56), (14, 14), (2, 4), (9, 55), (84, 84)])
def test_the_trunk_fits_any_image(sides):
    trunk, width = convolutional_trunk(*sides, 6)

    assert trunk(torch.zeros(2, 6, *sides)).shape == (2, width)
    if sides == (56, 56):
        layers = [(layer.weight.shape, layer.stride) for layer in (trunk[0], trunk[2])]
        assert layers == [((16, 6, 8, 8), (4, 4)), ((32, 16, 4, 4), (2, 2))]
