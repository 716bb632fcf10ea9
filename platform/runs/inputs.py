"""`inputs/`: copies of the files that a spec names, so that a run can move and outlive them."""

import shutil
from dataclasses import replace
from pathlib import Path

from blockrl.envs.common.loading import UserEnvSettings
from blockrl.platform.cluster.jobs import is_temporary
from blockrl.platform.spec.keys import map_paths
from blockrl.platform.spec.resolve import Spec

MAX_COPIED_BYTES = 32 << 20


def keep_inputs(spec: Spec, folder: Path) -> Spec:
    """Copy the environment's files to `folder`, and return a spec that names the copies.

    Large files stay where they are. So do the user's modules, so that a fix reaches a
    resumed run. Inside a job's working directory neither would last, so both are copied.
    """
    env = spec.problem.env
    copies: dict[Path, Path] = {}

    def copy(source: Path) -> Path:
        if source not in copies and (is_temporary(source) or _is_small(source)):
            copies[source] = folder / str(len(copies)) / source.name
            _copy(source, copies[source])
        return copies.get(source, source)

    values = map_paths(env.model_dump(exclude={"module_dir"}), copy)
    if isinstance(env, UserEnvSettings):
        values["module_dir"] = env.module_dir
        for module in filter(is_temporary, env.local_modules()):
            values["module_dir"] = _keep_module(module, folder)
    algo = spec.problem.algo
    for plugin in filter(is_temporary, spec.problem.local_plugins()):
        algo = algo.model_copy(update={"module_dir": _keep_module(plugin, folder)})
    problem = replace(spec.problem, algo=algo, env=type(env).model_validate(values))
    return replace(spec, problem=problem)


def _keep_module(module: Path, folder: Path) -> Path:
    for source in {module, *module.parent.glob("*.py")}:
        _copy(source, folder / "modules" / source.name)
    return folder / "modules"


def _files(source: Path) -> list[Path]:
    return [path for path in source.rglob("*") if path.is_file()] if source.is_dir() else [source]


def _is_small(source: Path) -> bool:
    return source.exists() and sum(f.stat().st_size for f in _files(source)) <= MAX_COPIED_BYTES


def _copy(source: Path, target: Path) -> None:
    for file in _files(source):
        copied = target / file.relative_to(source)
        copied.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copied)
