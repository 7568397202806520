from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods.analysis.facts.trace import Op, Trace
from codemods.analysis.facts.values import whole_number
from codemods.analysis.queries import graph
from codemods.analysis.triggers import flows, when
from codemods.findings import Effect, Rewrite, Severity
from codemods.repairs.migration.spellings import OLD_MEANING
from codemods.repairs.plan import fix
from codemods.rewrites import builders
from codemods.rewrites.kinds import Respell
from codemods.rules.base import Claim, Rule

_CASTS = frozenset({"float", "double", "long", "int", "byte", "to", "type", "type_as", "cpu", "cuda", "data", "view"})
_COUNTING = frozenset({"sum", "mean", "mul", "div"})
_LEAST = {"eq": 2, "ge": 2, "gt": 1, "ne": 2, "lt": 2}  # the least bound that tells two from one


class AddedMasks(Rule):
    """A comparison once gave bytes, so the sum of two masks counted to 2. Since torch 1.2 it gives bools, whose sum is
    their logical or, and `(a > 0) + (b > 0) == 2` is never true. That is always reported. A sum that is used in
    arithmetic is reported only in code that is [older than the change](migrating.md).

    Withheld: For `+=`, whose target must be cast where it is made.
    """

    summary = "Masks are added in order to count, and give a logical or."
    triggers = when(flows({"Compare", "eq", "ne", "gt", "ge", "lt", "le"}, into={"Add"}))
    before = """
        def both(first, second):
            votes = (torch.sigmoid(first) > 0.5) + (torch.sigmoid(second) > 0.5)
            return votes == 2
    """
    after = before.replace("0.5) +", "0.5).byte() +")

    def check(self, trace: Trace) -> Iterator[Claim]:
        for op in trace.named("add"):
            if not _adds_masks(op) or any(o.node and _adds_masks(o.node) for o in op.operands_for("input")):
                continue  # a chain is mended at its first sum
            counts = graph.downstream([op], lambda user, _: user.name in _CASTS or _adds_masks(user))
            users = [user for count in counts for user in count.consumers]
            test = next(filter(_tells_two, users), None)
            if test or any(user.name in _COUNTING for user in users):
                yield self.claim(
                    Severity.WARNING,
                    op.site.span,
                    "the sum of two masks is their logical or since torch 1.2, and never 2",
                    related=[(test.site if test else None, "it is compared here")],
                    fixes=[fix("count in bytes", Effect.CORRECTS, op.site.source, _cast(op), reading=OLD_MEANING)],
                    advice="Cast the first mask with `.byte()`.",
                    since=None if test else "1.2",
                    dates="1.2" if test else None,
                )


def _adds_masks(op: Op) -> bool:
    tensors = [operand.tensor for operand in op.operands]
    is_pair = op.name == "add" and op.operands_for("input") and op.operands_for("other")
    return bool(is_pair) and all(t.dtype == "bool" for t in tensors) and any(t.is_tensor for t in tensors)


def _tells_two(op: Op) -> bool:
    """An operator's comparison is recorded as `eq`, whichever it is."""
    name = op.name
    if isinstance(node := op.site.node, ast.Compare):
        name = {ast.Gt: "gt", ast.GtE: "ge", ast.Lt: "lt", ast.LtE: "le"}.get(type(node.ops[0]), name)
    bound = whole_number(op.arguments["other"].value) if "other" in op.arguments else None
    return name in _LEAST and bound is not None and bound >= _LEAST[name]


def _cast(op: Op) -> Rewrite | None:
    source, node = op.site.source, op.site.node
    if not isinstance(node, ast.BinOp):
        return None
    end = source.range_of(node.left)[1]
    if source.text[end] == ")":  # the comparison's own parentheses serve
        return Respell((end + 1, end + 1), ".byte()")
    return builders.method(source, node.left, "byte")
