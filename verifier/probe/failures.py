"""Keeps the program's errors and the probe's own apart."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from types import TracebackType
from typing import Any

from .config import Config
from .log import Log
from .sites import Sites

MOST_REPORTS = 5
_AUTOGRAD_WORDS = re.compile(r"autograd|grad_fn|requires?.grad|gradient|in-?place|leaf", re.IGNORECASE)
_logs: list[Log] = []  # this process's one, once it has started
_reported: set[tuple[str, str]] = set()


def report_to(log: Log) -> None:
    _logs[:] = [log]


def report_own(error: BaseException) -> None:
    """The run goes on, but it is no evidence any more."""
    last = traceback.extract_tb(error.__traceback__)[-1]
    if len(_reported) < MOST_REPORTS and (key := (last.filename, last.name)) not in _reported:
        _reported.add(key)
        trace = "".join(traceback.format_exception(type(error), error, error.__traceback__))
        _logs[0].write("probe-error", type=type(error).__name__, message=str(error)[:300], trace=trace[-3000:])


def own_work(function: Callable[..., None]) -> Callable[..., None]:
    """An error in this function is gradmend's, and the program must not meet it."""

    @functools.wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> None:
        try:
            function(*args, **kwargs)
        except Exception as error:
            report_own(error)

    return guarded


@contextlib.contextmanager
def optional(feature: str) -> Iterator[None]:
    """For code that needs a library's private names. If they have changed, this feature alone is lost."""
    try:
        yield
    except Exception as error:
        _logs[0].write("feature-off", feature=feature, reason=f"{type(error).__name__}: {error}"[:200])


class ProgramErrors:
    def __init__(self, config: Config, log: Log, sites: Sites) -> None:
        self._config = config
        self._log = log
        self._sites = sites

    def install(self) -> None:
        previous = sys.excepthook

        def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
            self.report(error)
            previous(kind, error, trace)

        sys.excepthook = hook

    def report(self, error: BaseException, event: str = "error") -> None:
        if self._config.is_stopped:  # a launcher takes the verifier's stop for a crash
            return
        frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
        # The engine is written in C++, so its errors come from the last frame in Python.
        in_engine = any(f"{os.sep}torch{os.sep}autograd{os.sep}" in name for name, _ in frames[-1:])
        if isinstance(error, SyntaxError) and error.filename:
            frames.append((error.filename, error.lineno or 1))
        self._log.write(
            event,
            type=type(error).__name__,
            message=str(error)[:2000],
            stack=[(path, line) for name, line in reversed(frames) if (path := self._sites.path_of(name))],
            missing=getattr(error, "name", None) if isinstance(error, ModuleNotFoundError) else None,
            autograd=in_engine or (isinstance(error, RuntimeError) and bool(_AUTOGRAD_WORDS.search(str(error)))),
        )
