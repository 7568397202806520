from __future__ import annotations

from collections.abc import Iterator

from codemods import faults
from codemods.analysis.facts.trace import Op, Trace, Write
from codemods.analysis.queries import aliases, likely, paths
from codemods.analysis.table.schema import Memory
from codemods.analysis.triggers import LEAVES, WRITES, WRITING, flows, operations, when
from codemods.findings import Effect, Severity
from codemods.repairs import detach, in_place, leaves, unsplit
from codemods.repairs.leaves import LEAF_ADVICE
from codemods.rules.base import Claim, Rule
from codemods.syntax import tree, words

_VIEWS = (Memory.VIEW, Memory.PIECE, Memory.EXPANDED)


class ViewWrite(Rule):
    """While it records, autograd refuses a write through a view of a leaf, and a write to one of the outputs of
    `chunk`, `split`, `unbind` or iteration. Cloning the view ends the error but also keeps the write from its base,
    so it is done only when the base is not read again. Otherwise the pieces are taken as plain slices, or the update
    of the leaf goes under `torch.no_grad()`. `detach_()` is refused on any view, and becomes `detach()`.
    It is a warning where the graph is only likely, as that of a module's input is.

    Withheld: When a write to a leaf could be either an update or a new value. The two give different gradients.
    """

    summary = "A write goes through a view of a leaf, or to one of several outputs."
    triggers = when(flows(LEAVES, into=WRITING)) + when(
        WRITES, LEAVES | {words.RETURNS}, operations(lambda row: row.memory is Memory.PIECE)
    )
    triggers += when({"detach_"})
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
        yield from self._detached_views(trace)
        for write in trace.writes:
            view = write.target
            if not write.op.recording or write.op.graph is False or aliases.linked_by(view, Memory.EXPANDED):
                continue
            if write.op.graph is None or view.root is view:
                yield from self._likely(trace, write)
                continue
            piece = next((one for one in view.lineage() if one.link is Memory.PIECE and one.root is view.root), None)
            if write.leaf and any(one.link is not Memory.SAME for one in view.lineage() if one is not view.root):
                if in_place.held_tensor(write) is view.root:
                    continue  # GM105's
                message = f"{in_place.written(write)} is a view of a leaf, and cannot be written while gradients are on"
                made, fixes = in_place.held_tensor(write).origin, leaves.leaf_fixes(trace, write)
            elif piece is not None and piece.origin is not None:
                message = _several(write, piece.origin)
                made, fixes = piece.origin, [unsplit.free_piece(trace, write, piece)]
            else:
                continue
            yield self.claim(
                leaves.severity(trace),
                write.op.site.span,
                message,
                related=[(made.site if made else None, "the view is made here")],
                fixes=fixes,
                advice=LEAF_ADVICE if write.leaf else "Take the piece with a slice, or clone it.",
                assuming=trace,
                doubt=paths.doubt(trace, write.op, made.guard if made else 0),
            )

    def _detached_views(self, trace: Trace) -> Iterator[Claim]:
        for op in trace.named("detach_"):
            view = op.operands[0].tensor if op.operands else None
            if view and view.is_tensor and view.origin and view.origin.traits.memory in _VIEWS and view.parent:
                yield self.claim(
                    Severity.ERROR,
                    op.site.span,
                    "a view cannot be detached in place",
                    related=[(view.origin.site, "the view is made here")],
                    fixes=[detach.for_view(op)],
                    advice="Use the result of `.detach()`.",
                    doubt=paths.doubt(trace, op, view.origin),
                )

    def _likely(self, trace: Trace, write: Write) -> Iterator[Claim]:
        """The piece likely has a graph, or the target is a rearrangement of one that copies for some sizes only."""
        view = write.target
        if view.owner.origin is not None and view.owner.origin.name == "rearrange" and view.owner.may_alias:
            view = view.owner.may_alias
        piece = next((one for one in view.lineage() if one.link is Memory.PIECE and one.root is view.root), None)
        if piece is None or piece.origin is None or not piece.is_tensor or not likely.is_in_graph(trace, piece.origin):
            return
        if likely.reaches_loss(trace, write.op) and likely.is_trained(trace):
            is_view = view is write.target
            yield self.claim(
                Severity.WARNING,
                write.op.site.span,
                _several(write, piece.origin) + (" if it has a graph" if is_view else " where it is no copy"),
                related=[(piece.origin.site, "the view is made here")],
                fixes=[unsplit.free_piece(trace, write, piece) if is_view else unsplit.free_copy(trace, write)],
                advice="Take the piece with a slice, or clone it.",
                assuming=trace,
                doubt=paths.doubt(trace, write.op, piece.origin.guard),
            )

    def observed(self, fault: faults.ViewWrite) -> Iterator[Claim]:
        write, view = fault.write, fault.view
        name = tree.quoted(write.source, in_place.target_of(write))
        if fault.of == "leaf":
            message = f"{name} is a view of a leaf, and cannot be written while gradients are on"
            fixes = leaves.observed_leaf_fixes(fault)
        else:
            message = f"{name} is one of several views, and cannot be written"
            fixes = in_place.clones_to_try(write, Effect.REPAIRS)[:1]
            fixes[:0] = unsplit.slices_to_try(view) if view else []
        related = [(view, "the view is made here")]
        yield self.claim(
            Severity.ERROR,
            write.span,
            message,
            related=related,
            fixes=fixes,
            advice=LEAF_ADVICE,
            observed=True,
        )


def _several(write: Write, split: Op) -> str:
    how = "iteration" if split.name == "iterate" else f"`{split.name}`"
    return f"{in_place.written(write)} is one of several views from {how}, and cannot be written"
