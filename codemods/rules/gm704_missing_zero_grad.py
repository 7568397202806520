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


class MissingZeroGrad(Rule):
    """`backward()` adds to `.grad`, and a step leaves it as it is. Without `zero_grad()` each step uses the sum of all
    gradients so far. This also happens when only one of two branches clears them, as when mixed precision was added
    later. A loop that accumulates and then clears, in whatever way, is left alone.

    Withheld: It is always unsafe, since a learning rate may have been tuned to the sum.
    """

    summary = "Gradients are not cleared between one step and the next."
    triggers = when(BACKWARD)
    before = """
        w = torch.randn(3, requires_grad=True)
        optimizer = torch.optim.SGD([w], lr=0.1)
        for _ in range(10):
            w.pow(2).sum().backward()
            optimizer.step()
    """
    after = before.replace("w.pow", "optimizer.zero_grad()\n            w.pow")

    def check(self, trace: Trace) -> Iterator[Claim]:
        for found in order.uncleared(trace):
            yield self._claim(place_of(found.backward), place_of(found.step), observed=False)

    def observed(self, fault: faults.UnclearedGradient) -> Iterator[Claim]:
        yield self._claim(fault.backward, fault.step, observed=True)

    def _claim(self, backward: NodeAt, step: NodeAt, *, observed: bool) -> Claim:
        return self.claim(
            Severity.WARNING,
            step.span,
            "this step uses the gradients of all earlier steps too, since nothing clears them",
            related=[(backward, "this adds to them")],
            fixes=[reorder.clear(backward, step)],
            advice="Call `zero_grad()` once for each step.",
            observed=observed,
        )
