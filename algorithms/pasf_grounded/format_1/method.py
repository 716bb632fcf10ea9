"""Format 1's grounded PA-SF, epoch by epoch."""

from blockrl.algorithms.core.method import Cost, Metrics
from blockrl.algorithms.core.settings import Stop
from blockrl.algorithms.core.workers import Workers
from blockrl.algorithms.goal import diagnostics
from blockrl.algorithms.goal.control import SACController
from blockrl.algorithms.goal.cost import CostModel
from blockrl.algorithms.goal.hindsight import SkewedGoals
from blockrl.algorithms.goal.sampling import collect, warm_up
from blockrl.algorithms.goal.trainer import GoalParts, GoalTrainer
from blockrl.algorithms.pasf_grounded.format_1.parts import (
    InventedLooks,
    ObjectReward,
    SplicedGoals,
)
from blockrl.algorithms.pasf_grounded.format_1.representation import KeypointRepresentation
from blockrl.algorithms.pasf_grounded.settings import PASFGroundedSettings
from blockrl.envs.goal.contract import GoalTaskSpec

GroundedWorkers = Workers[PASFGroundedSettings, GoalTaskSpec]

_ASSUMPTIONS = "lesson"
"""The key under which checkpoints note the assumptions that held."""
_LEAST_AGREEMENT = 0.1
_MOST_FOREGROUND = 0.98
_LEAST_EXPLAINED = 0.35
_PICTURED = 12
_TIMED = 50

_NO_FOREGROUND = (
    "Only {:.0%} of the pixels that move look the same in all training domains, so the robot "
    "cannot be told from its background. No looks are pasted and no objects are sought: the "
    "encoder learns from the training domains as they are. Vary the scenery between domains, and "
    "keep the camera, the light and the robot's paint."
)
_NO_BACKGROUND = (
    "The training domains show the same pixels, so there is no background to paste over, and the "
    "policy may fail in new ones. List two or more that differ under env.domains.train."
)
_NO_SUMS = (
    "Sums of actions explain only {:.0%} of the motion that the encoder sees, so its latents "
    "measure closeness in time instead, which is coarser, and no objects are sought. Command "
    "speeds or steps rather than torques. If you do, raise algo.hand_updates, or set "
    "algo.metric=sums."
)
fit_encoder = KeypointRepresentation.fit_encoder


def training_step(workers: GroundedWorkers) -> Metrics:
    """One epoch: explore and play aligned sequences, tune the encoder, and train SAC."""
    settings, learn = workers.settings, workers.learn
    metrics = ground(workers) if workers.progress.iteration == 0 else {}
    metrics |= collect(workers)
    held = workers.progress.notes[_ASSUMPTIONS]
    metrics |= learn(fit_encoder, settings.encoder_updates, settings.tuning_lr, **held)
    learn(GoalTrainer.refresh, skewed=True)
    return (
        metrics
        | learn(SACController.fit_sac, settings.sac_updates)
        | learn(SkewedGoals.skew_spread)
        | diagnostics.monitor(workers)
    )


def ground(workers: GroundedWorkers) -> Metrics:
    """Learn the latents and a first policy from random play, as far as the assumptions hold."""
    settings, learn, warn = workers.settings, workers.learn, workers.progress.warnings.append
    warm_up(workers)
    agreement, foreground = learn(KeypointRepresentation.measure_agreement)
    pasting = agreement >= _LEAST_AGREEMENT
    if not pasting:
        warn(_NO_FOREGROUND.format(agreement))
    elif foreground > _MOST_FOREGROUND:
        warn(_NO_BACKGROUND)
    else:
        learn(KeypointRepresentation.learn_palette)

    checks: Metrics = {"agreement": agreement, "objects": 0}
    summing = settings.metric != "time"
    if summing:
        learn(fit_encoder, settings.hand_updates, settings.lr, pasting, summing)
        learn(GoalTrainer.refresh, skewed=False)
        checks["explained"] = learn(KeypointRepresentation.measure_sums)
        if settings.metric == "auto" and checks["explained"] < _LEAST_EXPLAINED:
            warn(_NO_SUMS.format(max(checks["explained"], 0)))
            summing = False
    if not summing:
        learn(KeypointRepresentation.use_all_latents)
    elif pasting:
        checks["objects"] = learn(KeypointRepresentation.find_objects)

    workers.progress.notes[_ASSUMPTIONS] = {"pasting": pasting, "summing": summing}
    learn(fit_encoder, settings.grounding_updates, settings.lr, pasting, summing)
    learn(GoalTrainer.refresh, skewed=True)
    learn(SACController.fit_sac, settings.sac_updates)
    if settings.diagnostics_every:
        workers.files["foreground.png"] = diagnostics.sheet(learn(InventedLooks.picture, _PICTURED))
    return {f"grounding/{name}": value for name, value in checks.items()}


def estimate(workers: GroundedWorkers, stop: Stop) -> Cost:
    """Time a little of each kind of work, and scale it up."""
    settings, model = workers.settings, CostModel(workers, stop)
    encoder = model.each(fit_encoder, settings.lr, True, True, count=_TIMED)
    refresh, first = model.refresh(True), settings.hand_updates + settings.grounding_updates
    return model.cost(
        (first + model.epochs * settings.encoder_updates) * encoder
        + (1 + model.epochs) * settings.sac_updates * model.each(SACController.fit_sac)
        + sum(model.frames_after(epochs) for epochs in (0, *range(model.epochs + 1))) * refresh
    )


PARTS = GoalParts(KeypointRepresentation, InventedLooks, SplicedGoals, ObjectReward)
