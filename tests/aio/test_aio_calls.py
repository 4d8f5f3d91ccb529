"""`app.aio` without a caller's connection: alone, and inside handlers."""

import asyncio
import threading
from contextlib import closing, contextmanager, suppress
from datetime import timedelta

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.orm import Session

from clearway import App, GiveUp, GoalFailedError, InvalidInputError, TransactionError
from clearway.db.database import Database
from clearway.testing import run_until_idle
from support.waiting import PATIENCE


def test_the_loops_thread_never_touches_the_database(db, url, database, monkeypatch):
    threads, check_schema = set(), Database.check_schema

    def record(self):  # Every use of the database begins with this.
        threads.add(threading.current_thread())
        check_schema(self)

    async def main(app):
        driver = {"sqlite": "aiosqlite", "postgresql": "asyncpg", "mysql": "aiomysql"}[database]
        engine = create_async_engine(sa.make_url(url).set(drivername=f"{database}+{driver}"))
        async with engine.begin() as connection:
            await app.aio.schedule("first", connection=connection)
        await engine.dispose()
        goal = await app.aio.schedule("a", args=[1])
        assert await app.aio.get(goal.id) == goal
        assert (await app.aio.emit("sales", partition_key="k")).partition_key == "k"
        with pytest.raises(TimeoutError, match="not achieved within"):
            await app.aio.wait(goal, timeout=timedelta(milliseconds=5))

    monkeypatch.setattr(Database, "check_schema", record)
    with closing(App(url)) as app:
        asyncio.run(main(app))
    assert threads
    assert threading.current_thread() not in threads
    assert (db.count("clearway_goals"), db.count("clearway_events")) == (2, 1)


@pytest.mark.databases("sqlite")
def test_more_waits_than_threads_end_each_in_its_own_way(app):
    async def main():
        goal, doomed, never = await app.aio.schedule_many(app.plan(None) for _ in range(3))
        waits = [asyncio.create_task(app.aio.wait(goal)) for _ in range(50)]
        failing, endless = (asyncio.create_task(app.aio.wait(g)) for g in (doomed, never))
        await asyncio.sleep(0)
        await asyncio.to_thread(app.achieve, goal, result=7)
        await asyncio.to_thread(app.cancel, doomed)
        assert {done.result for done in await asyncio.gather(*waits)} == {7}
        with pytest.raises(GoalFailedError):
            await failing
        endless.cancel()
        await asyncio.wait([endless])
        assert endless.cancelled()

    asyncio.run(asyncio.wait_for(main(), PATIENCE))


@pytest.mark.parametrize("keyed", [False, True])
def test_calls_in_a_handler_commit_with_it(app, keyed):
    @app.handler
    async def parent(goal, name, fail):
        keys = [f"{name} {n}" if keyed else None for n in range(10)]
        children = await asyncio.gather(*(app.aio.schedule(name, idempotency_key=k) for k in keys))
        await app.aio.emit(name)
        assert (await app.aio.get(children[0])).deadline == goal.deadline
        with pytest.raises(TransactionError, match="not been committed"):
            await app.aio.wait(children[0])
        if fail:
            raise GiveUp("on purpose")

    kept, undone = parent.schedule("kept", False), parent.schedule("undone", True)
    run_until_idle(app)
    assert (app.get(kept).error, app.get(undone).error) == (None, "GiveUp: on purpose")
    assert (len(app.goals(handler="kept")), app.goals(handler="undone")) == (10, [])
    assert [event.asset for event in app.events()] == ["kept"]


@pytest.mark.databases("postgresql")
@pytest.mark.parametrize("fail", [False, True])
def test_a_handlers_async_connection_is_its_transaction(app, db, fail):
    @app.handler
    async def parent(goal, name):
        connection = await goal.async_connection()
        calls = [app.aio.schedule(name, connection=c) for c in (connection, None) * 3]
        writes = [connection.execute("INSERT INTO effects VALUES (%s)", [name]) for _ in calls]
        child, *_ = await asyncio.gather(*calls, *writes)
        assert (await app.aio.get(child)).deadline == goal.deadline
        with suppress(KeyError):
            async with connection.transaction():
                await app.aio.schedule("undone", connection=connection)
                raise KeyError
        if fail:
            raise GiveUp("on purpose")

    goal = parent.schedule("child")
    run_until_idle(app)
    assert app.get(goal).error == ("GiveUp: on purpose" if fail else None)
    assert len(app.goals(handler="child")) == db.effects()["child"] == (0 if fail else 6)
    assert app.goals(handler="undone") == []


@pytest.mark.databases("sqlite")
def test_a_cancellation_waits_until_a_sync_connection_is_free_again(make_app, db):
    entered, go_on = threading.Event(), threading.Event()

    @contextmanager
    def pause(plans):
        entered.set()
        go_on.wait(PATIENCE)
        yield

    app, connection = make_app(schedule_middleware=[pause]), db.connect()

    async def main():
        call = asyncio.create_task(app.aio.schedule("a", connection=connection))
        await asyncio.to_thread(entered.wait, PATIENCE)
        for _ in range(5):
            call.cancel()
            await asyncio.sleep(0)
        assert not call.done()
        go_on.set()
        await asyncio.wait([call])
        assert call.cancelled()

    asyncio.run(main())
    connection.commit()
    assert [goal.handler for goal in app.goals()] == ["a"]


@pytest.mark.databases("sqlite")
def test_the_provider_is_asked_once_and_in_the_calling_task(make_app):
    asked = []
    app = make_app(connection_provider=lambda: asked.append(threading.current_thread()))
    goal = asyncio.run(app.aio.schedule("a"))
    assert (app.get(goal), asked) == (goal, [threading.current_thread()])
    with pytest.raises(InvalidInputError, match="is a function"):
        make_app(connection_provider=Session())


FANNING_OUT = """
from clearway import App

app = App()

@app.handler(name="parent")
async def parent(goal, key):
    await app.aio.schedule("child", idempotency_key=key)
    await app.aio.emit("sales", partition_key=key)
"""


@pytest.mark.databases("postgresql", "sqlite")
def test_more_handlers_than_connections_schedule_in_a_real_worker(workers, db, tmp_path):
    (tmp_path / "fanning_out.py").write_text(FANNING_OUT)
    app = workers.app
    app.schedule_many(app.plan("parent", args=[str(n)]) for n in range(30))
    workers.run_once("--processes", 1, app="fanning_out:app")
    assert {goal.state for goal in app.goals(handler="parent")} == {"achieved"}
    assert (len(app.goals(handler="child")), db.count("clearway_events")) == (30, 30)
