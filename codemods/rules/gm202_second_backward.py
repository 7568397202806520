from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods.analysis.facts.trace import Backward, Op, Trace
from codemods.analysis.queries import graph
from codemods.analysis.queries.graph import Walk
from codemods.analysis.queries.graph_reuse import Cause, Reuse, reuses
from codemods.findings import Effect, Fix, Guess, Severity
from codemods.repairs import backward_flags
from codemods.rewrites import builders
from codemods.rules.base import Claim, Rule, fix
from codemods.rules.seen import Seen

_MESSAGE = "this frees a graph that a later backward pass needs"
_RETAIN = "keep the graph"


class SecondBackward(Rule):
    """Backward frees what the graph saved, so a second pass through any shared part raises. Two losses on one trunk
    need `retain_graph=True` on the earlier pass. When the earlier loss is not meant to train the shared part, as with
    a discriminator's loss and the generator, its input is detached instead, so that no gradient leaks.

    Withheld: It is unsafe when the shared part is stepped between the two passes, and both are meant to train it.
    """

    code = "GM202"
    name = "second-backward"
    summary = "Two backward passes run through one graph."
    observes = ("second-backward",)
    before = """
        shared = torch.tanh(torch.randn(3, requires_grad=True))
        shared.sum().backward()
        shared.pow(2).sum().backward()
    """
    after = before.replace("shared.sum().backward()", "shared.sum().backward(retain_graph=True)")

    def check(self, trace: Trace) -> Iterator[Claim]:
        for reuse in trace.derived(reuses):
            first = reuse.first
            if reuse.cause is not Cause.SECOND_BACKWARD or first is None:
                continue
            site = first.site
            rewrite = backward_flags.set_flag(site.source, site.node, "retain_graph", "True")
            stale = any(clash.change for clash in reuse.clashes)
            retain = fix(_RETAIN, Effect.REPAIRS, site.source, rewrite, guess=Guess.INTENT if stale else None)
            yield self.claim(
                Severity.ERROR,
                site.span,
                _MESSAGE,
                related=[(reuse.second.site, "the later pass"), (reuse.clashes[0].op.site, "both run through this")],
                fixes=[_detach(trace, reuse, first), retain],
                advice="The weights have been stepped since, so compute the forward pass again.",
            )

    def observed(self, seen: Seen) -> Iterator[Claim]:
        if (first := seen.at("first")) is not None:
            rewrite = backward_flags.set_flag(first.source, first.node, "retain_graph", "True")
            yield self.claim(
                Severity.ERROR,
                first.span,
                _MESSAGE,
                related=[(seen.at("second"), "the later pass")],
                fixes=[fix(_RETAIN, Effect.REPAIRS, first.source, rewrite, guess=Guess.FACT)],
                observed=True,
            )


def _detach(trace: Trace, reuse: Reuse, first: Backward) -> Fix | None:
    """Of two losses with an optimizer each, the one whose optimizer owns nothing of the shared part stays out of it."""
    runs = trace.derived(graph.passes)
    early, late = runs[first], runs[reuse.second]
    shared = {op for op in early.reached if op in late.reached and op.name != "leaf" and not graph.is_view(op)}
    shared = graph.downstream(shared, lambda op, _: op in early.reached and op in late.reached)
    below = graph.walk([operand for op in shared for operand in op.operands]).leaves
    stepped = set().union(*(c.leaves for c in graph.changes_between(trace, first.time, reuse.second)))
    after = [c for c in trace.derived(graph.changes) if c.event.time > reuse.second.time and c.leaves & late.leaves]
    cleared = any(
        first.time < clearing.time < reuse.second.time and below <= set(clearing.optimizer.leaves)
        for clearing in trace.clearings
    )
    if first.returns_gradients or not stepped:
        return None
    if below <= stepped and after and not below & after[0].leaves:
        return _keep_out(late, early, shared)
    adversarial = bool(stepped & late.leaves)
    return _keep_out(early, late, shared) if not below & stepped and (cleared or adversarial) else None


def _keep_out(own: Walk, other: Walk, shared: set[Op]) -> Fix | None:
    edges = [(op, operand) for op, operand in own.edges if operand.node in shared and op not in shared]
    places = set()
    for op, operand in edges:
        if op is None or operand.node is None:
            return None
        # The outermost read that leads only to this use: an inner one would serve the later pass too.
        frame = operand.node.site.common_frame(op.site)
        reads = [
            m.site
            for m in operand.tensor.mentions
            if m.direct and not m.stored and operand.node.time < m.time < op.time and isinstance(m.site.node, ast.expr)
        ]
        leading = [s for s in reads if (at := op.site.within(s.frame)) and at.statement is s.statement]
        outer = [site for site in leading if site.frame is frame] or leading[:1]
        if not outer or any(o.site.within(outer[-1].frame) == op.site.within(outer[-1].frame) for o in other.reached):
            return None
        places.add(outer[-1])
    sources = {site.source for site in places}
    if len(sources) != 1:
        return None
    rewrites = sorted({builders.method(site.source, site.node, "detach") for site in places}, key=lambda r: r.at)
    return fix("keep this loss out of the shared graph", Effect.REPAIRS, sources.pop(), *rewrites, reading="cut")
