"""Train on a dataset far larger than the buffer, and print the peak memory.

    python benchmarks/streaming.py SMALL_DATASET FOLDER [STEPS]

FOLDER gets the small dataset's episodes over and over, 9 kB a step. Every step that is not held out
is read, cut out and labelled. The updates are few, as they take no more memory for being many.
"""

import itertools
import resource
import sys
import time
from pathlib import Path

import minari
import torch

from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.problem import resolve_problem
from blockrl.envs.datasets.minari import MinariWriter
from blockrl.envs.datasets.settings import NO_ENV

small, folder = minari.MinariDataset(Path(sys.argv[1], "data")), Path(sys.argv[2])
steps = int(sys.argv[3]) if sys.argv[3:] else 1_000_000
if not folder.exists():
    folder.mkdir(parents=True)
    writer = MinariWriter(folder, (small.observation_space, small.action_space), "repeated")
    episodes = list(itertools.islice(small, 100))
    for episode in itertools.islice(itertools.cycle(episodes), -(-steps // len(episodes[0]))):
        writer.add(episode.observations, episode.actions, episode.rewards, terminated=False)
    writer.close()

torch.set_num_threads(1)
updates = {"hand_updates": 20, "grounding_updates": 20, "encoder_updates": 10, "sac_updates": 10}
algo = {"name": "pasf-grounded", "data": {"path": folder}, "metric": "sums", **updates}
run = PlainRun(resolve_problem(algo, {"name": NO_ENV}, stop={"env_steps": steps}))
while not run.done:
    read = run.step()["env_steps"]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{read:>9,} steps  {peak:.2f} GB  {time.process_time():.0f} CPU s", flush=True)
