"""Specs and settings of formats 1 to 3. Values are by dotted key."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from blockrl.envs.common.errors import InputError
from blockrl.envs.goal.layout import ObservationLayout
from blockrl.platform.runs.files import read_json
from blockrl.platform.runs.migrations.planner import without_hand_gain

_RENAMED = {"discount": "gamma", "learning_rate": "lr", "gradient_clip": "grad_clip"}
_FORMAT_1_DEFAULTS = {"pixel_variance": 1.0, "standardise": False}
"""Settings that format 1 lacks, with the values that give its behaviour."""
_FORMAT_1_LAYOUT = {"env.size": 48, "env.frames": 1, "env.cameras": [], "env.proprio": []}
_TASID_UNSET = ("algo.replay_transitions", "algo.weight_decay")
_KEYPOINT_SETTINGS = (
    *("encoder", "channels", "pairs", "lr", "tuning_lr", "longest_gap", "hand_weight"),
    *("hand_updates", "grounding_updates", "encoder_updates"),
)
"""Those that were tuned for format 1's `pasf-grounded`. Today's preset takes their place."""


def renamed(settings: type[Any], values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return a method's settings under today's names. A plug-in's own field keeps its name."""
    fields, found = settings.model_fields, dict(values)
    for old, new in _RENAMED.items():
        if prefix + old in found and old not in fields and new in fields:
            if prefix + new in found:
                raise InputError(f"algo.{old} is now algo.{new}, and both are given. Keep one.")
            found[prefix + new] = found.pop(prefix + old)
    return without_hand_gain(found, prefix) if "lost_above" in fields else found


def migrate_spec(settings: type[Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a spec's values as today's, given its method's settings class."""
    values, version = renamed(settings, values, "algo."), values.get("format")
    if version == 1:
        own = _FORMAT_1_DEFAULTS.keys() & settings.model_fields
        values = {f"algo.{name}": _FORMAT_1_DEFAULTS[name] for name in own} | values
    if version in (1, 2, 3) and values.get("algo.name") == "tasid":
        values = dict.fromkeys(_TASID_UNSET, 0) | values
    if version in (1, 2, 3) and "warmup_tether" in settings.model_fields:
        values = {"algo.warmup_tether": 0} | values
    keypoints = version == 1 or (version == 2 and values.get("algo.encoder") == "keypoints")
    if keypoints and values.get("algo.name") == "pasf-grounded":
        for name in _KEYPOINT_SETTINGS:
            values.pop(f"algo.{name}", None)
    return values


def with_fingerprint(values: dict[str, Any], policy_file: Path) -> dict[str, Any]:
    """Return a run's spec with what format 2 kept of its logs in the policy's description alone."""
    known = any(key.startswith("data.fingerprint") and values[key] for key in values)
    if not values.get("data.path") or known or not policy_file.exists():
        return values
    description = read_json(policy_file)["description"]
    bounds = {key: description[key] for key in ("action_low", "action_high")}
    kept: dict[str, Any] = {"data.fingerprint": bounds | {"all_steps": True}}
    if values["env.name"] == "dataset" and not values.get("data.cameras"):
        cameras = ObservationLayout.model_validate(description["layout"]).cameras
        kept["data.cameras"] = [camera.image.name for camera in cameras]
    return values | kept


def with_lenient_table(values: dict[str, Any]) -> dict[str, Any]:
    """Return a run's spec, whose own copy of a table reads as it did in formats 1 to 3."""
    own = str(values.get("env.simulator")).startswith("inputs/")
    old = values.get("format") in (1, 2, 3)
    return {"env.strict_table": False} | values if own and old else values


def comparable(values: dict[str, Any]) -> dict[str, Any]:
    """Return settings that are equal for like runs of any format. None stands for a default."""
    values = values | {key: values.get(key) or None for key in ("algo.stop_early", "env.start")}
    values["algo.mend"] = None if values.get("algo.mend", True) else False
    values.pop("env.strict_table", None)
    added = ("algo.standardise", "algo.warmup_tether", *_TASID_UNSET)
    values |= {key: values.get(key) or None for key in added}
    for key, unstated in (("algo.compile", "auto"), ("algo.pixel_variance", 1)):
        if values.get(key) == unstated:
            del values[key]
    if "env.domains.train" in values:
        values = _FORMAT_1_LAYOUT | values
        values |= {key: values.get(key) or None for key in ("env.scene", "env.webcam")}
    return values
