"""The app behind the dashboard's tests: a report that needs an import, which needs its feed."""

from clearway import App, Retry
from support.sales import by_day, daily, hourly
from support.sql import run


def build(url=None):
    app = App(url, retry=Retry(1))

    @app.handler(name="import_feed")
    def import_feed(goal, feed):
        if not run(goal.connection, "SELECT 1 FROM effects WHERE name = ?", feed):
            raise FileNotFoundError(f"{feed} has not been delivered")

    @app.handler(name="total")
    def total(goal, *parts, **more):
        return 42

    @app.handler(name="report")
    def report(goal):
        return f"The total is {goal.preconditions()[0].result}"

    @app.consumer(hourly, name="roll_up", mapper=by_day(), outlets=[daily])
    def roll_up(goal, run):
        assert not any(event.extra.get("bad") for event in run.inputs), "a bad hour"

    return app


app = build()
