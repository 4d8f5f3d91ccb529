"""PgQueuer: asyncpg, uvloop, one worker connection, durable tables, its autovacuum settings.

A handler's write commits separately from the job's completion.
"""

from __future__ import annotations

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Job, Queries, QueueManager

from harness import Kind, Peer, app_pool, chunks
from probe import APP_INSERT, Probe


class Adapter(Peer):
    defaults = {"batch": "1000", "max_tasks": "0", "app_pool": "8"}
    sizes = {
        "enqueue_one": 5_000,
        "enqueue_bulk": 100_000,
        "drain_noop": 50_000,
        "drain_write": 18_000,
        "wakeup": 100,
    }
    unfinished_sql = "SELECT FROM pgqueuer"
    succeeded_sql = "SELECT count(*) FROM pgqueuer_log WHERE status = 'successful'"

    def install(self) -> None:
        self.loop = uvloop.new_event_loop()

        async def connect() -> None:
            self.connection = await asyncpg.connect(self.dsn)
            self.queries = Queries(AsyncpgDriver(self.connection))
            await self.queries.install()
            await self.queries.optimize_autovacuum()

        self.loop.run_until_complete(connect())

    def enqueue_each(self, kind: Kind, count: int) -> None:
        async def send() -> None:
            for _ in range(count):
                await self.queries.enqueue(kind, None)

        self.loop.run_until_complete(send())

    def enqueue_bulk(self, kind: Kind, count: int) -> None:
        for n in chunks(count):
            self.loop.run_until_complete(self.queries.enqueue([kind] * n, [None] * n, [0] * n))

    def work(self, probe: Probe) -> None:
        async def serve() -> None:
            pool = await app_pool(self.dsn, self.knob("app_pool"))
            manager = QueueManager(Queries(AsyncpgDriver(await asyncpg.connect(self.dsn))))

            @manager.entrypoint("noop")
            async def noop(job: Job) -> None:
                probe.hit()

            @manager.entrypoint("write")
            async def write(job: Job) -> None:
                probe.hit()
                await pool.execute(APP_INSERT)

            await manager.run(
                batch_size=self.knob("batch"), max_concurrent_tasks=self.knob("max_tasks") or None
            )

        uvloop.run(serve())

    def close(self) -> None:
        self.loop.run_until_complete(self.connection.close())
