from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods import faults
from codemods.analysis.facts.trace import Trace
from codemods.analysis.queries.training import totals
from codemods.analysis.triggers import BACKWARD, when
from codemods.findings import Effect, Guess, Severity
from codemods.repairs.plan import by_method
from codemods.rules.base import Claim, Rule

_MESSAGE = "this keeps the graph of every pass of the loop"
_TITLE = "keep only the value"
_ADVICE = "Add `.detach()` or `.item()`, unless it is backpropagated later."


class KeptGraph(Rule):
    """A running total or a list of losses that is only reported still holds the graph of each loss. After a backward
    pass that is the nodes alone, and memory grows slowly. Without one, as in an evaluation that lacks `no_grad`, it is
    every activation too. A total that is backpropagated is left alone.

    Withheld: It is unsafe for a value whose graph no backward pass has freed, since code that was not seen may still
    differentiate it.
    """

    summary = "A total or a list keeps the graph of every step."
    triggers = when(BACKWARD)
    before = """
        w, total = torch.randn(3, requires_grad=True), 0
        for _ in range(1000):
            loss = w.pow(2).sum()
            loss.backward()
            total += loss
    """
    after = before.replace("+= loss", "+= loss.detach()")

    def check(self, trace: Trace) -> Iterator[Claim]:
        for site, term, backward, is_spent in (*totals.growing_totals(trace), *totals.growing_lists(trace)):
            guess = None if is_spent else Guess.INTENT
            yield self.claim(
                Severity.WARNING,
                site.span,
                _MESSAGE,
                related=[(backward.site, "this is its only backward pass")] if backward else [],
                fixes=[by_method(_TITLE, Effect.KEEPS, site.source, term, "detach", guess=guess)],
                advice=_ADVICE,
            )

    def observed(self, fault: faults.KeptGraph) -> Iterator[Claim]:
        total = fault.total
        term = total.node.value if isinstance(total.node, ast.AugAssign) else getattr(total.node, "right", None)
        fixes = [by_method(_TITLE, Effect.KEEPS, total.source, term, "detach", guess=Guess.INTENT)]
        yield self.claim(Severity.WARNING, total.span, _MESSAGE, fixes=fixes, advice=_ADVICE, observed=True)
