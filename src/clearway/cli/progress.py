"""Progress bars. They go to stderr, only on a terminal, and leave nothing behind."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

_T = TypeVar("_T")


class Bar:
    """One line, which shows the step that is under way."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def wait(self, doing: str) -> None:
        """Begin a step whose length is not known."""
        self._clear()
        self._progress.add_task(doing, total=None)

    def track(self, items: Sequence[_T], doing: str) -> Iterator[_T]:
        self._clear()
        task = self._progress.add_task(doing, total=len(items))
        for item in items:
            yield item
            self._progress.advance(task)

    def _clear(self) -> None:
        for task in self._progress.task_ids:
            self._progress.remove_task(task)


@contextmanager
def bar() -> Iterator[Bar]:
    console = Console(stderr=True, markup=False)
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not (sys.stderr.isatty() and console.is_interactive),
    ) as progress:
        yield Bar(progress)
