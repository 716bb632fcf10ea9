"""`policy/`: weights in safetensors, and a description in JSON. Neither can hold code."""

from pathlib import Path
from typing import Any

import safetensors.numpy
from safetensors import SafetensorError

from blockrl.algorithms.core.policy import Policy, Snapshot
from blockrl.algorithms.core.registry.methods import find_algorithm
from blockrl.algorithms.core.state.format import DESCRIPTION, WEIGHTS
from blockrl.envs.common.errors import InputError
from blockrl.platform.runs.files import TRIAL_RUN, read_json, write_atomically
from blockrl.platform.runs.migrations.policies import migrate_policy
from blockrl.platform.runs.trust import import_remembered
from blockrl.platform.spec.raw import spec_from_file

_IN_RLLIB = Path("learner_group/learner/rl_module/default_policy")
"""Where an algorithm's `save_to_path` puts its policy."""
_REMEDY = "If the run has a checkpoint, delete policy/ and resume it to write the policy again."


def save_policy(folder: Path, algo: str, snapshot: Snapshot) -> None:
    """Write a policy to a run's `policy/`."""
    write_atomically({folder / name: data for name, data in snapshot.files(algo).items()})


def read_run_policy(path: Path) -> Policy:
    """Return `read_policy`, once the plug-ins that the user has asked for before are imported."""
    if (spec := path / "spec.yaml").is_file():
        import_remembered(spec_from_file(spec, {}))
    return read_policy(path)


def read_policy(path: Path) -> Policy:
    """Return the policy of a run, a Tune trial, an RLlib checkpoint, or a copy of `policy/`."""
    inner = (path.joinpath(*_IN_RLLIB.parts[at:]) for at in range(len(_IN_RLLIB.parts)))
    places = (path, *inner, path / TRIAL_RUN / "policy", path / "policy")
    folder = next((place for place in places if (place / DESCRIPTION).exists()), places[-1])
    if not (folder / DESCRIPTION).exists():
        if (path / _IN_RLLIB).is_dir():
            raise InputError(
                f"{path} is an RLlib checkpoint of an earlier blockrl, and holds its policy only "
                "as a pickle. If you trust it, open it with Algorithm.from_checkpoint, and save it "
                "again."
            )
        raise InputError(
            f"{path} holds no policy. Give the folder of a run that has reached its first "
            "checkpoint; in a sweep, that of one trial."
        )
    stored, data = _read_pair(folder)
    try:
        found = str(stored.get("algo")), stored["description"], safetensors.numpy.load(data)
        algo, description, weights = migrate_policy(*found)
        policy = find_algorithm(algo).method().policy.restore(Snapshot(description, weights))
    except InputError:
        raise
    except (SafetensorError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"The policy in {folder} is damaged: {error}. {_REMEDY}") from None
    policy.reset()
    return policy


def _read_pair(folder: Path) -> tuple[dict[str, Any], bytes]:
    """Return a description and its weights, though a trainer may replace both meanwhile."""
    while True:
        stored = read_json(folder / DESCRIPTION)
        try:
            data = (folder / WEIGHTS).read_bytes()
        except OSError as error:
            raise InputError(f"The policy in {folder} is damaged: {error}. {_REMEDY}") from None
        if repr(read_json(folder / DESCRIPTION)) == repr(stored):
            return stored, data
