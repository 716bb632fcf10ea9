"""The command line. Commands import Ray and torch only once their input has passed."""

import errno
import json
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

import blockrl
from blockrl.algorithms.core.registry.methods import find_algorithm
from blockrl.algorithms.core.registry.plugins import import_plugins
from blockrl.envs.common.errors import InputError
from blockrl.envs.common.findings import Finding
from blockrl.envs.goal.robot.connection import keeping
from blockrl.platform.cli import listing
from blockrl.platform.cli.printing import (
    print_run,
    print_sweep,
    print_table,
    print_trials,
    print_values,
)
from blockrl.platform.console.display import terminal
from blockrl.platform.runs.addresses import (
    new_storage,
    output_file,
    output_folder,
    sheet_file,
    storage_for,
    storage_to_read,
)
from blockrl.platform.runs.files import SWEEP_RECORD
from blockrl.platform.runs.trust import import_asked_for
from blockrl.platform.spec.grid import refuse_bare_lists
from blockrl.platform.spec.raw import RawSpec, spec_from_file, spec_from_names, with_a_method
from blockrl.platform.spec.resolve import resolve
from blockrl.platform.spec.syntax import parse_overrides
from blockrl.platform.sweep.launch import resume_sweep, start_sweep
from blockrl.platform.sweep.plan import plan_sweep
from blockrl.platform.train.launch import Console, resume_run, start_run

app = typer.Typer(
    help="Reinforcement learning that transfers to unseen domains: PA-SF and TASID on Ray.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Words = Annotated[list[str], typer.Argument(metavar="(ALGO ENV | SPEC) [KEY=VALUE]...")]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...")]
Folder = Annotated[str, typer.Argument(metavar="DIR", help="A folder or an s3:// address.")]
Plugins = Annotated[
    list[str] | None,
    typer.Option("--plugin", metavar="FILE|MODULE", help="Import a plug-in that the run needs."),
]
Out = Annotated[
    str | None, typer.Option(metavar="DIR", help="A folder or an s3:// address. [default: runs/…]")
]


@app.callback(invoke_without_command=True)
def _options(
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    if version:
        print(f"blockrl {blockrl.__version__}")
        raise typer.Exit


@app.command()
def train(
    context: typer.Context,
    words: Words,
    out: Out = None,
    origin: Annotated[
        str | None, typer.Option("--from", metavar="RUN", help="Start from this run's weights.")
    ] = None,
) -> None:
    """Train one run."""
    raw = _raw_spec(words)
    if origin is not None:
        raw = replace(raw, overrides={**raw.overrides, "from": origin})
    with redirect_stdout(sys.stderr):
        spec = resolve(raw, complete=True)
    storage = new_storage(out, raw.name)
    start_run(spec, storage, _console(context))
    print_run(storage)


@app.command()
def record(
    context: typer.Context,
    words: Annotated[list[str], typer.Argument(metavar="([ALGO] ENV | SPEC) [KEY=VALUE]...")],
    episodes: Annotated[int, typer.Option(min=1, max=10**7, help="How many.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder.")],
    policy: Annotated[
        str | None, typer.Option(metavar="RUN", help="Who plays. [default: random play]")
    ] = None,
) -> None:
    """Write episodes of an environment's first training domain as a Minari dataset."""
    with redirect_stdout(sys.stderr):
        problem = resolve(_raw_spec(with_a_method(words)), complete=True).problem
        from blockrl.platform.policies import recording

        player = None if policy is None else recording.player(storage_to_read(policy))
        steps = recording.record(
            problem, episodes, folder := output_folder(out), player, context.obj
        )
    print_values({"dataset": str(folder), "episodes": episodes, "steps": steps})


@app.command()
def sweep(
    context: typer.Context,
    words: Words,
    out: Out = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the trials and their cost, and run none.")
    ] = False,
) -> None:
    """Run a grid or a search of trials on Ray Tune. KEY=[A,B] makes or replaces an axis."""
    refuse_bare_lists((raw := _raw_spec(words)).overrides)
    with redirect_stdout(sys.stderr):
        plan = plan_sweep(raw, complete=not dry_run)
    if dry_run:
        print_trials(plan)
        from blockrl.platform.sweep.preview import costs_of

        with redirect_stdout(sys.stderr):
            lines = list(costs_of(raw, plan, context.obj))
        print("\n".join(lines))
        return
    storage = new_storage(out, plan.name)
    print_sweep(storage, start_sweep(plan, storage, _console(context)))


@app.command()
def resume(
    context: typer.Context, folder: Folder, overrides: Overrides = None, plugins: Plugins = None
) -> None:
    """Continue a run or a sweep. A larger stop extends one that has finished."""
    storage, changes = storage_for(folder), parse_overrides(overrides or [])
    changes |= import_asked_for(plugins or [])
    if SWEEP_RECORD in storage.names():
        print_sweep(storage, resume_sweep(storage, changes, _console(context)))
    else:
        resume_run(storage, changes, _console(context))
        print_run(storage)


@app.command()
def status(folder: Folder) -> None:
    """Show how a sweep or a run stands: its trials, the best so far, and the time left."""
    from blockrl.platform.cli.status import describe

    for line in describe(storage_to_read(folder)):
        print(line)


@app.command()
def evaluate(
    context: typer.Context,
    folder: Folder,
    overrides: Overrides = None,
    episodes: Annotated[
        int | None, typer.Option(min=1, max=10**7, help="On goal tasks, in each domain.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the score as JSON.")] = False,
    video: Annotated[Path | None, typer.Option(help="Film the policy: .gif or .mp4.")] = None,
    shifts: Annotated[
        bool, typer.Option("--shifts", help="Score under shifts of the picture and the scene.")
    ] = False,
    plugins: Plugins = None,
) -> None:
    """Score a run's policy again. env keys give it new domains."""
    changes, storage = parse_overrides(overrides or []), storage_to_read(folder)
    if shifts and video:
        raise InputError("--video films no shift. Give it or --shifts, one at a time.")
    with redirect_stdout(sys.stderr):
        import_asked_for(plugins or [])
        from blockrl.platform.policies import evaluation

        if shifts:
            score = evaluation.evaluate_shifts(storage, changes, episodes, context.obj)
        else:
            with storage.reading() as path:
                score = evaluation.evaluate(path, changes, episodes, video and output_file(video))
    if as_json:
        print(json.dumps(score, indent=2))
    elif shifts:
        print_table("shift", score)
    else:
        print_values(score)


@app.command()
def report(
    folders: Annotated[list[str], typer.Argument(metavar="DIR...", help="Runs and sweeps.")],
    out: Annotated[Path, typer.Option(metavar="FILE.html")] = Path("report.html"),
    rename: Annotated[
        list[str] | None, typer.Option(metavar="METHOD=NAME", help="Call a method otherwise.")
    ] = None,
    published: Annotated[bool, typer.Option(help="Show the papers' own figures.")] = True,
) -> None:
    """Write one offline HTML page, and its figures and tables as PDF, SVG, CSV and LaTeX."""
    if wrong := [word for word in rename or [] if not all(word.partition("="))]:
        raise InputError(f"--rename takes METHOD=NAME, such as pasf=Ours; got {wrong[0]!r}.")
    names = dict(word.split("=", 1) for word in rename or [])
    with ExitStack() as stack:
        paths = [stack.enter_context(storage_to_read(folder).reading()) for folder in folders]
        from blockrl.platform.report import write_report

        write_report(paths, page := output_file(out), names=names, published=published)
    print(page)


@app.command()
def export(
    folder: Folder,
    onnx: Annotated[Path, typer.Option(metavar="FILE", help="The file to write.")],
    plugins: Plugins = None,
) -> None:
    """Write one step of a run's policy as ONNX."""
    import_asked_for(plugins or [])
    with storage_to_read(folder).reading() as path:
        from blockrl.platform.policies.export import export_onnx
        from blockrl.platform.runs.policy_files import read_run_policy

        policy = read_run_policy(path)
    graph = export_onnx(policy, file := output_file(onnx))
    print(f"{file}: ({', '.join(graph.inputs)}) -> ({', '.join(graph.outputs)})")


@app.command()
def check(
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[ALGO ENV | SPEC] [KEY=VALUE]...")
    ] = None,
    sheet: Annotated[
        Path | None,
        typer.Option(metavar="FILE.png", help="A goal task's contact sheet. [default: runs/…]"),
    ] = None,
    gpu: Annotated[
        bool, typer.Option("--gpu", help="Try every method on CUDA, or those that are named.")
    ] = False,
    rehearse: Annotated[
        bool, typer.Option("--rehearse", help="With --gpu: take its steps on the CPU.")
    ] = False,
    with_ray: Annotated[
        bool, typer.Option("--ray", help="With --gpu: try EGL, actors and sweeps instead.")
    ] = False,
) -> None:
    """Check this machine and a spec's environment, and estimate a run's time, memory and disk."""
    if (rehearse or with_ray) and not gpu:
        raise InputError("--rehearse and --ray go with --gpu.")
    failed = False
    for finding in _on_gpu(words or [], rehearse, with_ray) if gpu else _findings(words, sheet):
        print(f"{finding.level:<8}{finding}", flush=True)
        failed |= finding.level == "error"
    raise typer.Exit(2 if failed else 0)


def _findings(words: list[str] | None, sheet: Path | None) -> Iterator[Finding]:
    if sheet and sheet.suffix.lower() != ".png":
        raise InputError(f"--sheet writes a .png file, not {sheet.name!r}.")
    plan = plan_sweep(_raw_spec(words), complete=True) if words else None
    from blockrl.platform.checks.machine import check_machine, check_spec

    if plan and len(plan.specs) > 1:
        print(f"The spec has {len(plan.specs):,} trials. Checking the first.")
    yield from check_machine()
    if plan:
        yield from check_spec(plan.specs[0], sheet or sheet_file(plan.name))


def _on_gpu(methods: list[str], rehearse: bool, with_ray: bool) -> Iterator[Finding]:
    for name in methods:
        import_plugins({"name": name}, Path.cwd())
        find_algorithm(name)
    from blockrl.platform.checks.gpu.findings import check_gpu

    return check_gpu(methods, rehearse=rehearse, with_ray=with_ray)


@app.command("list")
def list_(name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None) -> None:
    """List the algorithms, environments and bundled specs, or the settings of one."""
    print("\n".join(listing.details(name) if name else listing.overview()))


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Exit with 0 when done, 2 for bad input and 1 for a failed run."""
    # RLlib imports dm_control if it is installed, which then looks for a display.
    warnings.filterwarnings("ignore", ".*DISPLAY", module="glfw")
    command = typer.main.get_command(app)
    try:
        with keeping(), terminal() as display:
            command.main(arguments, prog_name="blockrl", obj=display)
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except Exception as error:
        if _explains_itself(error):
            print(f"error: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        else:
            traceback.print_exc()
        sys.exit(1)


def _explains_itself(error: Exception) -> bool:
    """Whether a traceback through blockrl would add nothing, as it does for a full disk."""
    ours = type(error).__module__.startswith("blockrl.")
    return ours or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _console(context: typer.Context) -> Console:
    return Console(context.obj, divert=True)


def _raw_spec(words: list[str]) -> RawSpec:
    names = [word for word in words[:2] if "=" not in word or Path(word).is_file()]
    if not names or names[0] != words[0]:
        raise InputError("Name an algorithm and an environment, or a spec, before any KEY=VALUE.")
    overrides = parse_overrides(words[len(names) :])
    if len(names) == 1:
        return spec_from_file(names[0], overrides)
    return spec_from_names(names[0], names[1], overrides)
