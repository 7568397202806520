from __future__ import annotations

from collections.abc import Iterator

from codemods import faults
from codemods.analysis.facts.trace import Trace
from codemods.analysis.queries.training import order
from codemods.analysis.queries.training.places import place_of
from codemods.analysis.triggers import BACKWARD, when
from codemods.findings import Severity
from codemods.repairs.training import order as reorder
from codemods.rules.base import Claim, Rule
from codemods.syntax.places import NodeAt


class WipedGradient(Rule):
    """`zero_grad()` between `backward()` and `step()` leaves the step nothing to do. In a loop that accumulates
    several batches for one step, `zero_grad()` before each batch leaves only the last of them, and the others are
    computed for nothing.

    Withheld: It is always unsafe, since it changes the size of every step. There is none when the clearing and the
    step are in different functions.
    """

    summary = "Gradients are cleared before a step has used them."
    triggers = when(BACKWARD)
    before = """
        w = torch.randn(3, requires_grad=True)
        optimizer = torch.optim.SGD([w], lr=0.1)
        for i in range(12):
            optimizer.zero_grad()
            (w * torch.randn(3)).sum().backward()
            if i % 4 == 3:
                optimizer.step()
    """
    after = before.replace("    optimizer.zero_grad()\n        ", "").replace(
        "step()", "step()\n                optimizer.zero_grad()"
    )

    def check(self, trace: Trace) -> Iterator[Claim]:
        for found in order.wiped(trace):
            yield self._claim(*map(place_of, found), observed=False)

    def observed(self, fault: faults.WipedGradient) -> Iterator[Claim]:
        yield self._claim(fault.clearing, fault.backward, fault.step, observed=True)

    def _claim(self, clearing: NodeAt, backward: NodeAt, step: NodeAt, *, observed: bool) -> Claim:
        return self.claim(
            Severity.WARNING,
            clearing.span,
            "this clears gradients that no step has used yet",
            related=[(backward, "they come from here"), (step, "this step is meant to use them")],
            fixes=[reorder.clear_later(clearing, backward, step)],
            advice="Clear them right after the step.",
            observed=observed,
        )
