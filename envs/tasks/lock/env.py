"""The combination lock as a Gymnasium environment."""

from typing import Any

from blockrl.envs.common.errors import InputError
from blockrl.envs.common.validation import validate
from blockrl.envs.discrete.tabular import TabularEnv
from blockrl.envs.tasks.lock.task import LockSettings


class LockEnv(TabularEnv):
    """`blockrl/CombinationLock-v0`. It takes the fields of `LockSettings`; `instance` is 0."""

    horizon_terminates = True

    def __init__(self, render_mode: None = None, **settings: Any) -> None:
        if render_mode is not None:
            raise InputError(f"The lock has no pictures. Leave out render_mode={render_mode!r}.")
        super().__init__(validate(LockSettings, settings).build())
