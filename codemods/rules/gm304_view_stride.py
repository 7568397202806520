from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods import faults
from codemods.analysis.facts.trace import Trace
from codemods.analysis.queries import aliases, strides
from codemods.analysis.queries.strides import Proof
from codemods.analysis.table.schema import Operation
from codemods.analysis.triggers import flows, operations, when
from codemods.findings import Effect, Fix, Guess, Severity
from codemods.repairs.plan import fix
from codemods.rewrites.kinds import Rename
from codemods.rules.base import Claim, Rule
from codemods.source.text import Source
from codemods.syntax import words

_MESSAGE = "these axes do not lie next to each other in memory, so `view` cannot merge them"
_BY_PROOF = {
    Proof.CERTAIN: (Severity.ERROR, Effect.REPAIRS, _MESSAGE),
    Proof.INHERITED: (Severity.WARNING, Effect.REPAIRS, f"this keeps the layout of a transposed operand: {_MESSAGE}"),
    Proof.BY_STEPS: (Severity.WARNING, Effect.KEEPS, f"{_MESSAGE}, unless there is one step or one sequence"),
    Proof.BY_SIZE: (Severity.HINT, Effect.KEEPS, f"{_MESSAGE}, unless one has size 1"),
}


def _changes_strides(row: Operation) -> bool:
    return row.shape in ("transpose", "permute", "expand", "windows")


class ViewStride(Rule):
    """`view` never copies, so it cannot merge axes that a transposition, a slice or an expansion has pulled apart.
    `clone()` does not help, because it keeps the strides, and so do comparisons and arithmetic: that is why the usual
    top-k accuracy fails at `correct[:k].view(-1)`. `reshape` gives the same view where one exists, and else a copy.

    Withheld: It is unsafe when the result is written, since a write to a copy does not reach the original.
    """

    summary = "A view is asked for that the strides cannot give."
    triggers = when(
        flows(
            operations(_changes_strides) | {"batch_first=", words.SLICES},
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
            if (refusal := strides.refusal(op)) is None or op.result is None:
                continue
            severity, effect, message = _BY_PROOF[refusal.proof]
            written = any(view.writes for view in aliases.views_of(op.result))
            yield self.claim(
                severity,
                op.site.span,
                message,
                related=[(refusal.cause.site if refusal.cause else None, "the strides come from here")],
                fixes=[_reshape(op.site.source, op.site.node, effect, Guess.INTENT if written else None)],
                advice="Write to the original, then reshape it.",
            )

    def observed(self, fault: faults.ViewStride) -> Iterator[Claim]:
        fixes = [_reshape(fault.use.source, fault.use.node, Effect.REPAIRS, Guess.FACT)]
        yield self.claim(Severity.ERROR, fault.use.span, _MESSAGE, fixes=fixes, observed=True)


def _reshape(source: Source, call: ast.AST, effect: Effect, guess: Guess | None) -> Fix | None:
    match call:
        case ast.Call(ast.Attribute(_, "view" | "view_as" as name), _, []):
            rewrite = Rename(source.range_of(call), name.replace("view", "reshape"))
            return fix("use `reshape`", effect, source, rewrite, guess=guess)
    return None
