"""A periodic handler's definition, and the ticks that follow from it alone."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from clearway.assets import lineage
from clearway.assets.model import Asset, NewEvent, as_asset
from clearway.db.settling import BATCH
from clearway.errors import DefinitionError
from clearway.goals.plans import Plan, listed
from clearway.limits import MAX_CONSUMER_ASSETS
from clearway.values import LATEST, brief, check_duration, derived_id, to_datetime, to_micros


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
        self.outlets = [as_asset(a).name for a in listed(outlets, "outlets", MAX_CONSUMER_ASSETS)]
        self.deadline = check_duration(deadline, "deadline", zero=True)
        try:
            self.zone = ZoneInfo(str(timezone))
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise DefinitionError(f"there is no time zone {brief(timezone)}") from None
        try:
            next(parsed := CronSim(str(cron), datetime.now(UTC)))
        except (CronSimError, StopIteration) as error:
            reason = str(error) or "it never comes"
            raise DefinitionError(f"{brief(cron)} is not a cron schedule: {reason}") from None
        fields = cron.split()
        if len(parsed.hours) == 24:
            # Without a star, cron takes "0-23" for fixed times, which skip a repeated hour.
            fields[-4] = "*"
        self._expression = " ".join(fields)
        self.fingerprint = self.fingerprint_as(name)

    def fingerprint_as(self, name: str) -> str:
        return derived_id("periodic", name, self.cron, self.zone.key)

    def local(self, micros: int) -> datetime:
        return to_datetime(micros).astimezone(self.zone)

    def after(self, position: int) -> Iterable[int]:
        ticks = map(to_micros, CronSim(self._expression, self.local(position)))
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
        before = map(to_micros, CronSim(self._expression, self.local(until), reverse=True))
        start = next((tick for tick in before if tick <= until), position) - 1
        return list(takewhile(lambda tick: tick <= until, self.after(max(position, start))))[-1:]

    def load(self, tick: str) -> datetime:
        return datetime.fromisoformat(tick).astimezone(self.zone)

    def plan(self, tick: int) -> Plan:
        key = self.local(tick).isoformat()
        plan = Plan(self.name, self.queue, [key])
        lineage.set_outlets(plan, [NewEvent(asset, key, tick) for asset in self.outlets])
        return plan
