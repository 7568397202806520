from __future__ import annotations

from collections.abc import Iterator

from codemods import faults
from codemods.analysis.facts.trace import Trace
from codemods.analysis.queries.training import terms
from codemods.analysis.queries.training.places import place_of
from codemods.analysis.table.autograd import GRADIENT_MODES
from codemods.analysis.triggers import BACKWARD, when
from codemods.findings import Effect, Severity
from codemods.repairs.training import cuts
from codemods.rules.base import Claim, Rule

_TERM = "this drops the graph of a term of the loss, which then trains nothing"
_WHOLE = "this drops the graph that the loss needs"
_UNRECORDED = "no graph is recorded here, and the loss needs one"
_OUTSIDE = "Compute what is to be trained outside of it."
_ADVICE = (
    "Compute it from the tensor, with torch's own operations. If it is only for the log, leave it out of the loss."
)


class CutLoss(Rule):
    """`.item()`, `float()`, NumPy and `.data` give a value without its graph. Added to a loss, such a value changes
    the number that is printed and no gradient. If the whole loss is made of such values, backward raises "element 0 of
    tensors does not require grad"; setting `requires_grad` on the loss ends the error, and trains nothing. A number
    that weights a loss, or is a baseline of the value that it is subtracted from, is left alone. The same goes for a
    loss that is computed under `no_grad`. A run also finds an operation with no derivative, such as `argmax`.

    Withheld: It is always unsafe, since the term may be there only to be reported. There is none when the value
    passes through NumPy or `math`, or is computed in a `with` block.
    """

    summary = "A loss, or a term of it, has lost its graph."
    triggers = when(BACKWARD)
    before = """
        w = torch.randn(3, requires_grad=True)
        fit, size = (w - 1).pow(2).sum(), w.abs().sum()
        (fit + 0.1 * size.item()).backward()
    """
    after = before.replace(".item()", "")

    def check(self, trace: Trace) -> Iterator[Claim]:
        for cut in terms.cut_terms(trace):
            effect = Effect.REPAIRS if cut.raises else Effect.CORRECTS
            if not cut.op.recording:
                yield from self._unrecorded(cut)
                continue
            yield self.claim(
                Severity.ERROR if cut.raises else Severity.WARNING,
                cut.op.site.span,
                _TERM if cut.joint else _WHOLE,
                related=[
                    (cut.joint.site if cut.joint else None, "it is added here, as a constant"),
                    (cut.backward.site, "this raises" if cut.raises else "no gradient of it comes from this pass"),
                ],
                fixes=[cuts.keep_graph(place_of(cut.op), effect)] if cut.is_direct else [],
                advice=_ADVICE,
            )

    def _unrecorded(self, cut: terms.Cut) -> Iterator[Claim]:
        """A backward pass under the same switch is taken for an arm that an evaluation never runs."""
        switch = cuts.switch_around(place_of(cut.op), GRADIENT_MODES)
        if switch is not None and switch != cuts.switch_around(place_of(cut.backward), GRADIENT_MODES):
            yield self.claim(
                Severity.ERROR if cut.raises else Severity.WARNING,
                switch.span,
                _UNRECORDED,
                related=[(cut.op.site, "this loses its graph"), (cut.backward.site, "the backward pass")],
                fixes=[cuts.record_gradients(switch)] if cut.raises else [],
                advice=_OUTSIDE,
            )

    def observed(self, fault: faults.GraphCut) -> Iterator[Claim]:
        place, message, advice = fault.cut, _TERM if fault.term else _WHOLE, _ADVICE
        fixes = [cuts.keep_graph(place, Effect.CORRECTS if fault.silent else Effect.REPAIRS)] if fault.direct else []
        if fault.how == "no-grad":
            place = cuts.switch_around(place, GRADIENT_MODES) or place
            message, advice, fixes = _UNRECORDED, _OUTSIDE, [cuts.record_gradients(place)] if fault.direct else []
        elif fault.how == "operation":
            message = "this has no derivative, and the loss has no other way to the parameters"
            advice = "Train on the values from before it, such as the logits."
        is_deliberate = fault.term and fault.how in ("no-grad", "detach")
        yield self.claim(
            Severity.HINT if is_deliberate else Severity.WARNING if fault.silent else Severity.ERROR,
            place.span,
            _TERM if is_deliberate else message,
            related=[(fault.cut, "this loses its graph"), (fault.backward, "the backward pass")],
            fixes=[] if is_deliberate else fixes,
            advice=advice,
            observed=True,
        )
