from __future__ import annotations

from collections.abc import Iterator

from codemods import faults
from codemods.analysis.facts.guards import possible
from codemods.analysis.facts.trace import Trace, Write
from codemods.analysis.queries import aliases, graph, likely, paths, saved_tensors
from codemods.analysis.table.schema import Memory
from codemods.analysis.triggers import BACKWARD, LEAVES, on_write, operations
from codemods.findings import Severity
from codemods.repairs import in_place, saved_copies
from codemods.rules.base import Claim, Rule
from codemods.syntax import tree, words
from codemods.syntax.scopes import Scope

_SAVING = operations(lambda row: row.saves_a_result or (row.saves and not row.shared_name))


class SavedWrite(Rule):
    """Many operations save an input or their result for backward: `relu`, `sigmoid`, `exp` and `softmax` their
    result, and a product both factors. A later write to that tensor, or to any view of it, makes backward raise.
    A write through `.data` hides the error, and the gradient is then computed from values that the loss never saw.
    The write goes out of place where nothing else reads its target and the dtype stays. Otherwise the operation gets
    a copy of its own to save, and the write still reaches everything that it reached.
    `unsqueeze_`, `transpose_` and the like count as writes, though they change no element.
    It is a warning where the graph is only likely, as that of a module's input is.
    It is a hint where the target comes from an optional object that a `forward` is given, as a decoder's cache is.
    cuDNN saves the output of every recurrent layer, where the CPU's kernels mostly do not. A write to one is a warning
    in a program that uses CUDA, and otherwise a hint.

    Withheld: When the saved tensor is a layer's own weight, or lies in the middle of an `nn.Sequential`. It is unsafe
    for a write through `.data` to a parameter, which can be deliberate.
    """

    summary = "A write changes a tensor that a pending backward pass needs."
    triggers = on_write(BACKWARD | {words.RETURNS}, LEAVES | _SAVING | {"is forward"})
    before = """
        gate = torch.sigmoid(nn.Linear(4, 4)(torch.randn(2, 4)))
        gate[gate < 0.5] = 0
        gate.sum().backward()
    """
    after = before.replace("(2, 4)))", "(2, 4))).clone()")

    def check(self, trace: Trace) -> Iterator[Claim]:
        for write, found in saved_tensors.spoiled_by_write(trace).items():
            found = [entry for entry in found if entry.certain] or [e for e in found if e.likely] or found
            if found[0].saved.by_cudnn:
                yield self._on_a_gpu(trace, write, found)
                continue
            proven = found[0].certain and (graph.records_gradients(trace) or not found[0].backward.assumed)
            is_assumed = not proven and found[0].backward.assumed
            if is_assumed and (trace.steps or likely.is_only_evaluated(trace, write.op)):
                continue  # what an optimizer or an evaluation found is a result, and goes into no loss
            if not proven and write.op.graph and aliases.linked_by(write.target, Memory.PIECE) and not write.untracked:
                continue  # GM103's: with a graph, the write itself is refused
            silent = write.untracked
            is_likely = not proven and not silent and found[0].likely and likely.is_trained(trace)
            is_likely = is_likely and not likely.is_cut_by_callers(trace, found[0].op)
            what = "its result" if found[0].saved.operand is None else "it"
            message = f"this write changes {in_place.written(write)}, which backward still needs"
            yield self.claim(
                Severity.ERROR if proven and not silent else Severity.WARNING if proven or is_likely else Severity.HINT,
                write.op.site.span,
                message if proven else f"{message} if {_condition(write, found[0])}",
                related=[(entry.op.site, f"`{entry.op.label}` saved {what} here") for entry in found[:3]],
                fixes=[saved_copies.keep_saved(trace, write, found, proven)],
                advice="Make the write after backward, or clone the tensor before it is saved.",
                assuming=trace if found[0].backward.assumed else None,
                doubt=_doubt(trace, write, found),
            )

    def _on_a_gpu(self, trace: Trace, write: Write, found: list[saved_tensors.Spoiled]) -> Claim:
        uses_gpu = not found[0].backward.assumed and "cuda" in Scope.of(trace.source, trace.source.tree).words
        return self.claim(
            Severity.WARNING,
            write.op.site.span,
            f"this write changes {in_place.written(write)}, which backward needs under cuDNN alone",
            related=[(found[0].op.site, f"`{found[0].op.label}` saves its output on a GPU")],
            fixes=[saved_copies.keep_saved(trace, write, found, False)],
            advice="It runs on the CPU and raises on a GPU. Write to a clone of the output.",
            assuming=trace if found[0].backward.assumed else None,
            doubt=_doubt(trace, write, found) if uses_gpu else paths.Doubt("so it raises on a GPU"),
        )

    def observed(self, fault: faults.SavedWrite) -> Iterator[Claim]:
        write = fault.write
        yield self.claim(
            Severity.WARNING if fault.silent else Severity.ERROR,
            write.span,
            f"this write changes {tree.quoted(write.source, in_place.target_of(write))}, which backward still needs",
            related=[(fault.saved, f"`{fault.operation}` saved it here")],
            fixes=saved_copies.fixes_to_try(fault),
            advice="Make the write after backward, or clone the tensor before it is saved.",
            observed=True,
        )


def _condition(write: Write, entry: saved_tensors.Spoiled) -> str:
    return "it has a graph" if write.target.owner is entry.saved.tensor.owner else "its cast has nothing to convert"


def _doubt(trace: Trace, write: Write, found: list[saved_tensors.Spoiled]) -> paths.Doubt | None:
    if found[0].backward.assumed and (cache := likely.cache_of(trace, write.target)):
        return paths.Doubt(f"if it is trained with `{cache}` given")
    doubts, needs = [], list[int]()
    for entry in found[:8]:
        route = paths.needed_for(entry.backward, entry.op, write.guard, graph.perhaps_recorded)
        saved = entry.saved.operand.guard if entry.saved.operand else 0
        unsure = paths.recomputed_unseen(trace, entry.op, entry.backward)
        unsure = unsure or paths.ends_loop_early(trace, entry.op, write.op)
        doubts.append(unsure or paths.doubt(trace, write.op, entry.op, entry.backward, route, saved))
        needed = route | saved | entry.op.guard
        opposites = (one for one in needs if (needed ^ one).bit_count() == 2 and not possible(needed | one))
        either = (paths.doubt(trace, write.op, entry.backward, needed & one) for one in opposites)
        if doubts[-1] is None or (not unsure and None in either):
            return None  # it is saved for sure, or in both arms of a test
        needs.append(needed)
    return doubts[0]
