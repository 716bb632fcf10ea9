import pytest

from blockrl.platform.cluster import allocator
from blockrl.platform.cluster.allocation import UnmetError, allocate, fits
from blockrl.platform.spec.sections import Resources
from tests.runs import small_spec

GPU_BOX = [{"CPU": 16, "GPU": 1}]


def test_left_out_resources_fit_the_machine():
    small, large = (allocate(Resources(), nodes, trial=False) for nodes in ([{"CPU": 2}], GPU_BOX))

    assert (small.runners, small.learners, small.learner["GPU"]) == (0, 0, 0)
    assert (large.runners, large.learners, large.learner["GPU"]) == (4, 1, 1)


def test_trials_start_no_actor_and_share_a_gpu():
    assert allocate(Resources(), GPU_BOX, trial=True, gpu=0.25).bundles() == [
        {"CPU": 1, "GPU": 0.25}
    ]


def test_actors_share_cpus_rather_than_wait_for_good():
    bundles = allocate(Resources(runners=2, learners=1), [{"CPU": 2}], trial=True).bundles()

    assert bundles == [{"CPU": 0.5}] * 4


@pytest.mark.parametrize(
    ("asked", "nodes", "message"),
    [
        (Resources(learners=2), GPU_BOX, "2 GPU, and the cluster has 1. Lower resources.gpus"),
        (Resources(custom_per_learner={"tpu": 1}), GPU_BOX, "1 tpu, and the cluster has 0"),
        (Resources(runners=1, cpus_per_runner=4), [{"CPU": 3}] * 2, "the largest has 3 CPU"),
    ],
)
def test_what_can_never_fit_is_refused_unless_nodes_are_awaited(asked, nodes, message):
    with pytest.raises(UnmetError, match=message):
        allocate(asked, nodes, trial=False)
    assert allocate(asked.model_copy(update={"wait_for_nodes": True}), nodes, trial=False).bundles()


@pytest.mark.parametrize(
    ("asked", "nodes", "message"),
    [
        (Resources(learners=2, gpus_per_learner=0.5), GPU_BOX, "NCCL takes one rank a GPU"),
        (Resources(learners=0, gpus_per_learner=1), [{"CPU": 2}, *GPU_BOX], "its node has no GPU"),
    ],
)
def test_a_gpu_that_a_learner_could_not_have_is_refused(asked, nodes, message):
    with pytest.raises(UnmetError, match=message):
        allocate(asked, nodes, trial=False)


def test_a_driver_that_learns_takes_no_gpu_of_another_node():
    assert allocate(Resources(learners=0), [{"CPU": 2}, *GPU_BOX], trial=False).learner["GPU"] == 0


@pytest.mark.parametrize("refit", [{}, {"resources.custom_per_learner.tpu": 1}])
@pytest.mark.parametrize(("had", "gets"), [(None, 1), (0, 0), (0.25, 1)])
def test_a_run_that_began_on_the_cpu_stays_there_beside_a_gpu(had, gets, refit, monkeypatch):
    monkeypatch.setattr(allocator.connection, "nodes", lambda: GPU_BOX)
    monkeypatch.setattr(allocator.autoscaler, "is_present", lambda: False)
    spec = small_spec("pasf", {"resources.gpus_per_learner": None, **refit})
    summary = {} if had is None else {"resources": {"learner": {"CPU": 1, "GPU": had}}}

    allocation = allocator.Allocator(print, trial=False, refit=True).allocate(spec, summary)

    assert allocation.learner["GPU"] == gets


@pytest.fixture
def from_zero(monkeypatch):
    """A head with no CPU, and an autoscaler that has one kind of node and reports nothing."""
    nodes = [{}]

    def request(bundles):
        if fits(bundles, [*nodes, {"CPU": 8}]):
            nodes.append({"CPU": 8})

    monkeypatch.setattr(allocator.connection, "nodes", lambda: nodes)
    monkeypatch.setattr(allocator.autoscaler, "is_present", lambda: True)
    monkeypatch.setattr(allocator.autoscaler, "request", request)

    def allocated(overrides, *, trial):
        return allocator.Allocator(print, trial=trial, refit=False).allocate(
            small_spec("pasf", overrides)
        )

    return allocated


def test_a_cluster_at_zero_is_asked_to_grow_before_a_trial_is_refused(from_zero):
    assert from_zero({}, trial=True).bundles() == [{"CPU": 1}]
    with pytest.raises(UnmetError, match="1 GPU, and the cluster has 0"):
        from_zero({"resources.gpus_per_learner": 1}, trial=True)


def test_a_run_on_a_cluster_at_zero_works_on_the_new_node(from_zero):
    allocation = from_zero({}, trial=False)

    assert (allocation.runners, allocation.learners) == (4, 1)


@pytest.mark.parametrize(("had", "gets"), [(None, 0), (0.25, 1)])
def test_small_networks_claim_no_gpu_unless_they_began_on_one(had, gets, monkeypatch):
    monkeypatch.setattr(allocator.connection, "nodes", lambda: GPU_BOX)
    monkeypatch.setattr(allocator.autoscaler, "is_present", lambda: False)
    spec = small_spec("tasid", {"resources.gpus_per_learner": None})
    summary = {"resources": {"learner": {"GPU": had}}} if had else {}

    allocation = allocator.Allocator(print, trial=False, refit=False).allocate(spec, summary)

    assert allocation.learner["GPU"] == gets
