from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods.analysis.facts import dtypes
from codemods.analysis.facts.trace import Trace, Write
from codemods.analysis.facts.values import NONE, Sequence, Tensor
from codemods.analysis.queries import aliases
from codemods.analysis.table.schema import Memory
from codemods.findings import Effect, Fix, Guess, Severity
from codemods.repairs import in_place, unsplit
from codemods.rules.base import Claim, Rule, fix, is_run_by_torch
from codemods.rules.seen import Seen
from codemods.syntax import tree

_KEEP_BASE = "take plain slices, which may be written"


class ViewWrite(Rule):
    """While it records, autograd refuses a write through a view of a leaf, and a write to one of the outputs of
    `chunk`, `split`, `unbind` or iteration. Cloning the view ends the error but also keeps the write from its base,
    so it is done only when the base is not read again. Otherwise the pieces are taken as plain slices, or the update
    of the leaf goes under `torch.no_grad()`.

    Withheld: When a write to a leaf could be either an update or a new value. The two give different gradients.
    """

    code = "GM103"
    name = "view-write"
    summary = "A write goes through a view of a leaf, or to one of several outputs."
    observes = ("view-write",)
    before = """
        class Attention(nn.Module):
            def __init__(self):
                super().__init__()
                self.fused = nn.Linear(8, 16)

            def forward(self, x):
                q, k = self.fused(x).chunk(2, dim=-1)
                q *= 0.5
                return q @ k.mT
    """
    after = before.replace("q *= 0.5", "q = q * 0.5")

    def check(self, trace: Trace) -> Iterator[Claim]:
        for write in trace.writes:
            view = write.target
            if not write.op.recording or write.op.graph is not True or view.root is view:
                continue
            if aliases.linked_by(view, Memory.EXPANDED):
                continue
            piece = next((one for one in view.lineage() if one.link is Memory.PIECE and one.root is view.root), None)
            if write.leaf and any(one.link is not Memory.SAME for one in view.lineage() if one is not view.root):
                if in_place.held_tensor(write) is view.root:
                    continue  # GM105's
                message = f"{in_place.written(write)} is a view of a leaf, and cannot be written while gradients are on"
                made, fixes = in_place.held_tensor(write).origin, in_place.leaf_fixes(trace, write)
            elif piece is not None and piece.origin is not None:
                how = "iteration" if piece.origin.name == "iterate" else f"`{piece.origin.name}`"
                message = f"{in_place.written(write)} is one of several views from {how}, and cannot be written"
                made, fixes = piece.origin, [self._free_piece(trace, write, piece)]
            else:
                continue
            yield self.claim(
                Severity.ERROR if is_run_by_torch(trace) else Severity.HINT,
                write.op.site.span,
                message,
                related=[(made.site if made else None, "the view is made here")],
                fixes=fixes,
                advice=in_place.LEAF_ADVICE if write.leaf else "Take the piece with a slice, or clone it.",
                assuming=trace,
            )

    def _free_piece(self, trace: Trace, write: Write, piece: Tensor) -> Fix | None:
        op = piece.origin
        assert op is not None
        if aliases.base_is_private(write, piece) and (own := in_place.own_view(trace, write, piece)):
            return fix("write to a copy of the piece", Effect.REPAIRS, write.op.site.source, own)
        site = op.site
        if op.name == "iterate":
            return fix(_KEEP_BASE, Effect.REPAIRS, site.source, unsplit.rows(site.source, op.operands[0].expression))
        sizes = op.arguments["split_size"].value if "split_size" in op.arguments else NONE
        listed = isinstance(sizes, Sequence)
        rewrite = unsplit.slices(site.source, site.node, piece.parent.shape if piece.parent else None, listed=listed)
        guess = None if listed or dtypes.is_number(sizes) else Guess.FACT
        return fix(_KEEP_BASE, Effect.REPAIRS, site.source, rewrite, guess=guess)

    def observed(self, seen: Seen) -> Iterator[Claim]:
        write, view = seen.at("write"), seen.at("view")
        if write is None:
            return
        name = tree.quoted(write.source, in_place.target_of(write))
        if seen.details.get("of") == "leaf":
            message = f"{name} is a view of a leaf, and cannot be written while gradients are on"
            fixes = in_place.observed_leaf_fixes(seen, write)
        else:
            message = f"{name} is one of several views, and cannot be written"
            fixes = in_place.clones_to_try(write, Effect.REPAIRS)[:1]
            if view is not None:
                is_loop = isinstance(view.node, ast.For)
                rows = unsplit.rows(view.source, getattr(view.node, "iter", None)) if is_loop else None
                ways = (rows or unsplit.slices(view.source, view.node, None, listed=listed) for listed in (False, True))
                fixes[:0] = [
                    fix(_KEEP_BASE, Effect.REPAIRS, view.source, way, guess=Guess.FACT) for way in dict.fromkeys(ways)
                ]
        related = [(view, "the view is made here")]
        yield self.claim(
            Severity.ERROR,
            write.span,
            message,
            related=related,
            fixes=fixes,
            advice=in_place.LEAF_ADVICE,
            observed=True,
        )
