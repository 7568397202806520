from __future__ import annotations

from collections.abc import Iterator

from codemods.analysis.facts.trace import Trace
from codemods.analysis.queries import paths
from codemods.analysis.queries.result_types import may_widen, refused_dtype
from codemods.analysis.table.operations import OPERATIONS
from codemods.analysis.triggers import flows, operations, when
from codemods.findings import Severity
from codemods.repairs.dtypes import result_types
from codemods.rules.base import Claim, Rule
from codemods.syntax import tree, words

_WHOLE = operations(lambda row: row.dtype in ("int64", "bool", "literal") or row.outputs == "pair").union(
    "tensor long int64 int32 short byte uint8 bool LongTensor IntTensor ByteTensor BoolTensor".split()
)
_WIDENING = [words.UPDATES, *(f"{name}_" for name, row in OPERATIONS.items() if may_widen(row))]


class InPlaceDtype(Rule):
    """An in-place operation cannot change the dtype of its target, and torch refuses to round a float result into an
    integer tensor, or to put an integer one into a mask. Old releases did both, so `/=` on positions, `clamp_` with a
    float bound, and `+= 1` on a comparison once ran. A bound is cast, `1` becomes `True`, and a quotient that serves
    as an index is rounded toward zero.

    Withheld: Otherwise the fix is unsafe, since either the target's dtype or the result's may be the one that is
    meant. There is none when something else shares the target's memory.
    """

    summary = "The result of an in-place operation cannot be cast to its target's dtype."
    triggers = when(flows(_WHOLE, into=_WIDENING))
    before = """
        size = torch.ones(2) * 8
        cells = (torch.rand(5) * 9).long().clamp_(0, size[0] - 1)
    """
    after = before.replace("size[0] - 1)", "(size[0] - 1).long())")

    def check(self, trace: Trace) -> Iterator[Claim]:
        for write in trace.writes:
            if result := refused_dtype(write):
                target, made = write.target, write.target.owner.origin
                name = tree.quoted(write.op.site.source, write.expression, "the target")
                kind = "float" if "float" in result else "integer"
                yield self.claim(
                    Severity.ERROR,
                    write.op.site.span,
                    f"{name} is {target.dtype}, and cannot hold this {kind} result",
                    related=[(made.site if made else None, f"it is {target.dtype} from here")],
                    fixes=result_types.mend(trace, write),
                    advice="Compute it out of place, or cast the operand to the target's dtype.",
                    doubt=paths.doubt(trace, write.op, *(operand.guard for operand in write.op.operands)),
                )
