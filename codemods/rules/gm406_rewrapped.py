from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods.analysis.facts import dtypes
from codemods.analysis.facts.trace import Op, Trace
from codemods.analysis.facts.values import Sequence, Tensor, Value, tensors_in
from codemods.analysis.queries import detaches
from codemods.findings import Effect, Guess, Rewrite, Severity
from codemods.rewrites import builders
from codemods.rules.base import Claim, Rule, fix
from codemods.rules.seen import Seen
from codemods.syntax import tree


class Rewrapped(Rule):
    """`torch.tensor([a, b])` copies the numbers out of `a` and `b` and drops their graphs. `requires_grad=True` on the
    result ends the error from backward, but only makes a new leaf. `torch.stack` keeps the graphs. The cut is an
    accident when backward raises because of it, when it is only added to a loss, or when it keeps every gradient from
    parameters that are meant to learn. Values that are packed to serve as constant weights are left alone.

    Withheld: When the parts are not written out and their shapes are not known, or when the list is nested and holds
    no tensor that has a name.
    """

    code = "GM406"
    name = "rewrapped"
    summary = "`torch.tensor` drops the graphs of the tensors that it is given."
    observes = ("rewrapped",)
    before = """
        angle = torch.tensor(0.4, requires_grad=True)
        c, s = angle.cos(), angle.sin()
        torch.tensor([c, s]).sum().backward()
    """
    after = before.replace("torch.tensor([c", "torch.stack([c")

    def check(self, trace: Trace) -> Iterator[Claim]:
        for op in trace.named("tensor"):
            if not op.severs or not op.recording or not any(operand.graph for operand in op.operands):
                continue
            accident = detaches.crash(trace, op) or detaches.starvation(trace, op) or detaches.constant_term(trace, op)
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
                fixes=[fix("keep the graphs", effect, site.source, *_stacked(op), reading="stack")],
                advice="Build it with `torch.stack` or `torch.cat`.",
            )

    def observed(self, seen: Seen) -> Iterator[Claim]:
        call = seen.at("call")
        if call is None or not seen.is_accident or not isinstance(call.node, ast.Call) or not call.node.args:
            return
        source, given, silent = call.source, call.node.args[0], seen.details.get("silent", True)
        torch, imports = builders.torch_name(source)
        forms = [
            f"{torch}.stack(__0)",
            f"{torch}.stack(__0).reshape(-1)",
            f"{torch}.stack([{torch}.stack(row) for row in __0])",
        ]
        effect = Effect.CORRECTS if silent else Effect.REPAIRS
        rewrites = (
            builders.template(source, call.node, form, given)
            for form in (["__0.clone()"] if seen.details.get("single") else forms)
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


def _stacked(op: Op) -> tuple[Rewrite | None, ...]:
    source, given = op.site.source, op.arguments["data"]
    torch, imports = builders.torch_name(source)
    parts: list[ast.AST] = []
    model = next((node for node in ast.walk(given.expression or ast.Pass()) if _holds_tensor(op, node)), None)

    def part(node: ast.AST) -> str:
        parts.append(node)
        return f"__{len(parts) - 1}"

    def spell(node: ast.expr, value: Value, top: bool) -> str | None:
        if isinstance(value, Tensor) and value.certain:
            return part(node) + (".clone()" if top else "" if value.rank == 0 else ".reshape(())")
        if dtypes.is_number(value):
            return f"{part(model)}.new_tensor({part(node)})" if model else f"{torch}.tensor(float({part(node)}))"
        if not isinstance(value, Sequence):
            return None
        items = value.items.values
        if isinstance(node, ast.List | ast.Tuple) and len(node.elts) == len(items) and value.items.exact:
            inner = [spell(element, item, False) for element, item in zip(node.elts, items, strict=True)]
            return None if None in inner else f"{torch}.stack([{', '.join(filter(None, inner))}])"
        if all(isinstance(item, Tensor) and item.certain for item in items):
            scalars = all(tensor.rank == 0 for _, tensor in tensors_in(value))
            return f"{torch}.stack({part(node)})" + ("" if scalars else ".reshape(-1)")
        return None

    text = None if given.expression is None else spell(given.expression, given.value, True)
    if text is None:
        return (None,)
    if (dtype := op.arguments.get("dtype")) and dtype.expression is not None:
        text += f".to({part(dtype.expression)})"
    return (*imports, builders.template(source, op.site.node, text, *parts))


def _holds_tensor(op: Op, node: ast.AST) -> bool:
    named = (m for operand in op.operands if operand.graph for m in operand.tensor.mentions if m.direct)
    return tree.dotted(node) is not None and any(mention.site.node is node for mention in named)
