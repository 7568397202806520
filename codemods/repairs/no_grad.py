"""Puts what `volatile=True` once kept out of the graph under `torch.no_grad()`."""

from __future__ import annotations

import ast
from itertools import pairwise

from codemods.analysis.facts.trace import Marker, Op, Operand, Trace
from codemods.findings import Rewrite
from codemods.rewrites import builders
from codemods.syntax import tree

_SIMPLE = (ast.Assign, ast.AugAssign, ast.Expr)
_WIDEST_GAP = 3


def spreads(op: Op, operand: Operand) -> bool:
    """Whether old torch passed `volatile` along this edge. `.data`, `Variable` and `.volatile = False` did not."""
    ended = any(user.name == Marker.SET_VOLATILE and user.time < op.time for user in operand.tensor.users)
    return not ended and op.name not in ("data", "Variable", "item", "numpy")


def starts_graph(op: Op, tainted: set[Op]) -> bool:
    if (
        op.graph is False
        or not op.recording
        or (any(o.node in tainted and o.graph for o in op.operands) and op.layer is None)
    ):
        return False
    weights = any(o.graph is not False and o.tensor.root.leaf and o.node not in tainted for o in op.operands)
    return weights or (op.name == "call" and op.stateful and not _has_other_graph(op, tainted))


def _has_other_graph(op: Op, tainted: set[Op]) -> bool:
    return any(
        o.node is not None and o.node not in tainted and o.graph is not False and o.node.name != Marker.LEAF
        for o in op.operands
    )


def obstacle_to(trace: Trace, op: Op, starts: list[Op], tainted: set[Op], needed: set[Op]) -> str | None:
    frame, result = op.site.frame, op.result
    if not isinstance(op.arguments["volatile"].expression, ast.Constant):
        return "The flag is not a constant."
    if trace.speculative:
        return "Its uses are not in view."
    kept = result is not None and (result.returned or any(m.stored and m.container for m in result.mentions))
    sites = [user.site.within(frame) for user in starts]
    if (kept and not starts) or None in sites:
        return "It is used outside this function."
    statements = {site.statement for site in sites if site}
    for other in (other for other in trace.ops if other.time > op.time and other.is_in_pass_of(op)):
        at = other.site.within(frame)
        if (
            at is not None
            and at.statement in statements
            and other in needed
            and other.name != Marker.LEAF
            and (
                (other not in tainted and other.graph is not False)
                or (_has_other_graph(other, tainted) and other.layer is None and other.site.frame is frame)
            )
        ):
            return "A statement that uses it also computes something that needs its graph."
    if any(
        at.statement in statements
        for event in trace.backwards
        if (at := event.site.within(frame)) and not event.assumed
    ):
        return "A statement that uses it also runs backward."
    return (
        None
        if all(isinstance(s, (*_SIMPLE, ast.Return)) and not _yields(s) for s in statements)
        else "It is used in a header."
    )


def bridged(trace: Trace, op: Op, statements: list[ast.stmt], tainted: set[Op], needed: set[Op]) -> list[ast.stmt]:
    """With the simple statements between them that `no_grad` leaves as they are, so that one block holds them all."""
    frame, source = op.site.frame, op.site.source
    recorded = (other for other in trace.ops if other.graph is not False and other not in tainted)
    events = [*recorded, *(other for other in tainted if other in needed), *trace.backwards, *trace.steps]
    busy = {at.statement for event in events if (at := event.site.within(frame))}
    found = list(statements)
    for one, other in pairwise(statements):
        block = tree.block_of(source, one)
        between = block[block.index(one) + 1 : block.index(other)] if other in block else []
        if len(between) <= _WIDEST_GAP and all(
            isinstance(s, _SIMPLE) and s not in busy and not _yields(s) for s in between
        ):
            found += between
    return sorted(found, key=tree.start_of)


def _yields(statement: ast.stmt) -> bool:
    return any(isinstance(node, ast.Yield | ast.YieldFrom | ast.Await) for node in ast.walk(statement))


def enclosed(op: Op, statements: list[ast.stmt], plain: Rewrite | None) -> list[Rewrite | None]:
    source = op.site.source
    runs: list[list[ast.stmt]] = []
    for statement in statements:
        block = tree.block_of(source, statement)
        if runs and statement in block[1:] and block[block.index(statement) - 1] is runs[-1][-1]:
            runs[-1].append(statement)
        else:
            runs.append([statement])
    rewrites: list[Rewrite | None] = [r for run in runs for r in builders.without_recording(source, run[0], run[-1])]
    # Inside the new block the flag is dropped by the next pass, which finds that it does nothing.
    return [*dict.fromkeys(rewrites), *([] if op.site.statement in statements else [plain])]
