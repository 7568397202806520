from __future__ import annotations

from collections.abc import Iterator

from codemods import faults
from codemods.analysis.facts.trace import Trace, Write
from codemods.analysis.facts.values import Tensor
from codemods.analysis.queries import aliases, graph, likely, other_uses, paths
from codemods.analysis.table.schema import Memory
from codemods.analysis.triggers import LEAVES, WRITING, flows, when
from codemods.findings import Severity
from codemods.repairs import in_place, leaves
from codemods.repairs.leaves import LEAF_ADVICE
from codemods.rules.base import Claim, Rule
from codemods.syntax import tree


class LeafWrite(Rule):
    """A leaf that wants a gradient cannot be written while autograd records. An update by hand, or an initialisation,
    belongs under `torch.no_grad()`. A leaf that only serves as a buffer for computed values is cloned instead, since
    `no_grad` would drop their graph. `p = p - rate * p.grad` is no fix, as it leaves the real parameter unchanged.
    In a `forward`, a function of a parameter that goes on into the loss is computed out of place. The `weight` and
    `bias` of a layer that is not known are taken for leaves, with a warning.

    Withheld: When a parameter is overwritten with values that have a graph. Only its author knows whether they should
    be differentiated.
    """

    summary = "A leaf is updated while gradients are being recorded."
    triggers = when(flows(LEAVES, into=WRITING)) + when(
        flows({"weight", "bias"}, into=WRITING, unless_through={"data", "detach", "grad", "clone"})
    )
    before = """
        weight = torch.zeros(3, requires_grad=True)
        (weight - 1).pow(2).sum().backward()
        weight -= 0.1 * weight.grad
    """
    after = before.replace("weight -=", "with torch.no_grad():\n            weight -=")

    def check(self, trace: Trace) -> Iterator[Claim]:
        for write in trace.writes:
            if write.op.site.frame.caller and other_uses.needs_recording(write):
                yield self.object_to(write.op.site.span, leaves.ALSO_RECORDED)
            if (weight := likely.leaf_of(write)) and graph.records_gradients(trace):
                yield self._of_unknown_layer(trace, write, weight)
            if not write.leaf or write.op.graph is not True or aliases.linked_by(write.target, Memory.EXPANDED):
                continue
            leaf = write.target.root
            same = all(
                one.link is Memory.SAME for one in write.target.lineage() if one.root is leaf and one is not leaf
            )
            if same or in_place.held_tensor(write) is leaf:
                yield self.claim(
                    leaves.severity(trace),
                    write.op.site.span,
                    f"{in_place.written(write)} is a leaf, and cannot be written while gradients are on",
                    related=[(leaf.node.site if leaf.node else None, "it asks for a gradient here")],
                    fixes=leaves.leaf_fixes(trace, write),
                    advice=LEAF_ADVICE,
                    assuming=trace,
                    doubt=paths.doubt(trace, write.op, leaf.node.guard if leaf.node else 0),
                )

    def _of_unknown_layer(self, trace: Trace, write: Write, weight: Tensor) -> Claim:
        read = next((mention.site for mention in weight.mentions), None)
        is_constant = not any(likely.has_graph(trace, operand) for operand in write.sources)
        return self.claim(
            Severity.WARNING,
            write.op.site.span,
            f"{in_place.written(write)} holds a layer's parameter, and cannot be written while gradients are on",
            related=[(read, "the parameter is taken here")],
            fixes=[leaves.initialisation(write, is_constant)],
            advice=LEAF_ADVICE,
            assuming=trace,
            doubt=paths.doubt(trace, write.op),
        )

    def observed(self, fault: faults.LeafWrite) -> Iterator[Claim]:
        name = tree.quoted(fault.write.source, in_place.target_of(fault.write))
        yield self.claim(
            Severity.ERROR,
            fault.write.span,
            f"{name} is a leaf, and cannot be written while gradients are on",
            related=[(fault.born, "it is made here")],
            fixes=leaves.observed_leaf_fixes(fault),
            advice=LEAF_ADVICE,
            observed=True,
        )
