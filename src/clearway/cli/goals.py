"""Commands that read goals."""

from __future__ import annotations

from functools import partial
from typing import Annotated

import typer

from clearway.cli.loading import load_app
from clearway.cli.output import AsJson, Limit, cut, one_more, print_json
from clearway.goals.model import GoalState
from clearway.goals.plans import goal_id
from clearway.values import to_datetime

NEIGHBOURS = 10
commands = typer.Typer()
GoalId = Annotated[str, typer.Argument(metavar="ID", help="The goal's id.")]
OfHandler = Annotated[str | None, typer.Option(metavar="NAME", help="Only this handler's.")]
OfQueue = Annotated[str | None, typer.Option(metavar="NAME", help="Only this queue's.")]


@commands.command()
def goals(
    context: typer.Context,
    state: Annotated[
        list[GoalState] | None,
        typer.Option(
            "--state",
            metavar="STATE",
            help=f"Only in this state; may be repeated. One of {', '.join(GoalState)}.",
        ),
    ] = None,
    handler: OfHandler = None,
    queue: OfQueue = None,
    overdue: Annotated[
        bool, typer.Option("--overdue", help="Only unfinished goals past their deadline.")
    ] = False,
    search: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="In the handler, arguments, idempotency key or error."),
    ] = None,
    limit: Limit = 50,
    as_json: AsJson = False,
) -> None:
    """List goals.

    The newest come first; with --overdue, or a state short of achieved, the most urgent.
    """
    from clearway.cli import goal_views, layout, parsing
    from clearway.db.paging import everything
    from clearway.goals.searching import Search, find

    wanted = Search(
        state or (),
        parsing.name(handler, "--handler"),
        parsing.name(queue, "--queue"),
        parsing.name(search, "--search"),
        overdue,
    )
    with load_app(context)._database.autocommit() as tx:
        found, more = cut(list(everything(partial(find, tx, wanted), one_more(limit))), limit)
        now = to_datetime(tx.now)
    if as_json:
        print_json(found)
    else:
        rows = goal_views.rows(found, now)
        layout.listing("goals", goal_views.HEADERS, rows, stacked=goal_views.STACKED, more=more)


@commands.command()
def show(context: typer.Context, goal: GoalId, as_json: AsJson = False) -> None:
    """Show a goal, its attempts and its neighbours."""
    from clearway.cli import goal_views, layout
    from clearway.goals import neighbours, reading

    id_ = goal_id(goal)
    with load_app(context)._database.autocommit() as tx:
        found, attempts = reading.get(tx, id_), reading.progress(tx, id_)
        before = neighbours.preconditions(tx, id_, NEIGHBOURS)
        after = neighbours.dependents(tx, id_, NEIGHBOURS)
        path, now = neighbours.deadline_path(tx, found), to_datetime(tx.now)
    if as_json:
        print_json(
            {name: getattr(found, name) for name in found.__dataclass_fields__}
            | {
                "progress": attempts,
                "deadline_from": path[-1].id if path else None,
                "preconditions": before.shown,
                "omitted_preconditions": before.others.total(),
                "dependents": after.shown,
                "omitted_dependents": after.others.total(),
            }
        )
        return
    layout.show(
        goal_views.details(found, path[-1] if path else None, now),
        *goal_views.neighbours("Preconditions", before, now),
        *goal_views.neighbours("Dependents", after, now),
        *goal_views.history(attempts),
    )


@commands.command()
def why(context: typer.Context, goal: GoalId, as_json: AsJson = False) -> None:
    """Show what a goal waits for, down to the root causes."""
    from clearway.cli import goal_views, layout

    explanation = load_app(context).why(goal)
    print_json(explanation) if as_json else layout.show(*goal_views.tree(explanation))
