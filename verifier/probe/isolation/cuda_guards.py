"""Finds the lines at which a program asks for CUDA only in order to give up without it."""

from __future__ import annotations

import ast
import functools
import linecache
from collections.abc import Iterator

_EXITS = {"exit", "quit", "_exit", "error"}


@functools.cache
def guard_lines(filename: str) -> frozenset[int]:
    """The lines of each test that must hold for the program to go on, and of the assignments to what it reads."""
    try:
        tree = ast.parse("".join(linecache.getlines(filename)))
    except (SyntaxError, ValueError):
        return frozenset()
    required = [test for node in ast.walk(tree) for test in _required_by(node)]
    names = {ast.unparse(test).removesuffix(".type") for test in required}  # as in `device.type == "cuda"`
    required += [
        node.value
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign) and any(ast.unparse(target) in names for target in node.targets)
    ]
    return frozenset(line for test in required for line in range(test.lineno, (test.end_lineno or test.lineno) + 1))


def _required_by(node: ast.AST) -> Iterator[ast.expr]:
    if isinstance(node, ast.Assert) or (isinstance(node, ast.If) and _gives_up(node.orelse)):
        yield from _atoms(node.test, wanted=True)
    elif isinstance(node, ast.If) and _gives_up(node.body):
        yield from _atoms(node.test, wanted=False)


def _atoms(test: ast.expr, *, wanted: bool) -> Iterator[ast.expr]:
    """The parts of a test that should be true, or large, for it to come out as wanted."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        yield from _atoms(test.operand, wanted=not wanted)
    elif isinstance(test, ast.BoolOp):
        for value in test.values:
            yield from _atoms(value, wanted=wanted)
    elif isinstance(test, ast.Compare):
        with_nothing = isinstance(test.comparators[0], ast.Constant) and test.comparators[0].value in (0, None, "cpu")
        is_equality = isinstance(test.ops[0], (ast.Eq, ast.Is))
        is_inequality = isinstance(test.ops[0], (ast.NotEq, ast.IsNot))
        says_none = isinstance(test.ops[0], (ast.Lt, ast.LtE)) or (is_equality if with_nothing else is_inequality)
        yield from _atoms(test.left, wanted=wanted != says_none)
    elif wanted:
        yield test


def _gives_up(block: list[ast.stmt]) -> bool:
    last = block[-1] if block else None
    if isinstance(last, ast.Expr) and isinstance(last.value, ast.Call):
        return ast.unparse(last.value.func).rpartition(".")[2] in _EXITS
    return isinstance(last, (ast.Raise, ast.Assert))
