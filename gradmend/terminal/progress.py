"""A progress bar, on a terminal and for long work only."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

PATIENCE = 0.7  # seconds
_REDRAW = 0.1

Item = TypeVar("Item")


def with_progress(items: Iterable[Item], total: int, label: str) -> Iterator[Item]:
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
