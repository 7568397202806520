from __future__ import annotations

from collections.abc import Iterator

from codemods import faults
from codemods.analysis.facts.trace import Trace
from codemods.analysis.queries import paths, unseen_training
from codemods.analysis.queries.graph_reuse import Cause, doubt_of, likely_reuses, reuses
from codemods.analysis.triggers import BACKWARD, when
from codemods.findings import Effect, Guess, Severity
from codemods.repairs import backward_flags, detach, replay
from codemods.repairs.plan import unproven
from codemods.rules.base import Claim, Rule

_MESSAGE = "this frees a graph that a later backward pass needs"
_RETAIN = "keep the graph"


class SecondBackward(Rule):
    """Backward frees what the graph saved, so a second pass through any shared part raises. Two losses on one trunk
    need `retain_graph=True` on the earlier pass. When the earlier loss is not meant to train the shared part, as with
    a discriminator's loss and the generator, its input is detached instead, so that no gradient leaks.
    A `forward` that backpropagates a loss of its own gets a warning if that frees the graph of what it returns.

    Withheld: It is unsafe when the shared part is stepped between the two passes, and both are meant to train it.
    It is unsafe too when an optimizer that is not in view steps between them, and when the later pass is only likely.
    """

    summary = "Two backward passes run through one graph."
    triggers = when(BACKWARD)
    before = """
        shared = torch.tanh(torch.randn(3, requires_grad=True))
        shared.sum().backward()
        shared.pow(2).sum().backward()
    """
    after = before.replace("shared.sum().backward()", "shared.sum().backward(retain_graph=True)")

    def check(self, trace: Trace) -> Iterator[Claim]:
        for inner, later, shared in unseen_training.inner_backwards(trace):
            at = inner.site
            yield self.claim(
                Severity.WARNING,
                at.span,
                "this frees a graph that the loss on the result of `forward` needs",
                related=[(shared.site, "both run through this")],
                fixes=[backward_flags.retain(_RETAIN, Effect.REPAIRS, at.source, at.node, Guess.INTENT)],
                advice="Detach what the inner loss should not train, or keep the graph.",
                assuming=trace,
                doubt=paths.doubt(trace, inner, later, shared),
            )
        for reuse in (*trace.derived(reuses), *trace.derived(likely_reuses)):
            first = reuse.first
            if reuse.cause is not Cause.SECOND_BACKWARD or first is None:
                continue
            site = first.site
            guess = Guess.INTENT if any(old.change for old in reuse.stale_nodes) else None
            guess = guess or (Guess.FACT if replay.may_change_weights(trace, reuse) else None)
            retain = backward_flags.retain(_RETAIN, Effect.REPAIRS, site.source, site.node, guess)
            again = replay.forward_again(trace, reuse) if guess else None
            yield self.claim(
                Severity.ERROR if reuse.proven else Severity.WARNING,
                site.span,
                _MESSAGE,
                related=[
                    (reuse.second.site, "the later pass"),
                    (reuse.stale_nodes[0].op.site, "both run through this"),
                ],
                fixes=[detach.separate_losses(trace, reuse, first), again, retain]
                if reuse.proven
                else [unproven(retain)],
                advice="The weights have been stepped since, so compute the forward pass again.",
                doubt=doubt_of(trace, reuse),
            )

    def observed(self, fault: faults.SecondBackward) -> Iterator[Claim]:
        first, related = fault.first, [(fault.second, "the later pass")]
        retain = backward_flags.retain(_RETAIN, Effect.REPAIRS, first.source, first.node, Guess.FACT)
        yield self.claim(Severity.ERROR, first.span, _MESSAGE, related=related, fixes=[retain], observed=True)
