from __future__ import annotations

from collections.abc import Iterator

from codemods import faults
from codemods.analysis.facts.program import Site
from codemods.analysis.facts.trace import Trace, Update
from codemods.analysis.queries import paths, unseen_training
from codemods.analysis.queries.graph_reuse import Cause, doubt_of, likely_reuses, reuses
from codemods.analysis.triggers import BACKWARD, when
from codemods.findings import Severity
from codemods.repairs import replay, step_later
from codemods.rules.base import Claim, Rule

_MESSAGE = "this step changes weights that a later backward pass needs"
_ADVICE = "Step after the last backward pass over this forward pass, or compute the forward pass again."
_SAVED = "this saved the weights"


class EarlyStep(Rule):
    """An optimizer writes to its parameters in place. A loss that was computed before the step and is backpropagated
    after it needs the old weights, and raises. Before torch 1.5 this ran and gave wrong gradients. The fix keeps the
    forward values and steps later. Where the later loss would then leak into the first optimizer's parameters, its
    backward pass is limited with `inputs=`. Where one helper makes each whole update, its calls change places. Weights
    that are moved by hand between two passes, as in sharpness-aware training, get a new forward pass.
    An optimizer that is not known is taken to own what the last backward pass reached, with a warning and no fix.

    Withheld: When the stepped weights are used or their gradients cleared in between, or when the step and the backward
    pass are not in one block. It is unsafe when one optimizer steps twice on one forward pass. So it is when the later
    loss may be meant to train the stepped weights too: when both losses add up in the second optimizer, or when that
    holds a head on top of the stepped layers.
    """

    summary = "An optimizer steps before a backward pass that needs the old weights."
    triggers = when(BACKWARD)
    before = """
        net = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1))
        optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
        loss = net(torch.randn(2)).sum()
        optimizer.step()
        loss.backward()
    """
    after = before.replace("optimizer.step()\n        loss.backward()", "loss.backward()\n        optimizer.step()")

    def check(self, trace: Trace) -> Iterator[Claim]:
        for update, (_, later, saver) in unseen_training.early_steps(trace):
            yield self.claim(
                Severity.WARNING,
                update.site.span,
                "this step changes the weights that its loss reached, which a later backward pass needs",
                related=[(later.site, "the later pass"), (saver.site, _SAVED)],
                advice=_ADVICE,
                doubt=paths.doubt(trace, update, later, saver),
            )
        for reuse in (*trace.derived(reuses), *trace.derived(likely_reuses)):
            change = reuse.stale_nodes[0].change
            if reuse.cause is Cause.EARLY_STEP and change is not None:
                step = change.event
                moved = step_later.postpone(trace, reuse, step) if reuse.proven and isinstance(step, Update) else None
                yield self.claim(
                    Severity.ERROR if reuse.proven else Severity.WARNING,
                    _place(step.site, reuse.second.site).span,
                    _MESSAGE,
                    related=[
                        (reuse.second.site, "the later pass"),
                        (reuse.stale_nodes[0].op.site, _SAVED),
                        (step.site, "the step"),
                    ],
                    fixes=[moved or replay.forward_again(trace, reuse)] if reuse.proven else [],
                    advice=_ADVICE,
                    doubt=doubt_of(trace, reuse),
                )

    def observed(self, fault: faults.EarlyStep) -> Iterator[Claim]:
        related = [(fault.backward, "the later pass"), (fault.saved, _SAVED)]
        yield self.claim(
            Severity.ERROR,
            fault.step.span,
            _MESSAGE,
            related=related,
            fixes=step_later.fixes_to_try(fault),
            advice=_ADVICE,
            observed=True,
        )


def _place(step: Site, later: Site) -> Site:
    """A helper in another file is right for its other callers, so the fault is where both calls are put in order."""
    frame = step.common_frame(later)
    call = step.within(frame) if frame else None
    return call if call is not None and call.source is not step.source else step
