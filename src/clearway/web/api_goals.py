"""The API's routes about goals."""

from __future__ import annotations

from datetime import timedelta
from typing import Annotated, Any
from uuid import UUID

from fastapi import APIRouter, Header, Query

from clearway import handlers, storing
from clearway.assets.model import Asset
from clearway.db.paging import Page
from clearway.errors import InvalidInputError
from clearway.goals import reading, searching
from clearway.goals.model import Goal, GoalState
from clearway.goals.why import Explanation
from clearway.web import schemas
from clearway.web.failures import invalid
from clearway.web.schemas import Answer, Name, Paged, listing
from clearway.web.site import Here

router = APIRouter(prefix="/goals", tags=["Goals"])


@router.get("", response_model=listing(Goal))
def list_goals(
    site: Here,
    paging: Paged,
    state: Annotated[list[GoalState], Query(default_factory=list, description="May repeat.")],
    handler: Name | None = None,
    queue: Name | None = None,
    overdue: Annotated[
        bool, Query(description="Only unfinished ones past their deadline.")
    ] = False,
    q: Annotated[
        Name | None, Query(description="An id, or text in the handler, arguments, key or error.")
    ] = None,
) -> Answer:
    """The newest first; by deadline if they are overdue, or of states other than achieved."""
    search = searching.Search(state, handler, queue, q, overdue)
    with site.database.autocommit() as tx:
        return Answer(searching.find(tx, search, paging))


@router.post("", response_model=Goal, status_code=201)
def schedule_goal(
    site: Here,
    body: schemas.GoalToSchedule,
    idempotency_key: Annotated[Name | None, Header()] = None,
) -> Answer:
    """Schedule a goal for one of the app's handlers. A repeated key gives the first goal."""
    if body.handler is not None:
        try:
            handlers.check_declared(site.runtime, body.handler)
        except InvalidInputError as error:
            raise invalid(str(error), "body", "handler") from None
        try:
            handlers.check_fit(site.runtime.handlers[body.handler], len(body.args), body.kwargs)
        except InvalidInputError as error:
            raise invalid(str(error), "body", "kwargs" if body.kwargs else "args") from None
    with site.database.autocommit() as tx:
        known = reading.get_many(tx, {id_.hex for id_ in body.precondition_goals})
    for n, id_ in enumerate(body.precondition_goals):
        if id_.hex not in known:
            raise invalid(str(reading.not_found(id_.hex)), "body", "precondition_goals", n)
    options: dict[str, Any] = dict(body) | {
        "precondition_assets": [
            Asset(wanted.asset).partition(wanted.partition_key)
            for wanted in body.precondition_assets
        ],
        "outlets": [outlet.event() for outlet in body.outlets],
        "idempotency_key": body.idempotency_key or idempotency_key,
    }
    return Answer(site.app.schedule(connection=storing.ALONE, **options), 201)


@router.get("/{id}", response_model=Goal)
def get_goal(site: Here, id: UUID) -> Answer:
    """Read a goal as it is now."""
    return Answer(site.app.get(id))


@router.get("/{id}/attempts", response_model=listing(schemas.Attempt))
def list_attempts(site: Here, id: UUID) -> Answer:
    """All of the goal's attempts that have ended, the first one first."""
    return Answer(Page(site.app.progress(id), None))


@router.get("/{id}/why", response_model=Explanation)
def explain_goal(site: Here, id: UUID) -> Answer:
    """What the goal waits for, down to the root causes."""
    return Answer(site.app.why(id))


@router.post("/{id}/achieve", response_model=Goal)
def achieve_goal(site: Here, id: UUID, body: schemas.Achievement | None = None) -> Answer:
    """Achieve a goal that has no handler, and emit its outlets. The first result stands."""
    site.introduce_consumers()
    return Answer(site.app.achieve(id, result=body.result if body else None))


@router.post("/{id}/retry", response_model=Goal)
def retry_goal(site: Here, id: UUID) -> Answer:
    """Give the goal a full new set of attempts, starting now."""
    return Answer(site.app.retry(id))


@router.post("/{id}/block", response_model=Goal)
def block_goal(site: Here, id: UUID) -> Answer:
    """Hold the goal back. A running attempt's writes never commit."""
    return Answer(site.app.block(id))


@router.post("/{id}/unblock", response_model=Goal)
def unblock_goal(site: Here, id: UUID) -> Answer:
    """Let a blocked goal go on."""
    return Answer(site.app.unblock(id))


@router.post("/{id}/cancel", response_model=Goal)
def cancel_goal(site: Here, id: UUID) -> Answer:
    """Stop the goal until a retry. A running attempt's writes never commit."""
    return Answer(site.app.cancel(id))


@router.post("/{id}/expedite", response_model=Goal)
def expedite_goal(site: Here, id: UUID, body: schemas.NewDeadline | None = None) -> Answer:
    """Bring the goal's deadline forward. Its preconditions follow."""
    return Answer(site.app.expedite(id, deadline=(body and body.deadline) or timedelta(0)))
