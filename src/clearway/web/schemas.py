"""What the API takes and gives. The engine's own checks run here, so a refusal names its field."""

from __future__ import annotations

import json
from datetime import datetime, timedelta
from types import GenericAlias
from typing import Annotated, Any, TypeVar
from uuid import UUID

from fastapi import Depends, Query
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    StrictBool,
    Tag,
    ValidationInfo,
    WithJsonSchema,
    create_model,
)
from starlette.responses import JSONResponse

from clearway.assets.model import Asset, NewEvent
from clearway.db.paging import Paging
from clearway.goals.model import AttemptOutcome, PreconditionFailureBehavior, PreconditionsMode
from clearway.limits import MAX_HTTP_DURATION, MAX_HTTP_EVENTS, MAX_NAME_LENGTH, MAX_PAGE
from clearway.presenting import plain
from clearway.values import (
    brief,
    check_datetime,
    check_name,
    to_json,
)
from clearway.web.site import SEARCH_SECONDS

_T = TypeVar("_T")


class Answer(JSONResponse):
    """JSON in ASCII, which can hold any text that the engine stores."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content, default=plain, separators=(",", ":")).encode()


def _name(value: str, info: ValidationInfo) -> str:
    return check_name(value, info.field_name or "it")


def _json(value: _T, info: ValidationInfo) -> _T:
    to_json(value, info.field_name or "it")
    return value


def _time(value: object, info: ValidationInfo) -> datetime:
    try:
        moment = datetime.fromisoformat(value.upper() if isinstance(value, str) else "")
    except ValueError:
        raise ValueError(f"{brief(value)} is not a time such as 2026-05-02T08:00:00Z") from None
    return check_datetime(moment, info.field_name or "it")


def _moment(value: object, info: ValidationInfo) -> datetime | timedelta:
    if isinstance(value, bool) or not isinstance(value, int | float):
        try:
            return _time(value, info)
        except ValueError as error:
            raise ValueError(f"{error}; a number of seconds from now will do too") from None
    if not abs(value) <= MAX_HTTP_DURATION.total_seconds():
        raise ValueError("a number is seconds from now, and not a Unix time: at most ten years")
    return timedelta(seconds=value)


Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH), AfterValidator(_name)]
Blank = Annotated[Name | None, BeforeValidator(lambda value: value or None)]
"""A name from a form, whose field may be left empty."""
Json = Annotated[_T, AfterValidator(_json)]
Time = Annotated[datetime, BeforeValidator(_time)]
Moment = Annotated[
    datetime | timedelta,
    BeforeValidator(_moment),
    WithJsonSchema({"anyOf": [{"type": "string", "format": "date-time"}, {"type": "number"}]}),
]
_MOMENT = "A time, or seconds from now."


async def _paging(
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE, description="The most items to give.")] = 100,
    cursor: Annotated[str | None, Query(description="The `next` of the page before.")] = None,
) -> Paging:
    return Paging(limit, cursor or None, SEARCH_SECONDS)


Paged = Annotated[Paging, Depends(_paging)]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Outlet(_Body):
    asset: Name
    partition_key: Name | None = None
    partition_date: Time | None = None
    extra: Json[dict[str, Any]] | None = None

    def event(self, idempotency_key: str | None = None) -> NewEvent:
        return Asset(self.asset).event(
            self.partition_key,
            partition_date=self.partition_date,
            extra=self.extra,
            idempotency_key=idempotency_key,
        )


class EventToEmit(Outlet):
    idempotency_key: Name | None = Field(None, description="It goes before the header's.")


EventsToEmit = Annotated[
    Annotated[EventToEmit, Tag("one")]
    | Annotated[list[EventToEmit], Field(max_length=MAX_HTTP_EVENTS), Tag("many")],
    Discriminator(lambda body: "many" if isinstance(body, list) else "one"),
]


class WantedPartition(_Body):
    asset: Name
    partition_key: Name


class GoalToSchedule(_Body):
    handler: Name | None = Field(description="A registered one; null to wait for `achieve`.")
    args: Json[list[Any]] = []
    kwargs: Json[dict[str, Any]] = {}
    deadline: Moment | None = Field(None, description=_MOMENT)
    precondition_date: Moment | None = Field(None, description=_MOMENT)
    precondition_goals: list[UUID] = []
    precondition_assets: list[WantedPartition] = []
    preconditions_mode: PreconditionsMode = PreconditionsMode.ALL
    precondition_failure_behavior: PreconditionFailureBehavior = PreconditionFailureBehavior.BLOCK
    blocked: StrictBool = False
    queue: Name | None = None
    idempotency_key: Name | None = Field(None, description="It goes before the header's.")
    outlets: list[Outlet] = []


class Achievement(_Body):
    result: Json[Any] = None


class NewDeadline(_Body):
    deadline: Moment | None = Field(None, description=f"{_MOMENT} By default, now.")


def listing(item: type) -> type[BaseModel]:
    """The schema of a page, with a name that suits a generated client."""
    cursor = Field(description="The cursor of the next page; null after the last.")
    items: Any = GenericAlias(list, item)
    return create_model(f"{item.__name__}Page", items=(items, ...), next=(str | None, cursor))


class Attempt(BaseModel):
    """One run of a goal's handler."""

    number: int
    outcome: AttemptOutcome
    worker: str
    started_at: datetime
    duration: float = Field(description="In seconds.")
    message: str
    traceback: str | None


class Error(BaseModel):
    detail: str


class InvalidField(BaseModel):
    loc: list[str | int] = Field(description="The path to the field.")
    msg: str
    type: str


class InvalidInput(BaseModel):
    detail: list[InvalidField]
