from __future__ import annotations

from collections.abc import Iterator

from codemods import faults
from codemods.analysis.facts.trace import Op, Trace
from codemods.analysis.queries import aliases, detaches
from codemods.analysis.triggers import when
from codemods.findings import Effect, Fix, Guess, Severity
from codemods.repairs import variables
from codemods.repairs.plan import fix
from codemods.rewrites import builders
from codemods.rules.base import Claim, Rule
from codemods.syntax import tree

# A context in which the cut is relied on overrules one in which it does harm.
_NO_GRAPH, _UNKNOWN, _HARMFUL, _RELIED_ON = range(4)


class VariableClone(Rule):
    """A well-known answer to in-place errors is to write `Variable(x).clone()` before `scatter_`. It ends the error by
    cutting the gradient, since `Variable(x)` detaches. Where the copy is written in place and stands in for `x`, the
    fix is `x.clone()`, and the layers before it start to learn. Where the cut is relied on, and under
    `--preserve-results`, it is `x.detach().clone()`. That is so for a target, a weight of the loss, a copy that is
    compared with its own source, and a copy that becomes a new leaf.

    Withheld: When `Variable` is called with `*args` or `**kwargs`.
    """

    summary = "`Variable(x).clone()` cuts the gradient of `x`."
    triggers = when({"Variable"})
    before = """
        def hide(scores, slots):
            scores = Variable(scores).clone()
            scores.scatter_(1, slots, 0.0)
            return scores
    """
    after = before.replace("Variable(scores)", "scores")

    def check(self, trace: Trace) -> Iterator[Claim]:
        for op in trace.named("Variable"):
            clone = variables.clone_of(op)
            if clone is not None and variables.wrapped(op) is not None and not variables.is_volatile(op):
                yield self._judge(trace, op, clone)

    def _judge(self, trace: Trace, op: Op, clone: Op) -> Claim:
        site, expression = op.site, variables.wrapped(op)
        assert expression is not None and clone.result is not None
        name = tree.quoted(site.source, expression, "its argument")
        same, cuts = variables.equivalent(op)
        keep = fix("detach, then clone" if cuts else "drop `Variable`", Effect.KEEPS, site.source, same)
        outdated = "`Variable` is no longer needed"
        if all(operand.graph is False for operand in op.operands) or not op.recording:
            return self.claim(Severity.HINT, site.span, outdated, fixes=[keep], rank=_UNKNOWN if cuts else _NO_GRAPH)

        def attach(effect: Effect, guess: Guess | None) -> Fix | None:
            rewrite = builders.template(site.source, site.node, "__0", expression)
            return fix("clone with the graph", effect, site.source, rewrite, guess=guess, reading="attached")

        has_graph = any(operand.graph for operand in op.operands)
        relied_on = detaches.reliance(trace, op)
        accident = None if relied_on else variables.accident(trace, op)
        if reason := relied_on or (accident is None and detaches.acts_as_constant(trace, op)):
            message = f"this detaches {name}, as it should: {reason}"
            fixes = [keep, attach(Effect.CORRECTS, Guess.INTENT)]
            sure = bool(relied_on) or trace.entry is None  # without a caller, the other factor may have no graph
            return self.claim(
                Severity.HINT, site.span, message, fixes=fixes, rank=_RELIED_ON if sure else _UNKNOWN, settled=sure
            )
        writes = [write for view in aliases.views_of(clone.result) for write in view.writes if write.op.recording]
        writes.sort(key=lambda write: write.time)
        if writes and writes[0].target is clone.result and writes[0].op.traits.replaces:
            writes = []  # it only lends its shape
        unused = trace.entry is None and has_graph and not detaches.passes_through(trace, op)
        if accident is None and (not writes or unused):
            message = f"this detaches {name}, which its spelling does not show"
            fixes = [keep, attach(Effect.CORRECTS, Guess.INTENT)]
            return self.claim(
                Severity.HINT, site.span, message, fixes=fixes, rank=_RELIED_ON if has_graph else _UNKNOWN
            )
        raises = accident is not None and accident.raises
        # A flag on a tensor without a graph is what makes it differentiable, so it cannot be dropped unseen.
        guess = Guess.FACT if variables.flag_suffix(op) and not has_graph else None
        fixes = [attach(Effect.REPAIRS if raises else Effect.CORRECTS, guess), keep]
        return self.claim(
            Severity.ERROR if raises else Severity.WARNING,
            site.span,
            f"`Variable` detaches {name}, so no gradient reaches it through this copy",
            related=[(writes[0].op.site if writes else None, "the copy is written here, and stands in for it")],
            fixes=fixes if guess is None else fixes[::-1],
            rank=_HARMFUL if guess is None else _UNKNOWN,
        )

    def observed(self, fault: faults.VariableCut) -> Iterator[Claim]:
        if fault.written and (cut := variables.observed_cut(fault)):
            yield self.claim(cut[0], fault.call.span, cut[1], fixes=[cut[2]], observed=True)
