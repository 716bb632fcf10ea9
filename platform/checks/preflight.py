"""The quick checks that `train`, `sweep` and `check` all run before any work is spent."""

import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from blockrl.algorithms.core.problem import Problem
from blockrl.envs.common import probes
from blockrl.envs.common.errors import InputError
from blockrl.envs.common.findings import SEEDING, Finding
from blockrl.envs.common.loading import UserEnvSettings, installed_package, load
from blockrl.envs.common.settings import EnvSettings
from blockrl.envs.datasets.audit import audit as audit_logs
from blockrl.envs.datasets.logs import Logs, require_unchanged
from blockrl.envs.goal.requirements import check_widths
from blockrl.platform.cluster import connection
from blockrl.platform.spec.resolve import Spec
from blockrl.platform.trackers.feeds import require_extras

_NEEDS = {"eta", "image_size"}
"""The settings of a method that an audit holds the environment to."""
_AUDITED = {*_NEEDS, "data"}
_SETTING = re.compile(r"\b(env|algo)\.\w")


def check_inputs(spec: Spec) -> None:
    """Raise `InputError` for what is wrong before a single step. A resume checks no more."""
    connection.check_address()
    require_extras(spec.log)
    _refuse_namesakes(spec.problem)
    spec.problem.env.check()
    if data := getattr(spec.problem.algo, "data", None):
        require_unchanged(data)
    if not connection.joins_a_cluster():
        spec.problem.env.check_machine()


def _refuse_namesakes(problem: Problem) -> None:
    """A run needs its plug-in and its environment at once, and Python keeps one module a name."""
    own = problem.env.local_modules() if isinstance(problem.env, UserEnvSettings) else []
    for plugin, module in itertools.product(problem.local_plugins(), own):
        if plugin.stem == module.stem and not plugin.samefile(module):
            raise InputError(f"{plugin} and {module} are two modules of one name. Rename one.")


def inspect(problem: Problem) -> tuple[EnvSettings, list[Finding]]:
    """Play a few episodes, and return the `env` section as it will work, and the findings."""
    env, findings, wrapper, package = problem.env, [], None, None
    if data := getattr(problem.algo, "data", None):  # An environment then only scores.
        with env.opened() as task:
            return env, [*task.task_spec.findings, *audit_logs(Logs(data, task.task_spec))]
    if isinstance(env, UserEnvSettings) and not env.one_robot:
        with env.make_first() as first:
            wrapper, package = probes.remembering_wrapper(first), installed_package(first)
            if not getattr(env, "scene", False):  # A scene's time limit is env.horizon.
                findings.append(probes.time_limit(first, env.horizon))
            if env.instances != 1 and (shared_state := probes.shared_state(first, env.make_first)):
                findings.append(shared_state)
                env = env.model_copy(update={"instances": 1})
    needs = problem.algo.model_dump(include=_NEEDS)
    if env.kind == "discrete":
        needs["plans"] = getattr(problem.algo, "needs_eta", True)
    if env.kind == "state_goal":
        needs["rewarded"] = getattr(problem.algo, "rewarded", False)
    with env.opened() as task:
        findings += load(f"blockrl.envs.{env.kind}.audit:audit")(task, **needs)
        if not any(found and found.level == "error" for found in findings):
            problem.algo.check_task(task.task_spec)
    return env, [_within_reach(found, wrapper, package) for found in findings if found]


def _within_reach(found: Finding, wrapper: str | None, package: str | None) -> Finding:
    """Return it with a remedy that the user can apply.

    Args:
        found: As if the environment's code were the user's own.
        wrapper: One under which episodes repeat, and above which they do not.
        package: The installed one that the environment comes from.
    """
    unseeded = found.remedy.startswith(SEEDING)
    if wrapper and unseeded:
        remedy = (
            f"The wrapper {wrapper} carries state from one episode to the next, which no policy or "
            "checkpoint keeps. Remove it, or freeze that state."
        )
        return replace(found, remedy=remedy, hinders=True)
    if package and unseeded:
        remedy = f"The cause lies in {package}, or in a wrapper around it."
        anyway = " To train all the same, set env.audit=false." * (found.level == "error")
        return replace(found, remedy=remedy + anyway)
    if package and found.level != "ok" and found.remedy and not _SETTING.search(found.remedy):
        remedy = (
            f"{found.remedy} Leave {package} as it is: change it with a gymnasium.Wrapper, and "
            "give env.name a function that returns the wrapped environment."
        )
        return replace(found, remedy=remedy)
    return found


def admit(specs: Sequence[Spec], say: Callable[[str], None]) -> list[tuple[Spec, list[Finding]]]:
    """Return new runs' specs as they will work, with their warnings, or raise `InputError`.

    An environment that crashes in only some of them is left to fail there, and stops no other.
    """
    seen: dict[str, tuple[EnvSettings, list[Finding]]] = {}
    admitted, crashes = [], {}
    for spec in specs:
        problem = spec.problem
        key = repr((problem.env, problem.algo.name, problem.algo.model_dump(include=_AUDITED)))
        if key not in seen:
            check_inputs(spec)
            said = {warning for _, warnings in seen.values() for warning in warnings}
            try:
                seen[key] = _admit(problem, say)
            except Exception as error:
                if isinstance(error, InputError):
                    raise
                seen[key], crashes[key] = (problem.env, []), error
            for warning in seen[key][1]:
                if warning not in said:
                    say(f"warning: {warning}")
        env, warnings = seen[key]
        if spec.origin and key not in crashes:
            load("blockrl.platform.policies.origin:check_origin")(spec.origin, problem)
        resources = spec.resources.model_copy(update={"runners": 0} if env.one_robot else {})
        problem = replace(problem, env=env)
        admitted.append((replace(spec, problem=problem, resources=resources), warnings))
    if crashes and len(crashes) == len(seen):
        raise next(iter(crashes.values()))
    return admitted


def _admit(problem: Problem, say: Callable[[str], None]) -> tuple[EnvSettings, list[Finding]]:
    if getattr(problem.algo, "data", None):
        return problem.env, [found for found in inspect(problem)[1] if found.level == "warning"]
    if not isinstance(problem.env, UserEnvSettings):
        return problem.env, []
    if problem.env.kind != "discrete":
        with problem.env.opened() as task:
            check_widths(task.task_spec)
    if not problem.env.audit:
        return problem.env, []
    try:
        problem.env.check_machine()
    except InputError:
        say("This node cannot render, so the environment has not been tried before training.")
        return problem.env, []
    env, findings = inspect(problem)
    if errors := [found for found in findings if found.level == "error"]:
        raise InputError(f"{errors[0]} (`blockrl check` lists all findings.)")
    return env, [found for found in findings if found.level == "warning"]
