"""The supervisor keeps the worker processes going, and renews their lease. It runs no handler.

Its main thread never waits for the database, so signals and limits work during an outage. Each
round of database work has a thread of its own, and the supervisor forks only between rounds,
when it has no other thread whose locks a child could inherit.
"""

from __future__ import annotations

import logging
import os
import signal
import threading
import time
from dataclasses import replace
from functools import partial

from clearway.db.database import Database
from clearway.db.transaction import Transaction
from clearway.errors import ConfigurationError, SchemaError
from clearway.goals import claiming
from clearway.worker.board import Phase
from clearway.worker.children import Child
from clearway.worker.membership import Membership, release_process
from clearway.worker.options import Options
from clearway.worker.process import LAST_WORDS_SECONDS
from clearway.worker.runtime import Runtime
from clearway.worker.settler import Settler, activate, log_trouble
from clearway.worker.signals import Signals

ROUND_SECONDS, BUSY_ROUND_SECONDS = 0.5, 0.05
RESPAWN_PAUSE = 0.5
MAX_SOLO = 16
FAREWELL_SECONDS = 5.0
"""For handing goals back once the processes are gone."""
LATE_CLAIM_SECONDS = 2.0
"""A claim that a process sent just before it died may commit after it. Look for that so long."""

logger = logging.getLogger("clearway")


class Supervisor:
    def __init__(self, runtime: Runtime, options: Options) -> None:
        if not hasattr(os, "fork"):
            raise ConfigurationError("a worker needs fork(): run it on Linux, macOS or WSL")
        self.runtime, self.options = runtime, options
        # It must give up on a statement in time to renew the lease by other means.
        lease = runtime.settings.lease_timeout.total_seconds()
        patience = (
            min(1.0, lease / 4) if runtime.database.dialect.single_writer else max(2, lease / 4)
        )
        self.database = Database(runtime.database.url, patience=patience)
        self.appetite = runtime.appetite(list(runtime.handlers), options.queues, options.horizon)
        by_queue = options.queues is not None
        self._settler = Settler(
            runtime, partial(claiming.ready_for, by_queue), partial(claiming.running_for, by_queue)
        )
        self.children: list[Child] = []
        self._dead: list[Child] = []
        self._round: threading.Thread | None = None
        self._round_at = self._renewed_at = self._spawn_at = 0.0
        self._suspects = 0
        self._lease_lost = self._at_rest = False
        self._fatal: SchemaError | None = None
        self._kill_at: float | None = None

    def run(self) -> bool:
        """Work until told to stop. False if the database was not there to take the goals back."""
        self._signals = Signals([signal.SIGTERM, signal.SIGINT, signal.SIGCHLD])
        self._pipe = os.pipe()  # Nothing is written. Children see its end when this process dies.
        try:
            self.membership = Membership(self.runtime, self.runtime.database, self.options.queues)
            self.membership.database = self.database
            activate(self.runtime, self.runtime.database)
            self.runtime.database.close()
            queues = f", for {', '.join(self.options.queues)}" if self.options.queues else ""
            logger.info(
                "Worker %s has started on %s%s", self.membership.name, self.database, queues
            )
            while self._kill_at is None or self.children:
                self._turn()
            left = self._say_farewell()
        finally:
            for child in self.children:
                child.kill_blameless()
            self._signals.close()
            for end in self._pipe:
                os.close(end)
        if self._fatal is not None:
            raise self._fatal
        return left

    def _turn(self) -> None:
        if self._round is not None and not self._round.is_alive():
            self._round = None
        if self._round is None:
            self._spawn()
            hurried = self.options.once or self._dead or self._lease_lost
            pause = BUSY_ROUND_SECONDS if hurried else min(ROUND_SECONDS, self.membership.interval)
            if time.monotonic() - self._round_at >= pause:
                self._round_at = time.monotonic()
                self._round = threading.Thread(target=self._attend, daemon=True)
                self._round.start()
            timeout = max(0.01, self._round_at + pause - time.monotonic())
        else:
            timeout = ROUND_SECONDS
        came, _ = self._signals.wait(timeout)
        if 0 in came and self._round is not None:
            # Not for long: the word may be that of an earlier round.
            self._round.join(BUSY_ROUND_SECONDS)
        for number in came:
            if number == signal.SIGTERM or (number == signal.SIGINT and self._kill_at is None):
                self._stop("Stopping: running goals get %g s to finish", self.options.grace)
            elif number == signal.SIGINT:
                self._kill_at = 0.0
        if self._at_rest or self._fatal is not None:
            self._stop("Stopping: %s", self._fatal or "nothing is left to do")
        self._watch_children()

    def _stop(self, message: str, *args: object) -> None:
        if self._kill_at is None:
            logger.info(message, *args)
            self._kill_at = time.monotonic() + self.options.grace + LAST_WORDS_SECONDS + 1
            for child in self.children:
                child.signal(signal.SIGTERM)

    def _watch_children(self) -> None:
        out_of_time = self._kill_at is not None and time.monotonic() >= self._kill_at
        for child in list(self.children):
            if child.has_died():
                self.children.remove(child)
                self._dead.append(child)
                if child.died_idle and time.monotonic() - child.born_at < RESPAWN_PAUSE:
                    self._spawn_at = time.monotonic() + RESPAWN_PAUSE
            elif out_of_time or self._lease_lost or child.worker != self.membership.name:
                child.kill_blameless()
            else:
                child.police()

    def _spawn(self) -> None:
        if self._kill_at is not None or self._lease_lost or time.monotonic() < self._spawn_at:
            return
        regular = [child for child in self.children if not child.solo]
        working = sum(child.board.phase != Phase.DRAINING for child in regular)
        wanted = min(self.options.processes - working, 2 * self.options.processes - len(regular))
        # As many goals as could run side by side before, each in a process of its own.
        room = min(MAX_SOLO, self.options.processes * self.options.threads)
        solo = [child for child in self.children if child.solo]
        idle = sum(not child.board.seated() for child in solo)
        alone, self._suspects = min(self._suspects - idle, room - len(solo)), 0
        try:
            for is_solo in [False] * wanted + [True] * alone:
                name = self.membership.name
                self.children.append(
                    Child(self.runtime, self.options, name, solo=is_solo, leave_parent=self._leave)
                )
        except OSError as error:
            logger.error("Cannot start a process: %s", error)
            self._spawn_at = time.monotonic() + RESPAWN_PAUSE

    def _leave(self) -> int:
        self._signals.close()
        os.close(self._pipe[1])
        return self._pipe[0]

    def _attend(self) -> None:
        """One round of database work."""
        try:
            self._renew()
            self._release_dead()
            if self._kill_at is None:
                self._look_for_work()
        except SchemaError as error:
            self._fatal = error
        except Exception as error:
            # On SQLite a long write by somebody else is ordinary, and the lease is noted anyway.
            if not self.database.dialect.is_busy(error):
                log_trouble("The supervisor's round", error)
            self._round_at = time.monotonic() + min(ROUND_SECONDS, self.membership.interval)
        finally:
            self._signals.interrupt()

    def _renew(self) -> None:
        if self._lease_lost:
            self.membership.leave()
            self.membership = Membership(self.runtime, self.database, self.options.queues)
            self._lease_lost = False
        elif time.monotonic() - self._renewed_at >= self.membership.interval:
            if self.membership.renew():
                self._renewed_at = time.monotonic()
                activate(self.runtime, self.database, starting=False)
            else:
                logger.error("Worker %s has lost its lease; it starts anew", self.membership.name)
                self._lease_lost = True

    def _release_dead(self) -> bool:
        """Whether no dead process has a goal left."""
        released = True
        for child in list(self._dead):
            if not release_process(
                self.runtime, self.database, child.worker, child.pid, child.judge
            ):
                released = False
            elif time.monotonic() - (child.died_at or 0) > LATE_CLAIM_SECONDS:
                self._dead.remove(child)
        return released

    def _look_for_work(self) -> None:
        appetite = self.appetite
        with self.database.autocommit() as tx:
            if appetite.excluding:
                self._has_ready(tx, replace(appetite, suspects=True))
            self._suspects = claiming.count_suspects(tx, appetite, MAX_SOLO)
            busy_anyway = self.options.once and self._has_ready(tx, appetite)
        if self.options.once and not busy_anyway:
            params = self._settler.params | appetite.params
            due, busy = self._settler.steps.probe(self.database, params)
            self._at_rest = not due and not any(busy)

    def _has_ready(self, tx: Transaction, appetite: claiming.Appetite) -> bool:
        """Each name that is not found narrows the appetite, so this ends."""
        while (name := claiming.first_handler(tx, appetite)) is not None:
            if self.runtime.find(name):
                return True
        return False

    def _say_farewell(self) -> bool:
        done = threading.Event()
        give_up_at = time.monotonic() + FAREWELL_SECONDS
        earlier = self._round

        def leave() -> None:
            if earlier is not None:
                earlier.join()
            while not done.is_set() and time.monotonic() < give_up_at:
                try:
                    if self._release_dead():
                        self.membership.leave()
                        done.set()
                except Exception as error:
                    log_trouble("Handing goals back", error)
                    time.sleep(ROUND_SECONDS)
                done.wait(BUSY_ROUND_SECONDS)

        threading.Thread(target=leave, daemon=True).start()
        if not done.wait(FAREWELL_SECONDS):
            logger.error("Goals could not be handed back; they run again when the lease expires")
        self.database.close()
        return done.is_set()
