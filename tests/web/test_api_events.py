import pytest
from starlette.testclient import TestClient

from clearway.testing import run_until_idle, settle
from clearway.web import create_app
from support.deadlocks import Trap
from support.sales import DAY, daily, emit_hours, hour, hourly, recording
from support.web import EVENTS, GOALS, all_pages


def at(number, **more):
    return {"asset": "hourly", "partition_key": hour(number), **more}


def test_an_event_is_attached_at_once_and_the_answer_names_its_run(app, client):
    answer = client.post(EVENTS, json=at(3, extra={"rows": 1}, partition_date=f"{DAY}T00:00:00Z"))
    (event,), (run,) = app.events(), app.runs(pending=True)
    assert (answer.status_code, run.events, event.extra) == (201, [event], {"rows": 1})
    assert answer.json()["id"] == str(event.id)
    assert answer.json()["runs"] == [
        {"id": str(run.id), "consumer": "roll_up", "partition_key": DAY}
    ]
    assert client.get(f"{EVENTS}/{event.id}").json() == answer.json()
    assert len(client.get(f"/api/v1/runs/{run.id}").json()["missing"]) == 23


def test_the_answer_names_rejections_and_consumers_of_other_apps(app, make_app, client):
    recording(make_app(), name="elsewhere")
    answer = client.post(EVENTS, json={"asset": "hourly", "partition_key": "soon"}).json()
    assert (answer["runs"], answer["deferred"]) == ([], ["elsewhere"])
    assert [(r["consumer"], "'soon'" in r["reason"]) for r in answer["rejections"]] == [
        ("roll_up", True)
    ]
    (listed,) = all_pages(client, "/api/v1/rejections", consumer="roll_up")
    assert listed["event"]["id"] == answer["id"]
    assert all_pages(client, "/api/v1/rejections", consumer="elsewhere") == []


def test_the_route_does_not_revive_a_retired_consumer(app, client):
    app.activate()
    app.deactivate("roll_up")
    assert client.post(EVENTS, json=at(1)).json()["runs"] == []


@pytest.mark.parametrize("body", [at(1), [at(1), at(1), at(2)]], ids=["one", "list"])
def test_a_repeated_key_gives_the_first_answer_and_calls_no_listener(app, client, body):
    heard = []
    app.on_event(heard.append)
    first, again = (client.post(EVENTS, json=body, headers={"Idempotency-Key": "k"}) for _ in "12")
    assert first.json() == again.json()
    assert len(app.events()) == len(heard) == (len(body) if isinstance(body, list) else 1)


def test_a_list_of_one_repeats_the_same_event_sent_alone(client):
    alone, listed = (
        client.post(f"{EVENTS}/", json=body, headers={"Idempotency-Key": "k"}).json()
        for body in (at(1), [at(1)])
    )
    assert [alone] == listed


def test_a_list_goes_in_whole_or_not_at_all(app, client):
    answer = client.post(EVENTS, json=[at(1), at(2, partition_date="2026-05-02T00:00:00")])
    assert (answer.status_code, app.events()) == (422, [])
    assert answer.json()["detail"][0]["loc"] == ["body", 1, "partition_date"]


@pytest.mark.databases("postgresql", "mysql")
@pytest.mark.parametrize("route", ["events", "achieve"])
def test_a_deadlocks_victim_is_replayed_with_one_event_and_one_listener_call(
    app, db, client, monkeypatch, route
):
    heard, trap = [], Trap(db, times=1)
    app.on_event(lambda event: heard.append((event, db.count("clearway_events"))))
    approval = app.schedule(None, outlets=[hourly.partition(hour(3))])
    trap.in_the_engine(monkeypatch)
    if route == "events":
        answer = client.post(EVENTS, json=at(3), headers={"Idempotency-Key": "k"})
    else:
        answer = client.post(f"{GOALS}/{approval.id}/achieve")
    assert (answer.is_success, trap.entered) == (True, 2)
    (event,), (run,) = app.events(), app.runs()
    assert (heard, run.events) == ([(event, 1)], [event])
    assert "clearway_deadlock_replays_total 1.0" in client.get("/metrics").text


@pytest.mark.databases("postgresql", "mysql")
def test_three_deadlocks_are_a_503_and_leave_nothing(app, db, monkeypatch):
    Trap(db, times=3).in_the_engine(monkeypatch)
    client = TestClient(create_app(app), "http://localhost", raise_server_exceptions=False)
    answer = client.post(EVENTS, json=at(3))
    assert (answer.status_code, "deadlock" in answer.text, app.events()) == (503, True, [])


def test_lists_of_events_runs_and_assets(app, client):
    early = emit_hours(app, [0], day="2026-04-01")  # Before any consumer, so in another epoch.
    app.activate()
    days = [f"2026-05-0{n}" for n in range(1, 4)]
    emitted = [*early, *(event for day in days for event in emit_hours(app, day=day))]
    emitted += emit_hours(app, [1], day="2026-04-02")
    run_until_idle(app)
    settle(app)

    def ids(path, **params):
        return [item["id"] for item in all_pages(client, path, **params)]

    assert ids(EVENTS, asset="hourly", limit=7) == [str(event.id) for event in emitted[::-1]]
    assert len(ids(EVENTS, limit=50)) == len(emitted) + 3
    assert ids(EVENTS, partition_key=DAY) == ids(EVENTS, asset=daily.name, partition_key=DAY) != []
    runs = all_pages(client, "/api/v1/runs", limit=2)
    assert [run["goal_id"] is None for run in runs] == [True, True, False, False, False]
    assert ids("/api/v1/runs", pending=False, limit=1) == [run["id"] for run in runs[2:]]
    assert ids("/api/v1/runs", pending=True, consumer="roll_up") == [r["id"] for r in runs[:2]]
    (one,) = all_pages(client, "/api/v1/runs", partition_key=DAY)
    assert client.get(f"/api/v1/runs/{one['id']}").json() == one
    assert all_pages(client, "/api/v1/assets") == [
        {"name": "daily", "consumers": [], "producers": ["roll_up"]},
        {"name": "hourly", "consumers": ["roll_up"], "producers": []},
    ]
    app.emit("s3://bucket/a b")
    assert len(all_pages(client, "/api/v1/assets", name="s3://bucket/a b")) == 1
    assert client.get("/api/v1/assets/daily").json()["producers"] == ["roll_up"]
    assert client.get("/api/v1/assets/nothing").status_code == 404
