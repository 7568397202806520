"""Detaches a state between two training steps."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import takewhile

from codemods import faults
from codemods.analysis.facts.guards import TRAINING, implies
from codemods.analysis.facts.program import Frame, Instance, Site
from codemods.analysis.facts.trace import Op, Trace
from codemods.analysis.facts.values import Mapping, Sequence, Tensor, Value, options, tensors_in
from codemods.analysis.queries import aliases, carried_state, graph, other_uses
from codemods.analysis.queries.carried_state import Holder
from codemods.analysis.queries.graph_reuse import BoundaryEdge, Reuse
from codemods.analysis.queries.kept_state import KeptGraph
from codemods.findings import Effect, Fix, Guess, Rewrite
from codemods.repairs.plan import fix
from codemods.rewrites import builders
from codemods.rewrites.kinds import Respell
from codemods.source.text import Source
from codemods.syntax import tree
from codemods.syntax.places import NodeAt

_CUT = "detach it between steps"


def between_steps(trace: Trace, reuse: Reuse, edge: BoundaryEdge) -> tuple[Holder | None, list[Fix | None]]:
    """What holds the state between two steps, and the fixes."""
    assert reuse.loop is not None and edge.operand.node is not None
    boundary = reuse.loop.beginnings[graph.pass_of(reuse.second, reuse.loop) or 0]
    used = edge.consumer.time if edge.consumer else reuse.second.time
    frame, body = _step_of(reuse, edge.operand.node)
    holders = (carried_state.holder_of(one, frame, boundary, used) for one in edge.operand.tensor.lineage())
    holder = next(filter(None, holders), None)
    after = _boundary(trace, reuse, frame, body, holder, boundary) if holder else None
    cut = _cut(trace, reuse, edge, holder, boundary, frame.source, after) if holder and after else None
    is_read_once = sum(user.time > boundary for user in edge.operand.tensor.users) == 1
    if is_read_once and holder and isinstance(module := holder.mention.container, Instance) and module.is_wrapped:
        cut = _cut_at_use(trace, reuse, edge, boundary) or cut  # it reads better than a way past the wrapper
    return holder, [_uncache(edge.operand.node), cut or _cut_at_use(trace, reuse, edge, boundary)]


def where_kept(kept: KeptGraph) -> Fix | None:
    """With no loop in view, a step may be several calls, whose gradients this would part."""
    source, statement = kept.site.source, kept.site.statement
    rewrite: Rewrite | None = None
    if kept.made.in_place and not kept.raises:
        sources = [one.expression for one in kept.made.operands if one.parameter != "input" and one.graph is not False]
        rewrite = builders.method(source, sources[0], "detach") if len(sources) == 1 and sources[0] else None
    elif isinstance(statement, ast.Assign) and statement.targets == [kept.site.node] and kept.only_stored:
        rewrite = builders.method(source, statement.value, "detach")
    return None if rewrite is None else _guessed(source, rewrite)


def _guessed(source: Source, rewrite: Rewrite) -> Fix | None:
    return fix(_CUT, Effect.REPAIRS, source, rewrite, guess=Guess.FACT, reading="cut")


def _step_of(reuse: Reuse, made: Op) -> tuple[Frame, ast.AST | None]:
    """Where one step is written: in the loop, or in the function that a comprehension or a library calls."""
    assert reuse.loop is not None
    site = reuse.loop.site
    if site.source.is_stub:
        inside = takewhile(lambda at: at.frame is not site.frame, made.site.stack())
        own = [at.frame for at in inside if not at.source.is_stub]
        return (own[-1], own[-1].scope.node) if own else (site.frame, None)
    if isinstance(site.statement, tree.LOOPS):
        return site.frame, site.statement
    frames = (at.frame for at in reuse.first.site.stack()) if reuse.first else ()
    called = next((frame for frame in frames if frame.caller and frame.caller.frame is site.frame), None)
    return (called, called.scope.node) if called else (site.frame, None)


def _boundary(
    trace: Trace, reuse: Reuse, frame: Frame, body: ast.AST | None, holder: Holder, boundary: int
) -> ast.stmt | None:
    """The statement of the step after which it has no more use for the graph."""
    assert reuse.loop is not None
    if body is None:
        return None
    start = max((time for time in reuse.loop.beginnings if time < boundary), default=0)
    events = [(e.time, e.site) for e in (*trace.backwards, *trace.steps) if start < e.time < boundary]
    events.append((holder.mention.time, holder.mention.site))
    views = (view for _, tensor in tensors_in(holder.value) for view in aliases.views_of(tensor))
    events += [(write.time, write.op.site) for view in views for write in view.writes if start < write.time < boundary]
    if (
        reuse.loop.site.source.is_stub
    ):  # backward follows the step, whose reads of the attribute must still get the graph
        reads = (read for _, tensor in tensors_in(holder.value) for read in tensor.mentions if not read.stored)
        events += [(r.time, r.site) for r in reads if start < r.time < boundary and type(r.site.node) is not ast.Name]
    sites: list[Site] = [at for _, site in sorted(events, key=lambda e: e[0]) if (at := site.within(frame))]
    sites = [site for site in sites if tree.contains(body, site.statement)]
    if not sites:
        return None
    last = sites[-1].statement
    backwards = [at.statement for e in trace.backwards if start < e.time < boundary and (at := e.site.within(frame))]
    for outer in tree.ancestors(frame.source, last):
        if outer is body:
            break
        # Leave inner loops, and any branch that a step can take its backward pass without.
        if isinstance(outer, ast.stmt) and (
            isinstance(outer, tree.LOOPS) or not all(tree.contains(outer, other) for other in backwards)
        ):
            last = outer
    return None if isinstance(last, ast.Return) else last


def _doubt(trace: Trace, reuse: Reuse, edge: BoundaryEdge, boundary: int) -> Guess | None:
    node = edge.operand.node
    assert node is not None and reuse.fresh is not None
    recurs = any(op.site.node is node.site.node and op.time > boundary for op in trace.by_name[node.name])
    fresh = {o.tensor.root for op, o in reuse.fresh.edges if op is None or op.time > boundary}
    starved = (edge.below.leaves & trace.derived(graph.trained)) - fresh
    return Guess.INTENT if not recurs or starved else None


def _cut_at_use(trace: Trace, reuse: Reuse, edge: BoundaryEdge, boundary: int) -> Fix | None:
    """Detaches the state where it is read, if that read only ever sees the value of the step before."""
    consumer, expression, loop = edge.consumer, edge.operand.expression, reuse.loop
    if consumer is None or expression is None or loop is None or consumer.in_place or consumer.inside_container:
        return None
    for op in (op for op in trace.by_name[consumer.name] if op.site.node is consumer.site.node):
        given = [value for value, node in op.arguments.values() if node is expression]
        if not given or not all(isinstance(value, Tensor) and value.is_tensor for value in given):
            return None
        made = (o.node for o in op.operands if o.expression is expression and o.graph is not False)
        if any(node is None or graph.repeating_loop(node, op) is not loop for node in made):
            return None
    source = consumer.site.source
    rewrite, guess = builders.method(source, expression, "detach"), _doubt(trace, reuse, edge, boundary)
    return fix("detach it where the next step reads it", reuse.effect, source, rewrite, guess=guess, reading="cut")


def _cut(
    trace: Trace, reuse: Reuse, edge: BoundaryEdge, holder: Holder, boundary: int, source: Source, after: ast.stmt
) -> Fix | None:
    name, store, effect = holder.expression, holder.mention, reuse.effect
    guess = _doubt(trace, reuse, edge, boundary)
    passes = [event.guard | TRAINING for event in trace.backwards if store.time < event.time < boundary]
    if guess is None and not all(implies(guard, store.guard) for guard in passes):
        guess = Guess.FACT  # a step may end with something else there, such as None
    rewrite: Rewrite | None
    if not isinstance(store.container, Sequence):
        value = _detached(name, holder.value)
        rewrite = (
            builders.beside(source, after, _if_set(reuse, holder, f"{name} = {value}"), after=True) if value else None
        )
        return fix(_CUT, effect, source, rewrite, guess=guess, reading="cut")
    queue = store.container
    if any(e.sequence.filled_in & queue.filled_in and store.time < e.time < boundary for e in trace.emptyings):
        rewrite = builders.beside(source, after, f"{name}.clear()", after=True)
        return fix("empty it with the list that is filled beside it", effect, source, rewrite, reading="cut")
    read_in_step = any(
        not m.stored and m.held is queue and store.time < m.time < boundary for m in edge.operand.tensor.mentions
    )
    call = store.site.node
    if not read_in_step and store.direct and isinstance(call, ast.Call):
        rewrite = builders.method(store.site.source, call.args[-1], "detach")
        return fix("store it detached", effect, store.site.source, rewrite, guess=guess, reading="cut")
    if edge.operand.tensor.rank == 0:
        guess = Guess.INTENT  # old losses in a sum or mean were more likely meant to be dropped
    at = tree.unused_name(source, "at")
    item = _detached(f"{name}[{at}]", holder.value, 1)
    rewrite = (
        builders.beside(source, after, f"for {at} in range(len({name})):\n\t{name}[{at}] = {item}", after=True)
        if item
        else None
    )
    return fix(_CUT, effect, source, rewrite, guess=guess, reading="cut")


def _if_set(reuse: Reuse, holder: Holder, code: str) -> str:
    """Guards the statement where a step can end with the state reset to None or to a number."""
    assert reuse.loop is not None
    last = holder.expression.rpartition(".")[2]
    places: list[ast.AST] = [reuse.loop.site.statement]
    owner = holder.mention.site.frame.function
    if owner is not None and owner.owner is not None:
        places += [method for method in owner.owner.node.body if getattr(method, "name", "") != "__init__"]
    resets = [
        part.value
        for node in (inner for place in places for inner in ast.walk(place))
        if isinstance(node, ast.Assign) and any(n.rpartition(".")[2] == last for n in tree.assigned([node]))
        for part in getattr(node.value, "elts", [node.value])
        if isinstance(part, ast.Constant)
    ]
    if not resets:
        return code
    is_set = "{} is not None" if all(reset is None for reset in resets) else 'hasattr({}, "detach")'
    return f"if {is_set.format(holder.expression)}:\n\t{code}"


def _uncache(op: Op) -> Fix | None:
    for site in op.site.stack():
        function, name = site.frame.function, "compute it on each use"
        if function is None or function.cached is None:
            continue
        source, decorator = function.cached.source, function.cached.node
        if function.binding == "cached_property":
            return fix(name, Effect.REPAIRS, source, Respell(source.range_of(decorator), "property"), reading="replay")
        lines = source.line_start(tree.start_of(decorator)[0]), source.line_end(tree.end_of(decorator)[0])
        return fix(name, Effect.REPAIRS, source, Respell(lines, ""), reading="replay", structural=True)
    return None


def _where_stored(made: NodeAt) -> Iterator[Fix | None]:
    """A later statement of the same function that keeps the value in an attribute, item or list."""
    names = tree.assigned([made.statement])
    for node in ast.walk(made.scope):
        match node:
            case ast.Assign([ast.Attribute() | ast.Subscript()], kept) | ast.Call(ast.Attribute(_, "append"), [kept]):
                if tree.dotted(kept) in names:
                    yield _guessed(made.source, builders.method(made.source, kept, "detach"))


def fixes_to_try(fault: faults.CarriedState, name: str | None) -> list[Fix | None]:
    """`name` is what the state is assigned to. It is cut where it is kept, after the step, or where it is read."""
    made, fixes = fault.made, list(_where_stored(fault.made))
    if name:
        at = next((s for s in (fault.backward.stack if fault.backward else ()) if s.scope is made.scope), made)
        fixes.append(
            _guessed(at.source, builders.beside(at.source, at.statement, f"{name} = {name}.detach()", after=True))
        )
    for at in fault.use.stack if fault.use else ():
        for part in at.operands():
            if (read := tree.dotted(part)) is None:
                continue
            start = next((s for s in getattr(at.scope, "body", []) if tree.reads([s], [read])), None)
            if isinstance(part, ast.Attribute) and start is not None and len(tree.reads([at.scope], [read])) > 1:
                fixes.append(_guessed(at.source, builders.beside(at.source, start, f"{read} = {read}.detach()")))
            fixes.append(_guessed(at.source, builders.method(at.source, part, "detach")))
    return fixes[:8]


def _detached(expression: str, value: Value, depth: int = 0) -> str | None:
    """The same structure with every tensor detached."""
    found = [option for _, option in options(value)]
    if other_uses.may_be_tensor(value):
        return f"{expression}.detach()"
    if len(found) != 1 or not any(tensors_in(value)) or depth > 2:
        return None
    part = ("part", "piece", "bit")[depth]
    if isinstance(found[0], Mapping):
        return _detached_entries(expression, found[0], depth)
    if not isinstance(found[0], Sequence):
        return None
    inner = {_detached(part, item, depth + 1) for item in found[0].items.values}
    if len(inner) != 1 or None in inner:
        return None
    each = f"{inner.pop()} for {part} in {expression}"
    if found[0].names:
        return f"type({expression})(*({each}))"
    return f"tuple({each})" if found[0].kind == "tuple" else f"[{each}]"


def _detached_entries(expression: str, mapping: Mapping, depth: int) -> str | None:
    """Only the entries that may have a graph, since the others need not be tensors."""
    entries = []
    for key, item in mapping.cells.items():
        if any(tensor.graph is not False for _, tensor in tensors_in(item)):
            inner = _detached(f"{expression}[{key!r}]", item, depth + 1) if isinstance(key, str | int) else None
            if inner is None or not all(tensor.is_tensor for _, tensor in tensors_in(item)):
                return None
            entries.append(f"{key!r}: {inner}")
    return f"{{**{expression}, {', '.join(entries)}}}" if entries and not mapping.open else None
