from __future__ import annotations

from collections.abc import Iterator

from codemods import faults
from codemods.analysis.facts.trace import Trace
from codemods.analysis.queries.training.places import place_of
from codemods.analysis.queries.training.singularities import singularities
from codemods.analysis.triggers import BACKWARD, when
from codemods.findings import Guess, Severity
from codemods.repairs.training.singularities import finite_gradient
from codemods.rules.base import Claim, Rule

_ADVICE = "Keep its input off that point: mask it, or add the epsilon, before this operation and not after it."


class NanGradient(Rule):
    """The derivative of a square root is infinite at 0, and so are those of a logarithm and of a division. Masking the
    result with `where`, or adding an epsilon to it, mends the value only: backward multiplies that infinity by 0, and
    one NaN spreads to every weight. Reading warns where the program itself makes the zero: the distance of an element
    from itself, a masked row, or a `where` that tests for it. Where it only guards against one, that is a hint. A run
    names the first operation that makes any gradient NaN or infinite; a step that a `GradScaler` skips does not count.

    Withheld: It is unsafe until a run has shown the NaN, and that the fix leaves every other gradient as it was. There
    is none when the value itself is not finite.
    """

    summary = "A gradient is NaN or infinite, often where the value is fine."
    triggers = when(BACKWARD)
    before = """
        points = torch.randn(5, 2, requires_grad=True)
        distances = (points[:, None] - points[None]).pow(2).sum(-1).sqrt()
        distances.mean().backward()
    """
    after = before.replace("pow(2).sum(-1).sqrt()", "norm(dim=-1)")

    def check(self, trace: Trace) -> Iterator[Claim]:
        for found in singularities(trace):
            yield self.claim(
                Severity.WARNING if found.is_likely else Severity.HINT,
                found.op.site.span,
                "the gradient of this is NaN at a point where the result is fine",
                related=[(found.evidence.site, found.reason)],
                fixes=finite_gradient(place_of(found.op), Guess.FACT),
                advice=_ADVICE,
            )

    def observed(self, fault: faults.NanGradient) -> Iterator[Claim]:
        what = "NaN" if fault.nan else "infinite"
        if fault.stage == "backward":
            message = f"the gradient first becomes {what} here, in `{fault.node}`"
        elif fault.stage == "forward":
            message = f"the value first becomes {what} here, and the gradients follow"
        else:
            message = f"this is given data that is already {what}, and the gradients follow"
        yield self.claim(
            Severity.WARNING,
            fault.operation.span,
            f"{message} (backward pass {fault.number})",
            related=[(fault.source, "an infinity that it is given comes from here"), (fault.backward, "that pass")],
            fixes=finite_gradient(fault.operation, Guess.FACT) if fault.stage == "backward" else [],
            advice=_ADVICE if fault.stage == "backward" else "Check the range of its input, and the learning rate.",
            observed=True,
        )
