"""A shop's orders: reserve the stock, wait for the payment's webhook, then ship."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from typing import Annotated
from uuid import UUID

import sqlalchemy as sa
from fastapi import Depends, FastAPI, HTTPException, Query
from pydantic import BaseModel, Field
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column
from starlette.concurrency import run_in_threadpool

from clearway import App, Context, GiveUp, GoalFailedError, GoalNotFoundError

DRIVERS = {"sqlite": "aiosqlite", "postgresql": "asyncpg", "mysql": "aiomysql"}
URL = sa.make_url(os.environ.get("CLEARWAY_DATABASE_URL", "sqlite:///orders.db"))
BACKEND = URL.get_backend_name()

app = App(URL)
engine = create_async_engine(URL.set(drivername=f"{BACKEND}+{DRIVERS[BACKEND]}"))
sessions = async_sessionmaker(engine, expire_on_commit=False)


class Base(DeclarativeBase):
    pass


class Stock(Base):
    __tablename__ = "stock"

    item: Mapped[str] = mapped_column(sa.String(50), primary_key=True)
    available: Mapped[int]


class Order(Base):
    __tablename__ = "orders"

    id: Mapped[int] = mapped_column(primary_key=True)
    item: Mapped[str] = mapped_column(sa.String(50))
    quantity: Mapped[int]
    status: Mapped[str] = mapped_column(sa.String(20), default="placed")
    payment_goal: Mapped[UUID | None]
    shipping_goal: Mapped[UUID | None]


# What workers run. Whatever a handler writes on `goal.session` commits with its goal.


@app.handler
def reserve(goal: Context, order_id: int) -> None:
    order = goal.session.get_one(Order, order_id)
    taken = goal.session.execute(
        sa.update(Stock)
        .where(Stock.item == order.item, Stock.available >= order.quantity)
        .values(available=Stock.available - order.quantity)
    )
    if not taken.rowcount:
        raise GiveUp(f"not enough of {order.item} in stock")
    order.status = "reserved"


@app.handler
def ship(goal: Context, order_id: int) -> None:
    goal.session.get_one(Order, order_id).status = "shipped"


# What the web server runs.


@asynccontextmanager
async def lifespan(api: FastAPI) -> AsyncIterator[None]:
    await run_in_threadpool(app.migrate)
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    async with sessions.begin() as session:
        if await session.get(Stock, "teapot") is None:
            session.add(Stock(item="teapot", available=10))
    yield
    await engine.dispose()


async def open_session() -> AsyncIterator[AsyncSession]:
    async with sessions() as session:
        yield session


api = FastAPI(lifespan=lifespan)
Session = Annotated[AsyncSession, Depends(open_session)]


class NewOrder(BaseModel):
    item: str = Field(max_length=50)
    quantity: int = Field(gt=0, le=1000)


class OrderStatus(BaseModel):
    id: int
    status: str
    problem: str | None = None


async def find(order_id: int) -> Order:
    async with sessions() as session:
        if (order := await session.get(Order, order_id)) is None:
            raise HTTPException(404, "no such order")
        return order


@api.post("/orders", status_code=201)
async def place(new: NewOrder, session: Session) -> OrderStatus:
    """The order and its three goals commit together, or not at all."""
    order = Order(item=new.item, quantity=new.quantity)
    session.add(order)
    await session.flush()

    reserved = reserve.plan(order.id)
    paid = app.plan(None)
    shipped = ship.using(precondition_goals=[reserved, paid], deadline=timedelta(hours=1))
    plans = [reserved, paid, shipped.plan(order.id)]
    _, payment, shipping = await app.aio.schedule_many(plans, connection=session)

    order.payment_goal, order.shipping_goal = payment.id, shipping.id
    await session.commit()
    return OrderStatus(id=order.id, status=order.status)


@api.post("/orders/{order_id}/payment", status_code=204)
async def payment_webhook(order_id: int) -> None:
    """A payment provider may call this twice. Achieving a goal again changes nothing."""
    order = await find(order_id)
    with suppress(GoalNotFoundError):  # It was achieved so long ago that it has been purged.
        await run_in_threadpool(app.achieve, order.payment_goal)


@api.get("/orders/{order_id}")
async def show(order_id: int, wait: Annotated[float, Query(ge=0, le=60)] = 0) -> OrderStatus:
    """With `wait`, answer once the order is shipped or stuck, or after that many seconds."""
    order, problem = await find(order_id), None
    if order.status != "shipped":
        try:
            await app.aio.wait(order.shipping_goal, timeout=timedelta(seconds=wait))
        except GoalFailedError as error:
            problem = str(error)
        except TimeoutError:
            pass
        order = await find(order_id)
    return OrderStatus(id=order.id, status=order.status, problem=problem)
