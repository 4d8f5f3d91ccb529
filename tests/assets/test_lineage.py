"""Goals that wait for partitions, and deadlines that flow through data."""

from datetime import timedelta

import pytest

from clearway import RetryMeLater
from clearway.assets import Asset, MonthWindow, RollupMapper, StartOfMonthMapper
from clearway.testing import advance, run_until_idle, settle
from support.sales import DAY, by_day, daily, emit_hours, hour, hourly, recording

HOUR, WEEK = timedelta(hours=1), timedelta(weeks=1)
monthly, webhook = Asset("monthly"), Asset("webhook")


@pytest.fixture
def noop(app):
    return app.handler(name="noop")(lambda goal: None)


def declare_levels(app):
    recording(app, name="days", mapper=by_day(), outlets=[daily])
    by_month = RollupMapper(upstream_mapper=StartOfMonthMapper(), window=MonthWindow())
    recording(app, daily, name="months", mapper=by_month, outlets=[monthly])


def producing(app, key, **options):
    return app.schedule("producer", outlets=[hourly.partition(key)], **options)


@pytest.mark.parametrize("arrival", ["after", "before", "before, and purged"])
def test_a_goal_waits_for_a_partition(app, noop, arrival):
    if arrival != "after":
        app.emit(webhook, partition_key="7")
    if "purged" in arrival:
        advance(app, WEEK)
        settle(app)
        assert app.events() == []
    options = {
        "precondition_assets": [webhook.partition("7")],
        "precondition_goals": [noop.schedule()],
    }
    goals = [noop.using(**options).schedule() for _ in range(2)]
    if arrival == "after":
        app.emit(webhook, partition_key="8")
        assert run_until_idle(app) == 1
        app.emit(webhook, partition_key="7")
    run_until_idle(app)
    goals.append(noop.using(**options).schedule())
    run_until_idle(app)
    assert ({app.get(goal).state for goal in goals}, app.check()) == ({"achieved"}, [])


def test_a_handler_yields_to_a_partition(app):
    @app.handler
    def pay(goal):
        if not (events := app.events(asset=webhook, partition_key="7")):
            return RetryMeLater(precondition_assets=[webhook.partition("7")])
        return events[0].extra

    goal = pay.schedule()
    assert run_until_idle(app) == 1
    app.emit(webhook, partition_key="7", extra={"paid": True})
    assert (run_until_idle(app), app.get(goal).result) == (1, {"paid": True})


@pytest.mark.parametrize("order", ["pwc", "wpc", "cpw", "cwp", "pcw", "wcp"])
def test_a_deadline_flows_from_a_month_to_the_producers_of_its_hours(app, order):
    """In any order of the producers, the waiter and the consumers."""
    for step in order:
        if step == "p":
            feeder = app.schedule("feeder")
            needed = producing(app, "2026-04-30T22:00:00-05:00", precondition_goals=[feeder])
            unneeded = producing(app, "2026-04-30T22:00:00Z")
        elif step == "w":
            waits_for = [monthly.partition("2026-05")]
            waiter = app.schedule("report", precondition_assets=waits_for, deadline=HOUR)
        else:
            declare_levels(app)
        settle(app)
    assert app.get(needed).deadline == app.get(feeder).deadline == waiter.deadline
    assert app.get(unneeded).deadline == unneeded.deadline

    sooner = app.expedite(waiter).deadline
    settle(app)
    assert (app.get(feeder).deadline, app.check()) == (sooner, [])


def test_a_fired_run_inherits_the_deadline(app):
    declare_levels(app)
    waiter = app.schedule(
        "report", precondition_assets=[monthly.partition("2026-05")], deadline=HOUR
    )
    emit_hours(app)
    settle(app)
    assert app.get(app.runs()[0].goal_id).deadline == waiter.deadline


def test_a_failed_producer_does_not_doom_the_waiter(app, noop):
    app.cancel(producing(app, "key"))
    waiter = noop.using(precondition_assets=[hourly.partition("key")]).schedule()
    settle(app)
    assert app.get(waiter).state == "waiting_for_preconditions"
    assert "is cancelled" in str(app.why(waiter))
    app.emit(hourly, partition_key="key")
    assert run_until_idle(app) == 1


def test_why_follows_the_data(app):
    declare_levels(app)
    emit_hours(app, [h for h in range(24) if h not in (3, 17)])
    waiter = app.schedule("report", precondition_assets=[daily.partition(DAY)])
    settle(app)
    assert app.why(waiter).root_causes[0].reason == (
        "waits for daily[2026-05-02], which lacks hours 03 and 17 of hourly; "
        "nothing is scheduled to produce them"
    )
    producer = producing(app, f"{hour(3)}Z", blocked=True)
    settle(app)
    why = app.why(waiter)
    assert "nothing is scheduled to produce hour 17" in str(why)
    assert [cause.goal.id for cause in why.root_causes] == [producer.id]


def test_why_goes_down_through_the_levels(app):
    declare_levels(app)
    for day in range(1, 32):
        emit_hours(app, range(23 if day == 2 else 24), day=f"2026-05-{day:02}")
    waiter = app.schedule("report", precondition_assets=[monthly.partition("2026-05")])
    run_until_idle(app)
    assert "daily[2026-05-02], which lacks hour 23" in str(app.why(waiter))


def test_a_wait_is_kept_while_it_is_wanted_and_then_purged(app, db, noop):
    timer = noop.using(precondition_date=3 * WEEK).schedule()
    options = {"precondition_goals": [timer], "precondition_assets": [webhook.partition("7")]}
    waiter = noop.using(
        preconditions_mode="any", outlets=[daily.partition(DAY)], **options
    ).schedule()
    for _ in range(3):
        assert run_until_idle(app) == 0
        advance(app, WEEK)
    assert (run_until_idle(app), app.get(waiter).state) == (2, "achieved")
    advance(app, WEEK)
    settle(app)
    assert [db.count(f"clearway_{t}") for t in ("goals", "dependencies", "producers")] == [0, 0, 0]


def test_why_points_out_a_key_that_the_consumer_spells_otherwise(app):
    declare_levels(app)
    waiter = app.schedule("report", precondition_assets=[daily.partition("2026-5-2")])
    settle(app)
    assert "days spells that key 2026-05-02" in str(app.why(waiter))
