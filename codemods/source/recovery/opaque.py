"""Statements that do not parse, and their place in the tree."""

from __future__ import annotations

import ast
from bisect import bisect_right
from dataclasses import dataclass
from typing import Literal

from codemods.source.blocks import blocks_of

UNKNOWN = "<unknown>"  # the test of an `if` or `while` whose header was skipped; no program can bind it


class OpaqueStatement(ast.stmt):
    """Stands in the tree for text that did not parse. It has no children."""

    _fields = ()
    names: frozenset[str]  # every identifier in it, also inside its strings' braces
    only_reads: bool  # a Python 2 print, a shell line, or a magic that binds nothing


@dataclass(frozen=True)
class Opaque:
    """A skipped range of the text."""

    start: int
    end: int
    reason: str
    names: frozenset[str] = frozenset()
    only_reads: bool = False
    role: Literal["statement", "header", "stray"] = "statement"  # a stray has no placeholder in the masked text
    defines: str | None = None  # the name that a skipped `def` or `class` header binds
    is_magic: bool = False  # a notebook's own syntax, which is no fault


def graft(tree: ast.Module, skipped: Opaque, start: tuple[int, int], end: tuple[int, int]) -> None:
    """Puts an `OpaqueStatement` for `skipped` into the tree of the masked text. Positions are those of `ast`.

    A skipped header becomes the first statement of its body. A skipped `def` or `class` is named `_`, and is also
    preceded by a statement that binds its real name.
    """
    statement = _statement(skipped.names, skipped.only_reads, start, end)
    block = tree.body
    while True:
        index = bisect_right(block, start, key=_start)
        owner = block[index - 1] if index else None
        if owner is None:
            break
        if skipped.role != "header" and isinstance(owner, ast.Expr) and _start(owner) == start:
            block[index - 1] = statement
            return
        if skipped.role == "header" and (body := _body_after(owner, start, end)) is not None:
            body.insert(0, statement)
            if isinstance(owner, ast.If | ast.While) and _start(owner) == start:
                owner.test = ast.copy_location(ast.Name(UNKNOWN, ast.Load()), owner.test)
            if skipped.defines:
                block.insert(index - 1, _statement(frozenset({skipped.defines}), False, _start(owner), _start(owner)))
            return
        begun = [inner for inner in blocks_of(owner) if _start(inner[0]) <= start]
        if not begun or (start >= _end(owner) and start[1] <= owner.col_offset):
            break
        block = begun[-1]
    block.insert(index, statement)


def _statement(names: frozenset[str], reads: bool, start: tuple[int, int], end: tuple[int, int]) -> OpaqueStatement:
    statement = OpaqueStatement()
    statement.names, statement.only_reads = names, reads
    statement.lineno, statement.col_offset = start
    statement.end_lineno, statement.end_col_offset = end
    return statement


def _body_after(owner: ast.stmt, start: tuple[int, int], end: tuple[int, int]) -> list[ast.stmt] | None:
    """The block of `owner` that the header from `start` to `end` opens, if the header is one of its own."""
    for block in blocks_of(owner):
        if _start(block[0]) >= end:
            return block
        if _end(block[-1]) > start:
            return None
    return None


def _start(statement: ast.stmt) -> tuple[int, int]:
    return statement.lineno, statement.col_offset


def _end(statement: ast.stmt) -> tuple[int, int]:
    return statement.end_lineno or statement.lineno, statement.end_col_offset or 0
