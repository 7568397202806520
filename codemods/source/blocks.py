"""The blocks of a compound statement."""

from __future__ import annotations

import ast


def blocks_of(statement: ast.AST) -> list[list[ast.stmt]]:
    """In source order, without the empty ones."""
    clauses = [statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    blocks = [getattr(clause, "body", None) for clause in clauses]
    blocks += [getattr(statement, "orelse", None), getattr(statement, "finalbody", None)]
    return [block for block in blocks if block and isinstance(block, list)]
