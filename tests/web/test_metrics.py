import threading
from datetime import timedelta

from prometheus_client.parser import text_string_to_metric_families

from clearway.testing import advance, run_until_idle, settle
from clearway.web import kept
from support.sales import emit_hours
from support.web import client_for

MINUTE = timedelta(minutes=1)


def scrape(app):
    answer = client_for(app).get("/metrics")
    assert answer.status_code == 200, answer.text
    return {
        (sample.name.removeprefix("clearway_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(answer.text)
        for sample in family.samples
    }


def test_the_figures(app):
    odd = 'a"b\\c\nd'
    app.schedule("total")
    app.schedule("import_feed", args=["missing"], deadline=-MINUTE)
    run_until_idle(app)
    app.schedule("unknown", queue=odd, deadline=-MINUTE)
    emit_hours(app, [1, 2])
    app.emit("hourly", partition_key="nonsense")
    advance(app, MINUTE)
    found = scrape(app)
    assert found["goals", "default", "achieved"] == found["goals", "default", "given_up"] == 1
    assert (found["goals", odd, "waiting_for_worker"], found["goals", odd, "running"]) == (1, 0)
    assert (found["overdue_goals", odd], found["overdue_goals", "default"]) == (1, 0)
    assert (found["unserved_goals", odd], found["unserved_goals", "default"]) == (1, 0)
    assert found["oldest_ready_goal_age_seconds", odd] >= 60
    assert found["oldest_ready_goal_age_seconds", "default"] == 0
    assert found["recent_duration_seconds_bucket", "total", "3600.0"] == 1
    assert found["recent_attempts", "failed"] == found["recent_attempts", "achieved"] == 1
    assert found["pending_runs", "roll_up"] == found["rejected_events", "roll_up"] == 1
    assert found["settling_lag_seconds", "runs"] >= 60
    settle(app)
    advance(app, 5 * MINUTE)
    found = scrape(app)
    assert {value for key, value in found.items() if key[0] == "settling_lag_seconds"} == {0}
    assert found["recent_attempts", "failed"] == found["recent_attempts", "achieved"] == 0


def test_a_goals_age_counts_from_when_it_became_ready(app):
    first = app.schedule("total", precondition_date=timedelta(days=1))
    app.schedule("unknown", queue="late", precondition_goals=[first])
    advance(app, timedelta(days=1))
    run_until_idle(app)
    advance(app, MINUTE)
    assert 60 <= scrape(app)["oldest_ready_goal_age_seconds", "late"] < 3600


def test_a_slow_figure_is_counted_once_and_kept(monkeypatch):
    monkeypatch.setattr(kept, "CHEAP_SECONDS", 0)
    monkeypatch.setattr(kept, "REST", 10**9)
    counts, gate = [], threading.Event()
    figure = kept.Kept(lambda: (gate.wait(), counts.append(1), "counted")[-1])
    for _ in range(3):
        kept.renew(figure, seconds=0)
    assert figure.value is None
    gate.set()
    for _ in range(3):
        kept.renew(figure, seconds=30)
    assert (figure.value, counts) == ("counted", [1])


def test_a_failed_count_is_logged_and_leaves_the_last_value(caplog, monkeypatch):
    monkeypatch.setattr(kept, "CHEAP_SECONDS", 10**9)
    values, seen = iter([1, 0, 2]), []
    figure = kept.Kept(lambda: 1 / next(values))
    for _ in range(3):
        kept.renew(figure, seconds=30)
        seen.append(figure.value)
    assert (seen, "ZeroDivisionError" in caplog.text) == ([1, 1, 0.5], True)
