"""What programs may rely on. These lists only ever grow. Stored specs hold the settings' keys."""

import dataclasses
import importlib
import inspect

import gymnasium
import pytest
import typer

import blockrl
from blockrl.platform.cli.commands import app
from blockrl.platform.spec.raw import bundled_specs

OPTIONS = {
    "train": {"--out"},
    "sweep": {"--out", "--dry-run"},
    "resume": {"--plugin"},
    "evaluate": {"--episodes", "--json", "--video", "--shifts", "--plugin"},
    "report": {"--out", "--rename", "--published"},
    "status": set(),
    "export": {"--onnx", "--plugin"},
    "check": {"--sheet", "--gpu", "--rehearse"},
    "list": set(),
}
CLASSES = {
    "tasid": "TASID",
    "tasid_em": "TASIDEM",
    "ppo": "PPO",
    "ppo_rnd": "PPORND",
    "pasf": "PASF",
    "pasf_grounded": "PASFGrounded",
    "skewfit": "SkewFit",
    "skewfit_rad": "SkewFitRAD",
    "misa": "MISA",
    "dbc": "DBC",
    "mpc": "MPC",
    "sac_her": "SACHER",
}
LOCK = {"horizon": 5, "eta": 0.2, "instance": 3, "starts": 2, "distractors": 1}
SAWYER = {"domain": "test/0", "horizon": 5, "pixels": False, "render_mode": None}
GOAL_INFO = {"distance", "state", "achieved", "desired"}
ENVIRONMENTS = {
    "CombinationLock": (LOCK | {"shuffle_codes": True}, {"state"}),
    "LavaCrossing": ({"horizon": 20, "eta": 0.2, "instance": 3, "height": 9}, {"state"}),
    **{
        f"Sawyer{task}": (SAWYER, GOAL_INFO)
        for task in ("Reach", "Door", "Push", "PushTwo", "Pickup")
    },
}
PLUGIN = """
    DOTS LOCK Augmentation Controller DiscreteCollector DiscretePolicy DiscreteSettings Encoder
    EncoderBatch GoalParts GoalSettings GoalTrainer Goals HindsightSettings Method Metrics Preset
    Representation Reward RolloutRequest SACController SkewedGoals Stop Trainer TrueDistance
    Workers check_method collect describe_target discrete_method find_method goal_method
    goal_preset monitor rllib_config track vary warm_up
"""
SPECS = """
    dbc_grid misa_grid pasf_ablations pasf_main pasf_mmd ppo_dr_lock ppo_rnd_lock rad_augmentations
    skewfit_grid tasid_lava_eta tasid_lava_height tasid_lock
    results_objects results_paper results_ppo results_reach results_tasid
"""


@pytest.mark.parametrize(("name", "options"), OPTIONS.items())
def test_a_command_keeps_its_options(name, options):
    command = typer.main.get_command(app).commands[name]

    assert options <= {option for parameter in command.params for option in parameter.opts}


def test_the_bundled_specs_keep_their_names():
    assert set(SPECS.split()) <= bundled_specs().keys()


def test_the_plugin_module_keeps_its_names():
    assert set(PLUGIN.split()) <= vars(importlib.import_module("blockrl.plugin")).keys()


def test_the_functions_keep_their_arguments():
    train = list(inspect.signature(blockrl.train).parameters)

    assert train[:3] == ["algo", "env", "overrides"] and {"out", "quiet"} <= set(train)
    assert next(iter(inspect.signature(blockrl.load_policy).parameters)) == "run"
    assert next(iter(inspect.signature(blockrl.load_run).parameters)) == "path"
    assert {"paths", "curves"} <= inspect.signature(blockrl.load_runs).parameters.keys()
    assert {"path", "summary", "progress"} <= {f.name for f in dataclasses.fields(blockrl.Run)}
    assert issubclass(blockrl.InputError, ValueError)


@pytest.mark.parametrize(("package", "stem"), CLASSES.items())
def test_a_method_keeps_its_rllib_classes(package, stem):
    module = importlib.import_module(f"blockrl.algorithms.{package}")

    config = getattr(module, f"{stem}Config")().training(preset="smoke", stop={"iterations": 1})

    assert config.algo_class is getattr(module, stem)


@pytest.mark.parametrize("name", ENVIRONMENTS)
def test_an_environment_keeps_its_id_keywords_and_info(name):
    keywords, reported = ENVIRONMENTS[name]

    _, info = gymnasium.make(f"blockrl/{name}-v0", **keywords).reset(seed=0)

    assert reported <= info.keys()
