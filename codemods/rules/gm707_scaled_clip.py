from __future__ import annotations

from collections.abc import Iterator

from codemods import faults
from codemods.analysis.facts.trace import Trace
from codemods.analysis.queries.training import order
from codemods.analysis.queries.training.places import place_of
from codemods.analysis.triggers import BACKWARD, when
from codemods.findings import Severity
from codemods.repairs.training import order as reorder
from codemods.rules.base import Claim, Rule
from codemods.syntax.places import NodeAt


class ScaledClip(Rule):
    """A `GradScaler` multiplies the loss, by 65,536 at first, and divides the gradients again when it steps. Clipping
    in between bounds the scaled gradients, so the step is smaller than meant by that factor. Adam hides much of this,
    until the gradients sink to its epsilon. A limit that is itself multiplied by `get_scale()` is left alone.

    Withheld: It is always unsafe, since the learning rate may have been tuned to the smaller steps. There is none when
    the clipping runs more often than the step, as a second `unscale_` raises.
    """

    summary = "Gradients are clipped while a `GradScaler`'s scale is still on them."
    triggers = when(BACKWARD)
    before = """
        w = torch.randn(3, requires_grad=True)
        optimizer, scaler = torch.optim.SGD([w], lr=0.1), torch.amp.GradScaler()
        scaler.scale(w.pow(2).sum()).backward()
        nn.utils.clip_grad_norm_([w], 1.0)
        scaler.step(optimizer)
    """
    after = before.replace("nn.utils", "scaler.unscale_(optimizer)\n        nn.utils")

    def check(self, trace: Trace) -> Iterator[Claim]:
        for found in order.scaled_clips(trace):
            yield self._claim(place_of(found.event), place_of(found.step), observed=False)

    def observed(self, fault: faults.ScaledClip) -> Iterator[Claim]:
        yield self._claim(fault.clip, fault.step, observed=True)

    def _claim(self, clip: NodeAt, step: NodeAt, *, observed: bool) -> Claim:
        return self.claim(
            Severity.WARNING,
            clip.span,
            "this clips gradients that are still multiplied by the loss scale",
            related=[(step, "the scale is taken off only here")],
            fixes=[reorder.unscale(clip, step)],
            advice="Call `scaler.unscale_(optimizer)` first, once for each step.",
            observed=observed,
        )
