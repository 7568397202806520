from __future__ import annotations

from collections.abc import Iterator

from codemods import faults
from codemods.findings import Severity
from codemods.rules.base import Claim, Rule


class IdleParameters(Rule):
    """A parameter learns only if a gradient reaches it and an optimizer has it. A run names the layers that lack
    either, and the line that cut them off from the loss if there is one. That is a hint, since an unused head or a
    fixed network inside a loss is often meant. It is a warning when an optimizer steps and none of its parameters
    ever has a gradient. Only a run finds this.

    Withheld: Always. Only the author knows whether the layer should learn, be frozen or go.
    """

    summary = "Parameters get no gradient, or are in no optimizer."
    before = """
        body, head = nn.Linear(4, 4), nn.Linear(4, 1)
        optimizer = torch.optim.SGD([*body.parameters(), *head.parameters()], lr=0.1)
        head(body(torch.randn(4)).detach()).backward()
        optimizer.step()
    """

    def observed(self, fault: faults.IdleParameters) -> Iterator[Claim]:
        if fault.lacks == "optimizer":
            message = f"`{fault.name}` gets gradients, and is in no optimizer"
            advice = "Give it to an optimizer, or freeze it with `requires_grad_(False)` to save the work."
        else:
            message = f"`{fault.name}` got no gradient in this run"
            advice = "If it is meant to learn, its output must reach the loss with its graph."
        yield self.claim(
            Severity.WARNING if fault.whole_optimizer else Severity.HINT,
            fault.made.span,
            message + (", nor did anything else in its optimizer" if fault.whole_optimizer else ""),
            related=[(fault.cut, "the graph is cut here")],
            advice=advice,
            observed=True,
        )
