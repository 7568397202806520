from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods import faults
from codemods.analysis.facts.trace import Marker, Op, Trace
from codemods.analysis.facts.values import Tensor, whole_number
from codemods.analysis.queries import scalars
from codemods.analysis.resolution import Resolved
from codemods.analysis.table.removed import RENAMED
from codemods.analysis.triggers import when
from codemods.findings import Effect, Fix, Guess, Severity
from codemods.repairs import renames
from codemods.repairs.plan import fix
from codemods.rewrites import builders
from codemods.rules.base import Claim, Rule
from codemods.source.text import Source
from codemods.syntax import tree
from codemods.syntax.scopes import Scope

_SCALAR = "a scalar cannot be indexed, so `.data[0]` raises"
_UNKNOWN, _USED_AS_ROW, _KNOWN_SCALAR, _KNOWN_ROW = range(4)


class RemovedSpelling(Rule):
    """Three spellings of early torch now raise. `retain_variables` became `retain_graph`. `async` became a keyword of
    Python, and the argument is now `non_blocking`. A loss has had no dimensions since torch 0.4, so `loss.data[0]` is
    `loss.item()`. On any other tensor `.data[0]` is the first row, and is left alone, as it is where the code
    goes on to use it as a tensor.

    Withheld: For `.data[0]`, it is unsafe unless the value is known to be a scalar: a full reduction, a reduced loss,
    or something that `backward()` is called on.
    """

    summary = "`retain_variables=`, `loss.data[0]` or `async=` no longer works."
    triggers = when({"data[]", *(word for row in RENAMED for word in renames.words_of(row))})
    before = """
        def step(loss):
            loss.backward(retain_variables=True)
            return loss.data[0]
    """
    after = before.replace("retain_variables", "retain_graph").replace(".data[0]", ".item()")

    def check_call(self, call: Resolved, node: ast.Call, name: str) -> Iterator[Claim]:
        for row in RENAMED:
            for span, rewrite in renames.uses(row, call, node, name):
                fixes = [fix(f"use `{row.new}`", Effect.REPAIRS, call.source, rewrite)]
                message = row.message.format(old=row.old, new=row.new)
                yield self.claim(
                    Severity.ERROR, span, message, fixes=fixes, advice=f"Import `{row.new}`, and call that."
                )

    def check(self, trace: Trace) -> Iterator[Claim]:
        for op in trace.named(Marker.DATA_ITEM):
            if whole_number(op.arguments["index"].value) == 0 and isinstance(op.site.node.slice, ast.Constant):  # type: ignore[attr-defined]
                yield from self._first_item(trace, op)

    def _first_item(self, trace: Trace, op: Op) -> Iterator[Claim]:
        site = op.site
        tensors = [operand.tensor.parent for operand in op.operands if operand.tensor.parent is not None]
        if any(tensor.rank or _is_unreduced_loss(tensor) for tensor in tensors):
            yield self.withdraw(site.span, _KNOWN_ROW)
        elif tensors and all(scalars.has_one_element(trace, tensor) for tensor in tensors):
            yield self.claim(
                Severity.ERROR, site.span, _SCALAR, fixes=[_item(site.source, site.node, None)], rank=_KNOWN_SCALAR
            )
        elif any(map(scalars.is_given_axes, tensors)) or scalars.is_used_as_tensor(op):
            yield self.withdraw(site.span, _USED_AS_ROW)
        elif (
            any(t.is_tensor or (t.origin is not None and t.origin.operands) for t in tensors)
            and "torch" in Scope.of(site.source, site.source.tree).packages
        ):
            yield self.claim(
                Severity.HINT,
                site.span,
                "`.data[0]` raises if this is a scalar",
                fixes=[_item(site.source, site.node, Guess.FACT)],
                advice="Use `.item()` if it is a scalar. Nothing in view shows its shape.",
                rank=_UNKNOWN,
            )

    def observed(self, fault: faults.RemovedSpelling) -> Iterator[Claim]:
        use = fault.use
        if item := _item(use.source, use.node, Guess.FACT):
            yield self.claim(Severity.ERROR, use.span, _SCALAR, fixes=[item], observed=True)


def _item(source: Source, node: ast.AST, guess: Guess | None) -> Fix | None:
    match node:
        case ast.Subscript(ast.Attribute(tensor, "data"), ctx=ast.Load()) if not isinstance(
            tree.parent_of(source, node), ast.Attribute
        ):
            rewrite = builders.template(source, node, "__0.item()", tensor)
            return fix("use `.item()`", Effect.REPAIRS, source, rewrite, guess=guess)
    return None


def _is_unreduced_loss(tensor: Tensor) -> bool:
    reduction = tensor.origin.arguments.get("reduction") if tensor.origin else None
    return reduction is not None and getattr(reduction.value, "value", None) == "none"
