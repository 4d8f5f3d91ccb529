"""The commonest cases on PostgreSQL, each in one round trip.

Each shortcut keeps the lock rules of the step that it stands in for, and leaves whatever is out of
the ordinary to that step. `tests/goals/test_shortcuts.py` holds the two to the same results.
"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import cache
from typing import TYPE_CHECKING, Any

from clearway.db.database import Database
from clearway.db.hosted import HostedTransaction
from clearway.db.migrations import VERSION
from clearway.db.postgresql_writes import pack as pack_names
from clearway.db.transaction import Transaction
from clearway.goals.plans import Plan
from clearway.values import pack, to_micros

if TYPE_CHECKING:
    from clearway.goals.claiming import Appetite
    from clearway.goals.finishing import Report

MOST_WOKEN = 20
"""For more finished goals than this, the batches of the ordinary step are quicker."""
LONGEST_RESULT = 20_000
"""A batch's results travel in one jsonb value, which holds 256 MB."""

# No row if the schema is another release's. The ordinary step then says so.
_CLOCK = f"""
    SELECT (extract(epoch FROM statement_timestamp()) * 1000000)::bigint + clock_offset AS now
    FROM clearway_meta WHERE id = 1 AND version = {VERSION}"""

_INSERT = f"""
INSERT INTO clearway_goals (id, handler, queue, state, deadline, created_at, args, kwargs, metadata)
SELECT %s::uuid, %s::text, %s::text, 'waiting_for_worker', %s::bigint + %s::int * now, now,
    %s::text, %s::text, %s::text
FROM ({_CLOCK}) AS clock
RETURNING created_at, clearway_notify()"""

_EVERY_QUEUE = """
    WITH RECURSIVE queues (name) AS (
        (SELECT queue FROM clearway_goals WHERE state = 'waiting_for_worker' AND queue >= ''
            ORDER BY queue LIMIT 1)
        UNION ALL
        SELECT (SELECT queue FROM clearway_goals WHERE state = 'waiting_for_worker' AND queue > name
            ORDER BY queue LIMIT 1)
        FROM queues WHERE name IS NOT NULL
    ) SELECT name FROM queues WHERE name IS NOT NULL"""
_GIVEN_QUEUES = "SELECT json_array_elements_text(%(queues)s::json) AS name"

# `= ANY(ARRAY(...))` runs the locking query once. With `IN`, the planner may run it again.
_CLAIM = """
WITH clock AS ({clock})
UPDATE clearway_goals SET state = 'running', leased = true, token = %(token)s::bigint,
    worker = %(worker)s::text, pid = %(pid)s::int, started_at = (SELECT now FROM clock),
    attempts = attempts + 1, wake = 0
WHERE id = ANY(ARRAY(
    SELECT ready.id FROM ({queues}) AS queues, LATERAL (
        SELECT id, deadline FROM clearway_goals
        WHERE state = 'waiting_for_worker' AND queue = queues.name AND NOT leased AND crashes = 0
            AND deadline <= (SELECT now FROM clock) + %(horizon)s::bigint
            AND (handler = ANY(ARRAY(SELECT json_array_elements_text(%(handlers)s::json))))
                <> %(excluding)s
        ORDER BY deadline, id LIMIT %(limit)s::bigint FOR NO KEY UPDATE SKIP LOCKED
    ) AS ready
    WHERE EXISTS (SELECT FROM clearway_workers WHERE id = %(worker)s::text)
    ORDER BY ready.deadline, ready.id LIMIT %(limit)s::bigint
))
RETURNING deadline, encode(uuid_send(id), 'hex'), token, started_at, attempts, handler,
    args, kwargs, outlets, metadata"""

_ACHIEVE = f"""
WITH clock AS ({_CLOCK})
UPDATE clearway_goals SET state = 'achieved', leased = false, version = version + 1,
    marked_at = coalesce(marked_at, CASE WHEN has_dependents THEN (SELECT now FROM clock) END),
    finished_at = (SELECT now FROM clock), retained_at = (SELECT now FROM clock),
    duration = (%(durations)s::jsonb -> encode(uuid_send(id), 'hex'))::bigint,
    result = %(results)s::jsonb ->> encode(uuid_send(id), 'hex'), error = NULL, crashes = 0
WHERE EXISTS (SELECT FROM clock) AND id = ANY(ARRAY(
    SELECT id FROM clearway_goals
    WHERE id = ANY(%(ids)s::uuid[]) AND token = %(token)s::bigint AND state = 'running'
    FOR NO KEY UPDATE SKIP LOCKED
))
RETURNING encode(uuid_send(id), 'hex'), marked_at IS NOT NULL"""


def apply_to(database: Database) -> bool:
    return database.dialect.name == "postgresql"


def is_plain(plan: Plan) -> bool:
    """Whether the plan is one ready goal's row, and nothing else."""
    waits = plan._goals or plan._partitions or plan._date is not None or plan._blocked
    special = plan._any_mode or plan._proceeds or plan._outlets or plan._key is not None
    return plan._handler is not None and not waits and not special


def insert(tx: Transaction, plan: Plan, default_deadline: int | timedelta) -> int | None:
    """Store a plain plan, and return the time at which that was."""
    deadline = default_deadline if plan._deadline is None else plan._deadline
    micros = deadline if isinstance(deadline, int) else to_micros(deadline)
    from_now = not isinstance(deadline, int | datetime)
    metadata = plan._packed_metadata()
    values = (plan._id, plan._handler, plan._queue, str(micros), str(int(from_now)))
    cursor = getattr(tx.connection, "inserting", tx.cursor) if tx.own else tx.cursor
    row = cursor.execute(_INSERT, (*values, plan._args, plan._kwargs, metadata)).fetchone()
    return None if row is None else int(row[0])


@cache
def _claim(by_queue: bool) -> str:
    return _CLAIM.format(clock=_CLOCK, queues=_GIVEN_QUEUES if by_queue else _EVERY_QUEUE)


def claim(
    database: Database, appetite: Appetite, limit: int, worker: str, pid: int, token: int
) -> list[tuple[Any, ...]]:
    """The fields of a `Lease` for each goal."""
    # Numbers go as text: the driver would prepare the statement anew for each size of integer.
    params = {
        "token": str(token),
        "worker": worker,
        "pid": str(pid),
        "limit": str(limit),
        "horizon": str(appetite.horizon),
        "handlers": pack_names(appetite.handlers),
        "excluding": appetite.excluding,
        "queues": pack_names(appetite.queues),
    }
    with database.statement() as tx:
        rows: list[tuple[Any, ...]] = tx.cursor.execute(
            _claim(appetite.queues is not None), params
        ).fetchall()
    return rows


def achieve(database: Database, token: int, reports: Sequence[Report]) -> dict[str, bool]:
    """Achieve those of one claim's goals that pass the fence and are not locked.

    Return whether each is marked.
    """
    durations = {report.id: report.duration for report in reports}
    params = {
        "token": str(token),
        "ids": f"{{{','.join(durations)}}}",
        "durations": pack(durations),
        "results": pack({r.id: r.result for r in reports if r.result is not None}),
    }
    with database.statement() as tx:
        return dict(tx.cursor.execute(_ACHIEVE, params).fetchall())


def achieve_and_commit(
    hosted: HostedTransaction, report: Report, following: HostedTransaction | None
) -> bool | None:
    """End a handler's own transaction. Return whether the goal is marked, or None if fenced off.

    The COMMIT is on the wire already, so the function raises to stop it. The `following` handler's
    transaction is begun in the same round trip. There is a backlog then, so any dependents are left
    for settling to wake in a batch.
    """
    connection = hosted.connection()
    result = "NULL" if report.result is None else connection.literal(report.result)
    values = f"'{report.id}', {report.token}, {report.duration}, {result}, {VERSION}"
    call = f"SELECT clearway_achieve({values})"
    try:
        if following is None:
            return bool(connection.command(f"{call}; COMMIT") == b"t")
        connection.watched_command(f"{call}; COMMIT; {connection.beginning(following.tag)}")
    except Exception as error:
        if getattr(error, "sqlstate", None) == "CW001":
            return None
        raise
    hosted.pass_on(following)
    return False


def wake(database: Database, ids: Sequence[str]) -> bool:
    """Tell the dependents of achieved goals. False if the ordinary step has more to do."""
    with database.statement() as tx:
        tx.cursor.execute("SELECT clearway_wake(%s::uuid[])", [f"{{{','.join(ids)}}}"])
        return bool(tx.cursor.fetchone()[0])
