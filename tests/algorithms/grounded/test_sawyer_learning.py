"""An image method learns a Sawyer task, and carries it to backgrounds that it has not seen."""

from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.problem import resolve_problem


def test_pasf_grounded_learns_reach_from_its_warm_up():
    brief = {
        "warmup_steps": 1500,
        "hand_updates": 300,
        "grounding_updates": 500,
        "encoder_updates": 0,
        "pairs": 12,
        "channels": 24,
    }
    algo = {"name": "pasf-grounded", "diagnostics_every": 0, "ler_states": 2, **brief}
    domains = {"validation": [], "test": ["test/0", "test/7"]}
    run = PlainRun(resolve_problem(algo, {"name": "reach", "domains": domains}))

    run.step()

    score = run.method.evaluate(run.workers, 16)
    assert max(score["train"], score["test"]) < 0.4 * score["do_nothing"], score
