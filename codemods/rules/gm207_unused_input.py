from __future__ import annotations

from collections.abc import Iterator

from codemods import faults
from codemods.analysis.facts.trace import Backward, Marker, Operand, Trace
from codemods.analysis.queries import graph
from codemods.analysis.table.schema import Memory
from codemods.analysis.triggers import BACKWARD, when
from codemods.findings import Severity
from codemods.rules.base import Claim, Rule
from codemods.syntax import tree

_ADVICE = "Differentiate by the very tensor that the output was computed from, and slice the gradient afterwards."


class UnusedInput(Rule):
    """`autograd.grad` raises when the output was not computed from an input. The usual cause is a slice, a copy or a
    conversion of the real input that is made after the forward pass, and so is a new tensor.

    Withheld: Always. The error suggests `allow_unused=True`, but that only returns `None` for the gradient.
    """

    summary = "A gradient is asked for an input that the output does not depend on."
    triggers = when(BACKWARD)
    before = """
        points = torch.randn(4, 2, requires_grad=True)
        height = points.pow(2).sum()
        torch.autograd.grad(height, points[:, 0])
    """

    def check(self, trace: Trace) -> Iterator[Claim]:
        for event in trace.backwards:
            has_graph = bool(event.roots) and all(root.graph is not False for root in event.roots)
            if not event.returns_gradients or event.allows_unused or not has_graph:
                continue
            for operand in event.inputs or ():
                if operand.node is not None and operand.tensor.is_tensor and _is_unused(trace, event, operand):
                    name = tree.quoted(event.site.source, operand.expression, "one of the inputs")
                    yield self.claim(
                        Severity.ERROR,
                        event.site.span,
                        f"the output does not depend on {name}",
                        related=[(operand.node.site, "this tensor is not in the output's graph")],
                        advice=_ADVICE,
                    )
                    break

    def observed(self, fault: faults.UnusedInput) -> Iterator[Claim]:
        message = "the output does not depend on one of the inputs"
        yield self.claim(Severity.ERROR, fault.grad.span, message, advice=_ADVICE, observed=True)


def _is_unused(trace: Trace, event: Backward, operand: Operand) -> bool:
    node = operand.node
    assert node is not None
    if operand.graph is False or not node.is_modelled or operand.tensor.may_alias is not None or operand.guard:
        return False
    if operand.tensor.holder is not None:  # it stands in for the parameters of an unknown module
        return False
    if (
        node.name not in (Marker.LEAF, "contiguous")
        and node.row
        and all(r.node and r.node.time < node.time for r in event.roots)
    ):
        return not graph.is_view(node) or node.row.memory is not Memory.CONVERTED
    run = trace.derived(graph.possible_walks)[event]
    intended = trace.derived(graph.intended_walks)[event]
    return trace.complete and not run.meets_unknown and node not in run.reached and node not in intended.reached
