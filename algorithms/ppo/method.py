"""PPO from start to score: pretraining in randomised domains, then training in the target."""

import math
from collections.abc import Iterator

import numpy as np

from blockrl.algorithms.core.collector import RolloutRequest
from blockrl.algorithms.core.cost import Work, seconds_of, total_work
from blockrl.algorithms.core.method import Metrics, Score
from blockrl.algorithms.core.policy import Arrays
from blockrl.algorithms.core.settings import Stop
from blockrl.algorithms.core.streams import seed_of
from blockrl.algorithms.core.workers import Workers
from blockrl.algorithms.discrete import scoring
from blockrl.algorithms.discrete.collector import join, request_sizes
from blockrl.algorithms.discrete.method import discrete_method
from blockrl.algorithms.ppo.collector import PPOCollector
from blockrl.algorithms.ppo.losses import worst_episodes
from blockrl.algorithms.ppo.policy import PPOPolicy
from blockrl.algorithms.ppo.settings import PPOSettings
from blockrl.algorithms.ppo.trainer import PPOTrainer
from blockrl.envs.discrete.contract import DiscreteTaskSpec, Values

PPOWorkers = Workers[PPOSettings, DiscreteTaskSpec]


def training_step(workers: PPOWorkers) -> Metrics:
    """Learn from an iteration's episodes, a batch at a time, and score the policy in the target."""
    settings, progress, notes = workers.settings, workers.progress, workers.progress.notes
    pretraining_left = settings.pretraining_episodes - notes.setdefault("pretraining_episodes", 0)
    # No budget cuts an iteration short, so a larger one extends a run exactly.
    count = min(settings.iteration_episodes, pretraining_left or settings.iteration_episodes)
    size = settings.batch_episodes
    learn = _pretrain if pretraining_left else _train
    batches = [learn(workers, min(size, count - start)) for start in range(0, count, size)]
    returns, losses = zip(*batches, strict=True)

    scores = scoring.track(workers)
    solved = "episodes_to_solve" in notes and not pretraining_left
    notes["solved_evaluations"] = notes.get("solved_evaluations", 0) + 1 if solved else 0
    progress.finished = notes["solved_evaluations"] >= (settings.solved_evaluations or math.inf)
    return {
        "pretraining_episodes": notes["pretraining_episodes"],
        "score/training_return": float(np.concatenate(returns).mean()),
        **scores,
        **{name: sum(loss[name] for loss in losses) / len(losses) for name in losses[0]},
    }


def final_score(workers: PPOWorkers) -> Score:
    """Return the shared score, with the pretraining and the mean return over target training."""
    notes, episodes = workers.progress.notes, workers.progress.episodes
    return scoring.final_score(workers) | {
        "mean_training_return": notes["summed_returns"] / episodes if episodes else None,
        "pretraining_episodes": notes.get("pretraining_episodes", 0),
    }


def estimate(workers: PPOWorkers, stop: Stop) -> float:
    """Time a batch and a short score, and scale them up to the whole budget."""
    settings = workers.settings
    count = min(settings.batch_episodes, workers.task_spec.lockstep)
    _train(workers, count)  # Untimed, since it sets things up.
    training = seconds_of(lambda: _train(workers, count)) * settings.iteration_episodes
    score = seconds_of(lambda: scoring.evaluate(workers, count)) * settings.eval_episodes
    length = workers.progress.env_steps / workers.progress.episodes
    each = settings.iteration_episodes
    iteration = Work(each, each * length, (training + score) / count)
    before = min(math.ceil(settings.pretraining_episodes / each), stop.iterations or math.inf)
    pretraining = Work(seconds=before * iteration.seconds, iterations=int(before))
    return total_work([pretraining], stop, iteration).seconds


def _train(workers: PPOWorkers, count: int) -> tuple[Values, Metrics]:
    """Learn from one batch in the target. Return its episodes' returns, and the losses."""
    sizes, notes = request_sizes(count, workers.task_spec.lockstep), workers.progress.notes
    batch, returns = _collect(
        workers, [RolloutRequest(PPOCollector.explore, count=size) for size in sizes]
    )
    notes["summed_returns"] = notes.get("summed_returns", 0.0) + float(returns.sum())
    return returns, workers.learn(PPOTrainer.update, batch)


def _pretrain(workers: PPOWorkers, count: int) -> tuple[Values, Metrics]:
    """Learn from the worst ε of one batch in randomised domains, as EPOpt does."""
    batch, returns = _collect(workers, list(_domain_requests(workers, count)))
    workers.progress.notes["pretraining_episodes"] += count
    worst = worst_episodes(returns, workers.settings.epopt)
    return returns, workers.learn(PPOTrainer.update, batch, worst)


def _domain_requests(workers: PPOWorkers, count: int) -> Iterator[RolloutRequest]:
    """Yield requests for the next pretraining episodes. A domain may span several batches."""
    start, each = workers.progress.notes["pretraining_episodes"], workers.settings.domain_episodes
    end = start + count
    for domain in range(start // each, -(-end // each)):
        within = min(end, (domain + 1) * each) - max(start, domain * each)
        for size in request_sizes(within, workers.task_spec.lockstep):
            yield RolloutRequest(
                PPOCollector.explore, count=size, domain=seed_of((workers.seed, "domain", domain))
            )


def _collect(workers: PPOWorkers, requests: list[RolloutRequest]) -> tuple[list[Arrays], Values]:
    batch = workers.sample(requests, by_reference="observations")
    return batch, join(batch, "returns")["returns"]


METHOD = discrete_method(
    PPOSettings,
    PPOTrainer,
    PPOPolicy,
    training_step,
    collector=PPOCollector,
    final_score=final_score,
    estimate=estimate,
)
