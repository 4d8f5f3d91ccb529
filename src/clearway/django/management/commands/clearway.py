"""`manage.py clearway COMMAND`: the whole command line, on the project's app."""

from __future__ import annotations

from argparse import REMAINDER, ArgumentParser
from typing import Any

from clearway.django.running import EngineCommand


class Command(EngineCommand):
    help = "Run a command of Clearway: worker, status, why and the rest."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("args", nargs=REMAINDER, help="the command and its options")

    def handle(self, *args: str, **options: Any) -> None:
        self.clearway(args or ["--help"])
