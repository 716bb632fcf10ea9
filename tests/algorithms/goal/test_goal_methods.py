"""What holds for all goal methods."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.problem import resolve_problem
from blockrl.algorithms.core.settings import Stop
from blockrl.algorithms.core.state.packing import Packed
from blockrl.algorithms.core.trainer import DivergedError
from blockrl.algorithms.goal.control.controller import SACController
from blockrl.algorithms.goal.control.rewarded import JointRepresentation
from blockrl.algorithms.goal.evaluation.scoring import success_rate
from blockrl.algorithms.goal.replay.plan import buffer_layout, plan_round
from blockrl.algorithms.goal.rollout.sampling import warm_up
from blockrl.algorithms.goal.trainer import Goals, GoalTrainer
from blockrl.algorithms.pasf.parts import VAERepresentation
from blockrl.algorithms.pasf_grounded.perception.representation import GroundedRepresentation
from blockrl.envs.common.errors import InputError
from blockrl.envs.common.tally import STEPS, TALLY
from tests.algorithms.goal_toys import HORIZON, METHODS, WALLS, Slider, toy_run

TASKS = ["reach", "door", "push", "pickup"]
AUGMENTATIONS = ["cutout-color", "color-jitter", "grayscale"]
# In pasf-grounded: what it knows of objects, if it finds none, and a count that nothing reads.
IDLE = ("actor.relations.", "from_peaks", "num_batches_tracked")
IDLE += ("planner.contact", "planner.lead", "planner.usual_std", "planner.table")
IDLE += ("planner.detour.", "planner.winding", "planner.homography")
VARIANTS = [(name, {}) for name in METHODS] + [
    ("skewfit-rad", {"augmentation": name}) for name in AUGMENTATIONS
]


def weights(run):
    return {name: value.tobytes() for name, value in run.trainer.snapshot().weights.items()}


def trained(run):
    while not run.done:
        run.step()
    return run


def arrays_in(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [array for item in value for array in arrays_in(item)]
    return [np.asarray(value)] if isinstance(value, np.ndarray | float) else []


def handed_to_learner(run):
    """Train and score, and return every array and float in any call of the learner."""
    handed, call = [], run.workers._call

    def spy(key, made):
        handed.extend(arrays_in([made.args, made.kwargs]))
        return call(key, made)

    run.workers._call = spy
    run.finish()
    return handed


class NoHostArrays(TorchDispatchMode):
    """Refuses CPU arrays even where torch would quietly copy them over, as it does indices."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        for value in tree_leaves((args, kwargs)):
            if isinstance(value, torch.Tensor) and value.ndim:
                assert value.is_meta, operation
        return operation(*args, **(kwargs or {}))


class LyingSlider(Slider):
    """The same frames, with other true values."""

    def start(self, domain, seeds):
        episodes = super().start(domain, seeds)
        episodes.wanted = episodes.wanted + 5
        episodes.slip = 3.0
        return episodes


@pytest.mark.parametrize("task", TASKS)
def test_every_method_trains_on_every_task(task):
    env = {"name": task, "horizon": 3, "domains": {"validation": [], "test": ["test/0"]}}
    built = None
    for name in METHODS:
        problem = resolve_problem({"name": name, "diagnostics_every": 0}, env, preset="smoke")
        built = built or problem.env.build()
        run = PlainRun(problem, built)
        before = weights(run)

        score = run.finish()

        same = [key for key, value in weights(run).items() if value == before[key]]
        idle = (*IDLE, "actor.layers.") if name == "pasf-grounded" else IDLE  # Those are SAC's.
        assert all(any(part in key for part in idle) for key in same), (name, same)
        assert np.isfinite([score["train"], score["test"], score["do_nothing"]]).all()
        assert score["validation"] is None


@pytest.mark.parametrize("preset", ["cpu", "paper"])
@pytest.mark.parametrize("task", [*TASKS, "tests.envs.dot_world:DotWorld"])
def test_a_preset_gives_every_method_the_same_steps(task, preset):
    problems = [resolve_problem({"name": name}, {"name": task}, preset=preset) for name in METHODS]
    task_spec = problems[0].env.build().task_spec

    budgets = {
        (
            p.stop,
            plan_round(p.algo, task_spec, warmup=True).steps,
            plan_round(p.algo, task_spec).steps,
        )
        for p in problems
    }

    assert len(budgets) == 1


@pytest.mark.parametrize("name", ["pasf", "skewfit"])
@pytest.mark.parametrize(("domains", "horizon"), [(1, 50), (3, 50), (10, 50), (3, 2000)])
def test_the_cpu_preset_keeps_its_twelve_epochs_on_a_users_environment(name, domains, horizon):
    walls = {"train": [{"wall": wall} for wall in range(domains)]}
    env = {"name": "tests.envs.dot_world:DotWorld", "horizon": horizon, "domains": walls}
    problem = resolve_problem({"name": name}, env)
    task_spec = problem.env.build().task_spec

    left = problem.stop.env_steps - plan_round(problem.algo, task_spec, warmup=True).steps

    assert left / plan_round(problem.algo, task_spec).steps == pytest.approx(12, abs=1.5)


def test_a_run_that_ends_before_sac_begins_says_so_until_it_is_extended():
    run = toy_run("pasf", sac_from=3)
    run.finish()
    (warning,) = run.workers.progress.warnings

    run.step()
    run.finish()

    assert "untrained" in warning
    assert not run.workers.progress.warnings


@pytest.mark.parametrize("name", METHODS)
def test_only_misa_and_dbc_are_handed_anything_true(name):
    honest, lied_to = (handed_to_learner(toy_run(name, task)) for task in (Slider(), LyingSlider()))

    same = all(np.array_equal(a, b) for a, b in zip(honest, lied_to, strict=True))

    assert same == (name not in ("misa", "dbc"))


@pytest.mark.parametrize(
    ("name", "split"), [*((name, "train") for name in METHODS), ("skewfit", "test")]
)
def test_the_learner_sees_the_frames_of_its_own_domains_alone(name, split):
    run = toy_run(name, train_on=split, eval_every=1, **_stored_goals(name))

    frames = [array for array in handed_to_learner(run) if array.dtype == np.uint8]

    walls = {tuple(wall) for array in frames for wall in array[..., 0, 0, :].reshape(-1, 3)}
    assert walls == {wall for domain, wall in WALLS.items() if domain.startswith(split)}


def _stored_goals(name):
    """Goals decoded from the prior show no wall that could be recognised."""
    return {"goals_from": "buffer"} if name.startswith("skewfit") else {}


@pytest.mark.parametrize("name", METHODS)
def test_counts_are_what_the_learner_was_given(name):
    run = toy_run(name)

    actions = [a for a in handed_to_learner(run) if a.dtype == np.float32 and a.size]

    assert run.workers.progress.episodes == sum(len(array) for array in actions)
    assert run.workers.progress.env_steps == sum(array.size for array in actions) == 12 * HORIZON


def test_training_on_the_test_domains_keeps_the_totals():
    algo = {"name": "skewfit", "train_on": "test"}
    problem = resolve_problem(algo, {"name": "reach"}, preset="paper")
    task_spec = problem.env.build().task_spec

    layout = buffer_layout(problem.algo, task_spec)

    assert (layout.domains, layout.domains * layout.replay_steps) == (8, 3 * 50_000)
    assert plan_round(problem.algo, task_spec).steps == 900
    assert plan_round(problem.algo, task_spec, warmup=True).steps == 3 * 2000


def test_episodes_that_do_not_divide_evenly_go_round_the_domains():
    run = trained(toy_run("skewfit", epoch_steps=HORIZON, replay_frames=100))

    assert run.trainer.buffer.sizes == [2 * HORIZON] * 3


@pytest.mark.parametrize(
    ("name", "settings"), [*((name, {}) for name in METHODS), ("pasf", {"precision": "bfloat16"})]
)
def test_a_resumed_run_ends_with_the_same_bits(name, settings):
    unbroken = trained(toy_run(name, stop={"iterations": 6}, **settings))
    first = trained(toy_run(name, stop={"iterations": 3}, **settings))
    resumed = toy_run(name, stop={"iterations": 6}, **settings)

    resumed.restore(first)

    assert weights(resumed) != weights(unbroken)
    assert weights(trained(resumed)) == weights(unbroken)


def test_scoring_and_diagnostics_change_nothing_and_the_seed_does():
    plain = weights(trained(toy_run("pasf", eval_every=100)))

    assert weights(trained(toy_run("pasf", eval_every=1, diagnostics_every=2))) == plain
    assert weights(trained(toy_run("pasf", seed=1))) != plain


@pytest.mark.parametrize(("name", "settings"), VARIANTS)
def test_updates_never_touch_the_host(name, settings, monkeypatch):
    # Meta tensors have no values, so whatever would wait for a GPU fails on them.
    source = toy_run(name, **settings)
    run, terms = toy_run(name, device="meta", **settings), {}

    def call(key, made):
        return (source if made.name == "snapshot" else run).trainer.call(key, made)

    def watched(*arguments):
        with NoHostArrays():
            terms.update(repeat(*arguments))
        return {}

    run.workers._call, learn = call, run.workers.learn
    repeat, run.trainer.updater.run = run.trainer.updater.run, watched
    monkeypatch.setattr(GroundedRepresentation, "update", lambda _: None)  # Once a round, it reads.
    warm_up(run.workers)
    if name in ("misa", "dbc"):
        learn(JointRepresentation.fit, 1)
    else:
        learn(GoalTrainer.refresh, True)
        learn(SACController.fit_sac, 1)
        if name == "pasf-grounded":
            learn(GroundedRepresentation.fit_teacher, 1, 1e-3, ["hand", "time", "anchor"])
            learn(GroundedRepresentation.fit_student, 1)
        else:
            learn(VAERepresentation.fit_vae, 1)

    assert "loss/critic" in terms and len(terms) > 4
    assert all(value.is_meta for value in terms.values())


@pytest.mark.parametrize("name", ["pasf", "pasf-grounded", "misa", "dbc"])
def test_bfloat16_rounds_differently_but_computes_the_same_losses(name):
    exact, mixed = (toy_run(name, precision=kind).step() for kind in ("float32", "bfloat16"))

    rounded = "loss/latents" if name == "pasf-grounded" else "loss/critic"
    assert mixed[rounded] != exact[rounded]
    for column in (column for column in exact if column.startswith("loss/")):
        assert mixed[column] == pytest.approx(exact[column], rel=0.1, abs=0.02), column


@pytest.mark.parametrize("native", [True, False])
def test_auto_precision_rounds_sac_alone_where_that_is_fastest(monkeypatch, native):
    monkeypatch.setattr("blockrl.algorithms.goal.trainer.native_bfloat16", lambda: native)

    exact, auto = (toy_run("pasf", precision=kind).step() for kind in ("float32", "auto"))

    assert auto["loss/kl"] == exact["loss/kl"]
    assert (auto["loss/critic"] != exact["loss/critic"]) == native


def test_ranks_draw_their_own_batches_but_keep_the_same_buffers_and_goals():
    runs = [trained(toy_run("skewfit-rad")) for _ in range(2)]
    for rank, run in enumerate(runs):
        run.trainer.rank = rank
        run.workers.learn(GoalTrainer.refresh, True)

    first, second = (run.trainer.representation for run in runs)
    assert torch.equal(first.latents, second.latents)
    assert torch.equal(first.log_densities, second.log_densities)
    assert np.array_equal(*(run.workers.learn(Goals.propose_goals, [0, 1]) for run in runs))
    assert runs[0].workers.learn(SACController.fit_sac, 1) != runs[1].workers.learn(
        SACController.fit_sac, 1
    )


@pytest.mark.parametrize("name", ["pasf", "pasf-grounded", "dbc"])
def test_a_new_run_knows_its_buffers_and_the_work_that_it_will_count(name):
    def new(**options):
        return toy_run(name, replay_frames=4 * HORIZON, stop={"env_steps": 200}, **options)

    run, blank = new(), new(device="meta").trainer
    planned, before = run.method.schedule(run.workers, run.workers.stop), TALLY.counts.copy()
    size = blank.footprint(run.workers.stop)

    run.finish()

    done, stored = TALLY.counts - before, Packed(run.trainer.state_dict()).manifest["blobs"]
    frames = sum(part.nbytes for part in run.trainer.state_dict()["buffer"]["frames"])
    assert frames < size.held < size.on_gpu and blank.footprint(Stop(iterations=1)) < size
    assert size.checkpoint == pytest.approx(sum(n for blob in stored for _, n in blob), rel=0.05)
    for unit in (unit for unit in planned if unit.endswith("updates") and planned[unit].units):
        assert done[unit] == planned[unit].units
    assert done[STEPS] == pytest.approx(planned[STEPS].units, rel=0.5)
    assert run.method.seconds(new().workers) > 0


def test_a_vae_that_is_no_longer_finite_stops_the_run():
    run = trained(toy_run("pasf"))
    run.trainer.policy.encoder.head.bias.data.fill_(torch.nan)
    run.workers.learn(GoalTrainer.refresh, True)

    with pytest.raises(DivergedError):
        run.workers.learn(SACController.fit_sac, 1)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("skewfit", {"alpha_mmd": 10}, "need aligned frames"),
        ("pasf", {"future_goals": 0.6}, "sum of at most 1"),
        ("pasf", {"vae_schedule": 3}, "algo.vae_schedule"),
        ("pasf", {"skew_power": 0.5}, "algo.skew_power"),
        ("pasf", {"hidden": [64, 0]}, "algo.hidden"),
        ("pasf-grounded", {"aligned_share": 0}, "aligned frames alone"),
        ("skewfit-rad", {"augmentation": "flip"}, "cutout-color"),
    ],
)
def test_bad_settings_are_refused(name, settings, message):
    with pytest.raises(InputError, match=message):
        resolve_problem({"name": name, **settings}, {"name": "reach"})


def test_an_episode_that_doing_nothing_solves_is_no_success():
    assert success_rate(np.array([1.0, 1, 0, 0]), doing_nothing=np.array([1.0, 0, 0, 0])) == 1 / 3
    assert success_rate(np.ones(2), doing_nothing=np.ones(2)) == 0


def test_training_on_test_domains_needs_some():
    with pytest.raises(InputError, match=r"env\.domains\.test"):
        resolve_problem(
            {"name": "skewfit", "train_on": "test"}, {"name": "reach", "domains": {"test": []}}
        )
