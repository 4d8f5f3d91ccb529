"""What the routes share: the app, the figures that are kept between requests, and paths."""

from __future__ import annotations

from datetime import datetime
from functools import partial
from typing import Annotated

from fastapi import Depends, Request

from clearway import health, steering
from clearway.app import App
from clearway.assets import catalog
from clearway.goals import status
from clearway.goals.why import Explanation
from clearway.values import SECOND, to_datetime
from clearway.web.access import Access
from clearway.web.kept import Kept

SEARCH_SECONDS = 0.1
"""For how long a page of a list is searched for, before it ends with a cursor."""
SPANS = {"hour": (60 * SECOND, 60), "day": (1800 * SECOND, 48), "week": (3 * 3600 * SECOND, 56)}
"""The width and the number of a chart's bars."""
RECENT = 300 * SECOND


class Site:
    def __init__(self, app: App, access: Access) -> None:
        self.app, self.access = app, access
        self.runtime, self.database = app._runtime, app._database
        self.health = Kept(partial(health.read, self.database))
        self.late = Kept(self._late)
        self.achieved = Kept(partial(health.achieved, self.database))
        self.activity = {name: Kept(partial(self._activity, name)) for name in SPANS}
        self.recent = Kept(self._recent)
        self._introduced = False

    def now(self) -> datetime:
        """The engine's clock. Reading it also shows that the database answers."""
        with self.database.autocommit() as tx:
            return to_datetime(tx.now)

    def _late(self) -> list[Explanation]:
        self.health.renew().join()
        found = self.health.value
        return steering.explain_each(self.runtime, found.late if found else ())

    def _activity(self, span: str) -> list[status.Interval]:
        with self.database.autocommit() as tx:
            return status.activity(tx, *SPANS[span])

    def _recent(self) -> status.Recent:
        with self.database.autocommit() as tx:
            return status.recent(tx, RECENT)

    def introduce_consumers(self) -> None:
        """So that events which come before the first worker join their runs at once too."""
        if not self._introduced:
            catalog.introduce(self.database, self.runtime.consumers)
            self._introduced = True


async def _site(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


Here = Annotated[Site, Depends(_site)]


def root(request: Request) -> str:
    """The path under which the application is mounted."""
    return str(request.scope.get("root_path", "")).rstrip("/")


def own_path(request: Request) -> str:
    """The path that the routes see."""
    path, prefix = str(request.scope["path"]), root(request)
    return path[len(prefix) :] if f"{path}/".startswith(f"{prefix}/") else path


def is_page(request: Request) -> bool:
    return not own_path(request).startswith(("/api/", "/metrics", "/healthz", "/openapi.json"))
