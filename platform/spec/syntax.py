"""The text of specs and overrides: YAML 1.2, within limits."""

import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.constructor import ConstructorError, DuplicateKeyError, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.representer import SafeRepresenter

from blockrl.envs.common.errors import InputError
from blockrl.envs.common.numerals import Numeral, as_written
from blockrl.envs.common.textfiles import read_text
from blockrl.platform.spec.keys import MAX_DEPTH, SECTIONS

MAX_BYTES = 1 << 20
MAX_VALUES = 200_000

_TAG = "tag:yaml.org,2002:"
_KEYS = "|".join((*SECTIONS, "seed", "presets?", "grid", "format", "description"))
# "Sweep over seeds" is a title, and "seed 7" is a setting that has lost its colon.
_SETTING = re.compile(rf"\s*({_KEYS})\b(?! [^\W\d]+ \D)", re.IGNORECASE)
_ARGUMENTS = re.compile(r"kwargs\b|\bdomains\b", re.IGNORECASE)
_UNQUOTED_START = re.compile(r"""^[^"']*""")


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the mapping in a spec file."""
    lines = _with_plain_spaces(io.StringIO(read_text(path, "spec", MAX_BYTES), None).read())
    first = next((i for i, line in enumerate(lines) if line and not line.startswith("#")), None)
    if first is not None and not re.search(r"[:={]|^\s*[-%]", lines[first]):
        if _SETTING.match(lines[first]):
            raise InputError(
                f"{path}, line {first + 1}: {lines[first]!r} may be a setting or a title. Write a "
                "setting as `key: value`, and begin a title with #."
            )
        lines[first] = ""
    values = _parse("\n".join(lines), str(path))
    if not isinstance(values, dict):
        raise InputError(f"{path} is not a spec: it needs keys, such as `algo:` and `env:`.")
    return values


def parse_overrides(arguments: Iterable[str]) -> dict[str, Any]:
    """Return `KEY=VALUE` arguments by their dotted keys."""
    overrides: dict[str, Any] = {}
    for argument in arguments:
        key, equals, text = (part.strip() for part in argument.partition("="))
        if not equals or not all(key.split(".")):
            raise InputError(f"Expected KEY=VALUE, such as env.horizon=40, got {argument!r}.")
        if key in overrides:
            raise InputError(f"{key} is given twice. Keep one.")
        # Anything else is text as it stands, whatever its #, : or & would mean in a file.
        as_yaml = re.fullmatch(r"""(?s)[\[{"'].*|[-+]?[\w.][\w.+-]*|~?""", text, re.ASCII)
        structured = as_yaml and not text.startswith("...")
        overrides[key] = _parse(text, f"The value of {key}", key) if structured else text
    return overrides


def write_yaml(values: dict[str, Any]) -> str:
    """Return text that `read_yaml` reads as `values`, and so does a reader of YAML 1.1."""
    writer, text = YAML(typ="safe", pure=True), io.StringIO()
    writer.Representer, writer.width, writer.default_flow_style = _Representer, 100, False
    writer.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    writer.dump(values, text)
    return text.getvalue()


def _with_plain_spaces(text: str) -> list[str]:
    """Return the lines. Before any quote, a tab becomes one level of the file's indentation."""
    level = min(map(len, re.findall(r"^( +)\w", text, re.MULTILINE)), default=2)

    def spaces(start: re.Match[str]) -> str:
        return start[0].replace("\xa0", " ").expandtabs(level)

    return [_UNQUOTED_START.sub(spaces, line).rstrip() for line in text.split("\n")]


def _parse(text: str, source: str, key: str = "") -> Any:
    reader = YAML(typ="safe", pure=True)
    reader.Constructor, reader.max_depth = _Constructor, MAX_DEPTH + 1
    reader.constructor.key = key
    try:
        documents = [document for document in reader.load_all(text) if document is not None]
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        problem = {
            MaxDepthExceededError: f"nested deeper than the limit of {MAX_DEPTH}",
            DuplicateKeyError: f"{error.problem}. Keep one",
            ConstructorError: error.problem,
        }.get(type(error), f"not valid YAML: {error.problem}")
        raise InputError(
            f"{source}{f', line {mark.line + 1}' if mark else ''}: {problem}."
        ) from None
    except (YAMLError, ValueError, OverflowError, TypeError, AssertionError) as error:
        raise InputError(f"{source}: not valid YAML: {str(error).splitlines()[0]}.") from None
    if len(documents) > 1:
        raise InputError(f"{source} holds {len(documents)} documents. Delete the --- between them.")
    return documents[0] if documents else None


class _Constructor(SafeConstructor):
    """Builds plain values alone. Aliases count towards the limits."""

    key = ""
    """That of the whole document, if it is an override's value."""

    def construct_document(self, node: Node) -> Any:
        waiting, count = [(node, 0, bool(_ARGUMENTS.search(self.key)))], 0
        while waiting:
            (below, depth, argument), count = waiting.pop(), count + 1
            if count > MAX_VALUES or depth > MAX_DEPTH:
                limits = f"{MAX_VALUES:,} values or {MAX_DEPTH} levels"
                problem = f"past the limit of {limits}, with aliases expanded"
                raise ConstructorError(None, None, problem, below.start_mark)
            if isinstance(below, MappingNode):
                for key, item in below.value:
                    named = isinstance(key.value, str) and bool(_ARGUMENTS.search(key.value))
                    waiting += [(key, depth + 1, False), (item, depth + 1, argument or named)]
            elif not isinstance(below, ScalarNode):
                waiting += [(item, depth + 1, argument) for item in below.value]
            elif argument and not below.style:
                self.read_switch(below)
        return super().construct_document(node)

    def read_switch(self, node: ScalarNode) -> None:
        """Keep `no` from reaching an environment as text, which Python takes for true."""
        word = node.value.lower()
        if word in ("yes", "no"):
            node.tag, node.value = f"{_TAG}bool", str(word == "yes")
        elif word in ("on", "off"):
            meant = f'{str(word == "on").lower()}, or for text "{node.value}" with its quotes'
            problem = f"{node.value} may be a switch or text. Write {meant}"
            raise ConstructorError(None, None, problem, node.start_mark)

    def number(self, node: ScalarNode) -> Any:
        """Return a number that knows how it was written. Leading zeros make it a label."""
        if re.fullmatch(r"[-+]?(0[\d_]+|[._]*_.*|\.[^\d]?|\d{32,})", node.value):
            return node.value
        read = self.construct_yaml_int if node.tag == f"{_TAG}int" else self.construct_yaml_float
        return as_written(read(node), node.value)

    def untagged(self, node: Node) -> Any:
        """Return text, a list or a mapping, whatever the tag asks for."""
        if isinstance(node, ScalarNode):
            return node.value
        mapping = isinstance(node, MappingNode)
        return self.construct_mapping(node) if mapping else self.construct_sequence(node)

    yaml_constructors: dict[Any, Any] = {
        None: untagged,
        f"{_TAG}int": number,
        f"{_TAG}float": number,
        f"{_TAG}null": SafeConstructor.construct_yaml_null,
        f"{_TAG}bool": lambda _, node: node.value.lower() == "true",
    }


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> ScalarNode:
        quoted = re.match(r"(?i)[-+._\d]|(yes|no|on|off)$", text) or not text.isprintable()
        return self.represent_scalar(f"{_TAG}str", text, '"' if quoted else None)

    def represent_decimal(self, number: float) -> ScalarNode:
        node = self.represent_float(number)
        node.value = re.sub(r"^(-?\d+)e", r"\1.0e", node.value)  # YAML 1.1 needs the point.
        return node


_Representer.add_representer(str, _Representer.represent_text)
_Representer.add_representer(float, _Representer.represent_decimal)
_Representer.add_multi_representer(Numeral, lambda own, number: own.represent_data(number.plain))
