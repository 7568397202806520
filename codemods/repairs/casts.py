"""Makes an index int64, with a cast or by dividing with `//`."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods import faults
from codemods.analysis.facts.trace import Op, Operand, Trace
from codemods.analysis.queries import aliases, index_uses
from codemods.findings import Effect, Fix, Guess, Rewrite
from codemods.repairs.plan import by_method, fix
from codemods.rewrites import builders
from codemods.source.text import Source
from codemods.syntax import tree

CAST = "cast it to int64"


def at_use(source: Source, index: ast.expr) -> Rewrite:
    """Casts the index where it is used, and before an `expand`, since a cast would copy the expanded tensor."""
    while isinstance(index, ast.Call) and isinstance(index.func, ast.Attribute):
        if index.func.attr not in ("expand", "expand_as", "repeat"):
            break
        index = index.func.value
    return builders.method(source, index, "long")


def cast(trace: Trace, op: Op, operand: Operand) -> Rewrite | None:
    """Casts where the variable is bound if it is an index several times and nothing else, and otherwise at the use."""
    site = op.site
    for tensor in reversed(list(index_uses.carriers(operand.tensor))):
        binding = aliases.binding_of(tensor, site.frame)
        name = binding and tree.dotted(binding.site.node)
        if binding is None or not name or "." in name or len(site.frame.scope.bindings.get(name, ())) > 1:
            continue
        uses = {
            u.site.node
            for u, o in trace.derived(index_uses.index_uses)
            if tensor in index_uses.carriers(o.tensor) and u.site.frame is site.frame
        }
        reads = tree.reads([site.frame.scope.node], [name])
        seen = {mention.site.node for mention in tensor.mentions}
        only_here = all(any(tree.contains(use, node) for use in uses) and node in seen for node in reads)
        if len(uses) > 1 and only_here and index_uses.serves_only_as_index(tensor):
            return builders.at_binding(site.source, binding.site.node, "long")
    return at_use(site.source, operand.expression) if operand.expression else None


def fixes_to_try(fault: faults.IndexDtype, effect: Effect) -> Iterator[Fix | None]:
    """Where the run saw the index go wrong, in a division or in arithmetic that overflowed, and then at its use."""
    use, division, overflow = fault.use, fault.division, fault.overflow
    if division is not None and isinstance(division.node, ast.BinOp):
        yield _round_down(division.source, division.node, effect, Guess.FACT)
    if overflow is not None:
        yield from (
            by_method(CAST, effect, overflow.source, part, "long", guess=Guess.FACT) for part in overflow.operands()
        )
    parts, named = use.operands(), [k.value for k in getattr(use.node, "keywords", ()) if k.arg == fault.argument]
    for part in named or [*parts[1:], *parts[:1]]:
        yield fix(CAST, effect, use.source, at_use(use.source, part), guess=Guess.FACT if fault.whole else Guess.INTENT)


def mend_index(trace: Trace, op: Op, operand: Operand, effect: Effect) -> Fix | None:
    quotient = index_uses.whole_quotient(operand.tensor) or index_uses.quotient_multiplied_back(operand.tensor)
    if quotient is not None and index_uses.is_meant_whole(trace, quotient):
        return _round_down(quotient.site.source, quotient.site.node, effect)
    return fix(CAST, effect, op.site.source, cast(trace, op, operand))


def _round_down(source: Source, division: ast.AST, effect: Effect, guess: Guess | None = None) -> Fix | None:
    if not isinstance(division, ast.BinOp):
        return by_method(CAST, effect, source, division, "long", guess=guess)
    rewrite = builders.template(source, division, "__0 // __1", division.left, division.right)
    return fix("divide with `//`", effect, source, rewrite, guess=guess)
