"""Every call into a Gymnasium environment. Its own exceptions pass through unchanged."""

import traceback
from collections.abc import Iterable, Mapping
from contextlib import ContextDecorator, ExitStack, suppress
from types import TracebackType
from typing import Any

import gymnasium

from blockrl.envs.common.errors import InputError

Env = gymnasium.Env[Any, Any]

_RESET = "def reset(self, *, seed=None, options=None)"
_RESULTS = {
    "reset": ("observation", "info"),
    "step": ("observation", "reward", "terminated", "truncated", "info"),
}


class EnvironmentExitError(RuntimeError):
    """An environment tried to end the process."""


class Calling(ContextDecorator):
    """Names what goes wrong between an environment's method and Gymnasium's interface."""

    def __init__(self, method: str) -> None:
        self._method = method

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if error is None:
            return
        *_, (frame, line) = traceback.walk_tb(trace)
        package, text = frame.f_globals.get("__name__", "").partition(".")[0], str(error)
        if isinstance(error, SystemExit) and package != "ray":  # Ray's is its answer to a signal.
            raise EnvironmentExitError(
                f"The environment's {self._method}() called sys.exit({error.code!r}), at "
                f"{frame.f_code.co_filename}:{line}. End an episode with `terminated` instead."
            ) from error
        if isinstance(error, TypeError) and "reset() got an unexpected keyword" in text:
            raise InputError(
                f"The environment has old Gym's interface: {text}. Write `{_RESET}`, call "
                "super().reset(seed=seed) in it, and return (observation, info)."
            ) from None
        # Gymnasium's wrappers meet an old result before we do.
        old = isinstance(error, ValueError) and "values to unpack" in text
        old |= isinstance(error, AssertionError) and "was not a tuple" in text
        if old and package == "gymnasium" and self._method in _RESULTS:
            raise _wrong_result(self._method, "another number of values") from None


def reset(env: Env, **arguments: Any) -> tuple[Any, dict[str, Any]]:
    """Return the observation and the info."""
    with Calling("reset"):
        result = env.reset(**arguments)
    _check("reset", result)
    return result


def step(env: Env, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
    """Return the observation, the reward, `terminated`, `truncated` and the info."""
    with Calling("step"):
        result = env.step(action)
    _check("step", result)
    return result


def own_time_limit(env: Env) -> int | None:
    """Return the steps after which a `TimeLimit` cuts its episodes, if it has one."""
    with suppress(AttributeError):
        return int(env.get_wrapper_attr("_max_episode_steps"))
    return None


def set_time_limit(env: Env, steps: int) -> None:
    """Make every `TimeLimit` cut its episodes after so many steps."""
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, gymnasium.wrappers.TimeLimit):
            env._max_episode_steps = steps
        env = env.env


def close_all(envs: Iterable[Env]) -> None:
    """Close each, the last first, even if one raises."""
    with ExitStack() as stack:
        for env in envs:
            stack.callback(env.close)


def refuse_whole_result(observation: Any) -> None:
    """Raise `InputError` for all that `reset` or `step` returned, in place of an observation."""
    for method, names in _RESULTS.items():
        whole = isinstance(observation, tuple) and len(observation) == len(names)
        if whole and isinstance(observation[-1], Mapping):
            raise InputError(
                f"This is the whole {'pair' if method == 'reset' else 'tuple'} that {method}() "
                f"returns, ({', '.join(names)}). Give its first part alone."
            )


def _check(method: str, result: Any) -> None:
    if not isinstance(result, tuple | list) or len(result) != len(_RESULTS[method]):
        count = len(result) if isinstance(result, tuple) else 0
        raise _wrong_result(method, f"{count} values" if count else f"a {type(result).__name__}")


def _wrong_result(method: str, shown: str) -> InputError:
    return InputError(
        f"The environment's {method}() returned {shown}. As in Gymnasium, it "
        f"must return ({', '.join(_RESULTS[method])})."
    )
