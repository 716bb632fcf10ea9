"""All that a plug-in needs, and all that it may rely on. docs/plugins.md is the reference.

It imports torch, and no Ray.
"""

from pathlib import Path
from typing import Any

from blockrl.algorithms.core.collector import RolloutRequest
from blockrl.algorithms.core.method import Method, Metrics
from blockrl.algorithms.core.registry.methods import find_algorithm
from blockrl.algorithms.core.registry.plugins import import_plugins
from blockrl.algorithms.core.settings import Preset, Stop
from blockrl.algorithms.core.trainer import Trainer
from blockrl.algorithms.core.workers import Workers
from blockrl.algorithms.discrete.collector import DiscreteCollector
from blockrl.algorithms.discrete.method import discrete_method
from blockrl.algorithms.discrete.policy import DiscretePolicy, describe_target
from blockrl.algorithms.discrete.scoring import track
from blockrl.algorithms.discrete.settings import DiscreteSettings
from blockrl.algorithms.goal.control.controller import SACController
from blockrl.algorithms.goal.control.rewarded import TrueDistance
from blockrl.algorithms.goal.evaluation.diagnostics import monitor
from blockrl.algorithms.goal.method import GoalParts, goal_method, vary
from blockrl.algorithms.goal.networks.encoders import Encoder
from blockrl.algorithms.goal.replay.hindsight import SkewedGoals
from blockrl.algorithms.goal.rollout.sampling import collect, warm_up
from blockrl.algorithms.goal.settings.hindsight import HindsightSettings
from blockrl.algorithms.goal.settings.presets import goal_preset
from blockrl.algorithms.goal.settings.shared import GoalSettings
from blockrl.algorithms.goal.trainer import (
    Augmentation,
    Controller,
    EncoderBatch,
    Goals,
    GoalTrainer,
    Representation,
    Reward,
)
from blockrl.platform.checks.conformance import DOTS, LOCK, check_method

__all__ = [
    "DOTS",
    "LOCK",
    "Augmentation",
    "Controller",
    "DiscreteCollector",
    "DiscretePolicy",
    "DiscreteSettings",
    "Encoder",
    "EncoderBatch",
    "GoalParts",
    "GoalSettings",
    "GoalTrainer",
    "Goals",
    "HindsightSettings",
    "Method",
    "Metrics",
    "Preset",
    "Representation",
    "Reward",
    "RolloutRequest",
    "SACController",
    "SkewedGoals",
    "Stop",
    "Trainer",
    "TrueDistance",
    "Workers",
    "check_method",
    "collect",
    "describe_target",
    "discrete_method",
    "find_method",
    "goal_method",
    "goal_preset",
    "monitor",
    "rllib_config",
    "track",
    "vary",
    "warm_up",
]


def find_method(name: str) -> Method:
    """Return a bundled or an installed method, to `vary` it."""
    return find_algorithm(name).method()


def rllib_config(name: str) -> Any:
    """Return a new RLlib config of any method, such as `my_method:METHOD`. This imports Ray."""
    from blockrl.algorithms.core.rllib.algorithm import algorithm_class

    return algorithm_class(name, import_plugins({"name": name}, Path.cwd())).config_class()
