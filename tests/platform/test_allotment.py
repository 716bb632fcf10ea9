import pytest

from blockrl.platform.cluster.allotment import UnmetError, allot
from blockrl.platform.spec.sections import Resources

GPU_BOX = [{"CPU": 16, "GPU": 1}]


def test_left_out_resources_fit_the_machine():
    small, large = (allot(Resources(), nodes, trial=False) for nodes in ([{"CPU": 2}], GPU_BOX))

    assert (small.runners, small.learners, small.learner["GPU"]) == (0, 0, 0)
    assert (large.runners, large.learners, large.learner["GPU"]) == (4, 1, 1)


def test_trials_start_no_actor_and_share_a_gpu():
    assert allot(Resources(), GPU_BOX, trial=True).bundles() == [{"CPU": 1, "GPU": 0.25}]


def test_actors_share_cpus_rather_than_wait_for_good():
    bundles = allot(Resources(runners=2, learners=1), [{"CPU": 2}], trial=True).bundles()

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
        allot(asked, nodes, trial=False)
    assert allot(asked.model_copy(update={"wait_for_nodes": True}), nodes, trial=False).bundles()
