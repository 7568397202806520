from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods.analysis.facts.guards import possible
from codemods.analysis.facts.trace import Backward, Marker, Trace
from codemods.analysis.queries import detaches, graph
from codemods.analysis.triggers import when
from codemods.findings import Effect, Severity
from codemods.repairs import backward_flags
from codemods.repairs.plan import fix
from codemods.rules.base import Claim, Rule
from codemods.source.text import Source
from codemods.syntax import tree
from codemods.syntax.scopes import last_name


class NeedlessRetainGraph(Rule):
    """`retain_graph=True` keeps every saved tensor alive for as long as the loss is, which in a training loop is
    through the next forward pass. It is often left over from silencing an error, and it hides the next one.

    Withheld: There is no finding unless the whole graph and every backward pass of the program are in view.
    """

    summary = "A graph is retained and never used again."
    triggers = when({"retain_graph="})
    before = """
        weight = torch.ones(3, requires_grad=True)
        for x in torch.randn(4, 3):
            (weight * x).sum().backward(retain_graph=True)
    """
    after = before.replace("retain_graph=True", "")

    def check(self, trace: Trace) -> Iterator[Claim]:
        for event in trace.backwards:
            given = event.arguments.get("retain_graph")
            if given is None or not isinstance(given.expression, ast.Constant) or given.expression.value is not True:
                continue
            site = event.site
            if trace.entry is not None:
                continue
            wanted_again = event.op is not None and bool(detaches.passes_through(trace, event.op))
            if (
                event.creates_graph is not False
                or wanted_again
                or not trace.derived(_sees_every_pass)
                or _may_be_needed(trace, event)
            ):
                yield self.withdraw(site.span)
                continue
            rewrite = backward_flags.set_flag(site.source, site.node, "retain_graph", None)
            yield self.claim(
                Severity.WARNING,
                site.span,
                "this keeps a graph that is never used again",
                fixes=[fix("let the graph be freed", Effect.KEEPS, site.source, rewrite, structural=True)],
            )


def _sees_every_pass(trace: Trace) -> bool:
    """No limit was hit, no library holds the program's objects, and no backward call went unvisited."""
    if not trace.complete or trace.speculative or trace.source.is_notebook or trace.handed_over:
        return False
    for source in {trace.source, *(op.site.source for op in trace.ops)}:
        called = {call.func for call in trace.visited if isinstance(call, ast.Call)}
        uncalled = (node for node in ast.walk(source.tree) if node not in called)
        if any(_names_a_pass(source, node) for node in uncalled):
            return False
    return True


def _names_a_pass(source: Source, node: ast.AST) -> bool:
    name = last_name(source, node)
    return name == "backward" or (name == "grad" and getattr(tree.parent_of(source, node), "func", None) is node)


def _may_be_needed(trace: Trace, event: Backward) -> bool:
    runs = trace.derived(graph.possible_walks)
    own = {op for op in runs[event].reached if op.name != Marker.LEAF}
    if runs[event].meets_unknown or any(op.graph is None for op in own):
        return True
    loop = event.iterations[-1][0] if event.iterations else None
    if loop is not None and any(graph.pass_of(op, loop) is None and not graph.is_view(op) for op in own):
        return True
    attached = graph.downstream(own, graph.perhaps_recorded)
    if any(op.name == "call" and op.stateful for op in attached):
        return True
    later = (run for other, run in runs.items() if other.time > event.time and possible(other.guard | event.guard))
    return any(run.meets_unknown or own & run.reached.keys() for run in later)
