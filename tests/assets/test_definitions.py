"""New, changed and retired consumers. Each app here stands for one release's processes."""

from datetime import timedelta

import pytest

from clearway.assets import IdentityMapper, StartOfDayMapper
from clearway.testing import advance, run_until_idle, settle
from clearway.worker.inline import inline_worker
from clearway.worker.settler import Settler
from support.sales import DAY, by_day, emit_hours, hour, hourly, keys, producing, recording


def settle_without_activating(app):
    Settler(app._runtime).settle()


def test_a_new_consumer_starts_with_the_retained_events(app):
    early = recording(app, name="early")
    events = emit_hours(app)
    run_until_idle(app)
    late = recording(app, name="late", mapper=by_day())
    run_until_idle(app)
    assert (len(early), [run.events for run in late]) == (24, [events])


@pytest.mark.databases("postgresql", "mysql")
def test_a_new_consumer_gets_an_event_that_commits_after_its_activation(app, make_app):
    recording(app, name="early")
    newer = make_app()
    with producing(app, hourly.event(hour(1))) as events:
        runs = recording(newer)
        settle(newer)
    run_until_idle(newer)
    assert [run.events for run in runs] == [events]


def test_a_process_without_the_definition_leaves_the_work_to_one_with_it(app, make_app):
    runs, bare = recording(app), make_app()
    events = emit_hours(bare, [1])
    settle(bare)
    assert (app.runs(), app.check()) == ([], [])
    run_until_idle(app)
    assert runs[0].events == events


def test_pending_events_move_to_a_changed_definition(app, make_app):
    recording(app, mapper=by_day())
    events = emit_hours(app, [1, 2])
    changed = make_app()
    runs = recording(changed, mapper=IdentityMapper())
    run_until_idle(changed)
    assert sorted((run.events for run in runs), key=str) == sorted(([e] for e in events), key=str)
    assert (changed.runs(pending=True), changed.check()) == ([], [])


def test_what_has_fired_still_counts_under_a_changed_definition(app, make_app):
    recording(app, mapper=by_day())
    emit_hours(app, day="2026-05-01")
    pending = emit_hours(app, range(15))
    assert run_until_idle(app) == 1

    changed = make_app()
    runs = recording(changed, mapper=by_day("Asia/Tokyo"))  # Its 2 May starts at 15:00 on 1 May.
    run_until_idle(changed)
    assert [(r.partition_key, r.events, len(r.inputs)) for r in runs] == [(DAY, pending, 24)]


def test_a_rolling_deploy_and_its_rollback(make_app):
    old, new = make_app(), make_app()
    old_runs = recording(old, mapper=by_day())
    events = emit_hours(old, range(10))
    with inline_worker(old._runtime):
        new_runs = recording(new, mapper=by_day("America/New_York"))
        with inline_worker(new._runtime):
            old.activate()  # An old worker restarts.
            events += emit_hours(old, range(10, 20))
            settle_without_activating(old)
            settle_without_activating(new)
            assert sorted((r.partition_key, len(r.events)) for r in new.runs()) == [
                ("2026-05-01", 4),
                (DAY, 16),
            ]
        events += emit_hours(new, range(20, 24))
        run_until_idle(old)  # No live worker has the new definition any more.
    assert ([run.events for run in old_runs], new_runs) == ([events], [])
    assert (len(old.runs()), old.check()) == (1, [])


def test_activating_leaves_other_apps_consumers_alone(app, make_app):
    other = make_app()
    mine, theirs = recording(app), recording(other, name="theirs", mapper=StartOfDayMapper())
    emit_hours(app, [1])
    assert (run_until_idle(app), run_until_idle(other)) == (1, 1)
    assert keys(mine + theirs) == [f"{hour(1)}Z", DAY]


def test_a_retired_consumer_gets_nothing_until_it_is_activated_again(app):
    runs = recording(app, mapper=by_day())
    events = emit_hours(app, range(12))
    app.deactivate("consumer")
    events += emit_hours(app, range(12, 24))
    settle_without_activating(app)
    assert app.runs() == []
    run_until_idle(app)
    assert [run.events for run in runs] == [events]


def test_a_retired_consumer_keeps_no_event_from_retention(app):
    recording(app, mapper=by_day())
    emit_hours(app, [1])
    app.deactivate("consumer")
    advance(app, timedelta(weeks=1))
    settle_without_activating(app)
    assert app.events() == []
