from __future__ import annotations

from collections.abc import Iterator

from codemods.analysis.facts.trace import Trace
from codemods.analysis.queries.indices import index_uses
from codemods.analysis.triggers import operations, when
from codemods.findings import Effect, Severity
from codemods.repairs.dtypes import casts
from codemods.repairs.plan import fix
from codemods.rules.base import Claim, Rule
from codemods.syntax import tree

_SCATTERS = ("scatter", "scatter_add", "scatter_reduce")


class UnprovenIndex(Rule):
    """Labels from a loader or a caller are often float, uint8 or int16, and `scatter` refuses all three. When nothing
    in view proves that the index is int64, a cast costs nothing: `.long()` on an int64 tensor returns that tensor.

    Withheld: There is no finding when the callers in view pass int64, or when the function tests the dtype itself.
    """

    summary = "A scatter index comes from a parameter or a loader, and may not be int64."
    triggers = when(operations(lambda row: row.name in _SCATTERS))
    before = """
        def one_hot(logits, labels):
            return torch.zeros_like(logits).scatter_(1, labels.view(-1, 1), 1.0)
    """
    after = before.replace("(-1, 1)", "(-1, 1).long()")

    def check(self, trace: Trace) -> Iterator[Claim]:
        for op in trace.named(*_SCATTERS):
            for operand in op.operands_for("index"):
                line = list(index_uses.carriers(operand.tensor))
                unproven = operand.tensor.dtype is None and line[-1].owner.role in ("argument", "loaded")
                if (
                    not unproven
                    or any(tensor.dtype_tested for tensor in line)
                    or not op.result
                    or not op.result.is_tensor
                ):
                    continue
                site = op.site
                yield self.claim(
                    Severity.HINT,
                    site.span,
                    f"nothing shows that {tree.quoted(site.source, operand.expression, 'the index')} is int64",
                    fixes=[fix(casts.CAST, Effect.KEEPS, site.source, casts.cast(trace, op, operand))],
                    assuming=trace if line[-1].owner.role == "argument" else None,
                )
