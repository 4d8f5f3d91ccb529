"""The tables. A test proves that the migrations build exactly these.

There are no foreign keys: on InnoDB, a caller's open insert would block updates of its parent.
A `marked_at` column says that a row awaits a settling step, and since when. A `retained_at`
column is the time from which retention counts.
"""

from __future__ import annotations

from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from clearway.db.sql import Document, Id, Micros, Name, clock

metadata = sa.MetaData()
Word = sa.String(32).with_variant(
    mysql.VARCHAR(32, charset="ascii", collation="ascii_bin"), "mysql"
)
"""One of the engine's own words, such as a state."""


def _column(name: str, type_: Any, default: int | bool | str | None = None) -> sa.Column[Any]:
    """A NOT NULL column."""
    server_default: Any = default
    if isinstance(default, int):
        server_default = sa.text(str(default).lower())
    return sa.Column(name, type_, nullable=False, server_default=server_default)


def _table(name: str, *columns: sa.Column[Any], key: Any = Id) -> sa.Table:
    identity: sa.Column[Any] = sa.Column("id", key, primary_key=True, autoincrement=False)
    return sa.Table(f"clearway_{name}", metadata, identity, *columns, mysql_engine="InnoDB")


def _index(table: sa.Table, name: str, *columns: str, where: str | None = None) -> None:
    """MySQL has no partial indexes. There, a column that `where` fixes leads the index instead."""
    name, keys = f"{table.name}_{name}", [table.c[column] for column in columns]
    partial = None if where is None else sa.text(where)
    index = sa.Index(name, *keys, postgresql_where=partial, sqlite_where=partial)
    fixed, equals, _ = (where or "").partition(" = ")
    if equals:
        index.ddl_if(dialect=("postgresql", "sqlite"))  # type: ignore[arg-type]
        sa.Index(name, table.c[fixed], *keys).ddl_if(dialect="mysql")


def _index_present(table: sa.Table, name: str, column: str) -> None:
    _index(table, name, column, where=f"{column} IS NOT NULL")


# One row: the schema's version, and how far `clearway.testing.advance` has moved the clock.
meta = _table(
    "meta",
    _column("version", sa.Integer),
    _column("clock_offset", Micros, 0),
    key=sa.Integer,
)

# Rows that exist to be locked, where only one process at a time may do something.
mutexes = _table("mutexes", key=Word)

# Totals for the metrics. Each is raised by a statement that stands alone.
counters = _table("counters", _column("total", sa.BigInteger), key=Word)

# The id is derived from the key. These rows never change, so a duplicate waits for no worker.
idempotency_keys = _table("idempotency_keys", _column("target_id", Id))

# One row for each running `clearway worker`. Its leases last until `expires_at`.
workers = _table(
    "workers",
    _column("host", Name),
    _column("pid", sa.Integer),
    sa.Column("queues", Document),
    _column("handlers", Document),
    _column("fingerprints", Document),
    _column("started_at", Micros),
    _column("expires_at", Micros),
    key=Name,
)

goals = _table(
    "goals",
    sa.Column("handler", Name),
    _column("queue", Name),
    _column("state", Word),
    _column("deadline", Micros),
    _column("created_at", Micros),
    sa.Column("precondition_date", Micros),
    sa.Column("args", Document),
    sa.Column("kwargs", Document),
    sa.Column("outlets", Document),
    sa.Column("metadata", Document),
    sa.Column("idempotency_key", Name),
    _column("any_mode", sa.Boolean, False),
    _column("proceeds", sa.Boolean, False),
    # Settling. `version` counts the changes of the outcome that dependents are told.
    _column("has_dependents", sa.Boolean, False),
    _column("version", sa.Integer, 1),
    _column("wake", sa.SmallInteger, 0),
    sa.Column("unchecked", Document),  # Preconditions from a yield, which may close a cycle.
    sa.Column("marked_at", Micros),
    # The latest attempt. It is `leased` for as long as it may be alive, also once revoked.
    _column("leased", sa.Boolean, False),
    sa.Column("token", sa.BigInteger),
    sa.Column("worker", Name),
    sa.Column("pid", sa.Integer),
    sa.Column("started_at", Micros),
    sa.Column("duration", Micros),
    _column("attempts", sa.Integer, 0),
    # The current set of attempts, which an operator's retry starts anew.
    _column("earlier_attempts", sa.Integer, 0),
    _column("failures", sa.Integer, 0),
    _column("crashes", sa.Integer, 0),
    sa.Column("result", Document),
    sa.Column("error", Document),
    sa.Column("finished_at", Micros),
    sa.Column("retained_at", Micros),
    sa.Column("ready_at", Micros),  # NULL if it was ready when it was created.
)
_index(goals, "ready", "queue", "deadline", "id", where="state = 'waiting_for_worker'")
# For operators. A goal that is ready at once and succeeds never enters it. On MySQL, "ready" is
# this same index over all states.
ASIDE = "state NOT IN ('waiting_for_worker', 'running', 'achieved')"
sa.Index(
    "clearway_goals_aside",
    *goals.c["state", "queue", "deadline", "id"],
    postgresql_where=sa.text(ASIDE),
    sqlite_where=sa.text(ASIDE),
).ddl_if(dialect=("postgresql", "sqlite"))  # type: ignore[arg-type]
_index(goals, "dated", "precondition_date", where="state = 'waiting_for_date'")
_index(goals, "leased", "worker", where="leased = true")
_index(goals, "suspect", "crashes", where="crashes > 0")
_index_present(goals, "marked", "marked_at")
_index_present(goals, "retained", "retained_at")

# `outcome` and `version` are what the dependent has been told of the precondition, and
# `deadline` is what the precondition has been told of the dependent.
dependencies = _table(
    "dependencies",
    _column("dependent_id", Id),
    _column("precondition_id", Id),
    _column("outcome", Word),
    _column("version", sa.Integer),
    _column("deadline", Micros),
    sa.Column("marked_at", Micros),
)
_index(dependencies, "up", "dependent_id", "outcome", "deadline")
_index(dependencies, "down", "precondition_id", "version")
_index(dependencies, "pair", "dependent_id", "precondition_id")
_index_present(dependencies, "marked", "marked_at")

# Every attempt that has ended, except the one that achieved its goal.
attempts = _table(
    "attempts",
    _column("goal_id", Id),
    _column("number", sa.Integer),
    _column("outcome", Word),
    _column("worker", Name),
    _column("pid", sa.Integer),
    _column("started_at", Micros),
    _column("duration", Micros),
    _column("message", Document),
    sa.Column("traceback", Document),
)
_index(attempts, "goal", "goal_id")

# A periodic handler has had a goal for every tick that it is owed, up to `position`.
schedules = _table(
    "schedules",
    _column("fingerprint", Word),
    _column("position", Micros),
    _column("next_tick", Micros),
    key=Name,
)

# `version` grows with every activation, across all consumers.
consumers = _table(
    "consumers",
    _column("active", sa.Boolean),
    _column("version", sa.Integer),
    _column("fingerprint", Word),
    _column("superseded", Document),
    _column("definition", Document),
    key=Name,
)

# `epoch` is the consumer's version when it subscribed.
subscriptions = _table(
    "subscriptions",
    _column("asset", Name),
    _column("consumer", Name),
    _column("epoch", sa.Integer),
)
_index(subscriptions, "asset", "asset")

# An event has been offered to every subscription up to its `epoch`.
events = _table(
    "events",
    _column("asset", Name),
    sa.Column("partition_key", Name),
    _column("partition_id", Id),
    sa.Column("partition_date", Micros),
    sa.Column("extra", Document),
    sa.Column("idempotency_key", Name),
    _column("created_at", Micros),
    _column("epoch", sa.Integer),
    _column("announce", sa.Boolean),
    sa.Column("marked_at", Micros),
    _column("retained_at", Micros),
)
_index(events, "partition", "partition_id")
_index(events, "epoch", "asset", "epoch", "id")
_index(events, "retained", "retained_at")
_index_present(events, "marked", "marked_at")

# What retention leaves of an event: that its partition has arrived.
arrivals = _table("arrivals", _column("partition_id", Id))
_index(arrivals, "partition", "partition_id")

# Work that only a process with the consumer's definition can do: an event to attach, the inputs
# of an earlier definition to carry over, or a producer to follow downstream.
deliveries = _table(
    "deliveries",
    _column("consumer", Name),
    sa.Column("event_id", Id),
    sa.Column("carried", Document),
    sa.Column("producer_id", Id),
    _column("created_at", Micros),
)
_index(deliveries, "consumer", "consumer", "created_at")
_index_present(deliveries, "event", "event_id")

# One row for each consumer and key, from which the id is derived. It is never deleted. Its
# pending run is the links that carry its `run_id`; firing gives it a new one.
slots = _table(
    "slots",
    _column("consumer", Name),
    sa.Column("partition_key", Name),
    _column("version", sa.Integer),
    _column("run_id", Id),
    sa.Column("key_date", Micros),
    sa.Column("event_date", Micros),
    _column("dates_conflict", sa.Boolean, False),
    sa.Column("backfill", Word),
    sa.Column("wait_until", Micros),
    sa.Column("held_at", Micros),
    _column("has_fired", sa.Boolean, False),
    sa.Column("inputs", Document),
)
_index(slots, "key", "consumer", "partition_key")
_index(slots, "version", "consumer", "version")
_index_present(slots, "waiting", "wait_until")
_index_present(slots, "held", "held_at")

# The id is derived from the event and the slot, so an event is in one run for each key.
links = _table(
    "links",
    _column("run_id", Id),
    _column("slot_id", Id),
    _column("event_id", Id),
    _column("asset", Name),
    sa.Column("upstream_key", Name),
    _column("version", sa.Integer),
    _column("created_at", Micros),
)
_index(links, "run", "run_id")
_index(links, "event", "event_id")

# A reason to look at a slot. Marks are rows of their own because a shared lock allows no update.
slot_marks = _table(
    "slot_marks",
    _column("slot_id", Id),
    _column("consumer", Name),
    _column("reason", Word),
    sa.Column("carried", Document),
    _column("marked_at", Micros),
)
_index(slot_marks, "slot", "slot_id")
_index(slot_marks, "consumer", "consumer", "marked_at")

# Fired runs. A run is `open` until a later firing sees that its goal was achieved.
runs = _table(
    "runs",
    _column("slot_id", Id),
    _column("consumer", Name),
    sa.Column("partition_key", Name),
    sa.Column("partition_date", Micros),
    _column("goal_id", Id),
    _column("inputs", Document),
    _column("missing", Document),
    _column("open", sa.Boolean),
    _column("fired_at", Micros),
    _column("retained_at", Micros),
)
_index(runs, "slot", "slot_id", "open")
_index(runs, "goal", "goal_id")
_index(runs, "fired", "consumer", "fired_at")
_index(runs, "retained", "retained_at")

rejections = _table(
    "rejections",
    _column("event_id", Id),
    _column("consumer", Name),
    sa.Column("slot_id", Id),
    _column("reason", Document),
    _column("created_at", Micros),
)
_index(rejections, "event", "event_id")

# A reason to look at a partition that a goal waits for.
waits = _table(
    "waits",
    _column("asset", Name),
    _column("partition_key", Name),
    _column("wanted", sa.Boolean),
    _column("marked_at", Micros),
)
_index(waits, "marked", "marked_at")

# A goal helps to produce a partition: as its outlet, or `depth` consumers further upstream.
producers = _table(
    "producers",
    _column("goal_id", Id),
    _column("asset", Name),
    _column("partition_key", Name),
    _column("partition_id", Id),
    _column("depth", sa.Integer),
    sa.Column("source_asset", Name),
    sa.Column("source_key", Name),
    _column("epoch", sa.Integer),
    sa.Column("marked_at", Micros),
    _column("retained_at", Micros),
)
_index(producers, "partition", "partition_id")
_index(producers, "epoch", "asset", "epoch")
_index(producers, "retained", "retained_at")
_index_present(producers, "marked", "marked_at")


def now() -> sa.ColumnElement[int]:
    """The engine's clock: the database's own, plus the offset that tests may set."""
    return sa.select(clock() + meta.c.clock_offset).where(meta.c.id == 1).scalar_subquery()
