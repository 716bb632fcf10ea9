"""PA-SF, epoch by epoch."""

from blockrl.algorithms.core.cost import Planned, Schedule
from blockrl.algorithms.core.method import Metrics, Score
from blockrl.algorithms.core.settings import Stop
from blockrl.algorithms.core.updates.objective import POLICY
from blockrl.algorithms.core.workers import Workers
from blockrl.algorithms.goal.control.controller import SACController
from blockrl.algorithms.goal.evaluation import diagnostics
from blockrl.algorithms.goal.evaluation.cost import encoding, epochs_left, playing, replay_steps
from blockrl.algorithms.goal.method import GoalParts, goal_method
from blockrl.algorithms.goal.replay.hindsight import SkewedGoals
from blockrl.algorithms.goal.rollout.sampling import collect, warm_up
from blockrl.algorithms.goal.trainer import ENCODED, GoalTrainer
from blockrl.algorithms.pasf.parts import VAEGoals, VAERepresentation
from blockrl.algorithms.pasf.settings import PASFSettings
from blockrl.envs.common.tally import updates_of
from blockrl.envs.goal.contract import GoalTaskSpec

PASFWorkers = Workers[PASFSettings, GoalTaskSpec]

_UNTRAINED = (
    "The run ended before SAC's first epoch, so the policy is untrained. Resume it with a larger "
    "stop, or train with a lower algo.sac_from."
)


def training_step(workers: PASFWorkers) -> Metrics:
    """One epoch: explore and play aligned sequences, train SAC, train the VAE, and skew anew."""
    settings, learn, epoch = workers.settings, workers.learn, workers.progress.iteration
    if epoch == 0:
        warm_up(workers)
    metrics = collect(workers)
    if updates := settings.sac_updates_in(epoch):
        metrics |= learn(SACController.fit_sac, updates)
    if batches := settings.vae_batches_in(epoch):
        metrics |= learn(VAERepresentation.fit_vae, batches, settings.aligned_only_in(epoch))
        learn(GoalTrainer.refresh, settings.skewed_after(epoch))
    return metrics | learn(SkewedGoals.skew_spread) | diagnostics.monitor(workers)


def final_score(workers: PASFWorkers) -> Score:
    """Score the policy, and warn if the run has ended before SAC began."""
    progress = workers.progress
    progress.warnings[:] = [warning for warning in progress.warnings if warning != _UNTRAINED]
    if progress.iteration <= workers.settings.sac_from:
        progress.warnings.append(_UNTRAINED)
    return diagnostics.final_score(workers)


def schedule(workers: PASFWorkers, stop: Stop) -> Schedule:
    """Return the work that is left."""
    settings, learn, epochs = workers.settings, workers.learn, epochs_left(workers, stop)
    sac, vae = (sum(map(n, epochs)) for n in (settings.sac_updates_in, settings.vae_batches_in))
    work = playing(workers, epochs) | {
        updates_of(POLICY): Planned(sac, lambda n: learn(SACController.fit_sac, n)),
        updates_of("vae"): Planned(vae, lambda n: learn(VAERepresentation.fit_vae, n)),
    }
    for skewed, unit in ENCODED.items():
        due = (
            e for e in epochs if settings.vae_batches_in(e) and settings.skewed_after(e) == skewed
        )
        work[unit] = encoding(workers, sum(replay_steps(workers, e + 1) for e in due), skewed)
    return work


PARTS = GoalParts(VAERepresentation, goals=VAEGoals)
METHOD = goal_method(PASFSettings, training_step, PARTS, final_score=final_score, schedule=schedule)
