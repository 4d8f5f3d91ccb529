"""Oban for Python (the open-source edition): async psycopg and uvloop.

A handler's write commits separately from the job's completion.
"""

from __future__ import annotations

import asyncio
from typing import ClassVar

import asyncpg
import uvloop
from oban import Job, Oban, worker
from oban.schema import install

from harness import Kind, Peer, app_pool, chunks
from probe import APP_INSERT, Probe


@worker()
class Noop:
    probe: ClassVar[Probe]

    async def process(self, job: Job) -> None:
        Noop.probe.hit()


@worker()
class Write:
    probe: ClassVar[Probe]
    pool: ClassVar[asyncpg.Pool]

    async def process(self, job: Job) -> None:
        Write.probe.hit()
        await Write.pool.execute(APP_INSERT)


WORKERS = {"noop": Noop, "write": Write}


class Adapter(Peer):
    defaults = {"limit": "200", "app_pool": "8"}
    sizes = {
        "enqueue_one": 3_000,
        "enqueue_bulk": 6_000,
        "drain_noop": 9_000,
        "drain_write": 7_000,
        "wakeup": 100,
    }
    unfinished_sql = "SELECT FROM oban_jobs WHERE state IN ('available', 'executing')"
    succeeded_sql = "SELECT count(*) FROM oban_jobs WHERE state = 'completed'"

    def install(self) -> None:
        self.loop = uvloop.new_event_loop()
        self.pool = self.loop.run_until_complete(Oban.create_pool(self.dsn, min_size=1, max_size=1))
        self.loop.run_until_complete(install(self.pool))
        self.oban = Oban(pool=self.pool)

    def enqueue_each(self, kind: Kind, count: int) -> None:
        async def send() -> None:
            for _ in range(count):
                await self.oban.enqueue(WORKERS[kind].new({}))

        self.loop.run_until_complete(send())

    def enqueue_bulk(self, kind: Kind, count: int) -> None:
        for n in chunks(count):
            jobs = [WORKERS[kind].new({}) for _ in range(n)]
            self.loop.run_until_complete(self.oban.enqueue_many(jobs))

    def work(self, probe: Probe) -> None:
        async def serve() -> None:
            Noop.probe = Write.probe = probe
            Write.pool = await app_pool(self.dsn, self.knob("app_pool"))
            pool = await Oban.create_pool(self.dsn, min_size=2, max_size=10)
            async with Oban(pool=pool, queues={"default": self.knob("limit")}, metrics=False):
                await asyncio.Event().wait()

        uvloop.run(serve())

    def close(self) -> None:
        self.loop.run_until_complete(self.pool.close())
