from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods import faults
from codemods.analysis.facts.trace import Trace
from codemods.analysis.queries.graph_reuse import Cause, doubt_of, likely_reuses, reuses
from codemods.analysis.queries.kept_state import kept_graphs
from codemods.analysis.triggers import BACKWARD, WRITES, when
from codemods.findings import Severity
from codemods.repairs import cut_state
from codemods.repairs.plan import unproven
from codemods.rules.base import Claim, Rule
from codemods.syntax import tree, words

_ADVICE = "Detach it after the backward pass, or compute it again in each step."


class CarriedState(Rule):
    """A recurrent state, a running total, a queue or a moving average that is kept for the next step takes its graph
    along. The next backward pass then runs into the previous step, whose graph is freed and whose weights have been
    stepped. The fix detaches it at the boundary between steps, and not where it is computed, so that gradients still
    flow through time within a step. A list that is filled beside one that each step empties is emptied too.
    With no loop in view, state that a `forward` keeps and that nothing resets is a warning, and so is a running
    statistic whose graph grows with every step.

    Withheld: When the loop has no expression that reaches the state, and its reads also see values of their own step.
    It is unsafe when the value is a cache that is never recomputed, or the only route to some parameters, since
    detaching would stop them from learning. So it is with no loop in view, where one step may be several calls.
    """

    summary = "State carries its graph into the next training step."
    triggers = when(BACKWARD) + when({"is forward"}, {words.SETS_ATTRIBUTE, "register_buffer"} | WRITES)
    before = """
        cell, hidden = nn.RNNCell(2, 4), torch.zeros(1, 4)
        for x in torch.randn(9, 1, 2):
            hidden = cell(x, hidden)
            hidden.sum().backward()
    """
    after = before.replace(".backward()", ".backward()\n            hidden = hidden.detach()")

    def check(self, trace: Trace) -> Iterator[Claim]:
        for kept in kept_graphs(trace):
            harm = "carries its graph into the next step" if kept.raises else "keeps the graph of every step alive"
            yield self.claim(
                Severity.WARNING,
                kept.site.span,
                f"`self.{kept.name}` {harm}",
                related=[(kept.use.site if kept.use else None, "the next call of `forward` uses it here")],
                fixes=[cut_state.where_kept(kept)],
                advice="Detach it where it is stored, unless several calls are meant to share one backward pass.",
                assuming=trace,
                doubt=kept.doubt,
            )
        for reuse in (*trace.derived(reuses), *trace.derived(likely_reuses)):
            for edge in reuse.edges if reuse.cause is Cause.CARRIED_STATE else ():
                assert edge.operand.node is not None
                holder, fixes = cut_state.between_steps(trace, reuse, edge)
                site = holder.mention.site if holder else edge.operand.node.site
                name = f"`{holder.expression}`" if holder else "this value"
                if holder and getattr(holder.mention.container, "is_wrapped", False):
                    name = tree.quoted(site.source, site.node, "this value")
                yield self.claim(
                    Severity.ERROR if reuse.raises and reuse.proven else Severity.WARNING,
                    site.span,
                    f"{name} carries its graph into the next step",
                    related=[(reuse.second.site, "the next pass of this runs into the old graph")],
                    fixes=fixes if reuse.proven else map(unproven, fixes),
                    advice=_ADVICE,
                    doubt=doubt_of(trace, reuse, edge),
                )

    def observed(self, fault: faults.CarriedState) -> Iterator[Claim]:
        made, use = fault.made, fault.use
        statement = made.statement
        target = statement.targets[0] if isinstance(statement, ast.Assign) else getattr(statement, "target", made.node)
        yield self.claim(
            Severity.ERROR,
            made.source.span_of(target),
            f"{tree.quoted(made.source, target, 'this value')} carries its graph into the next step",
            related=[(use, "the next step uses it here"), (fault.backward, "and backpropagates here")],
            fixes=cut_state.fixes_to_try(fault, tree.dotted(target)),
            advice=_ADVICE,
            observed=True,
        )
