"""What the rules about `Variable` have in common."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator

from codemods import faults
from codemods.analysis.facts.trace import Marker, Op, Trace
from codemods.analysis.facts.values import Kind, Tensor
from codemods.analysis.modules import Modules
from codemods.analysis.queries import aliases, data_sources, detaches, graph, paths
from codemods.analysis.table.schema import Memory
from codemods.findings import Effect, Fix, Guess, Rewrite, Severity
from codemods.repairs.plan import fix
from codemods.rewrites import builders
from codemods.rewrites.kinds import Remove
from codemods.syntax import tree
from codemods.syntax.places import NodeAt
from codemods.syntax.scopes import Scope


def wrapped(op: Op) -> ast.expr | None:
    """The argument, if the call is written out so that it can be replaced."""
    call, given = op.site.node, op.arguments.get("data")
    if not isinstance(call, ast.Call) or given is None or given.expression is None:
        return None
    hidden = any(isinstance(a, ast.Starred) for a in call.args) or any(keyword.arg is None for keyword in call.keywords)
    return None if hidden or op.arguments.keys() - {"data", "requires_grad", "volatile"} else given.expression


def is_volatile(op: Op) -> bool:
    given = op.arguments.get("volatile")
    return given is not None and not (isinstance(given.expression, ast.Constant) and not given.expression.value)


def has_no_graph(op: Op) -> bool:
    """Whether the argument has no graph, and would have none if a constant that rules code out were changed."""
    expression, frame = wrapped(op), op.site.frame
    sources = data_sources.unknown_sources(op)
    if expression is None or sources is None or not all(map(data_sources.is_batch, sources)):
        return False
    skipped = tree.assigned(arm for arm in frame.skipped if isinstance(arm, ast.stmt))
    return not (skipped & tree.free_names(expression)) and (bool(op.operands) or isinstance(expression, ast.Call))


def is_up_to_callers(trace: Trace, op: Op) -> bool:
    """Whether it wraps what an unknown iterable gives, in a function that was run with no caller."""
    sources = data_sources.unknown_sources(op) if trace.entry is not None else None
    return bool(sources) and all(map(data_sources.record_of, sources or ()))


def is_never_recorded(op: Op, enclosed: Collection[ast.stmt]) -> bool:
    """Whether a graph would make no difference, since every use is under `no_grad` or in the `enclosed` statements."""
    frame = op.site.frame
    copies = graph.downstream([op], lambda user, _: graph.is_reshaping(user))
    tensors = [copy.result for copy in copies if copy.result is not None]
    users = [user for tensor in tensors for user in tensor.users if user not in copies]

    def is_quiet(user: Op) -> bool:
        at = user.site.within(frame)
        return user.name != "numpy" and (not user.recording or (at is not None and at.statement in enclosed))

    names = {tree.dotted(mention.site.node) or "" for tensor in tensors for mention in tensor.mentions}
    is_kept = any(t.owner.returned or any(m.container for m in t.mentions) for t in tensors)
    is_kept |= isinstance(op.site.statement, ast.Return) and not users
    is_kept |= any(
        isinstance(m.site.statement, ast.Return) and m.site.node is m.site.statement.value
        for t in tensors
        for m in t.mentions
    )
    unseen = frame.scope.opaque or bool(tree.reads(frame.skipped, names))
    return bool(users) and not is_kept and not unseen and all(map(is_quiet, users))


def is_temporary(op: Op) -> bool:
    """Whether nothing else holds the wrapped tensor, so that setting flags on it affects no other code."""
    tensors = [operand.tensor for operand in op.operands]
    return bool(tensors) and not any(map(_may_be_held, tensors)) and tree.dotted(wrapped(op)) is None


def _may_be_held(tensor: Tensor) -> bool:
    if tensor.mentions or tensor.outside:
        return True
    same = tensor.may_alias or (tensor.parent if tensor.link is Memory.SAME else None)
    return same is not None and same.kind is not Kind.ARRAY and _may_be_held(same)


def needs_own_object(op: Op) -> bool:
    """Whether the program relies on `Variable(x)` being a new object, whose flags and graph are not those of `x`."""
    if is_temporary(op) or op.result is None:
        return False
    if any(operand.tensor.parameter for operand in op.operands):
        return True  # a module would register it
    tensors = [op.result, *(operand.tensor for operand in op.operands)]
    flagged = (
        "requires_grad",
        Marker.SET_DATA,
        Marker.SET_VOLATILE,
        "resize_",
        "resize_as_",
        "squeeze_",
        "unsqueeze_",
        "t_",
    )
    if any(user.name in (*flagged, "transpose_") and user.time > op.time for t in tensors for user in t.users):
        return True
    return any(write.op.graph is not False for view in aliases.views_of(op.result) for write in view.writes)


def flag_suffix(op: Op) -> str:
    given = op.arguments.get("requires_grad")
    if given is None or (isinstance(given.expression, ast.Constant) and not given.expression.value):
        return ""
    return ".requires_grad_()" if isinstance(given.expression, ast.Constant) else ".requires_grad_(__1)"


def equivalent(op: Op, enclosed: Collection[ast.stmt] = ()) -> tuple[Rewrite | None, bool]:
    """Today's spelling of the same thing, and whether it has to detach."""
    expression, suffix = wrapped(op), flag_suffix(op)
    if expression is None:
        return None, True
    fresh = (
        isinstance(expression, ast.Attribute)
        and expression.attr == "data"
        and op.operands
        and op.operands[0].tensor.parent
    )
    shared = not is_temporary(op) if suffix else needs_own_object(op)
    cuts = not fresh and (shared or not (has_no_graph(op) or (not suffix and is_never_recorded(op, enclosed))))
    parts = [expression, *([op.arguments["requires_grad"].expression or expression] if "__1" in suffix else [])]
    text = f"__0{'.detach()' * cuts}{suffix}"
    site = op.site
    match site.statement:
        case ast.Assign([target], value) if (
            value is site.node and text == "__0" and (tree.dotted(expression) or "") == tree.dotted(target)
        ):
            return Remove(site.source.range_of(site.statement)), False
    return builders.template(site.source, site.node, text, *parts), bool(cuts)


def accident(trace: Trace, op: Op) -> detaches.UnintendedDetach | None:
    found = detaches.crash(trace, op) or detaches.blocks_all_gradient(trace, op)
    if found is None and any(operand.graph for operand in op.operands) and not detaches.cancels_its_source(op):
        found = detaches.constant_term(trace, op)
    with_graph = [operand.guard for operand in op.operands if operand.graph is not False] or [0]
    return found if found and not all(paths.doubt(trace, op, found.backward, guard) for guard in with_graph) else None


def clone_of(op: Op) -> Op | None:
    """The `clone()` that is the only use of the result, in the same function."""
    step = op
    while step.result is not None:
        users = [user for user in step.result.users if user.name != Marker.LEAF]
        if not users or any(user.site.node is not users[0].site.node for user in users):
            break
        step = users[0]
        if step.site.frame is not op.site.frame or step.name == "clone":
            return step if step.site.frame is op.site.frame else None
        if step.row is None or step.row.memory is not Memory.CONVERTED:
            break
    return None


def unused_imports(modules: Modules, scope: Scope) -> Iterator[tuple[ast.ImportFrom, ast.alias]]:
    imports = (s for inner in scope.descendants() for s in inner.statements if isinstance(s, ast.ImportFrom))
    for statement in imports:
        for alias in statement.names if (statement.module or "").startswith("torch.autograd") else ():
            name = alias.asname or alias.name
            if alias.name == "Variable" and not _is_mentioned(scope, name) and not _is_exported(modules, scope, name):
                yield statement, alias


def _is_mentioned(scope: Scope, name: str) -> bool:
    if tree.reads([scope.node], [name]):
        return True
    return any(isinstance(node, ast.Constant) and node.value == name for node in ast.walk(scope.node))


def _is_exported(modules: Modules, scope: Scope, name: str, seen: tuple[str, ...] = ()) -> bool:
    """Whether another file gets the name from this one, perhaps through a chain of star imports."""
    path = scope.source.path
    for importer in modules.project.importers(path):
        other = modules.scope(importer) if importer not in seen else None
        if other is None:
            continue
        imports = [s for s in ast.walk(other.node) if isinstance(s, ast.ImportFrom)]
        taken = {
            a.name for s in imports if modules.project.resolve(importer, s.module, s.level) == path for a in s.names
        }
        by_attribute = any(
            isinstance(n, ast.Attribute) and n.attr == name and "autograd" not in ast.unparse(n)
            for n in ast.walk(other.node)
        )
        if name in taken or by_attribute:
            return True
        inherits = "*" in taken and name not in other.bindings
        if inherits and (_is_mentioned(other, name) or _is_exported(modules, other, name, (*seen, path))):
            return True
    return False


def observed_unwrapping(call: NodeAt, title: str, effect: Effect, reading: str | None = None) -> Fix | None:
    match call.node:
        case ast.Call(_, [given, *_]) if not isinstance(given, ast.Starred):
            bare = builders.template(call.source, call.node, "__0", given)
            return fix(title, effect, call.source, bare, guess=Guess.FACT, reading=reading)
    return None


def observed_cut(fault: faults.VariableCut) -> tuple[Severity, str, Fix] | None:
    """What to say of a cut that the run showed to be an accident."""
    call, effect = fault.call, Effect.CORRECTS if fault.silent else Effect.REPAIRS
    attach = observed_unwrapping(call, "keep the graph", effect, "attached")
    if attach is None or not fault.is_accident or not fault.reaches_loss:
        return None
    name = tree.quoted(call.source, getattr(call.node, "args", [None])[0], "its argument")
    return (
        Severity.WARNING if fault.silent else Severity.ERROR,
        f"`Variable` detaches {name}, and cuts the graph",
        attach,
    )
