"""Commands about goals."""

from __future__ import annotations

from typing import Annotated

import typer

from clearway.cli.loading import load_app
from clearway.cli.output import AsJson, print_json

commands = typer.Typer()
GoalId = Annotated[str, typer.Argument(metavar="ID", help="The goal's id.")]


@commands.command()
def why(context: typer.Context, goal: GoalId, as_json: AsJson = False) -> None:
    """Show what a goal waits for, down to the root causes."""
    explanation = load_app(context).why(goal)
    if as_json:
        print_json(explanation)
    else:
        print(explanation)
