from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods import faults
from codemods.analysis.facts import dtypes
from codemods.analysis.facts.trace import Op, Operand, Trace
from codemods.analysis.facts.values import Tensor
from codemods.analysis.queries import scalars
from codemods.analysis.triggers import when
from codemods.findings import Effect, Fix, Guess, Severity
from codemods.repairs.migration import uses
from codemods.repairs.plan import by_method, fix
from codemods.rewrites import builders
from codemods.rules.base import Claim, Rule
from codemods.source.text import Source
from codemods.syntax import tree

_LOSSES = ("binary_cross_entropy", "binary_cross_entropy_with_logits")
_FLAGS = frozenset({"size_average", "reduce"})


class BceTarget(Rule):
    """Binary cross-entropy once took any target with as many elements as the input. Since torch 1.6 the shapes must be
    equal, so a column of scores against a vector of labels raises. An integer target raises too.

    Withheld: It is a hint, and the fix unsafe, where the scores end in an axis of one and the target's shape is not
    known. That is reported only in old code. A target made by `torch.full` is left to GM626.
    """

    summary = "The target of a binary cross-entropy has the wrong shape or dtype."
    triggers = when({*_LOSSES, "BCELoss", "BCEWithLogitsLoss"})
    before = """
        scores = torch.sigmoid(nn.Linear(4, 1)(torch.randn(8, 4)))
        loss = F.binary_cross_entropy(scores, torch.ones(8))
    """
    after = before.replace("ones(8)", "ones(8).view_as(scores)")

    def check(self, trace: Trace) -> Iterator[Claim]:
        for op in trace.named(*_LOSSES):
            scores, targets = op.operands_for("input"), op.operands_for("target")
            if len(scores) == 1 and targets and (node := targets[0].expression) and not op.site.source.is_stub:
                yield from self._judge(op, scores[0], [target.tensor for target in targets], node)

    def _judge(self, op: Op, scores: Operand, targets: list[Tensor], node: ast.expr) -> Iterator[Claim]:
        site, shape = op.site, scores.tensor.shape
        if any(dtypes.is_integer(target.dtype) and _made_by(target, "full") for target in targets):
            yield self.withdraw(site.span, settled=True)
        elif all(dtypes.is_integer(target.dtype) and target.is_tensor for target in targets):
            fixes = [by_method("cast it with `.float()`", Effect.REPAIRS, site.source, node, "float")]
            yield self.claim(Severity.ERROR, site.span, "this loss refuses an integer target", fixes=fixes)
        elif shape is not None and all(_has_other_axes(shape, target.shape) for target in targets):
            message = "the input and the target have different shapes, so this loss raises"
            fixes = [_reshaped(site.source, scores.expression, node, None)]
            yield self.claim(Severity.ERROR, site.span, message, fixes=fixes, advice="Reshape the target.")
        elif _ends_in_one(scores.tensor) and not any(_may_fit(shape, target) for target in targets):
            has_flags = not _FLAGS.isdisjoint(op.layer.settings if op.layer else op.arguments)
            yield self.claim(
                Severity.HINT,
                site.span,
                "this loss raises unless the target ends in an axis of one, as the input does",
                fixes=[_reshaped(site.source, scores.expression, node, Guess.FACT)],
                advice="Reshape the target if it is a vector. Nothing in view shows its shape.",
                since=None if has_flags else "1.6",
            )

    def observed(self, fault: faults.RemovedSpelling) -> Iterator[Claim]:
        source, node = fault.use.source, fault.use.node
        if fault.spelling == "target" and isinstance(node, ast.Call) and (target := uses.argument(node, 1, "target")):
            cast = by_method("cast it with `.float()`", Effect.REPAIRS, source, target, "float", guess=Guess.FACT)
            mend = cast if fault.dtype else _reshaped(source, uses.argument(node, 0, "input"), target, Guess.FACT)
            message = f"this loss refuses a target of another {'dtype' if fault.dtype else 'shape'}"
            yield self.claim(Severity.ERROR, fault.use.span, message, fixes=[mend], observed=True)


def _made_by(tensor: Tensor, *names: str) -> bool:
    made = scalars.source_of(tensor).origin
    return made is not None and made.name in names


def _has_other_axes(first: tuple[int, ...], second: tuple[int, ...] | None) -> bool:
    """Only axes of one tell them apart, so that reshaping pairs the elements as old torch did."""
    if second is None or len(first) == len(second):
        return False
    return sum(size != 1 for size in first) <= len(second) and sum(size != 1 for size in second) <= len(first)


def _ends_in_one(tensor: Tensor) -> bool:
    if tensor.shape is not None:
        return len(tensor.shape) > 1 and tensor.shape[-1] == 1
    made = tensor.origin
    if made is not None and made.name == "linear":
        return any(weight.tensor.shape and weight.tensor.shape[0] == 1 for weight in made.operands_for("weight"))
    return made is not None and made.traits.shape == "same" and any(_ends_in_one(o.tensor) for o in made.operands[:1])


def _may_fit(shape: tuple[int, ...] | None, target: Tensor) -> bool:
    if target.rank is not None:
        return target.rank == len(shape) if shape is not None else target.rank > 1
    made = scalars.source_of(target).origin
    return made is not None and (made.traits.template or made.traits.shape in ("reshape", "unsqueeze", "expand"))


def _reshaped(source: Source, scores: ast.expr | None, target: ast.expr, guess: Guess | None) -> Fix | None:
    """An input that is computed in the call cannot be named a second time."""
    title = "give the target the input's shape"
    if scores is not None and tree.dotted(scores):
        rewrites = [builders.template(source, target, "__0.view_as(__1)", target, scores)]
    else:
        title = "flatten the input and the target"
        rewrites = [builders.template(source, one, "__0.flatten()", one) for one in (scores, target) if scores and one]
        guess = Guess.FACT  # unreduced, the loss then has another shape
    return fix(title, Effect.REPAIRS, source, *rewrites, guess=guess)
