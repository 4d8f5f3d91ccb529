"""The django-goals command: retry the goals that were given up."""

from __future__ import annotations

from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand

from clearway.django.project import get_app
from clearway.errors import GoalStateError


class Command(BaseCommand):
    help = "Retry every goal that was given up, the oldest first."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--limit", type=int, help="the most to retry")

    def handle(self, *args: str, limit: int | None, **options: Any) -> None:
        app, retried = get_app(), 0
        for goal in app.goals(state="given_up", limit=None)[::-1][:limit]:
            try:
                app.retry(goal)
                retried += 1
            except GoalStateError as error:
                self.stderr.write(str(error))
        self.stdout.write(f"Retried {retried} goals")
