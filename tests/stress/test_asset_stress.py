"""Producers clash on a few keys while runs fire, and releases are rolled out and back."""

import json
import statistics
import time
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from stress import asset_app, harness
from stress.asset_app import ALLOWED, HOT_KEYS, ZONES, hot, hourly, pulse
from stress.harness import Deadlocks, Load
from support.waiting import eventually

pytestmark = [pytest.mark.databases("postgresql", "mysql"), pytest.mark.timeout(harness.TIMEOUT)]

START = datetime(2026, 5, 1, tzinfo=UTC)
HOURS = [(START + timedelta(hours=n)).isoformat() for n in range(60) if n != 44]
"""In either zone one day is whole, and the others stay pending for a new release to move."""
CONSUMERS = {"hot": ["fanned", "once", "allowed"], "hourly": ["daily"], "pulse": ["pulsed"]}
WAYS = ("at once", "in app.transaction", "in a long transaction", "rolled back")
ACTIONS = (
    *(f"batches {way}" for way in WAYS),
    *("dated events", "undated events", "deploys", "rollbacks", "firings of the busy key"),
)
ASSET_WORK = (
    "clearway_slot_marks",
    "clearway_deliveries",
    "clearway_slots WHERE held_at IS NOT NULL",
    "clearway_slots s JOIN clearway_consumers c ON c.id = s.consumer WHERE s.version < c.version",
)


class AssetLoad(Load):
    def __init__(self, url, workers):
        super().__init__(url)
        self.workers = workers
        self.apps = {release: asset_app.build(release, url) for release in ZONES}
        self.emitted, self.delays, self.started = [], [], []
        self.release, self.serving = "old", self.start("old")
        eventually(lambda: self.active_release() == "old")

    def start(self, release):
        worker = self.workers.start("--processes", 2, app=f"stress.asset_app:{release}")
        self.started.append(worker)
        eventually(lambda: "has started" in worker.output())
        return worker

    def active_release(self):
        rows = self.query("SELECT definition FROM clearway_consumers WHERE id = 'daily'")
        return rows and ("new" if ZONES["new"] in rows[0][0] else "old")

    def deploy(self, rng):
        """Run the other release beside this one for a while, and then in its place."""
        phase = min(harness.SECONDS / 10, 3)
        if self.stopped.wait(phase):
            return
        other = "new" if self.release == "old" else "old"
        is_first = len(self.started) == 1
        worker = self.start(other)
        if is_first:
            eventually(lambda: self.active_release() == other)
        self.stopped.wait(2 * phase)
        # A release that has been superseded stays out while the active one has a live worker.
        assert self.active_release() == (other if is_first else self.release)
        harness.stop(self.serving)
        eventually(lambda: self.active_release() == other)
        self.release, self.serving = other, worker
        if not self.stopped.is_set():
            self.count("deploys" if other == "new" else "rollbacks")

    def batch(self, rng):
        keys = [(hot, key) for key in rng.sample(HOT_KEYS, rng.randint(2, 4))]
        keys += [(hourly, key) for key in rng.sample(HOURS, 3)]
        keys += [(hourly, "no hour")] * (rng.random() < 0.1)
        rng.shuffle(keys)
        dates = [rng.choice([None, None, START, START + timedelta(days=1)]) for _ in keys]
        self.count("undated events", dates.count(None))
        self.count("dated events", len(dates) - dates.count(None))
        return [a.event(key, partition_date=d) for (a, key), d in zip(keys, dates, strict=True)]

    def produce(self, rng):
        app, events = self.apps[rng.choice(list(ZONES))], self.batch(rng)
        [way] = rng.choices(WAYS, [10, 6, 2, 1])
        if way == "at once":
            self.emitted += app.emit_many(events)
        elif way == "in app.transaction":
            self.emitted += app.transaction(lambda _: [app.emit_many([e])[0] for e in events])
        else:
            connection = self.connection()
            stored = app.emit_many(events[:2], connection=connection)
            self.stopped.wait(rng.uniform(0, min(harness.SECONDS / 5, 2)))
            stored += app.emit_many(events[2:], connection=connection)
            if way == "rolled back":
                connection.rollback()
            else:
                connection.commit()
                self.emitted += stored
        self.count(f"batches {way}")
        self.stopped.wait(0.02)

    def hammer(self, rng):
        """Undated, so that the threads' shared locks on the one key overlap."""
        self.emitted += [self.apps["old"].emit(pulse, partition_key="steady")]
        self.count("events on the busy key")

    def complete_the_busy_key(self, rng):
        if self.stopped.wait(0.2):
            return
        event = self.apps["old"].emit(pulse, partition_key="last")
        self.emitted += [event]
        completed = time.monotonic()
        fired = (
            "SELECT 1 FROM clearway_links l JOIN clearway_runs r ON r.id = l.run_id "
            "WHERE l.event_id = ?"
        )
        eventually(lambda: self.query(fired, event.id.hex) or self.stopped.is_set())
        if not self.stopped.is_set():
            self.delays.append(time.monotonic() - completed)
            self.count("firings of the busy key")

    def lacking(self):
        seen = self.tally()
        return [kind for kind in ACTIONS if not seen[kind]]


def expected_keys(consumer, key, release):
    """Where an event must end up under a release. None stands for a rejection."""
    match consumer:
        case "fanned":
            return [key, "total"]
        case "allowed":
            return [key if key in ALLOWED[release] else None]
        case "daily" if key in HOURS:
            return [str(datetime.fromisoformat(key).astimezone(ZoneInfo(ZONES[release])).date())]
        case "daily":
            return [None]
        case "pulsed":
            return ["both"]
    return [key]


def assert_no_event_is_lost(load, runs, rejections):
    places = defaultdict(list)
    for one in runs:
        for event in one.events:
            places[event.id, one.consumer].append(one.partition_key)
            if one.goal_id is None:
                allowed = expected_keys(one.consumer, event.partition_key, load.release)
                assert one.partition_key in allowed, f"left in a stale run: {event}"
    for rejection in rejections:
        places[rejection.event.id, rejection.consumer].append(None)
    for event in load.emitted:
        for consumer in CONSUMERS[str(event.asset)]:
            found = Counter(places.pop((event.id, consumer), []))
            right = [expected_keys(consumer, event.partition_key, release) for release in ZONES]
            right += [[None]] * (consumer == "once")
            assert found in map(Counter, right), (consumer, event, found)
    assert not places, "events that were never committed"


def assert_complete_runs_have_fired(load, runs):
    hours = defaultdict(set)
    for event in load.emitted:
        if event.partition_key in HOURS:
            [day] = expected_keys("daily", event.partition_key, load.release)
            hours[day].add(event.partition_key)
    for one in runs:
        if one.goal_id is None and one.consumer == "daily":
            assert len(hours[one.partition_key]) < 24, one.partition_key
        elif one.goal_id is None:
            assert one.consumer == "pulsed", (one.consumer, one.partition_key)
            assert len({event.partition_key for event in one.events}) == 1
    fired_once = [one.partition_key for one in runs if one.consumer == "once"]
    assert sorted(fired_once) == HOT_KEYS


def assert_handlers_took_turns(folder, fired):
    """Return how many pairs of runs for one key followed each other."""
    notes = [json.loads(path.read_text()) for path in folder.glob("*.run")]
    # What a handler saw is what its run holds for good: nothing was linked after the firing.
    seen = {(note["goal"], *sorted(note["events"])) for note in notes}
    assert seen == {(one.goal_id.hex, *sorted(e.id.hex for e in one.events)) for one in fired}
    spans = defaultdict(list)
    for note in notes:
        spans[tuple(note["slot"])].append(note["span"])
    pairs = [(slot, *pair) for slot in spans for pair in pairwise(sorted(spans[slot]))]
    assert [slot for slot, earlier, later in pairs if later[0] < earlier[1]] == []
    return len(pairs)


def test_assets_under_stress(db, url, workers, tmp_path):
    deadlocks = Deadlocks(db)
    load = AssetLoad(url, workers)

    actions = [*[load.produce] * 4, *[load.hammer] * 3, load.complete_the_busy_key, load.deploy]
    load.run(actions, load.lacking)
    drained = harness.wait_for_rest(db, *ASSET_WORK)
    harness.stop(load.serving)

    app = load.apps[load.release]
    runs, rejections = app.runs(limit=None), app.rejections(limit=None)
    fired = [one for one in runs if one.goal_id]
    assert db.count("clearway_events") == len(load.emitted)
    assert_no_event_is_lost(load, runs, rejections)
    assert_complete_runs_have_fired(load, runs)
    assert db.count("clearway_goals", "state = 'achieved'") == len(fired)
    successions = assert_handlers_took_turns(tmp_path, fired)
    assert successions
    assert {rejection.consumer for rejection in rejections} == {"once", "allowed", "daily"}
    assert any(one.consumer == "daily" and one.goal_id is None for one in runs)
    assert app.check() == []

    for one in load.apps.values():
        one.close()
    load.close()
    figures = {
        "events committed": len(load.emitted),
        "runs fired": len(fired),
        "runs pending": len(runs) - len(fired),
        "runs that followed another for their key": successions,
        "rejections": len(rejections),
        "busy key, complete to fired: median": f"{statistics.median(load.delays):.2f} s",
        "busy key, complete to fired: longest": f"{max(load.delays):.2f} s",
        "busy key, firings over the target of 1 s": sum(delay > 1 for delay in load.delays),
        "seconds to come to rest": f"{drained:.1f}",
        "deadlocks": deadlocks.total(),
    }
    harness.report("Assets", load, figures)
    assert figures["deadlocks"] == 0
    harness.assert_clean_logs(load.started)
