"""Keeps an operation off the point where its derivative is infinite, and its value as it was elsewhere."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods.findings import Effect, Fix, Guess, Rewrite
from codemods.repairs.plan import fix
from codemods.rewrites import builders
from codemods.syntax import tree
from codemods.syntax.places import NodeAt

_PURE = (ast.Name, ast.Attribute, ast.Compare, ast.Constant, ast.UnaryOp, ast.BinOp, ast.expr_context, ast.cmpop)


def _applied(at: NodeAt, node: ast.AST, *names: str) -> list[ast.expr]:
    """The arguments of a call of one of these operations, as a method or as a function, with the tensor first."""
    match node:
        case ast.Call(ast.Attribute(receiver, name), args) if name in names:
            return [receiver, *args] if receiver in NodeAt(at.source, node).operands() else list(args)
        case ast.Call(ast.Name(name), args):
            imports = (statement for statement in at.source.tree.body if isinstance(statement, ast.ImportFrom))
            meant = {alias.name for one in imports for alias in one.names if (alias.asname or alias.name) == name}
            return [] if meant.isdisjoint(names) else list(args)
    return []


def _power(at: NodeAt, node: ast.AST) -> tuple[ast.expr, object] | None:
    parts = [node.left, node.right] if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow) else []
    match parts or _applied(at, node, "pow"):
        case [base, exponent]:
            return base, getattr(exponent, "value", None)
    for name, power in (("sqrt", 0.5), ("square", 2)):
        if given := _applied(at, node, name):
            return given[0], power
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult) and tree.dotted(node.left):
        return (node.left, 2) if tree.dotted(node.left) == tree.dotted(node.right) else None
    return None


def _as_norm(root: NodeAt) -> Rewrite | None:
    """torch gives a norm the derivative 0 at zero."""
    total, exponent = _power(root, root.node) or (root.node, None)
    summed = _applied(root, total, "sum") if exponent == 0.5 else []
    rows, power = (_power(root, summed[0]) if summed else None) or (None, None)
    if rows is None or power != 2 or not isinstance(total, ast.Call):
        return None
    spelled = {"axis": "dim", "keepdims": "keepdim"}
    options = dict(zip(("dim", "keepdim"), summed[1:], strict=False))
    options |= {spelled.get(word.arg or "", word.arg or ""): word.value for word in total.keywords}
    if not options.keys() <= {"dim", "keepdim"}:
        return None
    text = ", ".join(f"{name}=__{at}" for at, name in enumerate(options, 1))
    is_one_axis = isinstance(options.get("dim"), ast.Constant | ast.UnaryOp | None)
    return builders.template(
        root.source, root.node, f"__0.norm({'' if is_one_axis else 'p=2, '}{text})", rows, *options.values()
    )


def _operand(at: NodeAt) -> ast.expr | None:
    if isinstance(at.node, ast.BinOp) and isinstance(at.node.op, ast.Div):
        return at.node.right
    given = _power(at, at.node) or _applied(at, at.node, "log", "log2", "log10")
    return given[0] if given else None


def _masked_first(at: NodeAt, operand: ast.expr) -> Rewrite | None:
    """Inside a `where`, the elements that it discards are set to 1 beforehand."""
    for outer in tree.ancestors(at.source, at.node):
        match _applied(at, outer, "where"):
            case [condition, chosen, _] if getattr(outer, "args", [None])[0] is condition:
                if not all(isinstance(node, (*_PURE, ast.operator, ast.unaryop)) for node in ast.walk(condition)):
                    return None
                text = "__0.where(__1, 1.0)" if tree.contains(chosen, at.node) else "__0.masked_fill(__1, 1.0)"
                return builders.template(at.source, operand, text, operand, condition)
    return None


def finite_gradient(at: NodeAt, guess: Guess) -> Iterator[Fix | None]:
    """The fixes that keep every value exactly come first."""

    def made(title: str, rewrite: Rewrite | None) -> Fix | None:
        return fix(title, Effect.CORRECTS, at.source, rewrite, guess=guess, reading="finite")

    if (operand := _operand(at)) is None:
        return
    yield made("use `norm`, whose gradient is finite at zero", _as_norm(at))
    yield made("mask the input too", _masked_first(at, operand))
    if _power(at, at.node):
        yield made("keep the input above zero", builders.template(at.source, operand, "__0.clamp(min=1e-20)", operand))
