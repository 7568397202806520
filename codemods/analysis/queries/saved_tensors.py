"""Writes that change a tensor which a pending backward pass has saved."""

from __future__ import annotations

from dataclasses import dataclass

from codemods.analysis.facts.guards import possible
from codemods.analysis.facts.trace import Backward, Op, Saved, Trace, Write
from codemods.analysis.facts.values import Tensor
from codemods.analysis.queries import aliases, graph, likely
from codemods.analysis.table import kernels
from codemods.analysis.table.schema import Memory


@dataclass(frozen=True)
class Spoiled:
    op: Op
    saved: Saved
    backward: Backward
    certain: bool
    likely: bool


def spoiled_by_write(trace: Trace) -> dict[Write, list[Spoiled]]:
    found: dict[Write, list[Spoiled]] = {}
    writes = [*trace.writes, *(write for write in trace.reshapings if not write.untracked)]
    if not writes or not trace.backwards:
        return found
    by_owner: dict[object, list[Write]] = {}
    for write in sorted(writes, key=lambda write: write.time):
        if not (write.leaf and write.op.recording) and not aliases.linked_by(write.target, Memory.EXPANDED):
            by_owner.setdefault(write.target.owner, []).append(write)
            if (source := _before_cast(write)) is not None:
                by_owner.setdefault(source.owner, []).append(write)
    if not any(saved.tensor.owner in by_owner for op in trace.ops for saved in op.saved):
        return found
    retried: set[Op] = set()
    for event, sure in trace.derived(graph.backward_walks).items():
        run = trace.derived(graph.possible_walks if event.assumed else likely.walks)[event]
        for op in run.reached:
            for saved in op.saved if op not in retried else ():
                if saved.tensor.owner not in by_owner:
                    continue
                certain = saved.certain and op in sure.reached
                is_likely = certain or _is_likely(trace, op, saved, event)
                may_be = event.assumed and saved.operand is None and saved.tensor.is_tensor
                if not (is_likely or may_be or saved.by_cudnn):
                    continue
                for write in by_owner[saved.tensor.owner]:
                    if (
                        op.time < write.time < event.time
                        and (certain or may_be or not write.untracked)
                        and _spoils(write, op, saved, event)
                        and run.reaches(op, write.guard)
                    ):
                        itself = write.target.owner is saved.tensor.owner
                        entry = Spoiled(op, saved, event, certain and itself, is_likely and itself)
                        found.setdefault(write, []).append(entry)
                        break
        if not event.assumed and event.retains is not True:
            retried |= {op for op in sure.reached if possible(op.guard | event.guard) and event.guard == op.guard}
    return found


def _before_cast(write: Write) -> Tensor | None:
    """What the target was cast from, to a dtype that is not known. In full precision the two are one tensor."""
    target, made = write.target.owner, write.target.owner.origin
    is_cast = made is not None and made.traits.dtype == "given" and target.dtype is None
    return target.may_alias if is_cast and write.op.recording and not write.untracked else None


def _is_likely(trace: Trace, op: Op, saved: Saved, event: Backward) -> bool:
    is_saved = saved.tensor.is_tensor and any(likely.has_graph(trace, operand) for operand in saved.wanted_by)
    return is_saved and op in trace.derived(likely.walks)[event].reached


def _spoils(write: Write, op: Op, saved: Saved, event: Backward) -> bool:
    if write.op is op and saved.operand is None:
        return False
    if write.op.site.node is op.site.node and write.op.layer is op.layer is not None and write.guard != op.guard:
        return False  # a loop picks each pass's layer, and would not pick one activation twice running
    if op.iterations != event.iterations and graph.comes_from_gradient(write.sources):
        return False  # a step by hand, after a forward pass outside the loop or in its last pass, is GM201's or GM203's
    hidden = any(one.link is Memory.UNTRACKED for one in saved.tensor.lineage())
    if not write.untracked and not hidden:
        return True
    if op.name in kernels.SAVED_FOR_SIZE and saved.operand is not None and saved.operand.parameter == "input":
        return False
    # No error is raised, so the harm depends on the two really overlapping.
    whole = [all(one.region is None for one in tensor.lineage()) for tensor in (write.target, saved.tensor)]
    return write.untracked and any(whole)
