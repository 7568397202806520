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


class IdleClip(Rule):
    """Clipping changes the gradients that exist when it is called. After the step, or before `backward()`, it bounds
    only gradients that are about to be thrown away, and every step is taken unclipped. A call with an infinite limit,
    which measures the norm, is left alone.

    Withheld: It is always unsafe: the program was tuned without clipping, and the limit was never tried. There is none
    when the clipping shares its `if` with other work, or depends on a line that it would have to pass.
    """

    summary = "Gradients are clipped after the step, or before the backward pass."
    triggers = when(BACKWARD)
    before = """
        w = torch.randn(3, requires_grad=True)
        optimizer = torch.optim.SGD([w], lr=0.1)
        w.pow(2).sum().backward()
        optimizer.step()
        nn.utils.clip_grad_norm_([w], 1.0)
    """
    after = before.replace("optimizer.step()\n        ", "").replace("1.0)", "1.0)\n        optimizer.step()")

    def check(self, trace: Trace) -> Iterator[Claim]:
        for found in order.idle_clips(trace):
            yield self._claim(place_of(found.event), place_of(found.step), observed=False)

    def observed(self, fault: faults.IdleClip) -> Iterator[Claim]:
        yield self._claim(fault.clip, fault.step, observed=True)

    def _claim(self, clip: NodeAt, step: NodeAt, *, observed: bool) -> Claim:
        return self.claim(
            Severity.WARNING,
            clip.span,
            "no step uses the gradients that this clips",
            related=[(step, "this step takes them unclipped")],
            fixes=[reorder.clip_before_step(clip, step)],
            advice="Clip between `backward()` and `step()`.",
            observed=observed,
        )
