"""Operations whose derivative is infinite at a point that the program is written to meet."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from codemods.analysis.facts.trace import Op, Operand, Trace
from codemods.analysis.facts.values import Const, Value
from codemods.analysis.queries import graph

_LOGS = ("log", "log2", "log10")
_ORDERINGS = ("gt", "ge", "lt", "le")


class Singularity(NamedTuple):
    op: Op
    evidence: Op  # what shows that the point is met
    reason: str
    is_likely: bool = True


def _number(value: Value | None) -> float | None:
    return float(value.value) if isinstance(value, Const) and isinstance(value.value, int | float) else None


def _argument(op: Op, name: str) -> float | None:
    return _number(op.arguments[name].value) if name in op.arguments else None


def _is_root(op: Op) -> bool:
    match op.arguments["exponent"].expression if op.name == "pow" and "exponent" in op.arguments else None:
        case ast.BinOp(ast.Constant(float(above) | int(above)), ast.Div(), ast.Constant(float(below) | int(below))):
            return 0 < above < below
    return op.name == "sqrt" or (op.name == "pow" and 0 < (_argument(op, "exponent") or 0) < 1)


def _input(op: Op, parameter: str = "input") -> Operand | None:
    found = op.operands_for(parameter)
    return found[0] if len(found) == 1 else None


def _made_by(op: Op | None) -> Op | None:
    """The operation that computed its input, looking through reshaping."""
    while op is not None and (operand := _input(op)) is not None:
        op = operand.node
        if op is None or not graph.is_reshaping(op) or op.name in ("detach", "data"):
            return op
    return None


def singularities(trace: Trace) -> Iterator[Singularity]:
    runs = [run for event, run in trace.derived(graph.possible_walks).items() if not event.assumed]
    for op in trace.named("sqrt", "pow", "div", "acos", "arccos", "asin", "arcsin", *_LOGS) if runs else ():
        operand = _input(op, "other" if op.name == "div" else "input")
        if operand is None or operand.graph is False or op.graph is False or op.in_place:
            continue
        found = _behind_where(op, operand) or (_root_of_zero(op) if _is_root(op) else _arc_at_one(op))
        if found and any(op in run.reached for run in runs):
            yield found._replace(is_likely=found.is_likely and operand.graph is True)


def _behind_where(op: Op, operand: Operand) -> Singularity | None:
    """`where(x > 0, f(x), ...)` hides the value of `f` at the other elements, and multiplies its derivative by 0."""
    if not (_is_root(op) or op.name in (*_LOGS, "div")):
        return None
    made = operand.node
    if made is not None and _lifts_off_zero(made):
        return None
    is_likely = made is None or made.name not in ("exp", "sigmoid", "softplus")  # these reach 0 only by underflow
    for user in graph.downstream([op], lambda user, o: user.name in ("mul", "neg", "add", "sub", "where")):
        mask = _input(user, "condition") if user.name == "where" else None
        test = mask and mask.node
        if test is None or not any(o.tensor is operand.tensor for o in test.operands) or len(test.operands) > 1:
            continue
        limit = _argument(test, "other")
        if test.name in (*_ORDERINGS, "eq", "ne") and limit is not None and 0 <= limit <= 0.05:
            return Singularity(op, user, "this hides the value there, but not its derivative", is_likely)
    return None


def _lifts_off_zero(op: Op) -> bool:
    if op.name == "add":
        return 0 < (_argument(op, "other") or 0) <= 1e-3
    return op.name in ("clamp", "clip", "clamp_min") and (_argument(op, "min") or 0) > 0


def _root_of_zero(root: Op) -> Singularity | None:
    inner = _made_by(root)
    if inner and inner.name in ("clamp", "clip", "clamp_min") and _argument(inner, "min") == 0:
        is_distance = (total := _made_by(inner)) is not None and _has_gram_matrix(total)
        return Singularity(root, inner, "this lets a zero through", is_distance)
    square = _made_by(inner) if inner and inner.name in ("sum", "mean") else None
    if square is None or not _is_square(square):
        return None
    rows = _made_by(square)
    if rows is not None and rows.name == "sub" and _compares_with_itself(rows):
        return Singularity(root, rows, "this is zero where an element meets itself")
    guard = _guard_outside(root)
    if guard is None or (rows is not None and rows.name == "relu"):  # its backward pass drops the NaN
        return None
    return Singularity(root, guard, "this guards the division against a zero, and not the root", _is_masked(rows))


def _is_square(op: Op) -> bool:
    if op.name == "mul":
        return len(op.operands) == 2 and op.operands[0].tensor is op.operands[1].tensor
    return op.name == "square" or (op.name == "pow" and _argument(op, "exponent") == 2)


def _source(operand: Operand) -> object:
    """What a view or a repetition shows."""
    while (op := operand.node) and (
        op.name in ("unsqueeze", "expand", "repeat", "view", "t", "transpose") or _adds_axis(op)
    ):
        operand = op.operands[0] if op.operands else operand._replace(node=None)
    return operand.tensor


def _adds_axis(op: Op) -> bool:
    region = op.result.region if op.name == "slice" and op.result else None
    return bool(region) and all(
        getattr(part, "whole", False) or (isinstance(part, Const) and part.value in (None, ...))
        for part in region or ()
    )


def _compares_with_itself(op: Op) -> bool:
    return len(op.operands) == 2 and _source(op.operands[0]) is _source(op.operands[1])


def _has_gram_matrix(total: Op) -> bool:
    terms = graph.walk(total.operands, total.guard, lambda op, _: op is None or op.traits.linear).reached
    return any(op.name in ("matmul", "mm", "bmm") and _compares_with_itself(op) for op in terms)


def _guard_outside(root: Op) -> Op | None:
    for user in graph.downstream([root], lambda op, _: graph.is_reshaping(op)):
        for guard in user.consumers:
            size = _argument(guard, "other" if guard.name == "add" else "min")
            is_guard = guard.name in ("add", "clamp", "clamp_min") and size is not None and 0 < size <= 1e-3
            divisions = (op for op in guard.consumers if op.name == "div")
            if is_guard and any(o.node is guard for op in divisions for o in op.operands_for("other")):
                return guard
    return None


def _is_masked(rows: Op | None) -> bool:
    """Whether some rows are set to zero by a factor, which passes a NaN on."""
    if rows is None or rows.name != "mul":
        return False
    return any(operand.graph is False and operand.tensor.is_tensor for operand in rows.operands)


def _arc_at_one(op: Op) -> Singularity | None:
    inner = _made_by(op) if op.name.endswith(("cos", "sin")) else None
    if inner and inner.name in ("clamp", "clip") and _argument(inner, "max") == 1:
        return Singularity(op, inner, "this lets a 1 through", False)
    return None
