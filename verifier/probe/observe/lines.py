"""Tells which of the changed pieces of source ran, and which changed files of settings were read."""

from __future__ import annotations

import itertools
import os
import sys
import threading
from types import CodeType, FrameType
from typing import Any, NamedTuple

from ..log import Log
from ..sites import Sites, stack


class Watch(NamedTuple):
    number: int
    line: int
    column: int
    end_line: int
    end_column: int
    exact: int  # its line can run without it, as one arm of a conditional expression can


class LineWatcher:
    def __init__(self, watches: dict[str, list[list[int]]], sites: Sites, log: Log) -> None:
        self._waiting = {path: [Watch(*watch) for watch in found] for path, found in watches.items() if found}
        self._unread = {path for path, found in watches.items() if not found}
        self._sites = sites
        self._log = log

    def install(self) -> None:
        if self._unread:
            sys.addaudithook(self._audit)
        if self._waiting:
            sys._getframe().f_trace_opcodes = True  # Python 3.12 needs one such frame before tracing starts
            threading.settrace(self._enter)
            sys.settrace(self._enter)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], (str, os.PathLike)) and not arguments[2] & os.O_WRONLY:
            path = self._sites.path_of(os.path.abspath(arguments[0]))
            if path in self._unread:
                self._unread.remove(path)
                self._log.write("read settings", path=path)

    def _enter(self, frame: FrameType, _event: str, _argument: Any) -> Any:
        path = self._sites.path_of(frame.f_code.co_filename)
        if path not in self._waiting:
            return None
        frame.f_trace = self._step  # from Python 3.13 on, the next line counts only for a frame that has a tracer
        frame.f_trace_opcodes = any(watch.exact for watch in self._waiting[path])
        return self._step

    def _step(self, frame: FrameType, event: str, _argument: Any) -> Any:
        path = self._sites.path_of(frame.f_code.co_filename)
        if path is None or event not in ("line", "opcode"):
            return self._step
        line = frame.f_lineno or 0
        for watch in [watch for watch in self._waiting.get(path, ()) if watch.line <= line <= watch.end_line]:
            if not watch.exact or _executes(frame.f_code, frame.f_lasti, watch):
                self._log.write("ran", watch=watch.number)
                self._waiting[path] = [other for other in self._waiting.get(path, ()) if other is not watch]
        if not self._waiting.get(path):
            self._waiting.pop(path, None)
        if not self._waiting:
            sys.settrace(None)
            for running in stack():  # in Python 3.9, a frame that keeps its tracer keeps a stale line number
                running.f_trace = None
            return None
        return self._step


def _executes(code: CodeType, offset: int, watch: Watch) -> bool:
    """Before Python 3.11 there are no columns, so only a lambda or a comprehension is ever known to have run."""
    if not hasattr(code, "co_positions"):
        return code.co_name.startswith("<") and code.co_name != "<module>"
    line, end_line, column, end_column = next(itertools.islice(code.co_positions(), offset // 2, None))
    if line is None or end_line is None or column is None or end_column is None:
        return False
    return (watch.line, watch.column) <= (line, column) and (end_line, end_column) <= (watch.end_line, watch.end_column)
