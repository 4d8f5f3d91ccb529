"""The `clearway` command. Each command imports the engine itself, so that `--help` is quick."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from clearway.cli import assets, goals, running
from clearway.errors import ClearwayError
from clearway.values import printable

cli = typer.Typer(
    help="Run and steer Clearway, the workflow engine in your database.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (running, goals, assets):
    cli.add_typer(module.commands)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"clearway {version('clearway')}")
        raise typer.Exit


@cli.callback()
def choose_app(
    context: typer.Context,
    app: Annotated[
        str | None,
        typer.Option(
            envvar="CLEARWAY_APP",
            metavar="MODULE:ATTRIBUTE",
            help="Your App. Without it, commands work on $CLEARWAY_DATABASE_URL alone.",
        ),
    ] = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    context.obj = app


def main() -> None:
    """Run the command line. An error of Clearway's is one line, and exit status 1."""
    args = sys.argv[1:]
    if "--app" in args[:-1]:  # It belongs before the command, and is often typed after it.
        at = args.index("--app")
        args = args[at : at + 2] + args[:at] + args[at + 2 :]
    try:
        cli(args, prog_name="clearway")
    except ClearwayError as error:
        print(f"clearway: {printable(str(error))}", file=sys.stderr)
        sys.exit(1)
