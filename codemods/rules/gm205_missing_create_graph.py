from __future__ import annotations

from collections.abc import Iterator

from codemods.analysis.facts.trace import Backward, Op, Trace
from codemods.analysis.queries import detaches, graph
from codemods.analysis.queries.detaches import Accident
from codemods.findings import Effect, Guess, Severity
from codemods.repairs import backward_flags
from codemods.rules.base import Claim, Rule, fix
from codemods.rules.seen import Seen

_MESSAGE = "this gradient is differentiated again, but has no graph"
_TITLE = "give the gradient a graph"


class MissingCreateGraph(Rule):
    """`autograd.grad` returns constants unless it is given `create_graph=True`; `retain_graph=True` only keeps the old
    graph alive. A loss made of such gradients alone raises. A gradient penalty that is added to another loss, or the
    residual of a differential equation, runs and trains on less than was written. A gradient that weights a loss,
    perturbs an input or takes a first-order step is meant to be constant, and is left alone.

    Withheld: When the call passes arguments that cannot be seen.
    """

    code = "GM205"
    name = "missing-create-graph"
    summary = "A gradient without a graph is differentiated again."
    observes = ("missing-create-graph",)
    before = """
        x = torch.randn(3, requires_grad=True)
        (slope,) = torch.autograd.grad(x.pow(3).sum(), x)
        slope.norm().backward()
    """
    after = before.replace(", x)", ", x, create_graph=True)")

    def check(self, trace: Trace) -> Iterator[Claim]:
        for event, accident in _accidents(trace):
            site = event.site
            rewrite = backward_flags.set_flag(site.source, site.node, "create_graph", "True")
            effect = Effect.REPAIRS if accident.raises else Effect.CORRECTS
            yield self.claim(
                Severity.ERROR if accident.raises else Severity.WARNING,
                site.span,
                _MESSAGE,
                related=[(accident.backward.site, accident.reason)],
                fixes=[fix(_TITLE, effect, site.source, rewrite, reading="create-graph")],
            )

    def observed(self, seen: Seen) -> Iterator[Claim]:
        call = seen.at("grad")
        if call is None:
            return
        silent = bool(seen.details.get("silent"))
        proven = not silent or seen.is_accident
        rewrite = backward_flags.set_flag(call.source, call.node, "create_graph", "True")
        effect, guess = Effect.CORRECTS if silent else Effect.REPAIRS, Guess.FACT if proven else Guess.INTENT
        yield self.claim(
            Severity.ERROR if not silent else Severity.WARNING if proven else Severity.HINT,
            call.span,
            _MESSAGE,
            related=[(seen.at("backward"), "this loss depends on it")],
            fixes=[fix(_TITLE, effect, call.source, rewrite, guess=guess, reading="create-graph")],
            advice="Pass `create_graph=True` unless it is meant to be a constant.",
            observed=True,
        )


def _accidents(trace: Trace) -> Iterator[tuple[Backward, Accident]]:
    for event in trace.backwards:
        op = event.op
        if op is not None and op.severs and op.recording and not all(root.graph is False for root in event.roots):
            accident = detaches.crash(trace, op) or detaches.constant_term(trace, op) or _residual(trace, event, op)
            if accident is not None and _could_learn(trace, event, accident):
                yield event, accident
    for read in trace.named("read grad"):
        filled = [e for e in trace.backwards if e.time < read.time and not e.returns_gradients]
        if filled and read.graph is False and (accident := detaches.crash(trace, read)):
            yield filled[-1], accident


def _could_learn(trace: Trace, event: Backward, accident: Accident) -> bool:
    """A gradient that is only a fixed target has leaves that nothing trains, or was taken outside the loop."""
    later = accident.backward
    reached = trace.derived(graph.intended_passes)[later].reached
    if not event.passes and any(other.op in reached and other.passes for other in trace.backwards):
        return False
    trained = trace.derived(graph.trained)
    known = trained and graph.knows_all_training(trace) and not later.returns_gradients
    whole = graph.walk(event.roots, event.guard, graph.perhaps_recorded)
    return not known or whole.meets_unknown or bool(whole.leaves & trained)


def _residual(trace: Trace, event: Backward, op: Op) -> Accident | None:
    """A derivative by the data, put in one equation with the very network that it was taken of."""
    trained = trace.derived(graph.trained)
    weights = graph.walk(event.roots, event.guard).leaves & trained
    if not weights or any(o.tensor.root in trained or not o.tensor.root.leaf for o in event.inputs or ()):
        return None
    for later in detaches.passes_through(trace, op):
        run = trace.derived(graph.intended_passes)[later]
        after = (graph.downstream([op], graph.differentiable) & run.reached.keys()) - {op}
        if later.returns_gradients or any(
            o.tensor.root in trained for user in after for o in user.operands if user.layer
        ):
            continue
        if any(user.name in ("sign", "abs", "norm") and user.graph is False for user in after):
            continue  # a direction or a magnitude, as in an attack or a weighting
        joints = [
            (user, other)
            for user in after
            if user.graph is True and any((o.node in after or o.node is op) and o.graph is False for o in user.operands)
            for other in user.operands
            if other.graph
        ]
        if (
            joints
            and all(user.name in ("add", "sub", "mul") and graph.walk([o]).leaves & weights for user, o in joints)
            and any(user.name in ("add", "sub") for user in after if user.graph)
            and all(
                user.name != "mul" or (o.tensor.rank != 0 and user.result is not None and _is_added(user))
                for user, o in joints
            )
        ):
            return Accident(later, False, "this loss sets it against the network that it is a derivative of")
    return None


def _is_added(op: Op) -> bool:
    return any(user.name in ("add", "sub") for user in op.consumers)
