"""Users' methods and encoders. Only `import_plugins` imports a module that a spec names."""

import inspect
import sys
from collections.abc import Iterable, Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from blockrl.envs.common.errors import InputError, suggest
from blockrl.envs.common.loading import find_module, import_module, loading_plugin


def plugin_modules(algo: Mapping[str, Any]) -> list[str]:
    """Return the modules that an `algo` section names."""
    references = (str(algo.get(key)) for key in ("name", "encoder"))
    return [reference.partition(":")[0] for reference in references if ":" in reference]


def import_plugins(algo: Mapping[str, Any], folder: Path) -> Path | None:
    """Import those modules, and return `module_dir`, unless they are installed.

    Where that key is left out, they are looked for in `folder`, and then in the current one.
    """
    modules, given = plugin_modules(algo), algo.get("module_dir")
    searched = () if "module_dir" in algo else (folder, Path.cwd())
    holding = (at.resolve() for at in searched if any(find_module(m, at) for m in modules))
    module_dir = (folder / str(given)).resolve() if given else next(holding, None)
    for module in modules:
        with loading_plugin(module):
            import_module(module, module_dir, "algo")
    return module_dir


def find_plugin(noun: str, name: str, group: str, bundled: Iterable[str]) -> Any:
    """Return what an installed package offers by this name, or an imported `module:NAME`."""
    module, colon, attribute = name.partition(":")
    if not colon:
        if name not in (offered := entry_points(group=group)).names:
            raise InputError(
                f"Unknown {noun} {name!r}. {suggest(name, [*bundled, *offered.names])} "
                "For a plug-in, install its package, or give module:NAME."
            )
        with loading_plugin(name):
            return offered[name].load()
    if module not in sys.modules:
        raise InputError(
            f"The {noun} {name} is a plug-in, and a run's folder never imports one. If you trust "
            "it, add --plugin with its file or its module's name. In Python, import it first."
        )
    if attribute not in (names := vars(sys.modules[module])):
        hint = suggest(attribute, [key for key in names if key[0].isupper()])
        raise InputError(f"{names.get('__file__', module)} defines no {attribute!r}. {hint}")
    return names[attribute]


def require_subclass(what: str, found: Any, base: type) -> None:
    """Raise `InputError` unless `found` is a class that extends `base`, with nothing missing."""
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"{what} must be a class that extends {base.__name__}, got {found!r}.")
    if inspect.isabstract(found):
        missing = ", ".join(sorted(getattr(found, "__abstractmethods__", ())))
        raise InputError(f"{what} lacks a method: {found.__name__} must define {missing}.")
