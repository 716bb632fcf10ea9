"""Which plug-ins a stored run may import: those that this user has asked for, from that folder."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from blockrl.algorithms.core.registry.methods import find_algorithm
from blockrl.algorithms.core.registry.plugins import import_plugins, plugin_modules
from blockrl.algorithms.goal.networks.registry import find_encoder
from blockrl.envs.common.errors import InputError
from blockrl.envs.common.loading import shadowed
from blockrl.platform.spec.raw import RawSpec

_asked_for: dict[str, Path | None] = {}
"""The folder of each module that this command's --plugin names."""


def remember_plugins(algo: Mapping[str, Any]) -> None:
    """Note the plug-ins of an `algo` section that the user gave."""
    for module in plugin_modules(algo):
        with suppress(OSError):  # With no home to write to, --plugin still serves.
            (note := _note(module, algo["module_dir"])).parent.mkdir(parents=True, exist_ok=True)
            note.write_text(f"{module} {algo['module_dir']}\n", encoding="utf-8")


def import_asked_for(plugins: list[str]) -> dict[str, Any]:
    """Import files or modules by name. Return the override that tells a run where they are."""
    overrides = {}
    _asked_for.clear()
    for plugin in plugins:
        path = Path(plugin).resolve()
        algo: dict[str, Any] = {"name": f"{plugin}:"}
        if path.exists() or path.suffix == ".py":
            algo = {"name": f"{path.stem}:", "module_dir": path.parent}
        overrides["algo.module_dir"] = algo["module_dir"] = import_plugins(algo, Path.cwd())
        _asked_for.update(dict.fromkeys(plugin_modules(algo), algo["module_dir"]))
        remember_plugins(algo)
    return overrides


def import_remembered(stored: RawSpec) -> RawSpec:
    """Import a stored spec's plug-ins if they are noted. Raise `InputError` if one is missing.

    Return the spec, with `algo.module_dir` where --plugin says that they are.
    """
    asked = [module for module in plugin_modules(stored.algo()) if module in _asked_for]
    if asked:
        moved = {"algo.module_dir": _asked_for[asked[0]]}
        stored = replace(stored, overrides={**stored.overrides, **moved})
    algo = stored.algo()
    given = algo.get("module_dir")
    folder = (stored.folder / str(given)).resolve() if given else None
    for key, find in (("name", find_algorithm), ("encoder", find_encoder)):
        for module in plugin_modules({key: algo.get(key)}):
            if _note(module, folder).exists():
                try:
                    import_plugins({key: algo[key], "module_dir": folder}, stored.folder)
                except InputError as error:
                    raise InputError(f"{error} If it has moved, add --plugin FILE.") from None
            elif module not in asked and folder and (own := shadowed(module, folder)):
                raise InputError(
                    f"This program has imported another {module} than the run's, {own}. If you "
                    f"trust that file, add --plugin {own}."
                )
            find(algo[key])
    return stored


def _note(module: str, folder: Path | None) -> Path:
    name = hashlib.sha256(repr((module, str(folder))).encode()).hexdigest()
    return Path.home() / ".blockrl" / "plugins" / name
