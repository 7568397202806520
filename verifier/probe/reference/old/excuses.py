"""Decides whether a spelling gets its old meaning here, and reports it."""

from __future__ import annotations

import ast
import dis
import functools
import linecache
from types import FrameType

from ...sites import CodePosition, Site, Sites, stack
from ..faults import Choices, Faults

_OUTSIDE = ("_gradmend_probe", "importlib", "_frozen_importlib")
_READS = {"LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"}  # `hasattr` and `getattr` are calls, and get today's answer
_CANNOT_CATCH = ("KeyboardInterrupt", "StopIteration", "SystemExit", "OSError", "FileNotFoundError", "KeyError")


class Excuses:
    def __init__(self, plan: dict[str, str], sites: Sites, faults: Faults) -> None:
        self._plan, self.sites, self._faults = plan, sites, faults

    def caller(self) -> FrameType | None:
        """The frame that made the present call, if it is the project's."""
        frame = next((f for f in stack() if not str(f.f_globals.get("__name__")).startswith(_OUTSIDE)), None)
        return frame if frame and self.sites.path_of(frame.f_code.co_filename) else None

    def is_read(self) -> bool:
        """Whether the project's own code asks for the present attribute by its name."""
        frame = self.caller()
        return frame is not None and dis.opname[frame.f_code.co_code[frame.f_lasti]] in _READS

    def path(self) -> list[ast.AST]:
        """The nodes around the project's innermost call, from the module inwards."""
        frame, site = next(iter(self.sites.frames()), None), self.sites.here()
        return _path(frame.f_code.co_filename, site.stack[0]) if frame else []

    def removed(self, spelling: str, **details: str) -> bool:
        """False where the program expects the error, as one does that tries an old spelling and then a new one."""
        path = self.path()
        if not path or any(_catches(outer, inner) for outer, inner in zip(path, path[1:])):
            return False
        self._faults.report("removed-spelling", {"use": self.sites.here()}, None, spelling=spelling, **details)
        return True

    def defined(self, spelling: str, filename: str, line: int) -> None:
        if path := self.sites.path_of(filename):
            site = Site((CodePosition(path, line, None, None, None),), "")
            self._faults.report("removed-spelling", {"use": site}, spelling=spelling)

    def changed(self, spelling: str, *, matters: bool = True, reading: str = "old-torch") -> bool:
        """Whether to take the old meaning. `matters` says that the two meanings differ for this very call."""
        site = self.sites.here()
        key = f"{spelling}:{site.statement_key}"
        if matters and site.stack:
            place = Site(site.stack[:1], "")
            choices: Choices = {reading: [{key: "old"}], "as-written": [{}]}
            self._faults.report("changed-meaning", {"use": place}, choices, spelling=spelling)
        return key in self._plan

    def is_near(self, attribute: str) -> bool:
        """Whether the project's own code made this call, in a file that has the attribute."""
        frame = self.caller()
        return frame is not None and attribute in _attributes(frame.f_code.co_filename)

    def omits(self, name: str, keyword: str, position: int) -> bool:
        """A function written in Python hands on its defaults, so only the source shows what was left out."""
        calls = (node for node in reversed(self.path()) if isinstance(node, ast.Call))
        call = next(calls, None)
        if call is None or not str(getattr(call.func, "attr", getattr(call.func, "id", ""))).startswith(name):
            return False
        return len(call.args) <= position and all(word.arg not in (keyword, None) for word in call.keywords)


def _catches(outer: ast.AST, inner: ast.AST) -> bool:
    if not isinstance(outer, ast.Try) or inner not in outer.body:
        return False
    return any(getattr(handler.type, "id", "") not in _CANNOT_CATCH for handler in outer.handlers)


@functools.cache
def _tree(filename: str) -> ast.AST:
    try:
        return ast.parse("".join(linecache.getlines(filename)))
    except (SyntaxError, ValueError):  # a notebook, whose cells are compiled under its name
        return ast.Module([], [])


@functools.cache
def _attributes(filename: str) -> frozenset[str]:
    return frozenset(node.attr for node in ast.walk(_tree(filename)) if isinstance(node, ast.Attribute))


@functools.cache
def _path(filename: str, place: CodePosition) -> list[ast.AST]:
    path: list[ast.AST] = []
    last: ast.AST | None = _tree(filename)
    while last is not None:
        path.append(last)
        last = next((child for child in ast.iter_child_nodes(last) if _covers(child, place)), None)
    return path


def _covers(node: ast.AST, place: CodePosition) -> bool:
    if not isinstance(node, (ast.stmt, ast.expr, ast.excepthandler)):
        return any(_covers(child, place) for child in ast.iter_child_nodes(node))
    if place.column is None or place.end_line is None:
        return node.lineno <= place.line <= (node.end_lineno or 0)
    ends_later = (node.end_lineno or 0, node.end_col_offset or 0) >= (place.end_line, place.end_column or 0)
    return ends_later and (node.lineno, node.col_offset) <= (place.line, place.column)
