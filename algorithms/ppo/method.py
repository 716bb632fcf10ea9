"""PPO from start to score: pretraining in randomised domains, then training in the target."""

import math
import time
from collections.abc import Iterator

import numpy as np

from blockrl.algorithms.core.collector import Job
from blockrl.algorithms.core.crew import Crew
from blockrl.algorithms.core.method import Cost, Method, Metrics, Score
from blockrl.algorithms.core.policy import Arrays
from blockrl.algorithms.core.settings import Stop
from blockrl.algorithms.core.streams import seed_of
from blockrl.algorithms.discrete import scoring
from blockrl.algorithms.discrete.collector import job_sizes, join
from blockrl.algorithms.ppo.collector import PPOCollector
from blockrl.algorithms.ppo.losses import worst_episodes
from blockrl.algorithms.ppo.policy import PPOPolicy
from blockrl.algorithms.ppo.settings import PPOSettings
from blockrl.algorithms.ppo.trainer import PPOTrainer
from blockrl.envs.discrete.contract import DiscreteFacts, Values
from blockrl.envs.discrete.observations import Shrinker

PPOCrew = Crew[PPOSettings, DiscreteFacts, PPOTrainer]

_LEARNED_FROM = ("observations", "actions", "rewards", "lengths")


def training_step(crew: PPOCrew) -> Metrics:
    """Learn from an iteration's episodes, a batch at a time, and score the policy in the target."""
    settings, progress, notes = crew.settings, crew.progress, crew.progress.notes
    pretraining_left = settings.pretraining_episodes - notes.setdefault("pretraining_episodes", 0)
    left = pretraining_left or _target_episodes_left(crew)
    count, size = min(settings.iteration_episodes, left), settings.batch_episodes
    learn = _pretrain if pretraining_left else _train
    batches = [learn(crew, min(size, count - start)) for start in range(0, count, size)]
    returns, losses = zip(*batches, strict=True)

    scores = scoring.track(crew)
    solved = "episodes_to_solve" in notes and not pretraining_left
    notes["solved_evaluations"] = notes.get("solved_evaluations", 0) + 1 if solved else 0
    progress.finished = notes["solved_evaluations"] >= (settings.solved_evaluations or math.inf)
    return {
        "pretraining_episodes": notes["pretraining_episodes"],
        "score/training_return": float(np.concatenate(returns).mean()),
        **scores,
        **{name: sum(loss[name] for loss in losses) / len(losses) for name in losses[0]},
    }


def final_score(crew: PPOCrew) -> Score:
    """Return the shared score, with the pretraining and the mean return over target training."""
    notes, episodes = crew.progress.notes, crew.progress.episodes
    return scoring.final_score(crew) | {
        "mean_training_return": notes["summed_returns"] / episodes if episodes else None,
        "pretraining_episodes": notes.get("pretraining_episodes", 0),
    }


def estimate(crew: PPOCrew, stop: Stop) -> Cost:
    """Time a batch and a short score, and scale them up to the whole budget."""
    settings, simulator = crew.settings, crew.facts.simulator
    count = min(settings.batch_episodes, crew.facts.lockstep)
    _train(crew, 1)
    started = time.process_time()
    _train(crew, count)
    trained = time.process_time()
    scoring.evaluate(crew, count)
    scored = (time.process_time() - trained) * settings.eval_episodes / settings.iteration_episodes

    length = crew.progress.env_steps / crew.progress.episodes
    pretraining = settings.pretraining_episodes
    episodes = min(
        pretraining + (stop.episodes or math.inf),
        pretraining + (stop.env_steps or math.inf) / length,
        (stop.iterations or math.inf) * settings.iteration_episodes,
    )
    shrinker = Shrinker(crew.facts.observation, settings.image_size)
    episode_bytes = (simulator.horizon + 1) * math.prod(shrinker.shape) * shrinker.dtype.itemsize
    actor_bytes = sum(weights.nbytes for weights in crew.snapshot().weights.values())
    return Cost(
        seconds=(trained - started + scored) * episodes / count,
        # The batch, its rows for the networks, and those for RND.
        buffer_bytes=3 * settings.batch_episodes * episode_bytes,
        # The weights and two moments of at most four networks.
        checkpoint_bytes=12 * actor_bytes,
    )


def _train(crew: PPOCrew, count: int) -> tuple[Values, Metrics]:
    """Learn from one batch in the target. Return its episodes' returns, and the losses."""
    sizes, notes = job_sizes(count, crew.facts.lockstep), crew.progress.notes
    batch, returns = _collect(crew, [Job("explore", count=size) for size in sizes])
    notes["summed_returns"] = notes.get("summed_returns", 0.0) + float(returns.sum())
    return returns, crew.learner.update(batch)


def _pretrain(crew: PPOCrew, count: int) -> tuple[Values, Metrics]:
    """Learn from the worst ε of one batch in randomised domains, as EPOpt does."""
    batch, returns = _collect(crew, list(_domain_jobs(crew, count)))
    crew.progress.notes["pretraining_episodes"] += count
    worst = worst_episodes(returns, crew.settings.epopt)
    return returns, crew.learner.update({name: rows[worst] for name, rows in batch.items()})


def _domain_jobs(crew: PPOCrew, count: int) -> Iterator[Job]:
    """Yield jobs for the next pretraining episodes. A domain may span several batches."""
    start, each = crew.progress.notes["pretraining_episodes"], crew.settings.domain_episodes
    end = start + count
    for domain in range(start // each, -(-end // each)):
        within = min(end, (domain + 1) * each) - max(start, domain * each)
        for size in job_sizes(within, crew.facts.lockstep):
            yield Job("explore", count=size, domain=seed_of((crew.seed, "domain", domain)))


def _collect(crew: PPOCrew, jobs: list[Job]) -> tuple[Arrays, Values]:
    batch = join(crew.sample(jobs), *_LEARNED_FROM)
    return batch, batch["rewards"].sum(axis=1, dtype=np.float64)


def _target_episodes_left(crew: PPOCrew) -> int:
    left = (crew.stop.episodes or 0) - crew.progress.episodes
    return left if left > 0 else crew.settings.iteration_episodes


METHOD = Method(
    trainer=PPOTrainer,
    collector=PPOCollector,
    policy=PPOPolicy,
    training_step=training_step,
    evaluate=scoring.evaluate,
    final_score=final_score,
    estimate=estimate,
)
