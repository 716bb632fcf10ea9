"""Turn pydantic's findings into one message that names the dotted key."""

import reprlib
from collections.abc import Iterator
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from blockrl.envs.common.errors import InputError, suggest

Model = TypeVar("Model", bound=BaseModel)


def validate(model: type[Model], values: Any, section: str = "") -> Model:
    """Return `values` as a `model`, or raise `InputError` for the first fault."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        # A mistyped key also makes the right one missing; the typo is the cause.
        fault = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        raise InputError(_describe(model, fault, section)) from None


def dotted_keys(model: type[BaseModel], prefix: str = "") -> Iterator[str]:
    """Yield every key of `model`, those of nested sections too."""
    for name, field in model.model_fields.items():
        yield prefix + name
        for option in (field.annotation, *get_args(field.annotation)):
            if isinstance(option, type) and issubclass(option, BaseModel):
                yield from dotted_keys(option, f"{prefix}{name}.")


def _describe(model: type[BaseModel], fault: ErrorDetails, section: str) -> str:
    prefix = f"{section}." if section else ""
    # Locations also hold the tried members of a union, such as `constrained-int`.
    path = [str(part) for part in fault["loc"] if not set(str(part)) & set("-[")]
    if fault["type"] == "extra_forbidden":
        key = prefix + ".".join(map(str, fault["loc"]))
        return f"Unknown key {key!r}. {suggest(key, dotted_keys(model, prefix))}"
    key = (prefix + ".".join(path)).rstrip(".")
    if fault["type"] == "missing":
        return f"{key} is required."
    if fault["type"] == "value_error":
        return f"{key}: {fault['ctx']['error']}" if key else str(fault["ctx"]["error"])
    reason = fault["msg"].removeprefix("Input ")
    return f"{key} {reason[0].lower()}{reason[1:]}, got {reprlib.repr(fault['input'])}."
