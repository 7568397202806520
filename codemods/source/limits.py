"""Bounds on input, far above real code, that keep a generated or hostile file from costing minutes or a crash."""

from __future__ import annotations

import ast

MAX_CODE_BYTES = 2_000_000
MAX_NOTEBOOK_BYTES = 100_000_000  # with its outputs
MAX_NESTING = 300  # levels of the syntax tree; each `elif` and each `+` of a chain is one
RECURSION_LIMIT = 6000  # lets the analysis and LibCST follow that nesting

TOO_DEEP = f"it is nested more than {MAX_NESTING} levels deep"


def is_too_deep(tree: ast.AST) -> bool:
    level = [tree]
    for _ in range(MAX_NESTING + 1):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    return bool(level)
