"""The `raypipe` command. Each subcommand imports only what it needs."""

import os
import sys
from collections.abc import Callable
from itertools import islice
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from raypipe.io.storage.files import Location
    from raypipe.monitor.run_folder import Record

INTERRUPTED = 130
YAML = (".yaml", ".yml")

Command = Callable[..., None]


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        from raypipe.errors import RaypipeError

        try:
            return super().invoke(ctx)
        except RaypipeError as error:
            click.echo(f"raypipe.{type(error).__name__}: {error}", err=True)
            ctx.exit(1)
        except KeyboardInterrupt:
            click.echo("raypipe: interrupted", err=True)
            ctx.exit(INTERRUPTED)


def _budget(ctx: click.Context, param: click.Parameter, text: str | None) -> int | float | None:
    if text is None:
        return None
    if text.isdecimal():
        return int(text)
    try:
        share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        share = -1
    if not 0 <= share <= 1:
        raise click.BadParameter(f"{text!r} is not a count (100) or a share (0.05 or 5%).")
    return share


def _job_file(ctx: click.Context, param: click.Parameter, path: str) -> str:
    if not path.lower().endswith((".py", *YAML)):
        raise click.BadParameter(f"{path!r} does not end in .py, .yaml or .yml.")
    return path


def _all_of(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _switch(name: str, text: str) -> Callable[[Command], Command]:
    """A flag that is None unless given, so that the library's default holds."""
    return click.option(f"--{name}/--no-{name}", default=None, help=text)


_job = _all_of(
    click.argument("file", type=click.Path(exists=True, dir_okay=False), callback=_job_file),
    click.argument("arguments", nargs=-1, metavar="[-- ARGUMENTS...]"),
    click.option(
        "--executor", type=click.Choice(["auto", "local", "ray"]), help="Where the steps run."
    ),
    click.option(
        "--max-failures",
        metavar="N|SHARE",
        callback=_budget,
        help="Failed rows to allow: a count (100) or a share of those read (0.05 or 5%).",
    ),
    click.option(
        "--max-bad-files", type=click.IntRange(0), metavar="N", help="Unreadable files to allow."
    ),
    click.option("--run-dir", metavar="PATH", help="Where the report, log and failures go."),
    click.option("--checkpoint", metavar="PATH", help="Save progress here, and resume from it."),
    click.option("--replay", metavar="RUN_DIR", help="Run only the rows that failed in that run."),
    click.option("--workers", type=click.IntRange(1), metavar="N", help="At most this many."),
    _switch("progress", "Show progress."),
    _switch("quiet", "Log only warnings and errors."),
    _switch("optimize", "Rewrite the graph before running it."),
    _switch("dashboard", "Start Ray's dashboard with an embedded Ray."),
    click.option(
        "--log-format", type=click.Choice(["console", "json"]), help="Log through structlog."
    ),
)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="raypipe")
def main() -> None:
    """Run plain Python functions over data on Ray.

    The exit code is 0 on success, 1 when the job fails, 2 for a wrong command line and 130 when
    interrupted.
    """


@main.command()
@_job
def run(file: str, arguments: tuple[str, ...], **flags: Any) -> None:
    """Run a Python script or a YAML pipeline.

    The flags are defaults for each action of a script. ARGUMENTS are passed on to it.
    """
    import raypipe as rp

    options = _prepare(file, arguments, flags)
    if file.lower().endswith(YAML):
        rp.Graph.load(file).run(**options)
    else:
        with rp.options(**options):
            _run_script(file)


@main.command()
@_job
def explain(file: str, arguments: tuple[str, ...], **flags: Any) -> None:
    """Print a job's plan without running it.

    A script runs as far as its first action.
    """
    import raypipe as rp
    from raypipe.api.actions import Explained

    options = _prepare(file, arguments, flags)
    if file.lower().endswith(YAML):
        with rp.options(**options):
            click.echo(rp.Graph.load(file).explain())
        return
    options["explain_only"] = True
    try:
        with rp.options(**options):
            _run_script(file)
    except Explained:
        return
    raise click.ClickException(f"{file} ran no action, so there is no plan to explain.")


@main.command()
@_job
@click.option("--address", metavar="URL", help="The Ray dashboard, such as http://head:8265.")
@click.option(
    "--working-dir",
    type=click.Path(exists=True, file_okay=False),
    help="The folder to upload with the job.",
)
def submit(
    file: str,
    arguments: tuple[str, ...],
    address: str | None,
    working_dir: str | None,
    run_dir: str | None,
    **flags: Any,
) -> None:
    """Run a job on a cluster through Ray's Jobs API, and follow its log.

    The exit code is the job's.
    """
    from raypipe.api.submit import submit

    words = []
    for name, value in flags.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        elif value is not None:
            words += [f"--{flag}", str(value)]
    words += ["--", *arguments] if arguments else []
    sys.exit(submit(file, address, words, working_dir=working_dir, run_dir=run_dir))


@main.command()
@click.argument("run_dir", required=False)
@click.option("--step", "--stage", help="Only steps whose name contains this.")
@click.option("--error", help="Only this type of error, such as KeyError.")
@click.option("--path", help="Only files whose path contains this, or matches it as a glob.")
@click.option(
    "--limit", type=click.IntRange(0), metavar="N", help="List this many: 50, or all as JSON."
)
@click.option("--rows", "with_rows", is_flag=True, help="Show each failed row too.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object per line.")
def failures(
    run_dir: str | None, limit: int | None, with_rows: bool, as_json: bool, **filters: str | None
) -> None:
    """List the rows that have failed in a run, by default the latest.

    Where a script gave several actions one folder, those of them all are listed.
    """
    import json

    from raypipe.monitor.display import bad_file_lines
    from raypipe.monitor.failure_log import find_failures, listing

    folder = _run_folder(run_dir)
    records = _actions_in(folder)
    folders = [place for place, _ in records] or [folder]
    found = (failure for place in folders for failure in find_failures(place, **filters))
    if as_json:
        # JSON leaves some characters raw that a terminal would obey.
        escape = sys.stdout.isatty()
        for _, stored in islice(found, limit):
            sys.stdout.buffer.write(
                f"{json.dumps(json.loads(stored))}\n".encode() if escape else stored
            )
        sys.stdout.flush()
        return
    for line in listing((f for f, _ in found), 50 if limit is None else limit, with_rows):
        click.echo(line)
    for _, loaded in records:
        for line in () if any(filters.values()) else bad_file_lines(loaded):
            click.echo(line)
        if loaded.status != "succeeded":
            click.echo(loaded.headline, err=True)


@main.command()
@click.argument("run_dir", required=False)
@click.option(
    "--open/--no-open", "browse", default=None, help="Open the page. On a terminal, the default."
)
@click.option("--json", "as_json", is_flag=True, help="Print report.json instead.")
def report(run_dir: str | None, browse: bool | None, as_json: bool) -> None:
    """Print a run's report and open its page, by default the latest."""
    from raypipe.monitor.report import Report

    folder = _run_folder(run_dir)
    loaded = Report.load(folder)
    if as_json:
        click.echo((folder / "report.json").read())
        return
    page = folder / "report.html"
    loaded.run_dir = folder.shown  # it may have been copied here from a cluster
    click.echo(f"{loaded}\nThe page is {page.shown}")
    for place, earlier in _actions_in(folder)[:-1]:
        click.echo(f"Before it, in {place.shown}: {earlier.headline}")
    if sys.stdout.isatty() if browse is None else browse:
        _open_in_browser(page)


def _prepare(file: str, arguments: tuple[str, ...], flags: dict[str, Any]) -> dict[str, Any]:
    """Set the process up as `python FILE` would, and return the options that were given."""
    from raypipe.monitor.logs import configure_logging

    if arguments and file.lower().endswith(YAML):
        raise click.UsageError(f"A YAML pipeline takes no arguments, but got {arguments[0]!r}.")
    sys.argv = [file, *arguments]
    sys.path.insert(0, os.path.dirname(os.path.realpath(file)))
    if log_format := flags.pop("log_format"):
        configure_logging(log_format)
    return {name: value for name, value in flags.items() if value is not None}


def _run_script(file: str) -> None:
    import runpy
    import traceback

    from raypipe.errors import RaypipeError

    path = os.path.abspath(file)
    try:
        runpy.run_path(path, run_name="__main__")
    except RaypipeError:
        raise
    except Exception as error:
        frame = error.__traceback__
        while frame is not None and frame.tb_frame.f_code.co_filename != path:
            frame = frame.tb_next
        traceback.print_exception(type(error), error, frame)
        sys.exit(1)


def _run_folder(path: str | None) -> "Location":
    from raypipe.io.storage.files import locate
    from raypipe.monitor.runs import latest_run_dir

    if path is not None:
        return locate(path)
    folder = latest_run_dir()
    click.echo(f"The latest run is {folder.shown}", err=True)
    return folder


def _actions_in(folder: "Location") -> list["Record"]:
    """The records that the latest script left there, the oldest first."""
    from raypipe.monitor.report import REPORT_FILE, Report
    from raypipe.monitor.run_folder import siblings

    if not (folder / REPORT_FILE).exists():
        return []
    latest = Report.load(folder)
    return [*reversed(siblings(folder, latest)), (folder, latest)]


def _open_in_browser(page: "Location") -> None:
    import pathlib
    import tempfile
    import webbrowser

    if not page.exists():
        raise click.ClickException(f"{page.shown} does not exist.")
    path = pathlib.Path(page.path)
    if not page.is_local:
        path = pathlib.Path(tempfile.mkdtemp(prefix="raypipe-"), "report.html")
        path.write_bytes(page.read())
    if not webbrowser.open(path.as_uri()):
        click.echo("No browser could be started here.", err=True)
