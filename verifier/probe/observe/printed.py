"""Records what the project's own code prints and logs. Progress bars and other libraries' output are left out."""

from __future__ import annotations

import collections
import contextlib
import functools
import os
import sys
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

from ..failures import own_work
from ..log import Log
from ..sites import Sites

MOST_WRITES = 1000  # for each line of the program
LONGEST_WRITE = 2000
CLOCK_SKEW = 1.37  # seconds, at each reading
# They print or write what their caller gives them.
_PRINTERS = ("pprint", "json", "csv", "rich", "ipykernel", "colorama", "pathlib", "numpy", "pandas", "_gradmend_probe")


class _Printing:
    def __init__(self, root: str, log: Log, sites: Sites) -> None:
        self._root = root
        self._log = log
        self._sites = sites
        self._counts: collections.Counter[tuple[str, int]] = collections.Counter()

    def watch_stream(self, stream: Any) -> None:
        with contextlib.suppress(AttributeError):  # there is none, or it takes no attribute
            stream.write = self.watching(stream.write, 0)

    def watching(self, write: Callable[..., Any], position: int) -> Callable[..., Any]:
        def watched(*args: Any) -> Any:
            self._written(sys._getframe(1), args[position])
            return write(*args)

        return watched

    def watch_logging(self) -> None:
        """The message alone, without the time that a formatter puts before it."""
        logger: Any = sys.modules["logging"].Logger
        handle = logger.handle

        def watched(self_: Any, record: Any) -> Any:
            if self._sites.path_of(record.pathname):
                with contextlib.suppress(Exception):  # logging itself reports a bad format
                    self._record(record.pathname, record.lineno, record.getMessage() + "\n")
            return handle(self_, record)

        logger.handle = watched

    @own_work
    def _written(self, frame: FrameType | None, text: Any) -> None:
        frame = true_caller(frame)
        if frame is not None and isinstance(text, str):
            self._record(frame.f_code.co_filename, frame.f_lineno, text)

    def _record(self, filename: str, line: int, text: str) -> None:
        path = self._sites.path_of(filename)
        if path is not None and self._counts[path, line] < MOST_WRITES:
            self._counts[path, line] += 1
            text = text if len(text) <= LONGEST_WRITE else text[:LONGEST_WRITE] + "\n"
            self._log.write("printed", place=[path, line], text=text.replace(self._root + os.sep, ""))


def record_printing(
    root: str, log: Log, sites: Sites, when_imported: Callable[[str, Callable[[], None]], None]
) -> None:
    printing = _Printing(root, log, sites)
    printing.watch_stream(sys.stdout)
    printing.watch_stream(sys.stderr)
    when_imported("logging", printing.watch_logging)

    def watch_kernel() -> None:
        stream: Any = sys.modules["ipykernel.iostream"].OutStream
        stream.write = printing.watching(stream.write, 1)

    when_imported("ipykernel.iostream", watch_kernel)


def true_caller(frame: FrameType | None) -> FrameType | None:
    while frame is not None and _prints_for_caller(frame):
        frame = frame.f_back
    return frame


def _prints_for_caller(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    if frame.f_globals.get("__name__") == "_gradmend_probe.failures":  # it shows a traceback
        return False
    return package in _PRINTERS or (package == "tqdm" and frame.f_code.co_name == "write")


def skew_clock(sites: Sites) -> None:
    """Two runs may take the same time by chance. With this, whatever the program prints of its clock differs."""
    readings = [0]

    def skewed(clock: Callable[[], float], unit: float) -> Callable[[], float]:
        def read() -> float:
            if not sites.path_of(sys._getframe(1).f_code.co_filename):
                return clock()
            readings[0] += 1
            now = clock()
            return now + type(now)(readings[0] * CLOCK_SKEW * unit)

        return functools.partial(read)  # like a built-in, it does not bind as a method

    for name in ("time", "perf_counter", "monotonic", "process_time"):
        setattr(time, name, skewed(getattr(time, name), 1))
        setattr(time, f"{name}_ns", skewed(getattr(time, f"{name}_ns"), 1e9))
