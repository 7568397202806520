from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods.analysis.facts.trace import Op, Operand, Trace
from codemods.analysis.queries import index_uses
from codemods.findings import Effect, Fix, Guess, Severity
from codemods.repairs import casts
from codemods.rewrites import builders
from codemods.rules.base import Claim, Rule, fix
from codemods.rules.seen import Seen
from codemods.syntax import tree

_TITLE = "cast it to int64"


class IndexDtype(Rule):
    """Indices and class targets must be int64. `scatter`, `gather` and `index_select` also take int32, but nothing
    takes floats, which is what `torch.Tensor([...])`, `torch.zeros` and `/` give. In a subscript uint8 is read as a
    mask, with no error. The cast goes where the variable is bound when it is an index several times, and at the use
    when it also serves as data. A quotient that other indices are computed from becomes `//`, as a cast at each use
    would leave those wrong. Soft targets, masks and the arguments of other libraries' `scatter` are never cast.

    Withheld: When the index has no expression of its own, as when it is unpacked from a list with `*`.
    """

    code = "GM301"
    name = "index-dtype"
    summary = "An index or class target is not int64, where that fails or is misread."
    observes = ("index-dtype",)
    before = """
        labels = torch.Tensor([[2], [0]])
        one_hot = torch.zeros(2, 3).scatter_(1, labels, 1.0)
    """
    after = before.replace("1, labels,", "1, labels.long(),")

    def check(self, trace: Trace) -> Iterator[Claim]:
        for op, operand in trace.derived(index_uses.index_uses):
            misread = index_uses.is_misread(trace, op, operand)
            if not misread and not index_uses.is_refused(op, operand):
                continue
            site, tensor = op.site, operand.tensor
            name = tree.quoted(site.source, operand.expression, "the index")
            what = "a subscript" if op.name.endswith("item") else f"`{op.name}`"
            origin = list(index_uses.carriers(tensor))[-1].origin
            yield self.claim(
                Severity.WARNING if misread else Severity.ERROR,
                site.span,
                f"{name} is uint8, so it is read as a mask and not as positions" if misread
                else f"{name} is {tensor.dtype}, and {what} needs int64",
                related=[(origin.site if origin else None, f"it is {tensor.dtype} from here")],
                fixes=[_mend(trace, op, operand, Effect.CORRECTS if misread else Effect.REPAIRS)],
                advice="Cast it with `.long()`.",
            )  # fmt: skip

    def observed(self, seen: Seen) -> Iterator[Claim]:
        use = seen.at("use")
        if use is None:
            return
        dtype, argument = str(seen.details.get("dtype", "")).removeprefix("torch."), seen.details.get("argument")
        parts = use.operands()
        named = [k.value for k in getattr(use.node, "keywords", ()) if k.arg == argument]
        effect = Effect.CORRECTS if dtype == "uint8" and isinstance(use.node, ast.Subscript) else Effect.REPAIRS
        guess = Guess.FACT if seen.details.get("whole", True) else Guess.INTENT
        rewrites = (casts.at_use(use.source, part) for part in named or [*parts[1:], *parts[:1]])
        yield self.claim(
            Severity.ERROR if effect is Effect.REPAIRS else Severity.WARNING,
            use.span,
            f"the index is {dtype}, and `{seen.details.get('operation', 'this')}` needs int64",
            fixes=[*_at_origin(seen, effect), *(fix(_TITLE, effect, use.source, one, guess=guess) for one in rewrites)],
            advice="It holds fractions, so decide how they should be rounded, and cast it with `.long()`.",
            observed=True,
        )


def _at_origin(seen: Seen, effect: Effect) -> Iterator[Fix | None]:
    """Where a run saw the index go wrong before its use: in a division, or in arithmetic that overflowed."""
    if (division := seen.at("division")) is not None and isinstance(node := division.node, ast.BinOp):
        rewrite = builders.template(division.source, node, "__0 // __1", node.left, node.right)
        yield fix("divide with `//`", effect, division.source, rewrite, guess=Guess.FACT)
    if (overflow := seen.at("overflow")) is not None:
        for part in overflow.operands():
            yield fix(_TITLE, effect, overflow.source, builders.method(overflow.source, part, "long"), guess=Guess.FACT)


def _mend(trace: Trace, op: Op, operand: Operand, effect: Effect) -> Fix | None:
    quotient = index_uses.whole_quotient(operand.tensor) or _quotient_behind(operand)
    if quotient is not None and quotient.result is not None:
        node, source = quotient.site.node, quotient.site.source
        if (
            index_uses.feeds_arithmetic(trace, quotient)
            or index_uses.has_remainder(quotient)
            or index_uses.serves_only_as_index(quotient.result)
        ):
            if isinstance(node, ast.BinOp):
                return fix(
                    "divide with `//`",
                    effect,
                    source,
                    builders.template(source, node, "__0 // __1", node.left, node.right),
                )
            return fix(_TITLE, effect, source, builders.method(source, node, "long"))
    return fix(_TITLE, effect, op.site.source, casts.cast(trace, op, operand))


def _quotient_behind(operand: Operand) -> Op | None:
    """The quotient of a remainder, as in `flat - (flat / width) * width`."""
    remainder = list(index_uses.carriers(operand.tensor))[-1].origin
    if remainder is None or remainder.name != "sub":
        return None
    whole = [o.tensor for o in remainder.operands_for("input")]
    for product in (o.node for o in remainder.operands_for("other") if o.node is not None and o.node.name == "mul"):
        for factor in product.operands:
            quotient = index_uses.whole_quotient(factor.tensor)
            if quotient is not None and [o.tensor for o in quotient.operands_for("input")] == whole:
                return quotient
    return None
