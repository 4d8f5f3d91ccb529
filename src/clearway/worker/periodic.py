"""Periodic handlers. A tick's goal and the schedule's new position commit together, under the
schedule's row lock, so each tick has one goal whatever the number of workers.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import sqlalchemy as sa
from cronsim import CronSim, CronSimError

from clearway.assets import lineage
from clearway.assets.model import Asset, NewEvent, as_asset
from clearway.db.database import Database
from clearway.db.schema import now, schedules
from clearway.db.settling import BATCH, After, Due
from clearway.db.sql import Select, Statement, among, by_id, locking
from clearway.db.transaction import Transaction
from clearway.errors import DefinitionError
from clearway.goals.leases import live_workers
from clearway.goals.plans import Plan, listed
from clearway.goals.scheduling import draft
from clearway.values import LATEST, brief, check_duration, derived_id, to_datetime, to_micros

_s = schedules.c


class Periodic:
    def __init__(
        self,
        name: str,
        cron: str,
        *,
        queue: str,
        timezone: str | ZoneInfo,
        outlets: Iterable[Asset],
        catchup: bool,
        deadline: timedelta,
    ) -> None:
        self.name, self.cron, self.queue, self.catchup = name, cron, queue, catchup
        self.outlets = [as_asset(asset).name for asset in listed(outlets, "outlets")]
        self.deadline = check_duration(deadline, "deadline", zero=True)
        try:
            self.zone = ZoneInfo(str(timezone))
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise DefinitionError(f"there is no time zone {brief(timezone)}") from None
        try:
            next(CronSim(str(cron), datetime.now(UTC)))
        except (CronSimError, StopIteration) as error:
            reason = str(error) or "it never comes"
            raise DefinitionError(f"{brief(cron)} is not a cron schedule: {reason}") from None
        self.fingerprint = derived_id("periodic", name, cron, self.zone.key)

    def local(self, micros: int) -> datetime:
        return to_datetime(micros).astimezone(self.zone)

    def after(self, position: int) -> Iterable[int]:
        ticks = map(to_micros, CronSim(self.cron, self.local(position)))
        # In the second copy of a repeated hour, a fixed time's first copy has already passed.
        latest = position
        for tick in ticks:
            if tick > latest:
                yield (latest := tick)

    def next_tick(self, position: int) -> int:
        return next(iter(self.after(position)), LATEST)

    def owed(self, position: int, until: int) -> list[int]:
        """The ticks to schedule now: all that were missed, or only the latest."""
        missed = takewhile(lambda tick: tick <= until, self.after(position))
        if self.catchup:
            return list(islice(missed, BATCH))
        before = map(to_micros, CronSim(self.cron, self.local(until), reverse=True))
        start = next((tick for tick in before if tick <= until), position) - 1
        return list(takewhile(lambda tick: tick <= until, self.after(max(position, start))))[-1:]

    def load(self, tick: str) -> datetime:
        return datetime.fromisoformat(tick).astimezone(self.zone)

    def plan(self, tick: int) -> Plan:
        key = self.local(tick).isoformat()
        plan = Plan(self.name, self.queue, [key])
        lineage.set_outlets(plan, [NewEvent(asset, key, tick) for asset in self.outlets])
        return plan


@Statement
def _stored() -> sa.ClauseElement:
    return by_id(schedules, _s.fingerprint)


@Statement
def _lock() -> sa.ClauseElement:
    return locking(schedules, _s.fingerprint, _s.position, _s.next_tick)


def activate(database: Database, periodics: Mapping[str, Periodic], *, starting: bool) -> None:
    """Store new and changed schedules; they begin now.

    A worker takes a schedule over when it starts, and later if no live worker has the stored one.
    """
    with database.autocommit() as tx:
        stored = dict(tx.among(_stored, periodics))
        changed = [p for name, p in periodics.items() if stored.get(name) != p.fingerprint]
        if changed and not starting:
            served = {f for worker in live_workers(tx) for f in worker.fingerprints.values()}
            changed = [p for p in changed if stored.get(p.name) not in served]
    for periodic in changed:
        with database.transaction() as tx:
            row = {
                "id": periodic.name,
                "fingerprint": periodic.fingerprint,
                "position": tx.now,
                "next_tick": periodic.next_tick(tx.now),
            }
            tx.insert_missing(schedules, [row])
            for found in tx.among(_lock, [periodic.name]):
                if found.fingerprint != periodic.fingerprint and found.position <= tx.now:
                    tx.update(schedules, [row])


@Due
def ticks_due() -> Select:
    mine = (among(_s.id, "periodics"), among(_s.fingerprint, "schedules"))
    return sa.select(_s.id).where(*mine, _s.next_tick <= now()).order_by(_s.id)


def tick(periodics: Mapping[str, Periodic], tx: Transaction, names: list[str], after: After) -> int:
    rows = tx.among(_lock, names)
    for row in rows:
        periodic = periodics[row.id]
        if row.fingerprint == periodic.fingerprint and row.next_tick <= tx.now:
            ticks = periodic.owed(row.position, tx.now)
            lineage.store(tx, draft(map(periodic.plan, ticks), tx.now, periodic.deadline))
            position = ticks[-1] if ticks else tx.now
            moved = {"id": row.id, "position": position, "next_tick": periodic.next_tick(position)}
            tx.update(schedules, [moved])
    return len(rows)
