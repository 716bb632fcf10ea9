"""Reinforcement learning that transfers to unseen domains, on Ray.

Importing this package registers its Gymnasium ids, and loads neither Ray nor torch.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

# A checkout without symlinks has text files where the sub-packages should be.
if not (Path(__file__).parent / "platform").is_dir():
    __path__.append(str(Path(__file__).parent.parent))

from blockrl.algorithms.core import hooks
from blockrl.envs.common.errors import InputError
from blockrl.envs.common.loading import load
from blockrl.envs.registry import register_gymnasium_ids

if TYPE_CHECKING:
    from blockrl.api import Run, load_policy, load_run, load_runs, train

__all__ = ["InputError", "Run", "load_policy", "load_run", "load_runs", "train"]
__version__ = "0.1.0"


def _from_platform(reference: str) -> Any:
    """Return a function that imports one of the platform's when it is called, and calls that."""
    return lambda *arguments: load(f"blockrl.platform.{reference}")(*arguments)


hooks.trial_folder = _from_platform("train.tune_trials:TrialFolder")
hooks.migrate_settings = _from_platform("runs.migrations.specs:renamed")
hooks.migrate_state = _from_platform("runs.migrations.checkpoints:migrate_state")
hooks.migrate_progress = _from_platform("runs.migrations.records:migrate_progress")
hooks.migrate_policy = _from_platform("runs.migrations.policies:migrate_policy")
hooks.migrate_package = _from_platform("runs.migrations.pickles:alias_classes")
register_gymnasium_ids()


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'blockrl' has no attribute {name!r}")
    from blockrl import api

    return getattr(api, name)
