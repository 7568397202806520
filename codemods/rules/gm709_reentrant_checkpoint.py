from __future__ import annotations

from collections.abc import Iterator

from codemods import faults
from codemods.analysis.facts.trace import Marker, Trace
from codemods.analysis.facts.values import tensors_in
from codemods.analysis.queries.training.places import place_of
from codemods.analysis.triggers import BACKWARD, when
from codemods.findings import Severity
from codemods.repairs.training import cuts
from codemods.rules.base import Claim, Rule
from codemods.syntax.places import NodeAt


class ReentrantCheckpoint(Rule):
    """The reentrant kind of `checkpoint`, which is the default, joins the graph only through the tensors that it is
    given. If none of them wants a gradient, as with raw data or after a frozen embedding, the layers inside get none
    either. torch warns once, and the layers after it go on learning. The other kind has no such condition.

    Withheld: It is always unsafe: layers that stood still begin to learn, and need memory for it.
    """

    summary = "A reentrant checkpoint has no input that wants a gradient, so its layers get none."
    triggers = when(BACKWARD)
    before = """
        from torch.utils.checkpoint import checkpoint

        body, head = nn.Linear(4, 4), nn.Linear(4, 1)
        head(checkpoint(body, torch.randn(4), use_reentrant=True)).backward()
    """
    after = before.replace("=True", "=False")

    def check(self, trace: Trace) -> Iterator[Claim]:
        for op in trace.named(Marker.CHECKPOINT):
            is_trained = any(event.time > op.time and not event.assumed for event in trace.backwards)
            if is_trained and tensors_in(op.arguments["weights"].value):
                yield self._claim(place_of(op), observed=False)

    def observed(self, fault: faults.ReentrantCheckpoint) -> Iterator[Claim]:
        yield self._claim(fault.call, observed=True)

    def _claim(self, call: NodeAt, *, observed: bool) -> Claim:
        return self.claim(
            Severity.WARNING,
            call.span,
            "no input of this reentrant checkpoint wants a gradient, so the layers in it get none",
            fixes=[cuts.without_reentry(call)],
            advice="Pass `use_reentrant=False`.",
            observed=observed,
        )
