from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods.analysis.facts import dtypes
from codemods.analysis.facts.trace import Op, Operand, Trace
from codemods.analysis.facts.values import Const
from codemods.analysis.queries import graph, index_uses
from codemods.findings import Effect, Guess, Severity
from codemods.rewrites import builders
from codemods.rules.base import Claim, Rule, fix
from codemods.rules.seen import Seen
from codemods.syntax import tree

_TO_BOOL = "make it bool"


class MaskDtype(Rule):
    """Masks were uint8 before torch 1.2, and comparisons have returned bool since. `masked_fill` now refuses uint8,
    and `1 - mask` raises on bool. `~` on uint8 flips every bit and gives 254 and 255, so the inverted mask is true
    everywhere, with no error. `torch.where` and subscripts still take uint8 with a warning.

    Withheld: When the mask has no expression of its own.
    """

    code = "GM303"
    name = "mask-dtype"
    summary = "A mask is uint8, or a bool mask is subtracted."
    observes = ("mask-dtype",)
    before = """
        def hide_padding(scores, tokens: torch.Tensor):
            return scores.masked_fill(1 - (tokens > 0), -1e9)
    """
    after = before.replace("1 - (tokens", "~(tokens")

    def check(self, trace: Trace) -> Iterator[Claim]:
        for op in trace.ops:
            row = op.row
            if op.name == "sub":
                yield from self._subtraction(op)
            elif op.name == "bitwise_not" and op.operands and op.operands[0].tensor.dtype == "uint8":
                if index_uses.is_binary(op.operands[0].tensor) and not any(
                    "bitwise" in user.name for user in op.consumers
                ):
                    yield self._flipped(op, None)
            elif row is not None and (row.mask or op.name in ("getitem", "setitem")):
                for operand in op.operands_for(row.mask or row.index):
                    if operand.tensor.dtype == "uint8" and not index_uses.is_misread(trace, op, operand):
                        yield from self._byte_mask(op, operand)

    def _byte_mask(self, op: Op, operand: Operand) -> Iterator[Claim]:
        flip = list(index_uses.carriers(operand.tensor))[-1].origin
        if flip is not None and flip.name == "bitwise_not":
            yield self._flipped(flip, op)
        elif operand.tensor.certain and all(o.tensor.certain for o in op.operands_for("input")):
            site, raises = op.site, op.name.startswith("masked")
            rewrite = builders.method(site.source, operand.expression, "bool") if operand.expression else None
            name = tree.quoted(site.source, operand.expression, "the mask")
            yield self.claim(
                Severity.ERROR if raises else Severity.HINT,
                site.span,
                f"{name} is uint8, and `{op.name}` needs bool"
                if raises
                else f"{name} is a uint8 mask, which is deprecated",
                fixes=[fix(_TO_BOOL, Effect.REPAIRS if raises else Effect.KEEPS, site.source, rewrite)],
                advice="Cast it with `.bool()`.",
            )

    def _flipped(self, flip: Op, use: Op | None) -> Claim:
        site, inner = flip.site, flip.operands[0].expression
        rewrite = builders.method(site.source, inner, "bool") if inner else None
        return self.claim(
            Severity.WARNING,
            site.span,
            "`~` on uint8 gives 254 and 255, and not the inverted mask",
            related=[(use.site if use else None, "it is true everywhere here")],
            fixes=[fix(_TO_BOOL, Effect.CORRECTS, site.source, rewrite)],
        )

    def _subtraction(self, op: Op) -> Iterator[Claim]:
        masks = [o for o in op.operands if o.tensor.dtype == "bool" and o.tensor.certain and o.expression is not None]
        site, node = op.site, op.site.node
        if not masks or (op.in_place and masks[0].parameter == "input"):
            return
        first = op.arguments["input"].value
        if isinstance(first, Const) and first.value == 1 and isinstance(node, ast.BinOp) and _stays_a_mask(op):
            title, rewrites = "invert it with `~`", [builders.template(site.source, node, "~__0", node.right)]
        else:
            cast = "float" if isinstance(first, Const) and isinstance(first.value, float) else "long"
            title = f"cast it with `.{cast}()`"
            rewrites = [builders.method(site.source, mask.expression, cast) for mask in masks if mask.expression]
        yield self.claim(
            Severity.ERROR,
            site.span,
            f"{tree.quoted(site.source, masks[0].expression, 'this mask')} is bool, which cannot be subtracted",
            fixes=[fix(title, Effect.REPAIRS, site.source, *dict.fromkeys(rewrites))],
        )

    def observed(self, seen: Seen) -> Iterator[Claim]:
        use = seen.at("use")
        if use is None:
            return
        source, node = use.source, use.node
        if isinstance(node, ast.BinOp):
            rewrites = [
                builders.template(source, node, "~__0", node.right),
                builders.method(source, node.right, "long"),
            ]
        else:
            parts = [getattr(p, "operand", p) for p in use.operands()]
            rewrites = [builders.method(source, part, "bool") for part in (*parts[1:], *parts[:1])]
        silent = isinstance(node, ast.UnaryOp) or seen.details.get("silent")
        effect = Effect.CORRECTS if silent else Effect.REPAIRS
        yield self.claim(
            Severity.WARNING if silent else Severity.ERROR,
            use.span,
            f"this mask is {str(seen.details.get('dtype')).removeprefix('torch.')}, which does not work here",
            fixes=[fix("use a bool mask", effect, source, rewrite, guess=Guess.FACT) for rewrite in rewrites],
            observed=True,
        )


def _rearranges(op: Op) -> bool:
    return graph.is_reshaping(op) and op.row is not None and op.row.dtype == "same"


def _stays_a_mask(op: Op) -> bool:
    """Whether bool will do for each use of the result, where arithmetic would need a number."""
    for rearranged in graph.downstream([op], lambda user, _: _rearranges(user)):
        for user in rearranged.consumers:
            row, own = user.row, [o for o in user.operands if o.node is rearranged]
            as_mask = row is not None and all(
                o.parameter == row.mask or (user.name.endswith("item") and o.parameter == "index") for o in own
            )
            scales = user.name == "mul" and any(dtypes.is_float(dtypes.of(a.value)) for a in user.arguments.values())
            if not (as_mask or scales or graph.is_reshaping(user) or user.name.startswith(("bitwise", "logical"))):
                return False
    return isinstance(getattr(op.arguments["input"].value, "value", 1), int) or bool(op.consumers)
