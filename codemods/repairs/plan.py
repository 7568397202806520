"""Puts rewrites together as a fix."""

from __future__ import annotations

import ast
from dataclasses import replace
from typing import Any

from codemods.findings import Effect, Fix, Guess, Rewrite
from codemods.rewrites import builders
from codemods.rewrites.kinds import Move, Remove, SwapHeaders
from codemods.source.text import Source


def fix(
    title: str,
    effect: Effect,
    source: Source,
    *rewrites: Rewrite | None,
    guess: Guess | None = None,
    reading: str | None = None,
    structural: bool = False,
    respells: bool = False,
) -> Fix | None:
    """A fix, unless one of its rewrites could not be planned, or it would edit a stub."""
    planned = tuple(rewrite for rewrite in rewrites if rewrite is not None)
    if not planned or len(planned) < len(rewrites) or source.is_stub:
        return None
    structural |= any(isinstance(rewrite, Move | Remove | SwapHeaders) for rewrite in planned)
    return Fix(title, effect, source.path, planned, guess, reading, structural, respells)


def unproven(planned: Fix | None) -> Fix | None:
    """The same fix for a fault that is only likely, where a false finding would make the edit harmful."""
    return planned and replace(planned, guess=planned.guess or Guess.FACT)


def by_method(title: str, effect: Effect, source: Source, node: ast.AST | None, name: str, **how: Any) -> Fix | None:
    """The fix that appends `.name()` to an expression."""
    return fix(title, effect, source, None if node is None else builders.method(source, node, name), **how)
