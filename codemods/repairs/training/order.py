"""Puts clearing, clipping and unscaling where they take effect."""

from __future__ import annotations

import ast

from codemods.findings import Effect, Fix, Guess, Rewrite
from codemods.repairs.plan import fix
from codemods.rewrites import builders
from codemods.rewrites.kinds import Carried, Move
from codemods.syntax import tree
from codemods.syntax.places import NodeAt
from codemods.syntax.scopes import statements_in


def _stepped(step: NodeAt) -> tuple[str, str | None] | None:
    """The optimizer and the scaler of a step, as the code names them."""
    match step.node:
        case ast.Call(ast.Attribute(receiver, "step"), [], []) if name := tree.dotted(receiver):
            return name, None
        case ast.Call(ast.Attribute(receiver, "step"), [given], []) if tree.dotted(given) and tree.dotted(receiver):
            closures = [s.name for s in ast.walk(step.scope) if isinstance(s, ast.FunctionDef)]
            is_closure = tree.dotted(given) in closures
            return (ast.unparse(receiver), None) if is_closure else (ast.unparse(given), ast.unparse(receiver))
    return None


def _first_pass(block: list[ast.stmt], last: ast.stmt) -> ast.stmt:
    """The first of the backward passes that one step takes in."""
    first = last
    for statement in reversed(block[: block.index(last)]):
        called = {getattr(node, "attr", "") for node in ast.walk(statement)}
        if "step" in called:
            break
        first = statement if "backward" in called else first
    return first


def clear(backward: NodeAt, step: NodeAt) -> Fix | None:
    names, block = _stepped(step), tree.block_of(step.source, step.statement)
    if names is None:
        return None
    code = f"{names[0]}.zero_grad()"
    if backward.source is step.source and backward.statement in block:
        rewrite = builders.beside(step.source, _first_pass(block, backward.statement), code)
    elif names[1] is None and getattr(step.node, "args", None):  # a closure, which the optimizer may call repeatedly
        if backward.source is not step.source or not tree.contains(step.scope, backward.node):
            return None
        rewrite = builders.beside(step.source, backward.statement, code)
    else:
        rewrite = builders.beside(step.source, step.statement, code, after=True)
    title = "clear the gradients for each step"
    return fix(title, Effect.CORRECTS, step.source, rewrite, guess=Guess.INTENT, reading="cleared")


def clear_later(clearing: NodeAt, backward: NodeAt, step: NodeAt) -> Fix | None:
    source = step.source
    if (
        clearing.source is not source
        or clearing.scope is not step.scope
        or not isinstance(clearing.statement, ast.Expr)
    ):
        return None
    block, moved = tree.block_of(source, step.statement), (Carried(source.range_of(clearing.statement)),)
    is_late = tree.start_of(clearing.node) > tree.start_of(backward.node)
    if is_late and clearing.statement in block and backward.statement in block:
        rewrite = Move(moved, source.range_of(_first_pass(block, backward.statement)))
    else:
        rewrite = Move(moved, source.range_of(step.statement), after=True)
    title = "clear the gradients only once they are used"
    return fix(title, Effect.CORRECTS, source, rewrite, guess=Guess.INTENT, reading="accumulated")


def _with_its_conditions(clip: NodeAt, other: ast.AST) -> ast.stmt | None:
    """The statement that clips, with the `if`s and loops that are there for it alone."""
    line = [
        node for node in (clip.statement, *tree.ancestors(clip.source, clip.statement)) if isinstance(node, ast.stmt)
    ]
    own = [node for node in line if not tree.contains(node, other)]
    simple = [s for s in statements_in(own[-1:]) if not isinstance(s, ast.If | ast.For)]
    return own[-1] if simple == [clip.statement] else None


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def clip_before_step(clip: NodeAt, step: NodeAt) -> Fix | None:
    pair = clip.beside(step)
    if pair is None:
        return None
    body = [s for s in statements_in(getattr(clip.scope, "body", ())) if not isinstance(s, ast.If | ast.For)]
    only_clips = clip.callers[:1] == pair[:1] and all(s is clip.statement or _is_docstring(s) for s in body)
    if pair[0].node is not clip.node and not only_clips:
        return None
    source, target = pair[0].source, pair[1].statement
    statement = _with_its_conditions(pair[0], target)
    if statement is None:
        return None
    first, last = sorted((statement, target), key=tree.start_of)
    block = tree.block_of(source, statement)
    passed = [s for s in block if tree.start_of(first) < tree.start_of(s) and tree.end_of(s) < tree.start_of(last)]
    if tree.assigned(passed) & tree.free_names(statement) or tree.reads(passed, tree.assigned([statement])):
        return None
    rewrite = Move((Carried(source.range_of(statement)),), source.range_of(target))
    return fix("clip just before the step", Effect.CORRECTS, source, rewrite, guess=Guess.INTENT, reading="clipped")


def unscale(clip: NodeAt, step: NodeAt) -> Fix | None:
    """A second `unscale_` before a step raises, so it must run at most once for each."""
    names, pair = _stepped(step), clip.beside(step)
    if names is None or names[1] is None or pair is None or pair[1].node is not step.node:
        return None
    source, block = step.source, tree.block_of(step.source, step.statement)
    outer = tree.in_block(block, pair[0].node)
    if outer is None:
        return None
    has_loop = any(isinstance(statement, tree.LOOPS) for statement in statements_in([outer]))
    code, after = f"{names[1]}.unscale_({names[0]})", block[block.index(outer) : block.index(step.statement)]
    rewrite: Rewrite = builders.beside(source, outer if has_loop else pair[0].statement, code)
    for late in (s for s in statements_in(after) if isinstance(s, ast.Expr) and ast.unparse(s) == code):
        if late not in block:
            return None
        rewrite = Move((Carried(source.range_of(late)),), source.range_of(outer))
    return fix("unscale the gradients first", Effect.CORRECTS, source, rewrite, guess=Guess.INTENT, reading="unscaled")
