"""Shows how far long work has come."""

from __future__ import annotations

import itertools
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from gradmend.terminal.output import printable

PATIENCE = 0.7  # seconds
_REDRAW = 0.1

Item = TypeVar("Item")


@contextmanager
def counting_runs(wanted: bool) -> Iterator[Callable[[str], None]]:
    """Says which run is under way: on one line of a terminal, and on a line each in a log."""
    clear = "\r\x1b[K" if wanted and sys.stderr.isatty() and os.environ.get("TERM") != "dumb" else ""
    numbers = itertools.count(1)

    def show(label: str) -> None:
        if wanted:
            print(
                f"{clear}Run {next(numbers)}: {printable(label)}",
                end="" if clear else "\n",
                file=sys.stderr,
                flush=True,
            )

    try:
        yield show
    finally:
        print(clear, end="", file=sys.stderr, flush=True)


def with_progress(items: Iterable[Item], total: int, label: str) -> Iterator[Item]:
    """A bar, on a terminal and for long work only."""
    remaining = iter(items)
    deadline = time.monotonic() + PATIENCE
    is_terminal = sys.stderr.isatty()
    for done, item in enumerate(remaining, 1):
        yield item
        if is_terminal and done < total and time.monotonic() > deadline:
            yield from _with_bar(remaining, done, total, label)


def _with_bar(items: Iterator[Item], done: int, total: int, label: str) -> Iterator[Item]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    console = Console(stderr=True, color_system=None if os.environ.get("NO_COLOR") else "auto")
    columns = (TextColumn(label), BarColumn(), MofNCompleteColumn())
    # No thread redraws it, since the pool may still fork.
    with Progress(*columns, console=console, auto_refresh=False, transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(label, total=total, completed=done)
        drawn = time.monotonic()
        for item in items:
            progress.advance(task)
            if time.monotonic() > drawn + _REDRAW:
                progress.refresh()
                drawn = time.monotonic()
            yield item
