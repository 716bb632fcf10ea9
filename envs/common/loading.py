"""Import by name: our own lazily, and users' modules from where they keep them."""

import filecmp
import importlib
import os
import site
import sys
import sysconfig
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import gymnasium

from blockrl.envs.common.adapter import Calling, Env
from blockrl.envs.common.errors import InputError
from blockrl.envs.common.lanes import Lane, offered_lane
from blockrl.envs.common.settings import EnvSettings
from blockrl.envs.rendering.backend import awaiting_mujoco, offer_backend

_ROBOTICS = "gymnasium_robotics"
_EXTRAS = {
    _ROBOTICS: "robotics",
    "panda_gym": "panda",
    "ogbench": "ogbench",
    "gym_pusht": "pusht",
    "shimmy": "dm-control",
}
"""By the module that each installs."""
_INSTALL = "Run `pip install 'blockrl[{0}]'`, or `scripts/setup {0}` in a clone."
_OURS = ("blockrl", "__main__")
_searched: set[Path] = set()
"""The folders that specs have put on `sys.path`."""


def load(reference: str) -> Any:
    """Return the object that `module:name` names."""
    module, _, name = reference.partition(":")
    return getattr(importlib.import_module(module), name)


def load_extra(reference: str, extra: str) -> Any:
    """Return what `load` does, or say which extra its module needs."""
    try:
        return load(reference)
    except ImportError as error:
        raise InputError(f"This needs an extra ({error}). {_INSTALL.format(extra)}") from None


def find_module(name: str, folder: Path) -> Path | None:
    """Return the file or the package in `folder` that holds a module."""
    top = name.partition(".")[0]
    paths = (folder / f"{top}.py", folder / top) if top else ()
    return next((path for path in paths if path.exists()), None)


def work_in(folder: Path) -> None:
    """Let an actor's relative paths mean what the driver's do, if its node has that folder."""
    with suppress(OSError):
        os.chdir(folder)


def import_module(name: str, folder: Path | None, section: str, key: str = "name") -> ModuleType:
    """Import a module that a spec's section names: from `folder`, or else an installed one."""
    _search_first(name, folder if folder and find_module(name, folder) else None)
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        if extra := _EXTRAS.get(str(error.name)):
            raise InputError(f"env.name: {name} needs an extra. {_INSTALL.format(extra)}") from None
        raise InputError(
            f"{section}.{key}: there is no module {name!r}. Put it beside the spec or in "
            f"the current folder, set {section}.module_dir, or install it."
        ) from None
    if folder and (own := shadowed(name, folder)) and not _same_text(own, module):
        raise InputError(
            f"{section}.{key}: {own} has the name of an installed module, {module}. Rename it."
        )
    return module


def shadowed(name: str, folder: Path) -> Path | None:
    """Return the folder's file of this module, if another one has been imported in its place."""
    if name not in sys.modules or name.partition(".")[0] in _OURS:
        return None
    stem, loaded = folder.joinpath(*name.split(".")), _file_of(sys.modules[name])
    own = next(filter(Path.is_file, (stem / "__init__.py", Path(f"{stem}.py"))), None)
    return own if own and not (loaded and loaded.resolve() == own.resolve()) else None


def _search_first(name: str, folder: Path | None) -> None:
    """Let imports find this folder's modules, and forget those of other folders that hide them."""
    loaded = _file_of(sys.modules.get(name))
    if folder is None:
        # The name stands for an installed module, and not for an earlier spec's.
        earlier = [at for at in _searched if loaded and loaded.is_relative_to(at)]
        for at in (at for at in earlier if find_module(name, at) and str(at) in sys.path):
            sys.path.remove(str(at))
            _forget(name)
    elif sys.path[:1] != [str(folder)] or shadowed(name, folder):
        if str(folder) not in sys.path:
            _searched.add(folder)
        sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
        offered = {path.stem for path in folder.iterdir()}
        for other in [at for at in list(sys.modules) if at.partition(".")[0] in offered]:
            if shadowed(other, folder) and not _installed(sys.modules[other]):
                _forget(other)


def _forget(name: str) -> None:
    top = name.partition(".")[0]
    for other in [at for at in list(sys.modules) if at.partition(".")[0] == top]:
        del sys.modules[other]


def _file_of(module: ModuleType | None) -> Path | None:
    return Path(file) if (file := getattr(module, "__file__", None)) else None


def _installed(module: ModuleType) -> bool:
    places = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    return (file := _file_of(module)) is None or any(map(file.is_relative_to, places))


def installed_package(env: Env) -> str | None:
    """Return the package that an environment comes from, if that is not the user's to edit."""
    name = type(env.unwrapped).__module__
    file, package = _file_of(sys.modules.get(name)), name.partition(".")[0]
    installed = file and {"site-packages", "dist-packages"} & set(file.parts)
    return package if installed and package not in _OURS else None


def _same_text(file: Path, module: ModuleType) -> bool:
    return (loaded := _file_of(module)) is not None and filecmp.cmp(file, loaded, shallow=False)


@contextmanager
def loading_plugin(name: str) -> Iterator[None]:
    """Turn whatever a plug-in raises into an `InputError` that says where."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
        where = f", at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(f"The plug-in {name} does not load{where}. {cause}") from error


class UserEnvSettings(EnvSettings):
    """An environment that is not bundled."""

    kwargs: dict[str, Any] = {}
    """Keyword arguments for the environment."""
    module_dir: Path | None = None
    """The folder that holds its module. Left out: the spec's folder, then the current one."""
    audit: bool = True
    """Play a few episodes before a new run, as `blockrl check` does, and refuse it on an error."""
    horizon: int
    instances: int | None = None

    def anchored(self, folder: Path) -> Self:
        """Return a copy that records where the module was found."""
        if self.module_dir is not None:
            return self.model_copy(update={"module_dir": (folder / self.module_dir).resolve()})
        for candidate in (folder, Path.cwd()):
            if self._modules_in(candidate):
                return self.model_copy(update={"module_dir": candidate.resolve()})
        return self

    def references(self) -> list[str]:
        """Return every `module:name` or Gymnasium id that the section names."""
        return [self.name]

    def local_modules(self) -> list[Path]:
        """Return the files and package folders to ship to workers, as they are not installed."""
        folders = (folder for folder in (self.module_dir, Path.cwd()) if folder)
        return next(filter(None, map(self._modules_in, folders)), [])

    def check(self) -> None:
        """Make one environment, and check its spaces and any table."""
        with self.opened() as task:
            _ = task.task_spec

    def make_first(self) -> Env:
        """Return a new instance, in the first domain if there are several."""
        return self.make()

    def make(self, extra: Mapping[str, Any] | None = None) -> Env:
        """Return a new instance, given `kwargs` and `extra`."""
        return self._made(self.name, {**self.kwargs, **(extra or {})}, "name")

    @Calling("__init__")
    @awaiting_mujoco()
    def _made(self, reference: str, kwargs: dict[str, Any], key: str) -> Env:
        if lane := offered_lane():
            return lane
        module_name, _, name = reference.rpartition(":")
        module = self._import(module_name, key) if module_name else None
        if "mujoco" in sys.modules:
            offer_backend()
        if callable(factory := getattr(module, name, None)):
            env = factory(**kwargs)
            if isinstance(env, gymnasium.vector.VectorEnv):
                return Lane.first(env)
            if not isinstance(env, gymnasium.Env):
                raise InputError(
                    f"env.{key}: {reference} returned a {type(env).__name__}. "
                    "It must return a gymnasium.Env or a VectorEnv. Old Gym's are other classes."
                )
            return env
        try:
            vector_only = gymnasium.spec(name).entry_point is None
        except gymnasium.error.Error as error:
            raise InputError(
                f"env.{key}: {reference!r} is neither a callable nor a Gymnasium id. {error}"
            ) from None
        try:
            if vector_only or "num_envs" in kwargs:
                return Lane.first(gymnasium.make_vec(name, **kwargs))
            return gymnasium.make(name, **kwargs)
        except AssertionError as error:
            if module_name == _ROBOTICS and not str(error):
                raise InputError(
                    f"env.name: Gymnasium-Robotics fails an assertion in making {name}, as its "
                    f"version 1.4.2 does on mujoco 3.12 and later. This is mujoco "
                    f"{version('mujoco')}. {_INSTALL.format('robotics')}"
                ) from error
            raise

    def _modules_in(self, folder: Path) -> list[Path]:
        found = (find_module(name.rpartition(":")[0], folder) for name in self.references())
        return [module for module in found if module]

    def _import(self, module_name: str, key: str) -> Any:
        local = self.local_modules()
        return import_module(module_name, local[0].parent if local else None, "env", key)
