from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods import faults
from codemods.analysis.facts.trace import Trace, Write
from codemods.analysis.facts.values import Const, Tensor, options
from codemods.analysis.queries import aliases, overlap, paths
from codemods.analysis.table.schema import Memory
from codemods.analysis.triggers import on_write, operations
from codemods.findings import Effect, Guess, Severity
from codemods.repairs import in_place
from codemods.repairs.in_place import CLONE_EXPANSION
from codemods.repairs.plan import by_method
from codemods.rules.base import Claim, Rule
from codemods.syntax import tree

_WHOLE_PROGRAM = 5  # the rank of real sizes, which overrule those assumed of a function on its own


class ExpandedWrite(Rule):
    """`expand`, `expand_as`, `broadcast_to` and `meshgrid` allocate nothing: all the copies along an expanded axis
    are one cell. A write to one of them changes them all, and the tensor that was expanded too. Some writes raise,
    but a write to a slice or through a mask runs and gives wrong numbers. `.contiguous()` is no cure, as it does not
    copy when every expanded axis has size 1.

    Withheld: When the original tensor is written after the expansion, since a clone would miss that. It is unsafe
    when the original is read afterwards and the write may have been meant to reach it.
    """

    summary = "A write goes to an expanded tensor, whose elements share memory."
    triggers = on_write(operations(lambda row: row.memory is Memory.EXPANDED))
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
            uneven = overlap.is_uneven(write, expanded)
            raises = write.target is expanded and write.op.traits.checks_overlap
            raises |= (write.leaf and write.op.recording) or (uneven is False and not write.op.traits.fills)
            if uneven is False and not raises:
                continue
            name = in_place.written(write)
            yield self.claim(
                Severity.ERROR if raises else Severity.WARNING,
                write.op.site.span,
                f"{name} is expanded, so torch refuses this write" if raises
                else f"this write changes every copy in the expanded {name}, not one",
                related=[(expanded.origin.site, "the copies made here share their memory")],
                fixes=[in_place.clone_expansion(write, expanded, raises, proven=raises or uneven is True)],
                advice="Clone after expanding, and write to the original too if it should change.",
                rank=1 + raises + _WHOLE_PROGRAM * (trace.entry is None),
                doubt=paths.doubt(trace, write.op, expanded.origin),
            )  # fmt: skip

    def _after_conversion(self, write: Write) -> Iterator[Claim]:
        """`.to()` copies only when something changes, so what is right on a GPU can be wrong on the CPU."""
        converted, op = write.target.owner, write.target.owner.origin
        if converted.may_alias is None or op is None or op.name not in ("to", "cpu", "type_as", "type", "float"):
            return
        expanded = aliases.linked_by(converted.may_alias, Memory.EXPANDED)
        if expanded is None or expanded.origin is None or not expanded.is_tensor or write.op.traits.fills:
            return
        devices = (option for argument in op.arguments.values() for _, option in options(argument.value))
        proven = op.name == "cpu" or any(isinstance(device, Const) and device.value == "cpu" for device in devices)
        yield self.claim(
            Severity.WARNING if proven else Severity.HINT,
            write.op.site.span,
            f"{in_place.written(write)} is still expanded where `{op.name}` has nothing to convert",
            related=[(expanded.origin.site, "the copies made here share their memory")],
            fixes=[by_method(CLONE_EXPANSION, Effect.CORRECTS, op.site.source, op.site.node, "clone")],
        )

    def observed(self, fault: faults.ExpandedWrite) -> Iterator[Claim]:
        write, view = fault.write, fault.view
        at_view = None
        if view is not None and isinstance(view.node, ast.Call):
            at_view = by_method(CLONE_EXPANSION, Effect.CORRECTS, view.source, view.node, "clone", guess=Guess.FACT)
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
    return expanded.is_tensor or write.target.is_tensor or sizes is not None
