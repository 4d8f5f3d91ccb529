"""Commands about assets."""

from __future__ import annotations

from typing import Annotated

import typer

from clearway.cli.loading import load_app
from clearway.cli.output import AsJson, Limit, print_json, print_table

commands = typer.Typer()


@commands.command()
def runs(
    context: typer.Context,
    consumer: Annotated[str | None, typer.Option(help="Only this consumer's.")] = None,
    partition_key: Annotated[str | None, typer.Option(help="Only for this key.")] = None,
    pending: Annotated[
        bool | None, typer.Option("--pending/--fired", help="Only these.", show_default=False)
    ] = None,
    limit: Limit = 50,
    as_json: AsJson = False,
) -> None:
    """List runs, and what the pending ones still lack."""
    from clearway.assets.why import summarise
    from clearway.goals.reading import get_many

    app = load_app(context)
    found = app.runs(
        consumer=consumer, partition_key=partition_key, pending=pending, limit=limit or None
    )
    if as_json:
        print_json(found)
        return
    with app._database.autocommit() as tx:
        goals = get_many(tx, [run.goal_id.hex for run in found if run.goal_id])
    rows = []
    for run in found:
        goal = goals.get(run.goal_id.hex) if run.goal_id else None
        state = goal.state if goal else "achieved" if run.goal_id else "pending"
        lacks = summarise(run.missing) if run.missing else ""
        if run.goal_id is None and run.consumer not in app._runtime.consumers:
            lacks = "(pass --app to see)"
        rows.append((run.consumer, run.partition_key, state, len(run.events), lacks, run.goal_id))
    print_table(["Consumer", "Key", "State", "Events", "Lacks", "Goal"], rows)
