"""What the rules about in-place writes have in common."""

from __future__ import annotations

import ast

from codemods.analysis.facts.program import Site
from codemods.analysis.facts.trace import Op, Trace, Write
from codemods.analysis.facts.values import Tensor
from codemods.analysis.queries import aliases, graph
from codemods.analysis.table.operations import IN_PLACE_ONLY
from codemods.analysis.table.schema import Memory
from codemods.findings import Effect, Fix, Guess, Rewrite
from codemods.rewrites import builders
from codemods.rewrites.kinds import OutOfPlace, Rename
from codemods.rules.base import fix, is_run_by_torch
from codemods.rules.seen import Seen, Spot
from codemods.syntax import tree
from codemods.syntax.scopes import Scope, targets_of

LEAF_ADVICE = "If it updates the leaf, put it under `torch.no_grad()`. If it computes a new value, write to a clone."


def written(write: Write) -> str:
    """For a message."""
    expression = None if write.expression is None else tree.base_of(write.expression)
    return tree.quoted(write.op.site.source, expression)


def name_of(write: Write) -> str | None:
    """The variable or attribute through which the write is made, if it holds a tensor itself."""
    if write.expression is None or write.op.hidden:
        return None
    base = tree.base_of(write.expression)
    holds_tensor = any(m.site.node is base and m.direct for one in write.target.lineage() for m in one.mentions)
    return tree.dotted(base) if holds_tensor else None


def held_tensor(write: Write) -> Tensor:
    """The tensor in that variable, of which the target may be a view."""
    base = None if write.expression is None else tree.base_of(write.expression)
    return next((one for one in write.target.lineage() if any(m.site.node is base for m in one.mentions)), write.target)


def _keeps_dtype(trace: Trace, write: Write) -> bool:
    """In place, half plus float is half. Out of place it is float."""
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
    """Under `no_grad` a write leaves its target's graph alone, but a new tensor would have none."""
    return write.op.recording and not write.untracked and write.op.graph is not False


def out_of_place(trace: Trace, write: Write) -> Rewrite | None:
    """The statement's own out-of-place form. The caller has shown that nothing else needs to see the write."""
    site, source = write.op.site, write.op.site.source
    if not _is_recorded(write):
        return None
    if tree.dotted(write.expression) is None or write.op.name in IN_PLACE_ONLY or not _keeps_dtype(trace, write):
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


def no_grad_fix(place: Spot | Op, guess: Guess | None) -> Fix | None:
    spot = place.site if isinstance(place, Op) else place
    if not isinstance(spot.statement, ast.Expr | ast.Assign | ast.AugAssign):
        return None
    rewrites = builders.without_recording(spot.source, spot.statement)
    return fix(
        "update it under `torch.no_grad()`", Effect.REPAIRS, spot.source, *rewrites, guess=guess, reading="no-grad"
    )


def leaf_fixes(trace: Trace, write: Write) -> list[Fix | None]:
    """A write to a leaf either updates it or computes a new value. What the program does next tells which."""
    site, leaf = write.op.site, write.target.root
    held = held_tensor(write)
    unsure = None if is_run_by_torch(trace) else Guess.FACT
    learned = leaf.parameter or leaf in trace.derived(graph.trained)
    has_graph = any(o.graph is not False for o in write.sources)
    descends = graph.comes_from_gradient(write.sources)
    used = _is_used_later(write, held)
    if held is not leaf and not descends and _is_differentiated(trace, write, held) and not _base_is_used(write, held):
        clone = own_view(trace, write, _first_view(held, leaf))
        computes = has_graph or bool(write.op.passes) or site.frame.function is not None
        guess = unsure if computes else Guess.INTENT
    elif not learned and ((has_graph and not descends) or (used and _is_parameter_name(write, leaf) and not descends)):
        clone, computes, guess = _own_leaf(trace, write, leaf), True, unsure
    else:
        clone, computes, guess = None, False, unsure
    copy = fix("write to a clone", Effect.REPAIRS, site.source, clone, guess=guess, reading="clone")
    if computes:
        return [copy, no_grad_fix(write.op, Guess.INTENT)]
    sources_are_leaves = all(not graph.walk([o]).reached or _is_arithmetic(o.node) for o in write.sources)
    plain_update = (descends and not any(o.graph for o in write.sources)) or sources_are_leaves
    plain_update |= learned and _projects_after_step(trace, write)
    return [no_grad_fix(write.op, unsure if plain_update and not _feeds_result(write) else Guess.INTENT), copy]


def _projects_after_step(trace: Trace, write: Write) -> bool:
    """A function of the leaf alone, such as its normalisation, that ends a training step."""
    events = [event for event in (*trace.backwards, *trace.steps) if event.passes and write.op.is_in_pass_of(event)]
    ends_step = bool(events) and all(event.time < write.time for event in events)
    return ends_step and graph.walk(write.sources).leaves <= {write.target.root}


def _is_differentiated(trace: Trace, write: Write, view: Tensor) -> bool:
    """Whether the written view itself goes on into a loss."""
    views = aliases.views_of(view)
    edges = (
        edge
        for event, run in trace.derived(graph.possible_passes).items()
        if event.time > write.time
        for edge in run.edges
    )
    return any(operand.tensor in views and (op is None or op.time > write.time) for op, operand in edges)


def _is_arithmetic(op: Op | None, depth: int = 6) -> bool:
    """Sums and multiples of leaves, as in a moving average or weight decay."""
    if op is None or op.name == "leaf" or op.graph is False:
        return True
    simple = graph.is_view(op) or (op.row is not None and op.row.linear and op.row.shape != "reduce")
    return simple and depth > 0 and all(_is_arithmetic(o.node, depth - 1) for o in op.operands)


def _first_view(held: Tensor, leaf: Tensor) -> Tensor:
    line = [one for one in held.lineage() if one is not leaf and one.link is not Memory.FRESH]
    return next((one for one in reversed(line) if aliases.binding_of(one) and leaf in one.lineage()), held)


def _feeds_result(write: Write) -> bool:
    site = write.op.site
    return isinstance(site.node, ast.Call) and not isinstance(site.statement, ast.Expr)


def _later_in_frame(write: Write, tensors: set[Tensor]) -> list[ast.AST]:
    site = write.op.site
    later = aliases.reads_after(tensors, write.time)
    return [m.site.node for m in later if m.site.frame is site.frame and m.site.statement is not site.statement]


def _is_used_later(write: Write, held: Tensor) -> bool:
    """Read for its values, and not only written again."""
    source, writes = write.op.site.source, {w.op.site.statement for one in aliases.views_of(held) for w in one.writes}
    for node in _later_in_frame(write, {held}):
        parent = tree.parent_of(source, node)
        if tree.statement_of(source, node) not in writes and getattr(parent, "attr", "") not in ("grad", "data"):
            return True
    return False


def _base_is_used(write: Write, held: Tensor) -> bool:
    """Later in the same pass, where a clone would hide the write from it."""
    site = write.op.site
    later = aliases.reads_after({held.root}, write.time)
    again = {m.site.node for m in held.root.mentions if m.time < write.time}
    return any(m.site.frame is site.frame and m.site.node not in again and not _reads_gradient(m.site) for m in later)


def _reads_gradient(site: Site) -> bool:
    return getattr(tree.parent_of(site.source, site.node), "attr", "") == "grad"


def _is_parameter_name(write: Write, leaf: Tensor) -> bool:
    binding = aliases.binding_of(leaf, write.op.site.frame)
    return binding is not None and isinstance(binding.site.node, ast.arg)


def _own_leaf(trace: Trace, write: Write, leaf: Tensor) -> Rewrite | None:
    """The function works on a clone from where it gets the leaf, unless it also needs the leaf by that name."""
    site = write.op.site
    binding = aliases.binding_of(leaf, site.frame)
    if binding is None or any(op.name == "read grad" and op.site.frame is site.frame for op in leaf.users):
        return None
    if any(
        o.tensor is leaf and event.site.frame is site.frame for event in trace.backwards for o in event.inputs or ()
    ):
        return None
    if isinstance(binding.site.node, ast.arg) and not _is_used_later(write, leaf) and not _feeds_result(write):
        return None  # the caller expects the write
    return builders.at_binding(site.source, binding.site.node, "clone")


def target_of(spot: Spot) -> ast.expr | None:
    """What an observed write writes to."""
    match spot.node:
        case ast.AugAssign(target) | ast.Subscript(target) | ast.Call(ast.Attribute(target)):
            return tree.base_of(target)
        case ast.Assign([ast.Subscript() as target]):
            return tree.base_of(target)
    return None


def bindings_before(spot: Spot, name: str | None, depth: int = 3) -> list[ast.AST]:
    """Where the name was last bound, then where the name that it was taken from was, and so on."""
    scope = Scope.of(spot.source, tree.enclosing_scope(spot.source, spot.node))
    found: list[ast.AST] = []
    limit = tree.start_of(spot.statement)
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


def clones_to_try(spot: Spot, effect: Effect, reading: str | None = None) -> list[Fix | None]:
    """A clone of the written variable, then of each that it is a view of. The run tells which is right."""
    return [
        fix(
            f"clone `{tree.dotted(binding)}` before writing to it",
            effect,
            spot.source,
            builders.at_binding(spot.source, binding, "clone"),
            guess=Guess.FACT,
            reading=reading,
        )
        for binding in bindings_before(spot, tree.dotted(target_of(spot)))
    ]


def observed_leaf_fixes(seen: Seen, spot: Spot) -> list[Fix | None]:
    details = seen.details
    learned = details.get("trained") or details.get("parameter") or details.get("owned")
    if (details.get("source_has_graph") and not learned) or (
        details.get("in_forward") and details.get("view_reaches_loss")
    ):
        return [*clones_to_try(spot, Effect.REPAIRS, "clone")[::-1], no_grad_fix(spot, Guess.INTENT)]
    updates = learned and not details.get("source_has_graph")
    return [no_grad_fix(spot, Guess.FACT if updates else Guess.INTENT)]
