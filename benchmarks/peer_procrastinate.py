"""Procrastinate: async tasks on psycopg and uvloop; the producer uses its sync connector.

A handler's write commits separately from the job's completion.
"""

from __future__ import annotations

import uvloop
from procrastinate import App, PsycopgConnector, SyncPsycopgConnector

from harness import Kind, Peer, app_pool, chunks
from probe import APP_INSERT, Probe


class Adapter(Peer):
    defaults = {"concurrency": "30", "pool": "8", "app_pool": "8"}
    sizes = {
        "enqueue_one": 3_000,
        "enqueue_bulk": 30_000,
        "drain_noop": 1_800,
        "drain_write": 1_800,
        "wakeup": 100,
    }
    unfinished_sql = "SELECT FROM procrastinate_jobs WHERE status IN ('todo', 'doing')"
    succeeded_sql = "SELECT count(*) FROM procrastinate_jobs WHERE status = 'succeeded'"

    def install(self) -> None:
        self.app = App(connector=SyncPsycopgConnector(conninfo=self.dsn, min_size=1, max_size=1))
        self.app.open()
        self.app.schema_manager.apply_schema()

    def enqueue_each(self, kind: Kind, count: int) -> None:
        deferrer = self.app.configure_task(kind)
        for _ in range(count):
            deferrer.defer()

    def enqueue_bulk(self, kind: Kind, count: int) -> None:
        for n in chunks(count):
            self.app.configure_task(kind).batch_defer(*({} for _ in range(n)))

    def work(self, probe: Probe) -> None:
        async def serve() -> None:
            pool = await app_pool(self.dsn, self.knob("app_pool"))
            size = self.knob("pool")
            app = App(connector=PsycopgConnector(conninfo=self.dsn, min_size=size, max_size=size))

            @app.task(name="noop")
            async def noop() -> None:
                probe.hit()

            @app.task(name="write")
            async def write() -> None:
                probe.hit()
                await pool.execute(APP_INSERT)

            async with app.open_async():
                await app.run_worker_async(concurrency=self.knob("concurrency"))

        uvloop.run(serve())

    def close(self) -> None:
        self.app.close()
