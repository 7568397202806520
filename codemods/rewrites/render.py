"""Turns a fix into edits of the original text."""

from __future__ import annotations

import libcst as cst

from codemods.findings import Edit, Fix, Rewrite
from codemods.rewrites import expressions, kinds, statements
from codemods.rewrites.fragments import RewriteError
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


def _render(rewrite: Rewrite, source: Source) -> list[Edit]:
    match rewrite:
        case kinds.Replace():
            return expressions.replace(rewrite, source)
        case kinds.Rename():
            return expressions.rename(rewrite, source)
        case kinds.SetArgument():
            return expressions.set_argument(rewrite, source)
        case kinds.OutOfPlace():
            return expressions.out_of_place(rewrite, source)
        case kinds.Insert():
            return statements.insert(rewrite, source)
        case kinds.Enclose():
            return statements.enclose(rewrite, source)
        case kinds.Remove():
            return (
                statements.remove(rewrite, source)
                if rewrite.imported is None
                else expressions.drop_import(rewrite, source)
            )
        case kinds.Move():
            return statements.move(rewrite, source)
        case kinds.SwapHeaders():
            return statements.swap_headers(rewrite, source)
        case kinds.Respell():
            return [Edit(*rewrite.at, rewrite.text)]
    raise RewriteError(f"unknown rewrite {type(rewrite).__name__}")
