from __future__ import annotations

from collections.abc import Iterator

from codemods import faults
from codemods.analysis.facts.trace import Backward, Marker, Trace
from codemods.analysis.queries import detaches, paths
from codemods.analysis.queries.detaches import UnintendedDetach
from codemods.analysis.triggers import BACKWARD, when
from codemods.findings import Effect, Guess, Severity
from codemods.repairs import backward_flags
from codemods.repairs.plan import fix
from codemods.rules.base import Claim, Rule

_MESSAGE = "this gradient is differentiated again, but has no graph"
_TITLE = "give the gradient a graph"


class MissingCreateGraph(Rule):
    """`autograd.grad` returns constants unless it is given `create_graph=True`; `retain_graph=True` only keeps the old
    graph alive. A loss made of such gradients alone raises. A gradient penalty that is added to another loss, or the
    residual of a differential equation, runs and trains on less than was written. A gradient that weights a loss,
    perturbs an input or takes a first-order step is meant to be constant, and is left alone.

    Withheld: When the call passes arguments that cannot be seen.
    """

    summary = "A gradient without a graph is differentiated again."
    triggers = when(BACKWARD)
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
                doubt=paths.doubt(trace, event, accident.backward),
            )

    def observed(self, fault: faults.MissingCreateGraph) -> Iterator[Claim]:
        call = fault.grad
        silent = fault.silent
        proven = not silent or fault.is_accident
        rewrite = backward_flags.set_flag(call.source, call.node, "create_graph", "True")
        effect, guess = Effect.CORRECTS if silent else Effect.REPAIRS, Guess.FACT if proven else Guess.INTENT
        yield self.claim(
            Severity.ERROR if not silent else Severity.WARNING if proven else Severity.HINT,
            call.span,
            _MESSAGE,
            related=[(fault.backward, "this loss depends on it")],
            fixes=[fix(_TITLE, effect, call.source, rewrite, guess=guess, reading="create-graph")],
            advice="Pass `create_graph=True` unless it is meant to be a constant.",
            observed=True,
        )


def _accidents(trace: Trace) -> Iterator[tuple[Backward, UnintendedDetach]]:
    for event in trace.backwards:
        op = event.op
        if op is not None and op.detaches and op.recording and not all(root.graph is False for root in event.roots):
            accident = (
                detaches.crash(trace, op)
                or detaches.constant_term(trace, op)
                or detaches.term_of_equation(trace, event)
            )
            if accident is not None and detaches.could_learn(trace, event, accident):
                yield event, accident
    for read in trace.named(Marker.READ_GRAD):
        filled = [e for e in trace.backwards if e.time < read.time and not e.returns_gradients]
        if filled and read.graph is False and (accident := detaches.crash(trace, read)):
            yield filled[-1], accident
