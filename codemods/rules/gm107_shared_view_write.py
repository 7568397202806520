from __future__ import annotations

from collections.abc import Iterator

from codemods.analysis.facts.trace import Trace
from codemods.analysis.queries import aliases
from codemods.analysis.table.schema import Memory
from codemods.analysis.triggers import on_write
from codemods.findings import Effect, Severity
from codemods.repairs import in_place
from codemods.repairs.plan import fix
from codemods.rewrites import builders
from codemods.rules.base import Claim, Rule


class SharedViewWrite(Rule):
    """Early releases of torch refused a write to any tensor that shared its storage, and the advice of the time was
    to clone every view before writing to it. Today the write is legal. Select this rule to apply that advice where it
    is harmless, which is where the view's base is never read again.

    Withheld: There is no finding when the base is read afterwards or could be, since the write must then reach it.
    """

    summary = "A legal write goes through a view whose base is never read again."
    default = False
    triggers = on_write()
    before = """
        def first_row(x):
            row = torch.cos(x)[0]
            row += 1
            return row
    """
    after = before.replace("[0]", "[0].clone()")

    def check(self, trace: Trace) -> Iterator[Claim]:
        for write in trace.writes:
            view, site = in_place.held_tensor(write), write.op.site
            binding = aliases.binding_of(view, site.frame)
            if (
                view.link is not Memory.VIEW
                or not view.is_tensor
                or write.leaf
                or binding is None
                or view.origin is None
            ):
                continue
            if view.origin.site.statement is not binding.site.statement or not aliases.base_is_private(write, view):
                yield self.withdraw(site.span)
                continue
            rewrite = builders.at_binding(site.source, binding.site.node, "clone")
            yield self.claim(
                Severity.HINT,
                site.span,
                f"{in_place.written(write)} shares its memory with a tensor that is never read again",
                related=[(view.origin.site, "the view is made here")],
                fixes=[fix("clone the view", Effect.KEEPS, site.source, rewrite)],
            )
