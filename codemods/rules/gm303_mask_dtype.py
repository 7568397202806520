from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods import faults
from codemods.analysis.facts import dtypes
from codemods.analysis.facts.trace import Op, Operand, Trace
from codemods.analysis.facts.values import Const, whole_number
from codemods.analysis.queries import paths
from codemods.analysis.queries.indices import index_uses
from codemods.analysis.triggers import flows, operations, when
from codemods.findings import Effect, Guess, Severity
from codemods.repairs.dtypes import masks
from codemods.repairs.plan import fix
from codemods.rewrites import builders
from codemods.rules.base import Claim, Rule
from codemods.syntax import tree, words

_DEPRECATED = Effect.KEEPS, "is a uint8 mask, which is deprecated"
_BOOL = operations(lambda row: row.dtype == "bool") | {"bool", "BoolTensor"}
_NUMBERS = ("Sub", "float", "long", "int", "eye", "ones", "zeros", "new_ones", "new_zeros", "from_numpy")


class MaskDtype(Rule):
    """Masks were uint8 before torch 1.2, and comparisons have returned bool since. `masked_fill` now refuses uint8,
    and `1 - mask` raises on bool. `~` on uint8 flips every bit and gives 254 and 255, so the inverted mask is true
    everywhere, with no error. `torch.where` and subscripts still take uint8 with a warning.
    A mask of floats or other integers is refused too. So is `1 - mask` whatever its dtype, and it becomes `mask == 0`.

    Withheld: When the mask has no expression of its own. It is unsafe when the same expression may also have another
    dtype, as in a helper that takes both masks and weights.
    """

    summary = "A mask is not bool, or a bool mask is subtracted."
    triggers = when({"uint8", "byte", "ByteTensor"}) + when(flows(_BOOL | {"Compare"}, into=["Sub", "sub"]))
    triggers += when(flows(_NUMBERS, into=[words.MASKS], unless_through=_BOOL))
    before = """
        def hide_padding(scores, tokens: torch.Tensor):
            return scores.masked_fill(1 - (tokens > 0), -1e9)
    """
    after = before.replace("1 - (tokens", "~(tokens")

    def check(self, trace: Trace) -> Iterator[Claim]:
        for op in trace.ops:
            row = op.row
            if op.name == "sub":
                yield from self._subtraction(trace, op)
            elif op.name == "bitwise_not" and op.operands and op.operands[0].tensor.dtype == "uint8":
                if index_uses.is_binary(op.operands[0].tensor) and not any(
                    "bitwise" in user.name for user in op.consumers
                ):
                    yield self._flipped(trace, op, None)
            elif row is not None and (row.mask or op.name in ("getitem", "setitem")):
                for operand in op.operands_for(row.mask or row.index):
                    if operand.tensor.dtype == "uint8" and not index_uses.is_misread(trace, op, operand):
                        yield from self._byte_mask(trace, op, operand)
                    elif row.mask and operand.tensor.dtype != "bool" and _takes_tensors(op):
                        yield from self._numbers(trace, op, operand)

    def _numbers(self, trace: Trace, op: Op, operand: Operand) -> Iterator[Claim]:
        line = list(index_uses.carriers(operand.tensor))
        made, dtype = line[-1].origin, operand.tensor.dtype
        if made is None or any(one.dtype_tested for one in line) or paths.asks_dtype(trace, op.guard | operand.guard):
            return
        if made.name == "sub" and any(one.tensor.dtype == "bool" for one in made.operands):
            return  # the subtraction raises first, and its fix gives a mask
        if dtype is not None and masks.is_never_bool(trace, op, operand):
            name = tree.quoted(op.site.source, operand.expression, "the mask")
            message, site = f"{name} is {dtype}, and `{op.name}` needs bool", op.site
            mended = masks.to_bool(trace, op, operand, Effect.REPAIRS)
        elif dtype is None and op.name != "where" and masks.is_complement(made):  # `where` still takes uint8
            message, site = f"no difference is bool, and `{op.name}` needs bool", made.site
            mended = masks.compare_with_zero(trace, made)
        else:
            return
        yield self.claim(
            Severity.ERROR,
            site.span,
            message,
            related=[(op.site, "it is the mask here"), (made.site, "it is made here")],
            fixes=[mended],
            advice="Make it bool with a comparison.",
            rank=1,  # a caller that shows the dtype has the better fix
            assuming=None if dtype else trace,
            doubt=paths.doubt(trace, op, made, operand.guard),
        )

    def _byte_mask(self, trace: Trace, op: Op, operand: Operand) -> Iterator[Claim]:
        flip = list(index_uses.carriers(operand.tensor))[-1].origin
        if flip is not None and flip.name == "bitwise_not":
            yield self._flipped(trace, flip, op)
        elif operand.tensor.is_tensor and all(o.tensor.is_tensor for o in op.operands_for("input")):
            site, raises = op.site, op.name.startswith("masked")
            name = tree.quoted(site.source, operand.expression, "the mask")
            effect, problem = (Effect.REPAIRS, f"is uint8, and `{op.name}` needs bool") if raises else _DEPRECATED
            yield self.claim(
                Severity.ERROR if raises else Severity.HINT,
                site.span,
                f"{name} {problem}",
                fixes=[masks.to_bool(trace, op, operand, effect)],
                advice="Cast it with `.bool()`.",
                doubt=paths.doubt(trace, op, operand.guard),
            )

    def _flipped(self, trace: Trace, flip: Op, use: Op | None) -> Claim:
        site, inner = flip.site, flip.operands[0]
        return self.claim(
            Severity.WARNING,
            site.span,
            "`~` on uint8 gives 254 and 255, and not the inverted mask",
            related=[(use.site if use else None, "it is true everywhere here")],
            fixes=[masks.to_bool(trace, flip, inner, Effect.CORRECTS)],
            advice="It is not always uint8. Make it bool where it is made.",
            doubt=paths.doubt(trace, flip, inner.guard, use.guard if use else 0),
        )

    def _subtraction(self, trace: Trace, op: Op) -> Iterator[Claim]:
        bools = [o for o in op.operands if o.tensor.dtype == "bool" and o.tensor.is_tensor and o.expression is not None]
        site, node = op.site, op.site.node
        is_complement = site.frame.caller and op.operands and whole_number(op.arguments["input"].value) == 1
        if is_complement and dtypes.is_float(op.operands[0].tensor.dtype):
            yield self.object_to(site.span, "It may also be a float.")
        if not bools or (op.in_place and bools[0].parameter == "input"):
            return
        if paths.asks_dtype(trace, op.guard | bools[0].guard):
            return  # this branch may be the one for other dtypes
        first = op.arguments["input"].value
        if (
            isinstance(first, Const)
            and first.value == 1
            and isinstance(node, ast.BinOp)
            and index_uses.stays_a_mask(op)
        ):
            title, rewrites = "invert it with `~`", [builders.template(site.source, node, "~__0", node.right)]
        else:
            cast = "float" if isinstance(first, Const) and isinstance(first.value, float) else "long"
            title = f"cast it with `.{cast}()`"
            rewrites = [builders.method(site.source, mask.expression, cast) for mask in bools if mask.expression]
        sure = all(masks.is_always(trace, op, mask.expression, ("bool",)) for mask in bools if mask.expression)
        yield self.claim(
            Severity.ERROR,
            site.span,
            f"{tree.quoted(site.source, bools[0].expression, 'this mask')} is bool, which cannot be subtracted",
            fixes=[
                fix(title, Effect.REPAIRS, site.source, *dict.fromkeys(rewrites), guess=None if sure else Guess.FACT)
            ],
            advice="It is not always bool here. Give it one dtype where it is made.",
            doubt=paths.doubt(trace, op, bools[0].guard),
        )

    def observed(self, fault: faults.MaskDtype) -> Iterator[Claim]:
        use = fault.use
        source, node = use.source, use.node
        if isinstance(node, ast.BinOp):
            rewrites = [
                builders.template(source, node, "~__0", node.right),
                builders.method(source, node.right, "long"),
            ]
        else:
            parts = [getattr(p, "operand", p) for p in use.operands()]
            rewrites = [builders.method(source, part, "bool") for part in (*parts[1:], *parts[:1])]
        silent = isinstance(node, ast.UnaryOp) or fault.silent
        effect = Effect.CORRECTS if silent else Effect.REPAIRS
        yield self.claim(
            Severity.WARNING if silent else Severity.ERROR,
            use.span,
            f"this mask is {fault.dtype.removeprefix('torch.')}, which does not work here",
            fixes=[fix("use a bool mask", effect, source, rewrite, guess=Guess.FACT) for rewrite in rewrites],
            observed=True,
        )


def _takes_tensors(op: Op) -> bool:
    return all(operand.tensor.is_tensor for operand in op.operands_for(op.traits.mask))
