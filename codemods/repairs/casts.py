"""Where to put the `.long()` that the two index rules ask for."""

from __future__ import annotations

import ast

from codemods.analysis.facts.trace import Op, Operand, Trace
from codemods.analysis.queries import aliases, index_uses
from codemods.findings import Rewrite
from codemods.rewrites import builders
from codemods.source.text import Source
from codemods.syntax import tree


def at_use(source: Source, index: ast.expr) -> Rewrite:
    """Before an expansion, which a cast would fill in."""
    while isinstance(index, ast.Call) and isinstance(index.func, ast.Attribute):
        if index.func.attr not in ("expand", "expand_as", "repeat"):
            break
        index = index.func.value
    return builders.method(source, index, "long")


def cast(trace: Trace, op: Op, operand: Operand) -> Rewrite | None:
    """Where the variable is bound if it is an index several times and nothing else, and otherwise at the use."""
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
