"""Turns a fix into edits of the original text."""

from __future__ import annotations

from typing import TYPE_CHECKING

import libcst as cst

from codemods.findings import Edit, Fix
from codemods.rewrites import expressions, statements
from codemods.rewrites import kinds as words
from codemods.rewrites.fragments import RewriteError

if TYPE_CHECKING:
    from codemods.source.text import Source

__all__ = ["RewriteError", "edits_for"]


def edits_for(fix: Fix, source: Source) -> tuple[Edit, ...]:
    try:
        edits = {edit: None for rewrite in fix.rewrites for edit in _render(rewrite, source)}
    except (cst.ParserSyntaxError, cst.CSTValidationError, RecursionError) as error:
        raise RewriteError(f"LibCST cannot rewrite this statement ({type(error).__name__})") from None
    joined: list[Edit] = []
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
        if joined and joined[-1].start == joined[-1].end == edit.start == edit.end:  # two insertions at one place
            edit = Edit(edit.start, edit.end, joined.pop().text + edit.text)
        joined.append(edit)
    return tuple(joined)


def _render(rewrite: words.Rewrite, source: Source) -> list[Edit]:
    match rewrite:
        case words.Replace():
            return expressions.replace(rewrite, source)
        case words.Rename():
            return expressions.rename(rewrite, source)
        case words.SetArgument():
            return expressions.set_argument(rewrite, source)
        case words.OutOfPlace():
            return expressions.out_of_place(rewrite, source)
        case words.Insert():
            return statements.insert(rewrite, source)
        case words.Enclose():
            return statements.enclose(rewrite, source)
        case words.Remove():
            return (
                statements.remove(rewrite, source)
                if rewrite.imported is None
                else expressions.drop_import(rewrite, source)
            )
        case words.Move():
            return statements.move(rewrite, source)
        case words.SwapHeaders():
            return statements.swap_headers(rewrite, source)
        case words.Respell():
            return [Edit(*rewrite.at, rewrite.text)]
    raise RewriteError(f"unknown rewrite {type(rewrite).__name__}")
