from __future__ import annotations

from collections.abc import Iterator

from codemods import faults
from codemods.findings import Severity, Span
from codemods.rules.base import Claim, Rule

_MESSAGE = "this `backward` is not the derivative of its `forward`: finite differences in float64 disagree with it"


class WrongBackward(Rule):
    """Autograd trusts a hand-written `backward`, so a slip in it trains on a wrong gradient and raises nothing. Only
    `--exercise` finds this. It is a hint where the gradient may be a surrogate: where `forward` is a step function or
    takes a tensor that only `backward` reads, or where either direction only scales what it is given, as in gradient
    reversal and straight-through estimators.

    Withheld: Always. The right derivative is not known.
    """

    summary = "A hand-written `backward` disagrees with its `forward`."
    before = """
        class Cube(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x**3

            @staticmethod
            def backward(ctx, gradient):
                (x,) = ctx.saved_tensors
                return gradient * 2 * x**2
    """

    def observed(self, fault: faults.WrongBackward) -> Iterator[Claim]:
        source, span = fault.method.source, fault.method.span
        line, _ = source.position(span.start)
        heading = Span(span.path, span.start, min(span.end, span.start + len(source.line_text(line).strip())))
        if fault.by_design:
            yield self.claim(Severity.HINT, heading, f"{_MESSAGE}, which may be by design", observed=True)
        else:
            advice = "Derive it again, and test it with `torch.autograd.gradcheck`."
            yield self.claim(Severity.WARNING, heading, _MESSAGE, advice=advice, observed=True)
