from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods import faults
from codemods.analysis.facts.trace import Trace, Write
from codemods.analysis.queries import overlap
from codemods.analysis.queries.overlap import Overlap
from codemods.analysis.triggers import CONSTRUCTING, WRITES, flows, operations, when
from codemods.findings import Effect, Guess, Severity
from codemods.repairs.plan import by_method, fix
from codemods.rewrites import builders
from codemods.rules.base import Claim, Rule
from codemods.syntax import words

_TORCH_ONLY = operations(lambda row: not row.shared_name) | CONSTRUCTING
_PARTS = {words.SUBSCRIPTS, "t", "T", "mT", "transpose"}
_TITLE = "clone the source"
_MESSAGE = "this write reads memory that it has already overwritten"
_SOME_SHAPES = "this write overlaps its source, which torch refuses for some shapes"
_KINDS = {
    Overlap.HARMFUL: (Severity.WARNING, _MESSAGE, Effect.CORRECTS),
    Overlap.FRAGILE: (Severity.HINT, _SOME_SHAPES, Effect.KEEPS),
    Overlap.REPEATED: (Severity.WARNING, _SOME_SHAPES, Effect.KEEPS),
    Overlap.REFUSED: (Severity.ERROR, "this tensor is its own index, which torch refuses in a write", Effect.REPAIRS),
}


class OverlappingWrite(Rule):
    """Unlike NumPy, torch does not copy a source that overlaps the target of a write. Depending on the shapes it
    raises, gives the right result, or reads elements that it has already overwritten. A swap of two rows in one
    assignment goes wrong in the same way, because the right-hand side holds views and not values,
    and so does a rotation of two named slices. A shift by an unknown amount is taken to overlap.

    Withheld: Never. A clone of the source is always right.
    """

    summary = "A write reads memory that it has already overwritten."
    triggers = when(WRITES, flows(_PARTS, into=[words.WRITTEN]), _TORCH_ONLY) + when({words.OWN_INDEX})
    before = """
        def root_relative(joints: torch.Tensor):
            joints -= joints[:, :1]
            return joints
    """
    after = before.replace("[:, :1]", "[:, :1].clone()")

    def check(self, trace: Trace) -> Iterator[Claim]:
        previous: Write | None = None
        for write in trace.writes:
            for operand in write.sources if write.target.is_tensor else ():
                found = overlap.overlap_with_source(write, operand, previous)
                if found is None or operand.expression is None:
                    continue
                site = write.op.site
                rewrite = builders.method(site.source, operand.expression, "clone")
                severity, message, effect = _KINDS[found]
                yield self.claim(
                    severity,
                    site.span,
                    message,
                    related=[(site._replace(node=operand.expression), "this is a view of the same tensor")],
                    fixes=[fix(_TITLE, effect, site.source, rewrite)],
                )
            if previous is not None and (stale := overlap.read_after_overwrite(previous, write)) is not None:
                site = stale.site
                copy = builders.at_binding(site.source, site.node, "clone")
                yield self.claim(
                    Severity.WARNING,
                    write.op.site.span,
                    _MESSAGE,
                    related=[(site, "this is a view, and not a copy"), (previous.op.site, "it is overwritten here")],
                    fixes=[fix("clone the view", Effect.CORRECTS, site.source, copy)],
                )
            previous = write

    def observed(self, fault: faults.OverlappingWrite) -> Iterator[Claim]:
        write = fault.write
        statement = write.statement
        sources = [statement.value] if isinstance(statement, ast.Assign | ast.AugAssign) else write.operands()[1:]
        fixes = [by_method(_TITLE, Effect.CORRECTS, write.source, part, "clone", guess=Guess.FACT) for part in sources]
        yield self.claim(Severity.WARNING, write.span, _MESSAGE, fixes=fixes, observed=True)
