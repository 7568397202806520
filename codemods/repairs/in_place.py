"""What the rules about in-place writes have in common."""

from __future__ import annotations

import ast

from codemods.analysis.facts.trace import Op, Trace, Write
from codemods.analysis.facts.values import Tensor
from codemods.analysis.queries import aliases
from codemods.findings import Effect, Fix, Guess, Rewrite
from codemods.repairs.plan import fix
from codemods.rewrites import builders
from codemods.rewrites.kinds import OutOfPlace, Rename
from codemods.source.text import Source
from codemods.syntax import tree
from codemods.syntax.places import NodeAt
from codemods.syntax.scopes import IMPORTS, Scope, targets_of

CLONE_EXPANSION = "clone after expanding"


def written(write: Write) -> str:
    """The written variable, as a message gives it."""
    source = write.op.site.source
    return tree.quoted(source, write.expression and _base(source, write.expression))


def _base(source: Source, node: ast.expr) -> ast.expr | None:
    """What a chain starts from, unless that is no tensor: a method's own object, or an imported module."""
    base, scope = tree.base_of(node), Scope.of(source, tree.enclosing_scope(source, node))
    name = (tree.dotted(base) or "") if base is not node else ""
    is_receiver = isinstance(getattr(scope.parent, "node", None), ast.ClassDef) and [name] == scope.parameters[:1]
    bindings = Scope.of(source, source.tree).bindings.get(name.partition(".")[0], ())
    return None if is_receiver or any(isinstance(one, IMPORTS) for one in bindings) else base


def name_of(write: Write) -> str | None:
    """The variable or attribute through which the write is made, if it holds a tensor itself."""
    if write.expression is None or write.op.inside_container:
        return None
    base = tree.base_of(write.expression)
    holds_tensor = any(m.site.node is base and m.direct for one in write.target.lineage() for m in one.mentions)
    return tree.dotted(base) if holds_tensor else None


def held_tensor(write: Write) -> Tensor:
    """The tensor in that variable, of which the target may be a view."""
    base = None if write.expression is None else tree.base_of(write.expression)
    return next((one for one in write.target.lineage() if any(m.site.node is base for m in one.mentions)), write.target)


def _keeps_dtype(trace: Trace, write: Write) -> bool:
    """Whether the out-of-place form gives the same dtype. In place half plus float is half, and otherwise float."""
    if write.op.row is None or write.op.row.dtype not in ("promote", "divide"):
        return True
    dtype = write.target.dtype
    known = dtype not in (None, "float") and not trace.mixed_precision
    floating = write.graph_before is True or (dtype or "").startswith("float")
    own = [o for o in write.sources if o.node is not None and _only_from(o.node, write.target)]
    return floating and all(
        (known and o.tensor.dtype == dtype) or (o in own and not trace.mixed_precision) for o in write.sources
    )


def _only_from(op: Op, tensor: Tensor, depth: int = 5) -> bool:
    if op.row is None or op.row.dtype in ("given", "named") or "dtype" in op.arguments or not op.operands or not depth:
        return False
    return all(
        o.tensor is tensor or (o.node is not None and _only_from(o.node, tensor, depth - 1)) for o in op.operands
    )


def _is_recorded(write: Write) -> bool:
    """Whether autograd records the write. Under `no_grad` its target keeps a graph that a copy would not have."""
    return write.op.recording and not write.untracked and write.op.graph is not False


def out_of_place(trace: Trace, write: Write) -> Rewrite | None:
    """The statement's own out-of-place form. The caller has shown that nothing else needs to see the write."""
    site, source = write.op.site, write.op.site.source
    if not _is_recorded(write):
        return None
    if tree.dotted(write.expression) is None or write.op.traits.in_place_only or not _keeps_dtype(trace, write):
        return None
    match site.statement, site.node:
        case ast.AugAssign(), ast.AugAssign():
            return OutOfPlace(source.range_of(site.statement))
        case _, ast.Call(ast.Attribute(receiver, method)) if receiver is write.expression and method.endswith("_"):
            if isinstance(site.statement, ast.Expr) and site.statement.value is site.node:
                return OutOfPlace(source.range_of(site.statement))
            if not aliases.seen_elsewhere(aliases.sharing(write.target), write.time, site.frame, site.statement, None):
                return Rename(source.range_of(site.node), method.removesuffix("_"))
    return None


def clone_first(write: Write, name: str) -> Rewrite | None:
    site = write.op.site
    if not _is_recorded(write) or (not tree.runs_once(site.source, site.node) and site.node is not site.statement):
        return None
    return builders.beside(site.source, site.statement, f"{name} = {name}.clone()")


def own_view(trace: Trace, write: Write, view: Tensor) -> Rewrite | None:
    """Gives a view its own memory, so that the write no longer reaches the base."""
    site, name = write.op.site, name_of(write)
    if name is not None and held_tensor(write) is write.target is view:
        relatives = aliases.views_of(view)
        alone = not aliases.seen_elsewhere(relatives, write.time, site.frame, site.statement, name)
        if alone and (rewrite := out_of_place(trace, write)):
            return rewrite
    binding = aliases.binding_of(view, site.frame)
    if binding is not None and not isinstance(binding.site.node, ast.arg):
        return builders.at_binding(site.source, binding.site.node, "clone")
    return None


def target_of(at: NodeAt) -> ast.expr | None:
    """What an observed write writes to."""
    match at.node:
        case ast.AugAssign(target) | ast.Subscript(target) | ast.Call(ast.Attribute(target)):
            return _base(at.source, target)
        case ast.Assign([ast.Subscript() as target]):
            return _base(at.source, target)
    return None


def bindings_before(at: NodeAt, name: str | None, depth: int = 3) -> list[ast.AST]:
    """Where the name was last bound, then where the name that it was taken from was, and so on."""
    scope = Scope.of(at.source, tree.enclosing_scope(at.source, at.node))
    found: list[ast.AST] = []
    limit = tree.start_of(at.statement)
    while name is not None and len(found) < depth:
        earlier = [
            (statement, target)
            for statement in scope.statements
            for target in targets_of(statement)
            if tree.dotted(target) == name
            and tree.start_of(statement) < limit
            and not isinstance(statement, ast.AugAssign)
        ]
        if not earlier:
            return found + [p for p in ast.walk(getattr(scope.node, "args", ast.Pass())) if tree.dotted(p) == name][:1]
        statement, target = earlier[-1]
        found.append(target)
        value, limit = getattr(statement, "value", None), tree.start_of(statement)
        name = None if value is None else tree.dotted(tree.base_of(value))
    return found


def clones_to_try(at: NodeAt, effect: Effect, reading: str | None = None) -> list[Fix | None]:
    """A clone of the written variable, then of each that it is a view of. The run tells which is right."""
    return [
        fix(
            f"clone `{tree.dotted(binding)}` before writing to it",
            effect,
            at.source,
            builders.at_binding(at.source, binding, "clone"),
            guess=Guess.FACT,
            reading=reading,
        )
        for binding in bindings_before(at, tree.dotted(target_of(at)))
    ]


def clone_expansion(write: Write, expanded: Tensor, raises: bool, *, proven: bool) -> Fix | None:
    op = expanded.origin
    assert op is not None and expanded.parent is not None
    bases = aliases.sharing(expanded) - aliases.views_of(expanded)
    last_read = max((m.time for m in aliases.reads_after(aliases.views_of(expanded), op.time)), default=0)
    others = (other for base in bases for other in base.writes if other.op.site.node is not write.op.site.node)
    if any(op.time < other.time < last_read for other in others):
        return None
    site, first_reads = op.site, {m.site.node for base in bases for m in base.mentions if m.time < write.time}
    older = (base for base in bases if base.origin is None or base.origin.is_modelled or base.origin.time < op.time)
    base_read = any(m.site.node not in first_reads for m in aliases.reads_after(older, write.time))
    if op.traits.outputs == "many":
        binding = aliases.binding_of(expanded, site.frame)
        each = builders.template(site.source, site.node, "tuple(part.clone() for part in __0)", site.node)
        rewrite = builders.at_binding(site.source, binding.site.node, "clone") if binding else each
    else:
        rewrite = builders.method(site.source, site.node, "clone")
    effect = Effect.REPAIRS if raises else Effect.CORRECTS
    gives_value = isinstance(write.op.site.node, ast.Call) and not isinstance(write.op.site.statement, ast.Expr)
    stays_in_view = write.op.site.frame.parent is None  # later cells, or the code that it is pasted into, read it
    only_for_base = last_read < write.time and not gives_value and not stays_in_view
    guess = Guess.FACT if (base_read or only_for_base) and not proven else None
    return fix(CLONE_EXPANSION, effect, site.source, rewrite, guess=guess)


def clone_shared(write: Write, shared: Tensor) -> Rewrite | None:
    site = write.op.site
    binding = aliases.binding_of(shared)
    if binding is not None and binding.site.source is site.source:
        found = builders.at_binding(site.source, binding.site.node, "clone")
        if found is not None:
            return found
    several = aliases.binding_of(shared.holder) if shared.holder is not None else None
    if several is not None and several.site.source is site.source:
        each = "tuple(each if each is None else each.clone() for each in {})"
        return builders.rebinding(site.source, several.site.node, each)
    first = min((other for view in aliases.views_of(shared) for other in view.writes), key=lambda other: other.time)
    if first.expression is not None and isinstance(site.statement, ast.Return):
        return builders.method(site.source, first.expression, "clone")
    return None
