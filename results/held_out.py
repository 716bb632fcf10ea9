"""Train runs of unlike quality on one dataset, and compare their two rankings.

python results/held_out.py DATASET_OF_REACH
"""

import sys

import torch
from scipy.stats import spearmanr

from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.problem import resolve_problem

SHORT = {"hand_updates": 300, "grounding_updates": 300, "encoder_updates": 0, "objects": 0}
QUIET = {"eval_episodes": 8, "ler_states": 2, "diagnostics_every": 0}
CHANGES = [
    {},
    {"grounding_updates": 30},
    {"grounding_updates": 100},
    {"grounding_updates": 900},
    {"pasted": 0, "severity": 0},
    {"severity": 4},
    {"channels": 8},
    {"hand_updates": 30},
    {"lr": 5e-4},
    {"model_updates": 10},
]

torch.set_num_threads(1)
rows = []
for change in CHANGES:
    algo = {"name": "pasf-grounded", "data": {"path": sys.argv[1]}, "metric": "sums"}
    problem = resolve_problem(
        algo | SHORT | QUIET | change, {"name": "reach"}, stop={"iterations": 1}
    )
    with problem.env.opened() as task:
        score = PlainRun(problem, task).finish()
    rows.append((score["test"] / score["do_nothing"], *score["held_out"].values()))
    print(change, "share {:.2f}, recorded {:.2f}, pasted {:.2f}".format(*rows[-1]), flush=True)
print("Spearman's ρ: recorded {:.2f}, pasted {:.2f}".format(*spearmanr(rows).statistic[0, 1:]))
