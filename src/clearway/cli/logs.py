"""Log lines: readable, or JSON. In neither does a control character get through."""

from __future__ import annotations

import json
import logging
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from enum import StrEnum

from clearway.cli.output import printable_lines
from clearway.values import printable

FIELDS = ("goal_id", "handler", "attempt", "outcome", "traceback")
"""What a record may carry as `extra=`."""

Ambient = Callable[[], Mapping[str, object]]
"""Gives the fields of the attempt in which a line is logged."""


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


class Readable(logging.Formatter):
    """Only a record's first line starts at the margin, so that no text can pass for a record."""

    def format(self, record: logging.LogRecord) -> str:
        line = f"{self.formatTime(record)} {record.levelname} {printable(record.getMessage())}"
        trace = printable_lines(_traceback(self, record))
        return "\n    ".join([line, *trace.splitlines()])


class JsonLines(logging.Formatter):
    def __init__(self, ambient: Ambient) -> None:
        super().__init__()
        self._ambient = ambient

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage(),
            **self._ambient(),
            **{name: value for name in FIELDS if (value := getattr(record, name, None))},
        }
        if trace := _traceback(self, record):
            entry["traceback"] = trace
        return json.dumps(entry, default=str)


def _traceback(formatter: logging.Formatter, record: logging.LogRecord) -> str:
    raised = formatter.formatException(record.exc_info) if record.exc_info else None
    return "\n".join(filter(None, [raised, record.stack_info]))


def set_up(chosen: LogFormat | None, ambient: Ambient) -> None:
    """Log to stderr. An app's own logging stays, unless a format was asked for."""
    root = logging.getLogger()
    if root.handlers and chosen is None:
        return
    if not root.handlers:
        root.setLevel(logging.INFO)
    consoles = [h for h in root.handlers if getattr(h, "stream", None) in (sys.stdout, sys.stderr)]
    for handler in consoles or [logging.StreamHandler()]:
        handler.setFormatter(JsonLines(ambient) if chosen is LogFormat.JSON else Readable())
        root.addHandler(handler)
    logging.captureWarnings(chosen is LogFormat.JSON)


@contextmanager
def escaped_by_default() -> Iterator[None]:
    """Where nobody has set up logging, Python prints warnings and their tracebacks raw."""
    handler = logging.lastResort or logging.NullHandler()
    before = handler.formatter
    handler.setFormatter(Readable())
    try:
        yield
    finally:
        handler.setFormatter(before)
