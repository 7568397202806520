from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods import faults
from codemods.analysis.facts.program import Frame
from codemods.analysis.facts.trace import Marker, Trace
from codemods.analysis.queries import hoisting
from codemods.analysis.queries.graph_reuse import BoundaryEdge, Cause, Reuse, doubt_of, reuses, suspected_reuses
from codemods.analysis.triggers import BACKWARD, DERIVED, flows, when
from codemods.findings import Fix, Severity
from codemods.repairs import detach, hoist
from codemods.rules.base import Claim, Rule
from codemods.syntax import tree, words

_ADVICE = "Compute it again for each backward pass, or detach it if it should not learn."


class SharedForward(Rule):
    """A backward pass frees the graph that it runs through, so a value computed once before a loop makes the second
    pass raise. If its operations saved nothing, the loop runs and silently trains on a stale copy.
    `retain_graph=True` is no fix for a loop that steps, for the same reason. The differentiable part moves into the
    innermost loop that runs backward, while leaves, random draws and loading stay. A value derived in `__init__`
    becomes a property. It becomes a constant instead when no optimizer owns its leaves, or when it is plainly a fixed
    target, such as PPO's old policy. A loop that never steps may keep the graph instead, which gives the same numbers.

    Withheld: When the loop lies in another function than the computation, when the loop also assigns the value, or
    when one call both creates parameters or data and uses them. In a function with no caller in view, it is unsafe
    unless the value is the only possible source of the loss's graph.
    """

    summary = "A forward pass is computed once and backpropagated repeatedly, or has gone stale."
    triggers = when(BACKWARD) + when(
        {"is forward"}, {DERIVED} | flows({"Parameter", "weight", "bias"}, into=[words.KEEPS])
    )
    before = """
        base = torch.rand(4, requires_grad=True)
        energy = base * base
        for _ in range(5):
            (energy * energy).sum().backward()
    """
    after = """
        base = torch.rand(4, requires_grad=True)
        for _ in range(5):
            energy = base * base
            (energy * energy).sum().backward()
    """

    def check(self, trace: Trace) -> Iterator[Claim]:
        for reuse in trace.derived(reuses):
            if reuse.cause is not Cause.SHARED_FORWARD:
                continue
            edges = [c for c in reuse.edges if not any(op.name == Marker.OPTIMISE for op in c.operand.tensor.users)]
            moved: dict[Frame | None, list[BoundaryEdge]] = {}
            for edge in edges:
                if hoisting.is_constant(trace, reuse, edge):
                    yield self._claim(trace, reuse, edge, [detach.make_constant(trace, reuse, edge)])
                else:
                    moved.setdefault(hoisting.home_of(reuse, edge), []).append(edge)
            for frame, group in moved.items():
                yield from self._recompute(trace, reuse, frame, group)
        for reuse in suspected_reuses(trace):
            frame = hoisting.home_of(reuse, reuse.edges[0])
            yield from self._recompute(trace, reuse, frame, list(reuse.edges))
        yield from self._derived_in_constructor(trace)

    def _claim(
        self, trace: Trace, reuse: Reuse, edge: BoundaryEdge, fixes: list[Fix | None], obstacle: str = ""
    ) -> Claim:
        assert reuse.loop is not None
        site = hoisting.place_of(edge, reuse.loop.start)
        name = tree.quoted(site.source, site.node, "this value")
        harm = "the first backward pass frees its graph" if reuse.raises else "the loop trains on a stale copy of it"
        if reuse.raises and not any(old.freed for old in reuse.stale_nodes):
            harm = "each step changes the weights that its graph saved"
        return self.claim(
            Severity.HINT if not reuse.proven else Severity.ERROR if reuse.raises else Severity.WARNING,
            site.span,
            f"{name} is computed once, but {harm}" + ("" if reuse.proven else ", if it has one"),
            related=[(reuse.second.site, "this backpropagates through it in every pass")],
            fixes=fixes,
            advice=obstacle + _ADVICE,
            assuming=trace if reuse.assumed else None,
            doubt=doubt_of(trace, reuse, edge),
        )

    def _recompute(self, trace: Trace, reuse: Reuse, frame: Frame | None, group: list[BoundaryEdge]) -> Iterator[Claim]:
        in_method = frame is not None and reuse.second.site.within(frame) is None
        for edges in ([one] for one in group) if in_method else [group]:
            yield self._claim(trace, reuse, edges[0], *hoist.recompute(trace, reuse, frame, edges, in_method))

    def _derived_in_constructor(self, trace: Trace) -> Iterator[Claim]:
        for derived in hoisting.derived_in_constructor(trace):
            site = derived.stored.site
            move, obstacle = hoist.derive_on_use(trace, derived)
            yield self.claim(
                Severity.WARNING,
                site.span,
                f"{tree.quoted(site.source, site.node)} is computed once from a parameter, and goes stale",
                related=[(derived.use.site if derived.use else None, "`forward` uses it here")],
                fixes=[move],
                advice=obstacle + _ADVICE,
                assuming=trace,
            )

    def observed(self, fault: faults.StaleForward) -> Iterator[Claim]:
        pair = fault.made.beside(fault.backward) or fault.made.beside(fault.use)
        made = pair[0] if pair else fault.made
        target = made.statement.targets[0] if isinstance(made.statement, ast.Assign) else made.node
        yield self.claim(
            Severity.WARNING if fault.silent else Severity.ERROR,
            made.source.span_of(target),
            f"{tree.quoted(made.source, target, 'this value')} is computed once, but backpropagated in every pass",
            related=[(fault.backward, "this backpropagates through it"), (fault.use, "it is used here")],
            fixes=hoist.fixes_to_try(fault, pair),
            advice=_ADVICE,
            observed=True,
        )
