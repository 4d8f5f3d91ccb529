"""Celery on Redis: one process, late acks, no stored results, no events or remote control.

Completion is the broker's ack, which is only as durable as that Redis is configured to be.
Pass the server as `--set redis_url=redis://127.0.0.1:PORT`.
"""

from __future__ import annotations

from typing import Any

from celery import Celery, chain
from redis import Redis

from harness import Kind, Peer
from probe import Probe


class Adapter(Peer):
    defaults = {
        "redis_url": "",
        "pool": "solo",
        "concurrency": "1",
        "prefetch": "0",
        "acks_late": "1",
    }
    sizes = {"enqueue_one": 3_000, "drain_noop": 5_000, "wakeup": 100, "chain": 200}

    def __init__(self, dsn: str, settings: dict[str, str]) -> None:
        super().__init__(dsn, settings)
        if not settings["redis_url"]:
            raise SystemExit("celery needs --set redis_url=...")
        self.queue = dsn.partition("?")[0].rpartition("/")[2]  # Unique, like the scratch database.
        self.unacked = f"{self.queue}.unacked"
        self.redis = Redis.from_url(settings["redis_url"])
        self.app = Celery("bench", broker=settings["redis_url"])
        self.app.conf.update(
            broker_transport_options={
                "unacked_key": self.unacked,
                "unacked_index_key": f"{self.unacked}.index",
            },
            task_default_queue=self.queue,
            task_ignore_result=True,
            task_acks_late=bool(self.knob("acks_late")),
            worker_prefetch_multiplier=self.knob("prefetch"),
            worker_disable_rate_limits=True,
            worker_enable_remote_control=False,
        )
        self.probe: Probe

        def noop() -> None:
            self.probe.hit()

        self.noop: Any = self.app.task(noop, name="noop")

    def install(self) -> None:
        self.redis.ping()

    def enqueue_each(self, kind: Kind, count: int) -> None:
        with self.app.producer_or_acquire() as producer:
            for _ in range(count):
                self.noop.apply_async(producer=producer)

    def enqueue_bulk(self, kind: Kind, count: int) -> None:
        self.enqueue_each(kind, count)

    def enqueue_chain(self, count: int) -> None:
        chain([self.noop.si() for _ in range(count)]).apply_async()

    def work(self, probe: Probe) -> None:
        self.probe = probe
        self.app.worker_main(
            [
                "--quiet",
                "worker",
                f"--pool={self.settings['pool']}",
                f"--concurrency={self.settings['concurrency']}",
                "--loglevel=ERROR",
                "--without-gossip",
                "--without-mingle",
                "--without-heartbeat",
            ]
        )

    def finished(self) -> bool:
        return not self.redis.exists(self.queue, self.unacked)

    def succeeded(self) -> None:
        return None

    def close(self) -> None:
        binding = f"_kombu.binding.{self.queue}"
        self.redis.delete(self.queue, self.unacked, f"{self.unacked}.index", binding)
        self.app.close()
