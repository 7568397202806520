from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods import faults
from codemods.analysis.facts.trace import Trace
from codemods.analysis.queries import detaches, paths
from codemods.analysis.triggers import BACKWARD, when
from codemods.findings import Effect, Guess, Severity
from codemods.repairs import stacking
from codemods.repairs.plan import fix
from codemods.rewrites import builders
from codemods.rules.base import Claim, Rule


class Rewrapped(Rule):
    """`torch.tensor([a, b])` copies the numbers out of `a` and `b` and drops their graphs. `requires_grad=True` on the
    result ends the error from backward, but only makes a new leaf. `torch.stack` keeps the graphs. The cut is an
    accident when backward raises because of it, when it is only added to a loss, or when it keeps every gradient from
    parameters that are meant to learn. Values that are packed to serve as constant weights are left alone.

    Withheld: When the parts are not written out and their shapes are not known, or when the list is nested and holds
    no tensor that has a name.
    """

    summary = "`torch.tensor` drops the graphs of the tensors that it is given."
    triggers = when(BACKWARD)
    before = """
        angle = torch.tensor(0.4, requires_grad=True)
        c, s = angle.cos(), angle.sin()
        torch.tensor([c, s]).sum().backward()
    """
    after = before.replace("torch.tensor([c", "torch.stack([c")

    def check(self, trace: Trace) -> Iterator[Claim]:
        for op in trace.named("tensor"):
            if not op.detaches or not op.recording or not any(operand.graph for operand in op.operands):
                continue
            accident = (
                detaches.crash(trace, op)
                or detaches.blocks_all_gradient(trace, op)
                or detaches.constant_term(trace, op)
            )
            if accident is None or (
                not accident.raises and (detaches.reliance(trace, op) or detaches.cancels_its_source(op))
            ):
                continue
            site = op.site
            effect = Effect.REPAIRS if accident.raises else Effect.CORRECTS
            yield self.claim(
                Severity.ERROR if accident.raises else Severity.WARNING,
                site.span,
                "this copies the values, and drops their graphs",
                related=[(accident.backward.site, accident.reason)],
                fixes=[fix("keep the graphs", effect, site.source, *stacking.stacked(op), reading="stack")],
                advice="Build it with `torch.stack` or `torch.cat`.",
                doubt=paths.doubt(trace, op, accident.backward),
            )

    def observed(self, fault: faults.Rewrapped) -> Iterator[Claim]:
        call = fault.call
        if not fault.is_accident or not isinstance(call.node, ast.Call) or not call.node.args:
            return
        source, given, silent = call.source, call.node.args[0], fault.silent
        torch, imports = builders.torch_name(source)
        forms = [
            f"{torch}.stack(__0)",
            f"{torch}.stack(__0).reshape(-1)",
            f"{torch}.stack([{torch}.stack(row) for row in __0])",
        ]
        effect = Effect.CORRECTS if silent else Effect.REPAIRS
        rewrites = (
            builders.template(source, call.node, form, given) for form in (["__0.clone()"] if fault.single else forms)
        )
        yield self.claim(
            Severity.WARNING if silent else Severity.ERROR,
            call.span,
            "this copies the values, and drops their graphs",
            fixes=[
                fix("keep the graphs", effect, source, *imports, r, guess=Guess.FACT, reading="stack") for r in rewrites
            ],
            observed=True,
        )
