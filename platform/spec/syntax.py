"""The text of specs and overrides: YAML as people write it, within limits."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from blockrl.envs.errors import InputError
from blockrl.envs.textfiles import read_text

MAX_BYTES = 1 << 20
MAX_DEPTH = 20
MAX_VALUES = 200_000

_INTEGER = re.compile(r"[-+]?(0|[1-9](_?[0-9]){0,30})")
_REAL = re.compile(r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)")
_UNQUOTED_START = re.compile(r"""^[^"']*""")
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the mapping in a spec file."""
    lines = _with_plain_spaces(read_text(path, "spec", MAX_BYTES))
    first = next((i for i, line in enumerate(lines) if line and not line.startswith("#")), None)
    if first is not None and not re.search(r"[:={]|^\s*-", lines[first]):
        lines[first] = ""  # A title.
    values = _parse("\n".join(lines), str(path))
    if not isinstance(values, dict):
        raise InputError(f"{path} is not a spec: it needs keys, such as `algo:` and `env:`.")
    return values


def parse_overrides(arguments: Iterable[str]) -> dict[str, Any]:
    """Return `KEY=VALUE` arguments by their dotted keys."""
    overrides: dict[str, Any] = {}
    for argument in arguments:
        key, equals, text = (part.strip() for part in argument.partition("="))
        if not equals or not all(key.split(".")) or key.count(".") >= MAX_DEPTH:
            raise InputError(f"Expected KEY=VALUE, such as env.horizon=40, got {argument!r}.")
        if key in overrides:
            raise InputError(f"{key} is given twice. Keep one.")
        structured = text.startswith(("[", "{", '"', "'"))
        overrides[key] = _parse(text, f"The value of {key}") if structured else _plain(text)
    return overrides


def write_yaml(values: dict[str, Any]) -> str:
    """Return text that `read_yaml`, and any other YAML reader, reads as `values`."""
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)


def _with_plain_spaces(text: str) -> list[str]:
    """Return the lines. Before any quote, a tab becomes one level of the file's indentation."""
    level = min(map(len, re.findall(r"^( +)\w", text, re.MULTILINE)), default=2)

    def spaces(start: re.Match[str]) -> str:
        return start[0].replace("\xa0", " ").expandtabs(level)

    return [_UNQUOTED_START.sub(spaces, line).rstrip(" \t") for line in text.split("\n")]


def _plain(text: str) -> Any:
    """Type an unquoted value as YAML 1.2 does: `1e-3` is a number; `no` and `010` are text."""
    if _INTEGER.fullmatch(text):
        return int(text)
    if _REAL.fullmatch(text):
        return float(text)
    return _WORDS.get(text.lower(), text)


def _parse(text: str, source: str) -> Any:
    try:
        depth = 0
        for event in yaml.parse(text, yaml.BaseLoader):  # Composing recurses, so look first.
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise _fault(source, event, f"nested deeper than the limit of {MAX_DEPTH}")
        node = yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = f", line {mark.line + 1}" if mark else ""
        raise InputError(f"{source}{line}: not valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise InputError(f"{source}: not valid YAML: {str(error).splitlines()[0]}.") from None
    return _Builder(source).build(node, 0) if node else None


def _fault(source: str, where: Any, problem: str) -> InputError:
    return InputError(f"{source}, line {where.start_mark.line + 1}: {problem}.")


class _Builder:
    """Turns nodes into plain values. Tags build nothing, and aliases count towards the limits."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._count = 0

    def build(self, node: yaml.Node, depth: int) -> Any:
        self._count += 1
        if self._count > MAX_VALUES or depth > MAX_DEPTH:
            limits = f"{MAX_VALUES:,} values or {MAX_DEPTH} levels"
            raise _fault(self._source, node, f"past the limit of {limits}, with aliases expanded")
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else _plain(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, depth + 1) for item in node.value]
        values: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _fault(self._source, key, "a key must be a word")
            if key.value in values:
                raise _fault(self._source, key, f"the key {key.value!r} is given twice. Keep one")
            values[key.value] = self.build(value, depth + 1)
        merged = values.pop("<<") if isinstance(values.get("<<"), dict) else {}
        return {**merged, **values}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        quoted = _plain(text) != text or not text.isprintable()
        return self.represent_scalar("tag:yaml.org,2002:str", text, '"' if quoted else None)


_Dumper.add_representer(str, _Dumper.represent_text)
