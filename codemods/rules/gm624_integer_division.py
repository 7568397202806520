from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods.analysis.facts import dtypes
from codemods.analysis.facts.trace import Op, Trace
from codemods.analysis.facts.values import Tensor
from codemods.analysis.queries import scalars
from codemods.analysis.triggers import flows, when
from codemods.findings import Effect, Fix, Guess, Rewrite, Severity
from codemods.repairs.migration.spellings import OLD_MEANING
from codemods.repairs.plan import fix
from codemods.rewrites import builders
from codemods.rewrites.kinds import SetArgument
from codemods.rules.base import Claim, Rule

_WHOLE = ("int16", "int32", "int64")
_SOURCES = frozenset({"long", "int", "LongTensor", "IntTensor", "topk", "argmax", "sort", "nonzero"})


class IntegerDivision(Rule):
    """`/` on integer tensors once rounded toward zero, and now gives floats. It is reported only in code that is
    [older than the change](migrating.md). A quotient that is used as an index is GM301's, and `/=` is GM305's.
    It is a hint where the quotient is cast straight back to an integer.

    Withheld: Nothing is reported for a count that is divided, as in `correct / total`: a sum was a Python number once,
    and the fraction is what was meant. It is unsafe where the divisor may be a float.
    """

    summary = "A division of integer tensors no longer rounds."
    triggers = when(flows(_SOURCES, into={"Div", "div"}, unless_through={"float", "double"}))
    before = """
        def beams(scores):
            rows = torch.argmax(scores.cuda(async=True), 1)
            return rows / 5
    """
    after = before.replace("rows / 5", 'torch.div(rows, 5, rounding_mode="trunc")')

    def check(self, trace: Trace) -> Iterator[Claim]:
        for op in trace.named("div"):
            dividend, divisor = op.arguments.get("input"), op.arguments.get("other")
            if dividend is None or divisor is None or "rounding_mode" in op.arguments or op.in_place:
                continue
            tensors, kind = [operand.tensor for operand in op.operands_for("input")], dtypes.of(divisor.value)
            if dtypes.is_float(dtypes.of(dividend.value)) or dtypes.is_float(kind):
                yield self.withdraw(op.site.span)
            elif tensors and all(map(_is_whole, tensors)) and (kind or _is_cast_later(op)):
                message, is_cut = "a division of integer tensors no longer rounds", _is_only_cast_back(op)
                yield self.claim(
                    Severity.HINT if is_cut else Severity.WARNING,
                    op.site.span,
                    f"{message}, so its cast is exact only below 2**24" if is_cut else message,
                    fixes=[_truncated(op, None if kind else Guess.FACT)],
                    advice='Pass `rounding_mode="trunc"` to `torch.div` if the divisor is an integer.',
                    since="1.6",
                )


def _is_whole(tensor: Tensor) -> bool:
    made = scalars.source_of(tensor).origin
    is_count = tensor.rank == 0 or (made is not None and made.name == "sum")
    # `arange` gave floats until torch 0.4.1.
    return tensor.is_tensor and tensor.dtype in _WHOLE and not is_count and not (made and made.name == "arange")


def _is_only_cast_back(op: Op) -> bool:
    return bool(op.consumers) and all(user.name in ("int", "long", "trunc") for user in op.consumers)


def _is_cast_later(op: Op) -> bool:
    """A cast to float shows that its author took the quotient for an integer."""
    return any(user.name == "float" for user in op.consumers)


def _truncated(op: Op, guess: Guess | None) -> Fix | None:
    source, mode = op.site.source, 'rounding_mode="trunc"'
    rewrites: list[Rewrite] = []
    match node := op.site.node:
        case ast.BinOp(left, _, right):
            torch, needed = builders.torch_name(source)
            rewrites = [builders.template(source, node, f"{torch}.div(__0, __1, {mode})", left, right), *needed]
        case ast.Call():
            rewrites = [SetArgument(source.range_of(node), "rounding_mode", '"trunc"')]
    return fix("round toward zero", Effect.CORRECTS, source, *rewrites, guess=guess, reading=OLD_MEANING)
