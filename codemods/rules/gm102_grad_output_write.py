from __future__ import annotations

from collections.abc import Iterator

from codemods import faults
from codemods.analysis.facts.trace import Trace, Write
from codemods.analysis.queries import aliases, graph
from codemods.analysis.triggers import on_write
from codemods.findings import Effect, Severity
from codemods.repairs import in_place
from codemods.repairs.plan import fix
from codemods.rules.base import Claim, Rule


class GradOutputWrite(Rule):
    """The gradient that a custom `backward` receives is not its own. A parallel branch, such as a residual
    connection, holds the same tensor, so a write to it or to a slice of it corrupts that branch's gradient with no
    error. Saved inputs and outputs are shared in the same way. The fix clones the whole tensor where the function
    gets it, so that every view of it still sees the write.

    Withheld: When the tensor is never bound to a name in `backward`. A saved tensor that is updated and does not enter
    the result, such as a memory bank, is left alone.
    """

    summary = "A custom backward writes to its incoming gradient or to a saved tensor."
    triggers = on_write({"def backward", "register_hook"})
    before = """
        class Damp(torch.autograd.Function):
            @staticmethod
            def backward(ctx, grad):
                leading = grad[:, :2]
                leading *= 0.1
                return grad
    """
    after = """
        class Damp(torch.autograd.Function):
            @staticmethod
            def backward(ctx, grad):
                grad = grad.clone()
                leading = grad[:, :2]
                leading *= 0.1
                return grad
    """

    def check(self, trace: Trace) -> Iterator[Claim]:
        reported = set()
        for write in trace.writes:
            shared = write.target.owner
            while shared.may_alias is not None and shared.origin is not None and shared.origin.traits.rarely_copies:
                shared = shared.may_alias.owner
            if shared.role not in ("gradient", "saved"):
                continue
            if shared.role == "saved" and not _shapes_result(write):
                continue  # state that backward keeps on purpose, such as a memory bank
            if (write.op.site.statement, shared) in reported:
                continue  # a chain of writes is one fault
            reported.add((write.op.site.statement, shared))
            what = "the incoming gradient" if shared.role == "gradient" else "a saved tensor"
            binding = aliases.binding_of(shared)
            yield self.claim(
                Severity.WARNING,
                write.op.site.span,
                f"this writes to {what}, which other parts of the graph share",
                related=[(binding.site if binding else None, "autograd still holds this tensor")],
                fixes=[
                    fix("clone it first", Effect.CORRECTS, write.op.site.source, in_place.clone_shared(write, shared))
                ],
                advice="Bind it to a name, and clone that before the write.",
            )

    def observed(self, fault: faults.GradOutputWrite) -> Iterator[Claim]:
        message = "this writes to a tensor that other parts of the graph share"
        fixes = in_place.clones_to_try(fault.write, Effect.CORRECTS)[::-1]
        yield self.claim(Severity.WARNING, fault.write.span, message, fixes=fixes, observed=True)


def _shapes_result(write: Write) -> bool:
    later = (user for view in aliases.views_of(write.target.owner) for user in view.users if user.time > write.time)
    ops = graph.downstream([write.op, *later], lambda *_: True)
    return any(op.result is not None and op.result.owner.returned for op in ops)
