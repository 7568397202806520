from __future__ import annotations

from collections.abc import Iterator

from codemods import faults
from codemods.analysis.facts.guards import possible
from codemods.analysis.facts.trace import Replacement, Trace
from codemods.analysis.facts.values import Mapping, Sequence
from codemods.analysis.queries.training import order
from codemods.analysis.queries.training.places import place_of
from codemods.analysis.triggers import BACKWARD, when
from codemods.findings import Severity
from codemods.repairs.training import parameters
from codemods.rules.base import Claim, Rule
from codemods.syntax.places import NodeAt


class StaleOptimizer(Rule):
    """An optimizer keeps the parameters that the model had when it was built. A layer that is put in afterwards, such
    as a new head on a pretrained network, gets gradients and is never stepped. The loss still falls, since the other
    layers adapt to it.

    Withheld: It is always unsafe, since a random head can be meant to stay as it is. There is none when the optimizer
    has already stepped, or is given a list that was made earlier.
    """

    summary = "A layer is put into a model after its optimizer was built."
    triggers = when(BACKWARD)
    before = """
        net = nn.Sequential(nn.Linear(4, 4))
        optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
        net.head = nn.Linear(4, 2)
        net(torch.randn(4)).sum().backward()
        optimizer.step()
    """
    after = """
        net = nn.Sequential(nn.Linear(4, 4))
        net.head = nn.Linear(4, 2)
        optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
        net(torch.randn(4)).sum().backward()
        optimizer.step()
    """

    def check(self, trace: Trace) -> Iterator[Claim]:
        for change in trace.replacements:
            optimizer, made = change.optimizer, change.optimizer.site
            steps = [s for s in trace.steps if s.optimizer is optimizer and possible(s.guard | change.guard)]
            others = [other for other in trace.optimizers if other is not optimizer]
            learning = {leaf for leaf in change.added if leaf.graph is not False}
            if made is None or optimizer.expression is None or not any(step.time > change.time for step in steps):
                continue
            if not learning or any(not other.complete or other.leaves == optimizer.leaves for other in others):
                continue
            next_step = next(step for step in steps if step.time > change.time)
            if order.is_out_of_sight(trace, change.time, next_step.time, change.guard) or _are_listed(change):
                continue
            if all(learning.isdisjoint(other.leaves) for other in trace.optimizers):
                built = NodeAt(made.source, made.node, tuple(NodeAt(s.source, s.node) for s in made.stack())[1:])
                yield self._claim(place_of(change), built, can_move=steps[0].time > change.time, observed=False)

    def observed(self, fault: faults.StaleOptimizer) -> Iterator[Claim]:
        yield self._claim(fault.replacement, fault.optimizer, can_move=not fault.stepped, observed=True)

    def _claim(self, change: NodeAt, optimizer: NodeAt | None, *, can_move: bool, observed: bool) -> Claim:
        return self.claim(
            Severity.WARNING,
            change.span,
            "this layer is put in after the optimizer was built, and is never stepped",
            related=[(optimizer, "this took the parameters that the model had then")],
            fixes=[parameters.build_optimizer_later(optimizer, change)] if optimizer and can_move else [],
            advice="Build the optimizer afterwards, or give it the new parameters with `add_param_group`.",
            observed=observed,
        )


def _are_listed(change: Replacement) -> bool:
    """Whether the new parameters are put into a dict or a list afterwards, which may be one of `param_groups`."""
    mentions = (mention for leaf in change.added for mention in leaf.mentions if mention.time > change.time)
    return any(isinstance(mention.container, Mapping | Sequence) for mention in mentions)
