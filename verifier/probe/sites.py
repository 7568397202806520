"""Where in the project a call was made."""

from __future__ import annotations

import functools
import itertools
import os
import re
import sys
import zlib
from collections.abc import Iterable
from types import CodeType, FrameType
from typing import NamedTuple

from .config import is_installed, is_under

DEEPEST = 24  # frames of a stack that are kept


class CodePosition(NamedTuple):
    path: str
    line: int
    column: int | None
    end_line: int | None
    end_column: int | None


class Site:
    """One operation under one stack of the project's frames, innermost first. Equal sites are one object."""

    def __init__(self, stack: tuple[CodePosition, ...], operation: str, library: CodePosition | None = None) -> None:
        self.stack = stack
        self.operation = operation
        self.library = library  # the line that made the call, if that is neither the project's nor torch's
        text = repr([tuple(place) for place in (*stack, library) if place]).encode()
        self.key = f"{operation}@{zlib.crc32(text):08x}{zlib.adler32(text):08x}"  # the same in every run of a version

    @property
    def statement_key(self) -> str:
        return f"{self.stack[0].path}:{self.stack[0].line}" if self.stack else ""


class Sites:
    def __init__(self, root: str) -> None:
        self._root = root
        self._paths: dict[str, str | None] = {}
        self._unplaced: set[object] = set()  # the files of torch, of Python and of the probe
        self._places: dict[tuple[int, int], CodePosition] = {}
        self._codes: list[CodeType] = []  # keeps the ids in `_places` from being reused
        self._sites: dict[tuple[tuple[CodePosition, ...], str, CodePosition | None], Site] = {}

    def path_of(self, filename: str) -> str | None:
        """The file's path within the project, if it is one of the project's own."""
        try:
            return self._paths[filename]
        except KeyError:
            full = os.path.abspath(filename)
            relative = os.path.relpath(full, self._root) if is_under(full, self._root) else None
            if relative is not None and (is_installed(relative) or not os.path.isfile(full)):
                relative = None
            self._paths[filename] = path = relative and relative.replace(os.sep, "/")
            return path

    def here(self, operation: str = "") -> Site:
        places: list[CodePosition] = []
        library = None
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and len(places) < DEEPEST:
            # Each read of `f_code` calls the audit hooks, so the many frames of torch are known by their module.
            if (module := frame.f_globals.get("__file__")) not in self._unplaced:
                code = frame.f_code
                if (path := self.path_of(code.co_filename)) is not None:
                    key = (id(code), frame.f_lasti)
                    place = self._places.get(key)
                    if place is None:
                        self._codes.append(code)
                        place = self._places[key] = _place(path, code, frame.f_lasti, frame.f_lineno)
                    places.append(place)
                elif (path := _library_path(code.co_filename)) is None and module == code.co_filename:
                    self._unplaced.add(module)
                elif path and not places and library is None:
                    library = CodePosition(path, frame.f_lineno, None, None, None)
            frame = frame.f_back
        identity = (tuple(places), operation, library)
        site = self._sites.get(identity)
        if site is None:
            site = self._sites[identity] = Site(*identity)
        return site

    def frames(self) -> Iterable[FrameType]:
        """The project's frames on the stack, innermost first."""
        return [frame for frame in stack() if self.path_of(frame.f_code.co_filename)]


def stack() -> Iterable[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


@functools.cache
def _library_path(filename: str) -> str | None:
    """A file of an installed package as it is imported, or the whole path of one elsewhere."""
    installed = re.split(r"(?:site|dist)-packages[/\\]", filename)[1:]
    if installed:
        path = installed[-1].replace(os.sep, "/")
        return None if path.startswith(("torch/", "verifier/probe/")) else path
    torch = os.path.dirname(getattr(sys.modules.get("torch"), "__file__", None) or "")
    ours = any(
        is_under(filename, folder) for folder in (os.path.dirname(os.__file__), os.path.dirname(__file__), torch)
    )
    return None if ours or not os.path.isabs(filename) else filename


def _place(path: str, code: CodeType, offset: int, line: int) -> CodePosition:
    if hasattr(code, "co_positions"):
        first, last, column, end_column = next(itertools.islice(code.co_positions(), max(offset, 0) // 2, None))
        if first is not None:
            return CodePosition(path, first, column, last, end_column)
    return CodePosition(path, line, None, None, None)
