from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods.analysis.facts import shapes, slices
from codemods.analysis.facts.trace import Trace, Write
from codemods.analysis.facts.values import NONE, Const, Slice, Tensor, options
from codemods.analysis.queries import aliases
from codemods.analysis.table.schema import Memory
from codemods.findings import Effect, Fix, Guess, Severity
from codemods.repairs import in_place
from codemods.rewrites import builders
from codemods.rules.base import Claim, Rule, fix
from codemods.rules.seen import Seen
from codemods.syntax import tree

_WHOLE_PROGRAM = 5  # the rank of real sizes, which overrule those assumed of a function on its own
_FILLS = frozenset({"fill", "zero"})
_ALIASES_SILENTLY = _FILLS | {"setitem", "masked_fill", "index_fill"}


class ExpandedWrite(Rule):
    """`expand`, `expand_as`, `broadcast_to` and `meshgrid` allocate nothing: all the copies along an expanded axis
    are one cell. A write to one of them changes them all, and the tensor that was expanded too. Some writes raise,
    but a write to a slice or through a mask runs and gives wrong numbers. `.contiguous()` is no cure, as it does not
    copy when every expanded axis has size 1.

    Withheld: When the original tensor is written after the expansion, since a clone would miss that. It is unsafe
    when the original is read afterwards and the write may have been meant to reach it.
    """

    code = "GM101"
    name = "expanded-write"
    summary = "A write goes to an expanded tensor, whose elements share memory."
    observes = ("expanded-write",)
    before = """
        def channel_weights(labelled, heatmaps):
            weights = labelled.expand_as(heatmaps)
            weights[:, -1] = 1
            return weights
    """
    after = """
        def channel_weights(labelled, heatmaps):
            weights = labelled.expand_as(heatmaps).clone()
            weights[:, -1] = 1
            return weights
    """

    def check(self, trace: Trace) -> Iterator[Claim]:
        for write in trace.writes:
            expanded = aliases.linked_by(write.target, Memory.EXPANDED)
            if expanded is None:
                if trace.entry is None and any(_expands_nothing(one) for one in write.target.lineage()):
                    yield self.withdraw(write.op.site.span, _WHOLE_PROGRAM)
                yield from self._after_conversion(write)
                continue
            if expanded.origin is None or not _is_torch(expanded, write):
                continue
            uneven = _is_uneven(write, expanded)
            raises = write.target is expanded and write.op.name not in _ALIASES_SILENTLY
            raises |= (write.leaf and write.op.recording) or (uneven is False and write.op.name not in _FILLS)
            if uneven is False and not raises:
                continue
            name = in_place.written(write)
            yield self.claim(
                Severity.ERROR if raises else Severity.WARNING,
                write.op.site.span,
                f"{name} is expanded, so torch refuses this write" if raises
                else f"this write changes every copy in the expanded {name}, not one",
                related=[(expanded.origin.site, "the copies made here share their memory")],
                fixes=[self._clone(write, expanded, raises, proven=raises or uneven is True)],
                advice="Clone after expanding, and write to the original too if it should change.",
                rank=1 + raises + _WHOLE_PROGRAM * (trace.entry is None),
            )  # fmt: skip

    def _after_conversion(self, write: Write) -> Iterator[Claim]:
        """`.to()` copies only when something changes, so what is right on a GPU can be wrong on the CPU."""
        converted, op = write.target.owner, write.target.owner.origin
        if converted.twin is None or op is None or op.name not in ("to", "cpu", "type_as", "type", "float"):
            return
        expanded = aliases.linked_by(converted.twin, Memory.EXPANDED)
        if expanded is None or expanded.origin is None or not expanded.certain or write.op.name in _FILLS:
            return
        devices = (option for argument in op.arguments.values() for _, option in options(argument.value))
        proven = op.name == "cpu" or any(isinstance(device, Const) and device.value == "cpu" for device in devices)
        rewrite = builders.method(op.site.source, op.site.node, "clone")
        yield self.claim(
            Severity.WARNING if proven else Severity.HINT,
            write.op.site.span,
            f"{in_place.written(write)} is still expanded where `{op.name}` has nothing to convert",
            related=[(expanded.origin.site, "the copies made here share their memory")],
            fixes=[fix("clone after expanding", Effect.CORRECTS, op.site.source, rewrite)],
        )

    def _clone(self, write: Write, expanded: Tensor, raises: bool, *, proven: bool) -> Fix | None:
        op = expanded.origin
        assert op is not None and expanded.parent is not None
        bases = aliases.sharing(expanded) - aliases.views_of(expanded)
        last_read = max((m.time for m in aliases.reads_after(aliases.views_of(expanded), op.time)), default=0)
        others = (other for base in bases for other in base.writes if other.op.site.node is not write.op.site.node)
        if any(op.time < other.time < last_read for other in others):
            return None
        site, first_reads = op.site, {m.site.node for base in bases for m in base.mentions if m.time < write.time}
        base_read = any(m.site.node not in first_reads for m in aliases.reads_after(bases, write.time))
        if op.row is not None and op.row.outputs == "many":
            binding = aliases.binding_of(expanded, site.frame)
            each = builders.template(site.source, site.node, "tuple(part.clone() for part in __0)", site.node)
            rewrite = builders.at_binding(site.source, binding.site.node, "clone") if binding else each
        else:
            rewrite = builders.method(site.source, site.node, "clone")
        effect = Effect.REPAIRS if raises else Effect.CORRECTS
        gives_value = isinstance(write.op.site.node, ast.Call) and not isinstance(write.op.site.statement, ast.Expr)
        only_for_base = last_read < write.time and not gives_value
        guess = Guess.FACT if (base_read or only_for_base) and not proven else None
        return fix("clone after expanding", effect, site.source, rewrite, guess=guess)

    def observed(self, seen: Seen) -> Iterator[Claim]:
        write, view = seen.at("write"), seen.at("view")
        if write is None:
            return
        at_view = None
        if view is not None and isinstance(view.node, ast.Call):
            rewrite = builders.method(view.source, view.node, "clone")
            at_view = fix("clone after expanding", Effect.CORRECTS, view.source, rewrite, guess=Guess.FACT)
        name = tree.quoted(write.source, in_place.target_of(write))
        yield self.claim(
            Severity.WARNING,
            write.span,
            f"this write changes every copy in the expanded {name}, not one",
            related=[(view, "the copies made here share their memory")],
            fixes=[*in_place.clones_to_try(write, Effect.CORRECTS), at_view],
            observed=True,
        )


def _expands_nothing(tensor: Tensor) -> bool:
    return tensor.repeated_axes == frozenset()


def _is_torch(expanded: Tensor, write: Write) -> bool:
    """Other libraries have an `expand` too, but theirs takes no sizes."""
    sizes = expanded.origin.arguments.get("size") if expanded.origin else None
    return expanded.certain or write.target.certain or sizes is not None


def _is_uneven(write: Write, expanded: Tensor) -> bool | None:
    """Whether the write treats the copies differently. None if that depends on sizes that are not known."""
    steps = list(write.target.lineage())
    steps = [one for one in steps[: steps.index(expanded)] if one.link is Memory.VIEW or one.link is Memory.PIECE]
    varies = bool(write.sources) and any(o.tensor.rank != 0 for o in write.sources)
    if not steps and not varies:
        return False
    axes, rank = expanded.repeated_axes, expanded.rank
    if axes is None or rank is None or expanded.shape is None:
        return None
    if not steps:
        return any(_varies_along(shapes.of(o.tensor), rank, axes) for o in write.sources)
    parts = slices.spelled_out(steps[-1].region, rank) if steps[-1].region is not None else None
    if parts is None:
        return None
    parts = [part for part in parts if part is not NONE]
    if any(not (isinstance(parts[axis], Slice) and parts[axis].whole) for axis in axes):  # type: ignore[attr-defined]
        return True
    return None if varies or len(steps) > 1 or write.op.name not in _ALIASES_SILENTLY else False


def _varies_along(shape: tuple[int, ...] | None, rank: int, axes: frozenset[int]) -> bool:
    return shape is None or any(axis - rank >= -len(shape) and shape[axis - rank] != 1 for axis in axes)
