from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods import faults
from codemods.analysis.facts import shapes
from codemods.analysis.facts.trace import Op, Trace
from codemods.analysis.facts.values import Symbol
from codemods.analysis.queries import aliases
from codemods.analysis.table.schema import Operation
from codemods.analysis.triggers import flows, operations, when
from codemods.findings import Effect, Fix, Guess, Severity
from codemods.repairs.plan import fix
from codemods.rewrites.kinds import Rename
from codemods.rules.base import Claim, Rule
from codemods.source.text import Source
from codemods.syntax import words

_MESSAGE = "these axes do not lie next to each other in memory, so `view` cannot merge them"


def _changes_strides(row: Operation) -> bool:
    return row.shape in ("transpose", "permute", "expand", "windows")


class ViewStride(Rule):
    """`view` never copies, so it cannot merge axes that a transposition, a slice or an expansion has pulled apart.
    `clone()` does not help, because it keeps the strides. `reshape` gives the same view where one exists, and a copy
    otherwise.

    Withheld: It is unsafe when the result is written, since a write to a copy does not reach the original.
    """

    summary = "A view is asked for that the strides cannot give."
    triggers = when(
        flows(
            operations(_changes_strides) | {words.SLICES},
            into=["view", "view_as"],
            unless_through=["contiguous", "reshape"],
        )
    )
    before = """
        flat = torch.randn(2, 3, 4).transpose(1, 2).view(2, 12)
    """
    after = before.replace(".view", ".reshape")

    def check(self, trace: Trace) -> Iterator[Claim]:
        for op in trace.named("view", "view_as"):
            source, result = op.operands[0].tensor, op.result
            if source.strides is None or source.shape is None or result is None or result.shape is None:
                continue
            if not source.is_tensor or shapes.can_view(source.shape, source.strides, result.shape) is not False:
                continue
            known = not any(isinstance(size, Symbol) for size in source.shape)
            proven = known or _fails_for_any_size(op)
            written = any(view.writes for view in aliases.views_of(result))
            effect = Effect.REPAIRS if proven else Effect.KEEPS
            yield self.claim(
                Severity.ERROR if proven else Severity.HINT,
                op.site.span,
                _MESSAGE if proven else f"{_MESSAGE}, unless one has size 1",
                related=[(source.origin.site if source.origin else None, "the strides come from here")],
                fixes=[_reshape(op.site.source, op.site.node, effect, Guess.INTENT if written else None)],
                advice="Write to the original, then reshape it.",
            )

    def observed(self, fault: faults.ViewStride) -> Iterator[Claim]:
        fixes = [_reshape(fault.use.source, fault.use.node, Effect.REPAIRS, Guess.FACT)]
        yield self.claim(Severity.ERROR, fault.use.span, _MESSAGE, fixes=fixes, observed=True)


def _fails_for_any_size(op: Op) -> bool:
    """An axis of size 1 can always be merged, but a `view` that spells out several sizes does not count on one."""
    return op.name == "view" and op.result is not None and len(op.result.shape or ()) > 1


def _reshape(source: Source, call: ast.AST, effect: Effect, guess: Guess | None) -> Fix | None:
    match call:
        case ast.Call(ast.Attribute(_, "view" | "view_as" as name), _, []):
            rewrite = Rename(source.range_of(call), name.replace("view", "reshape"))
            return fix("use `reshape`", effect, source, rewrite, guess=guess)
    return None
