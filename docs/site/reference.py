"""Fill the reference pages from the code."""

import html
import json
from collections.abc import Iterator

import typer
from pydantic import BaseModel

from blockrl.algorithms.core.registry.methods import ALGORITHMS
from blockrl.envs.datasets.settings import DataSettings
from blockrl.envs.discrete.user_settings import UserTargetSettings
from blockrl.envs.registry import ENVIRONMENTS, env_settings_class
from blockrl.envs.state_goal.settings import StateGoalSettings
from blockrl.envs.user_goal import UserGoalSettings
from blockrl.platform.cli import listing
from blockrl.platform.cli.commands import app
from blockrl.platform.spec.sections import Sections


def filled(markdown: str) -> str:
    """Return a page with its `<!-- commands -->` or `<!-- settings -->` filled in."""
    for name, blocks in (("commands", _commands), ("settings", _settings)):
        if (mark := f"<!-- {name} -->") in markdown:
            markdown = markdown.replace(mark, "\n\n".join(blocks()))
    return markdown


def _commands() -> Iterator[str]:
    group = typer.main.get_group(app)
    parent = group.context_class(group, info_name="blockrl", terminal_width=96)
    for name, command in group.commands.items():
        yield f"## `{name}`"
        yield f"```text\n{command.get_help(command.context_class(command, parent, name))}\n```"


def _settings() -> Iterator[str]:
    yield "## Any spec"
    yield _table(Sections(algo={}, env={}), "")
    yield "## Methods"
    for name in ALGORITHMS:
        problem = listing.example_problem(name)
        yield f"### `{name}`"
        yield f"{listing.headline(type(problem.algo))} The values are for `{problem.env.name}`."
        yield _table(problem.algo, "algo.")
    yield "## Environments"
    for name in ENVIRONMENTS:
        settings = env_settings_class(name, "goal")
        yield f"### `{name}`"
        yield listing.headline(settings)
        yield _table(settings(name=name), "env.")
    for title, settings, prefix in (
        ("Your own goal task or scene", UserGoalSettings, "env."),
        ("A goal task on states", StateGoalSettings, "env."),
        ("Your own discrete target", UserTargetSettings, "env."),
        ("Logs", DataSettings, "data."),
    ):
        yield f"### {title}"
        yield _table(settings.model_construct(), prefix)


def _table(settings: BaseModel, prefix: str) -> str:
    rows = ["| Key | Default | Meaning |", "|---|---|---|"]
    for key, value, meaning in listing.fields(settings, prefix):
        shown = "" if value is None else f"`{json.dumps(value)}`"
        rows.append(f"| `{key}` | {shown} | {html.escape(' '.join(meaning.split()), False)} |")
    return "\n".join(rows)
