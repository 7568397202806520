from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from codemods import faults
from codemods.analysis.facts import dtypes
from codemods.analysis.facts.trace import Trace
from codemods.analysis.queries import paths
from codemods.analysis.queries.indices import index_arithmetic, index_uses
from codemods.analysis.triggers import CONSTRUCTING, LEAVES, flows, operations, when
from codemods.findings import Effect, Guess, Severity
from codemods.repairs.dtypes import casts
from codemods.rules.base import Claim, Rule
from codemods.syntax import tree, words

_KEEP_OR_GIVE_INT64 = ("same", "promote", "choice", "sum", "int64", "bool", "truth", "unknown")
_OTHER_DTYPES = operations(lambda row: row.dtype not in _KEEP_OR_GIVE_INT64) | CONSTRUCTING | LEAVES | {"dtype="}
_POSITIONS = operations(lambda row: row.outputs == "pair" or row.name in index_arithmetic.POSITIONS)
_REPLACED = paths.Doubt("unless the attribute has been assigned from outside")
_MERGING = operations(lambda row: row.shape in ("flatten", "reshape"))


class IndexDtype(Rule):
    """Indices and class targets must be int64. `scatter`, `gather` and `index_select` also take int32, but nothing
    takes floats, which is what `torch.Tensor([...])`, `torch.zeros` and `/` give. In a subscript uint8 is read as a
    mask, with no error. The cast goes where the variable is bound when it is an index several times, and at the use
    when it also serves as data. A quotient of integers is mended at the division, since a float32 cannot hold a large
    position: with `//` where it cannot be negative, and otherwise with `rounding_mode="trunc"`. Arithmetic in a narrow
    dtype is widened at its inputs, before it can overflow. Soft targets, masks and the
    arguments of other libraries' `scatter` are never cast.

    Withheld: When the index has no expression of its own, as when it is unpacked from a list with `*`. It is unsafe
    when the same expression may also be a soft target, a mask or a list, or was updated in place in a narrow dtype.
    """

    summary = "An index or class target is not int64, where that fails or is misread."
    triggers = when(operations(lambda row: row.index), _OTHER_DTYPES) + when(flows(_OTHER_DTYPES, into=[words.INDEXES]))
    triggers += when(flows(_POSITIONS, into=["Div", "div"]), {"Mod", "Sub", "remainder", "fmod", *_MERGING})
    before = """
        labels = torch.Tensor([[2], [0]])
        one_hot = torch.zeros(2, 3).scatter_(1, labels, 1.0)
    """
    after = before.replace("1, labels,", "1, labels.long(),")

    def check(self, trace: Trace) -> Iterator[Claim]:
        for op, operand in trace.derived(index_uses.index_uses):
            misread = index_uses.is_misread(trace, op, operand)
            if not misread and not index_uses.is_refused(op, operand):
                is_soft = "float" in op.traits.accepts and dtypes.is_float(operand.tensor.dtype)
                is_mask = operand.tensor.dtype == "bool" and len(op.operands_for("index")) == 1
                if op.site.frame.caller and (is_soft or is_mask):
                    yield self.object_to(op.site.span, "Another caller passes a mask or a soft target here.")
                continue
            site, tensor = op.site, operand.tensor
            name = tree.quoted(site.source, operand.expression, "the index")
            what = "a subscript" if op.name.endswith("item") else f"`{op.name}`"
            origin = list(index_uses.carriers(tensor))[-1].origin
            mended, risk = casts.mend_index(trace, op, operand, Effect.CORRECTS if misread else Effect.REPAIRS)
            if_wide = ", if it is 16 or more wide" * index_uses.is_refused_if_wide(op, tensor)
            yield self.claim(
                Severity.WARNING if misread or if_wide else Severity.ERROR,
                site.span,
                f"{name} is uint8, so it is read as a mask and not as positions" if misread
                else f"{name} is {tensor.dtype}, and {what} needs int64{if_wide}",
                related=[(origin.site if origin else None, f"it is {tensor.dtype} from here")],
                fixes=[mended],
                advice=f"{risk} Make it int64 where it is made." if risk else "Cast it with `.long()`.",
                assuming=trace if if_wide else None,
                doubt=_REPLACED if index_uses.is_placeholder(trace, tensor)
                else paths.doubt(trace, op, operand.guard, origin.guard if origin else 0),
            )  # fmt: skip
        for quotient, sign in index_arithmetic.unrounded_quotients(trace):
            mended, risk = casts.at_quotient(trace, quotient, Effect.CORRECTS)
            if mended and not index_arithmetic.remainder_beside(quotient):
                mended, risk = replace(mended, guess=Guess.INTENT), "Use `//`, unless the fraction is meant."
            yield self.claim(
                Severity.WARNING,
                quotient.site.span,
                "this quotient of positions keeps its fraction",
                related=[(sign.site, "this shows that they count along merged axes")],
                fixes=[mended],
                advice=risk,
                assuming=None if index_arithmetic.indices_from(quotient) else trace,  # a caller may round it
            )

    def observed(self, fault: faults.IndexDtype) -> Iterator[Claim]:
        use = fault.use
        dtype = fault.dtype.removeprefix("torch.")
        effect = Effect.CORRECTS if dtype == "uint8" and isinstance(use.node, ast.Subscript) else Effect.REPAIRS
        yield self.claim(
            Severity.ERROR if effect is Effect.REPAIRS else Severity.WARNING,
            use.span,
            f"the index is {dtype}, and `{fault.operation}` needs int64",
            fixes=casts.fixes_to_try(fault, effect),
            advice="It holds fractions, so decide how they should be rounded, and cast it with `.long()`.",
            observed=True,
        )
