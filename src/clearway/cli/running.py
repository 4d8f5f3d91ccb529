"""Commands that set up, run and watch the engine."""

from __future__ import annotations

import logging
from typing import Annotated

import typer

from clearway.cli.loading import load_app
from clearway.cli.output import AsJson, cell, print_json, print_table

commands = typer.Typer()


@commands.command()
def migrate(
    context: typer.Context,
    sql: Annotated[bool, typer.Option("--sql", help="Print the SQL, and do not connect.")] = False,
) -> None:
    """Create or upgrade Clearway's tables."""
    from clearway.db import migrations, urls

    app = load_app(context)
    if sql:
        print(*migrations.scripts(urls.backend(app._database.url)).values(), sep="\n", end="")
    elif applied := app.migrate():
        print(cell(f"Migrated {app._database} to version {applied[-1]}."))
    else:
        print(cell(f"{app._database} is up to date."))


@commands.command()
def worker(
    context: typer.Context,
    processes: Annotated[int, typer.Option(min=1, metavar="N", help="Worker processes.")] = 1,
    threads: Annotated[
        list[str] | None,
        typer.Option(
            metavar="N[:HORIZON]",
            help="Threads in each process (4 by default). Repeat it for tiers: "
            "2:30m keeps two for goals due within 30 minutes.",
        ),
    ] = None,
    queue: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Serve only this queue; may be repeated."),
    ] = None,
    async_tasks: Annotated[
        int, typer.Option(min=1, metavar="N", help="Async handlers at once in each process.")
    ] = 500,
    once: Annotated[
        bool, typer.Option("--once", help="Exit when nothing is ready, running or unsettled.")
    ] = False,
    max_progress_count: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Replace a process after this many attempts."),
    ] = None,
    memory_limit: Annotated[
        int | None, typer.Option(min=1, metavar="MIB", help="Replace a process that uses more.")
    ] = None,
    grace_period: Annotated[
        str, typer.Option(metavar="DURATION", help="How long handlers may go on after SIGTERM.")
    ] = "25s",
) -> None:
    """Run goals until SIGTERM or Ctrl-C."""
    from clearway.worker.options import Options, Tier, parse_duration
    from clearway.worker.supervisor import Supervisor

    options = Options(
        processes=processes,
        tiers=[Tier.parse(text) for text in threads or ["4"]],
        queues=list(dict.fromkeys(queue)) if queue else None,
        async_tasks=async_tasks,
        once=once,
        max_attempts=max_progress_count,
        memory_limit=None if memory_limit is None else memory_limit * 2**20,
        grace=parse_duration(grace_period).total_seconds(),
    )
    app = load_app(context, required=True)
    # This does nothing if the app has set up logging itself.
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    if not Supervisor(app._runtime, options).run():
        raise typer.Exit(1)


@commands.command()
def status(context: typer.Context, as_json: AsJson = False) -> None:
    """Show goals by state, workers, pending runs, and goals that no worker will run."""
    from clearway import health
    from clearway.goals.status import by_state

    database = load_app(context)._database
    found = health.read(database)
    counts, overdue = by_state(found.groups + health.achieved(database)), found.overdue
    pending, workers, stranded = found.pending_runs, found.workers, found.unserved
    if as_json:
        print_json(
            {
                "goals": counts,
                "overdue": overdue,
                "pending_runs": pending,
                "workers": workers,
                "unserved": [entry._asdict() for entry in stranded],
            }
        )
        return
    print_table(["State", "Goals"], [(state, f"{n:,}") for state, n in counts.items() if n])
    print(f"\nOverdue: {overdue:,}. Workers: {len(workers)}.")
    if workers:
        rows = [(w.name, w.pid, ", ".join(w.queues or ["(all)"]), w.started_at) for w in workers]
        print()
        print_table(["Worker", "Process", "Queues", "Started"], rows)
    if pending:
        print()
        print_table(["Consumer", "Pending runs"], sorted(pending.items()))
    for entry in stranded:
        print(cell(f"{entry.goals:,} ready, but {entry.reason}."))


@commands.command()
def check(
    context: typer.Context,
    repair: Annotated[bool, typer.Option("--repair", help="Put right what is found.")] = False,
    as_json: AsJson = False,
) -> None:
    """Check every invariant. The exit status is 1 if any is broken and not repaired."""
    problems = load_app(context).check(repair=repair)
    if as_json:
        print_json(problems)
    elif problems:
        print(*map(cell, problems), sep="\n")
        print(f"{len(problems)} {'handed to the workers to repair' if repair else 'found'}.")
    else:
        print("All is well.")
    if problems and not repair:
        raise typer.Exit(1)
