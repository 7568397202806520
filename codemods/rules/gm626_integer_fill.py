from __future__ import annotations

from collections.abc import Iterator

from codemods.analysis.facts.trace import Op, Trace
from codemods.analysis.facts.values import options, whole_number
from codemods.analysis.queries import graph
from codemods.analysis.triggers import when
from codemods.findings import Effect, Severity
from codemods.repairs.migration.spellings import OLD_MEANING
from codemods.repairs.plan import fix
from codemods.rewrites import builders
from codemods.rewrites.kinds import SetArgument
from codemods.rules.base import Claim, Rule

_LOSSES = frozenset({"binary_cross_entropy", "binary_cross_entropy_with_logits"})


class IntegerFill(Rule):
    """`torch.full(size, 1)` was a float tensor. It now takes its dtype from the value, so the labels of a DCGAN are
    integers: a binary cross-entropy refuses them, and `fill_(0.9)` stores 0. Both are always reported. Any other is
    reported only in code that is [older than the change](migrating.md).

    Withheld: Nothing is reported where the tensor is cast at once.
    """

    summary = "`torch.full` of an integer is no longer a float tensor."
    triggers = when({"full"})
    before = """
        label = torch.full((64,), 1)
        loss = F.binary_cross_entropy(output, label)
    """
    after = before.replace(", 1)", ", 1, dtype=torch.float)")

    def check(self, trace: Trace) -> Iterator[Claim]:
        for op in trace.named("full"):
            fill, tensor = op.arguments.get("fill_value"), op.result
            if not fill or not tensor or not op.arguments.keys().isdisjoint({"dtype", "out"}):
                continue
            if not all(whole_number(value) is not None for _, value in options(fill.value)):
                continue
            copies = graph.downstream([op], lambda user, _: bool(user.result and user.result.dtype == "int64"))
            users = [user for one in copies if one.result for user in one.result.users]
            loss = next(filter(_refuses, users), None)
            cut = next((user for user in users if user.name == "fill" and _is_fraction(user)), None)
            is_cast = any(user.traits.dtype in ("named", "given") for user in op.consumers[:1] if user.name != "to")
            if loss or cut or not (is_cast or any(user.traits.index for user in users)):
                yield self._found(op, loss, cut)

    def _found(self, op: Op, loss: Op | None, cut: Op | None) -> Claim:
        source = op.site.source
        torch, needed = builders.torch_name(source)
        rewrite = SetArgument(source.range_of(op.site.node), "dtype", f"{torch}.float")
        effect = Effect.REPAIRS if loss else Effect.CORRECTS
        return self.claim(
            Severity.ERROR if loss else Severity.WARNING,
            op.site.span,
            "`torch.full` of an integer gives an integer tensor since torch 1.7",
            related=[
                (loss.site if loss else None, "this loss refuses it"),
                (cut.site if cut else None, "this fraction is cut off"),
            ],
            fixes=[fix("make it a float tensor", effect, source, rewrite, *needed, reading=OLD_MEANING)],
            since=None if loss or cut else "1.6",
        )


def _is_fraction(fill: Op) -> bool:
    value = getattr(fill.arguments["value"].value, "value", None) if "value" in fill.arguments else None
    return isinstance(value, float) and not value.is_integer()


def _refuses(user: Op) -> bool:
    return user.name in _LOSSES and any(operand.tensor.dtype == "int64" for operand in user.operands_for("target"))
