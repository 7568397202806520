from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods.analysis.facts.trace import Mention, Operand, Trace, Write
from codemods.analysis.queries import aliases, overlap
from codemods.analysis.queries.overlap import Overlap
from codemods.findings import Effect, Guess, Severity
from codemods.rewrites import builders
from codemods.rules.base import Claim, Rule, fix
from codemods.rules.seen import Seen
from codemods.syntax import tree

_MESSAGE = "this write reads memory that it has already overwritten"


class OverlappingWrite(Rule):
    """Unlike NumPy, torch does not copy a source that overlaps the target of a write. Depending on the shapes it
    raises, gives the right result, or reads elements that it has already overwritten. A swap of two rows in one
    assignment goes wrong in the same way, because the right-hand side holds views and not values,
    and so does a rotation of two named slices.

    Withheld: Never. A clone of the source is always right.
    """

    code = "GM106"
    name = "overlapping-write"
    summary = "A write reads memory that it has already overwritten."
    observes = ("overlapping-write",)
    before = """
        def root_relative(joints: torch.Tensor):
            joints -= joints[:, :1]
            return joints
    """
    after = before.replace("[:, :1]", "[:, :1].clone()")

    def check(self, trace: Trace) -> Iterator[Claim]:
        previous: Write | None = None
        for write in trace.writes:
            for operand in write.sources if write.target.certain else ():
                overlap = _overlap(write, operand, previous)
                if overlap is None or operand.expression is None:
                    continue
                site = write.op.site
                rewrite = builders.method(site.source, operand.expression, "clone")
                harmful = overlap is Overlap.HARMFUL
                yield self.claim(
                    Severity.WARNING if harmful else Severity.HINT,
                    site.span,
                    _MESSAGE if harmful else "this write overlaps its source, which torch refuses for some shapes",
                    related=[(site._replace(node=operand.expression), "this is a view of the same tensor")],
                    fixes=[fix("clone the source", Effect.CORRECTS if harmful else Effect.KEEPS, site.source, rewrite)],
                )
            if previous is not None and (stale := _half_updated(previous, write)) is not None:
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

    def observed(self, seen: Seen) -> Iterator[Claim]:
        write = seen.at("write")
        if write is None:
            return
        statement = write.statement
        sources = [statement.value] if isinstance(statement, ast.Assign | ast.AugAssign) else write.operands()[1:]
        rewrites = (builders.method(write.source, part, "clone") for part in sources)
        fixes = [fix("clone the source", Effect.CORRECTS, write.source, one, guess=Guess.FACT) for one in rewrites]
        yield self.claim(Severity.WARNING, write.span, _MESSAGE, fixes=fixes, observed=True)


def _overlap(write: Write, operand: Operand, previous: Write | None) -> Overlap | None:
    source = operand.tensor
    if source.owner is not write.target.owner or operand.parameter in ("index", "mask"):
        return None
    statement = write.op.site.statement
    swaps = isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Tuple)
    if swaps and previous is not None and previous.op.site.statement is statement and source.origin is not None:
        in_statement = operand.expression is not None and tree.contains(statement, operand.expression)
        if in_statement and source.origin.time < previous.time and overlap.identical(previous.target, source):
            return Overlap.HARMFUL
    return None if "index" in write.op.arguments else overlap.overlap(write.target, source)


def _half_updated(first: Write, second: Write) -> Mention | None:
    """Two named parts are each assigned a function of both, so the second sees the first's new value."""
    both = {first.op.site.statement, second.op.site.statement}
    if first.target.owner is not second.target.owner or {first.op.name, second.op.name} != {"setitem"}:
        return None
    if len(both) == 1 or not first.target.certain:
        return None
    bindings = []
    for write in (first, second):
        parts = (one for one in write.target.owner.aliases if one.mentions and overlap.identical(one, write.target))
        for part in parts:
            readers = {m.site.statement for m in part.mentions if not m.stored}
            binding = aliases.binding_of(part, second.op.site.frame)
            scaled = all(user.name == "mul" for user in part.users)  # `x + h * y` is a step, which may be meant in turn
            if binding is not None and binding.time < first.time and readers == both and scaled and not part.writes:
                bindings.append(binding)
    return bindings[0] if len({binding.site.node for binding in bindings}) == 2 else None
