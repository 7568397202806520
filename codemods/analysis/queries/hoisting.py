"""What a forward pass that was computed too early consists of, and what it is for."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from codemods.analysis.facts.program import Frame, Site
from codemods.analysis.facts.trace import Marker, Mention, Op, Operand, Trace
from codemods.analysis.facts.values import Tensor
from codemods.analysis.queries import graph
from codemods.analysis.queries.graph_reuse import BoundaryEdge, Reuse
from codemods.syntax import tree

_MAKES_LEAF = (Marker.LEAF, "weight", "Parameter")


@dataclass
class Computation:
    """The statements of one frame that compute a value."""

    statements: list[ast.stmt] = field(default_factory=list)
    once: list[ast.expr] = field(default_factory=list)  # leaves, random draws and loading, which must not run again
    repeatable: bool = True  # running it again changes nothing else, as dropout or batch norm would
    obstacle: str | None = None


def statements_of(frame: Frame, ops: set[Op], before: int) -> list[ast.stmt]:
    """The frame's statements that compute these values, or that bind them to another name."""
    moving = {op for op in ops if op.name != Marker.LEAF and not graph.is_view(op)}
    moving = graph.downstream(moving, lambda op, _: op in ops)
    sites = [op.site for op in moving]
    results = {op.result for op in moving if op.result is not None}
    sites += [m.site for tensor in results for m in tensor.mentions if m.stored and m.time < before]
    found = {site.statement for outer in sites if (site := outer.within(frame)) and not isinstance(site.node, ast.arg)}
    return sorted(found, key=tree.start_of)


def examine(trace: Trace, frame: Frame, statements: list[ast.stmt], before: int, moving: set[Op]) -> Computation:
    found = Computation(statements)

    def place(op: Op) -> ast.AST | None:
        site = op.site.within(frame)
        inside = site is not None and op.time < before and any(tree.contains(s, site.node) for s in statements)
        return site.node if site is not None and inside else None

    ops = [(op, node) for op in trace.ops if (node := place(op)) is not None]
    computing = {node for op, node in ops if op.graph is True or (op.graph is None and op in moving)}
    constant = {node for op, node in ops if op.graph is False and op.result is not None} - computing
    for op, node in ops:
        loads = op.stateful and op.layer is None and op.graph is not True
        if op.name in _MAKES_LEAF and node in computing:
            found.obstacle = "the call that computes it also creates parameters"
        elif node in computing and _draws_data(op):
            found.obstacle = "the call that computes it also draws its data"
        elif node in computing:
            found.repeatable &= not (op.random or op.stateful or op.name == "module")
        elif (op.name in _MAKES_LEAF or op.random or loads) and isinstance(node, ast.expr):
            found.once.append(_widened(frame, node, constant, computing))
    calls = (node for statement in statements for node in ast.walk(statement) if isinstance(node, ast.Call))
    found.once += [call for call in calls if getattr(call.func, "attr", "") in ("pop", "popleft", "popitem")]
    for effect in trace.effects:
        site = effect.site.within(frame)
        if site is None or effect.site.frame is frame or effect.time >= before or site.node in computing:
            continue
        found.repeatable &= not any(tree.contains(statement, site.node) for statement in statements)
    return found


def _draws_data(op: Op) -> bool:
    """Whether it draws random data. Noise that a module draws is a part of its forward pass instead."""
    in_module = getattr(op.site.frame.receiver, "library_class", None) is not None
    return op.random and op.graph is False and not op.name.endswith("_like") and not in_module


def _widened(frame: Frame, node: ast.expr, constant: set[ast.AST], computing: set[ast.AST]) -> ast.expr:
    for outer in tree.ancestors(frame.source, node):
        if isinstance(outer, ast.stmt) or any(tree.contains(outer, other) for other in computing):
            break
        if outer in constant and isinstance(outer, ast.expr):
            node = outer
    return node


def _data_sources(op: Op, known: dict[Op, frozenset[object]]) -> frozenset[object]:
    """The tensors without a gradient that a value was computed from."""
    pending = [op]
    while pending:
        last = pending[-1]
        waiting = [
            o.node for o in last.operands if o.node is not None and o.node not in known and o.node.time < last.time
        ]
        if waiting and last.is_modelled and last.name != Marker.LEAF:
            pending += waiting
            continue
        inputs = [o for o in last.operands if o.parameter not in ("index", "indices")]
        parts = (known.get(o.node, frozenset()) if o.node else frozenset({o.tensor}) for o in inputs)
        own = not inputs or not last.is_modelled
        known[pending.pop()] = (
            frozenset() if last.name == Marker.LEAF else frozenset({last}) if own else frozenset().union(*parts)
        )
    return known[op]


def _weights(op: Op) -> frozenset[Tensor]:
    return frozenset(o.tensor.root for o in op.operands if o.graph and o.tensor.root.leaf)


def is_fixed_target(reuse: Reuse, edge: BoundaryEdge) -> bool:
    """Whether the old value is a snapshot that the loop compares its fresh results with, as PPO does."""
    assert reuse.fresh is not None and reuse.loop is not None
    loop = reuse.loop
    fresh = [op for op in reuse.fresh.reached if graph.pass_of(op, loop) is not None]
    direct = frozenset().union(*map(_weights, fresh))
    if not edge.below.leaves or not edge.below.leaves <= direct:
        return False
    steps = _uses_alone(edge, reuse.fresh)
    if any(user and user.traits.compares and o.parameter == "target" for user, o in steps):
        return True
    old = [op for op in edge.below.reached if op.name != Marker.LEAF]
    if all(graph.is_reshaping(op) or op.name in ("cat", "stack", "slice") for op in old):  # a snapshot of the weights
        return any(user is not None and user.traits.compares for user, _ in steps)
    built_on = graph.downstream([edge.consumer] if edge.consumer else [], graph.recorded)
    twins = {(op.name, _weights(op)): op for op in fresh if _weights(op) and op not in built_on}
    pairs = [(op, twins.get((op.name, _weights(op)))) for op in old if _weights(op) and not graph.is_view(op)]
    compared = graph.compared_values(user for user, _ in steps if user)
    known: dict[Op, frozenset[object]] = {}

    def repeats(op: Op, twin: Op) -> bool:
        """It is computed from the same data. With no data at all, it may just be wanted in two places."""
        ours, theirs = _data_sources(op, known), _data_sources(twin, known)
        return bool(ours & theirs) if ours or theirs else twin in compared

    return all(twin is not None and repeats(op, twin) for op, twin in pairs)


def _uses_alone(edge: BoundaryEdge, fresh: graph.Walk) -> list[tuple[Op | None, Operand]]:
    """The uses of the old value, and of whatever is computed from it with no other graph mixed in."""
    steps = [(edge.consumer, edge.operand)]
    for op, _ in steps:
        if op is not None and sum(bool(operand.graph) for operand in op.operands) == 1:
            users = (user for user in dict.fromkeys(op.consumers) if user in fresh.reached)
            steps += [(user, operand) for user in users for operand in user.operands if operand.node is op]
    return steps


def stores_before(tensor: Tensor, before: int) -> list[Mention]:
    return [m for m in tensor.mentions if m.stored and m.time < before and not isinstance(m.site.node, ast.arg)]


def place_of(edge: BoundaryEdge, before: int) -> Site:
    node = edge.operand.node
    assert node is not None
    stores = [m for m in stores_before(edge.operand.tensor, before) if m.time > node.time]
    return stores[-1].site if stores else node.site


def is_constructor(frame: Frame) -> bool:
    return frame.receiver is not None and getattr(frame.scope.node, "name", "") == "__init__"


def stored_on_self(tensor: Tensor) -> Mention | None:
    stores = (m for m in tensor.mentions if m.stored and m.direct and isinstance(m.site.node, ast.Attribute))
    return next((mention for mention in stores if mention.container is mention.site.frame.receiver), None)


def home_of(reuse: Reuse, edge: BoundaryEdge) -> Frame | None:
    """The frame whose statements have to run again."""
    node = edge.operand.node
    assert node is not None
    stored = stored_on_self(edge.operand.tensor)
    if stored is not None and node.site.within(stored.site.frame):
        return stored.site.frame
    return node.site.common_frame(reuse.second.site)


def is_constant(trace: Trace, reuse: Reuse, edge: BoundaryEdge) -> bool:
    leaves = edge.below.leaves
    others_learn = bool(trace.derived(graph.changes)) and graph.knows_all_training(trace)
    if others_learn and not leaves & trace.derived(graph.trained):
        return not any(op.result and graph.gradient_is_read(trace, op.result) for op in edge.below.reached)
    return any(old.change for old in reuse.stale_nodes) and is_fixed_target(reuse, edge)


class Derived(NamedTuple):
    stored: Mention
    use: Op | None
    ops: set[Op]  # those that compute it
    is_snapshot: bool  # `forward` also uses the parameters themselves, so it may be meant to keep their first values


def derived_in_constructor(trace: Trace) -> Iterator[Derived]:
    """Attributes computed from a parameter. With no loop in view, `forward` is taken to run once for each step."""
    if trace.entry is None or getattr(trace.entry.node, "name", "") != "forward":
        return
    for event, run in trace.derived(graph.backward_walks).items():
        for op, operand in run.edges if event.assumed else ():
            stored = stored_on_self(operand.tensor)
            if stored is None or not is_constructor(stored.site.frame):
                continue
            if operand.tensor.root.leaf or (op and op.site.within(stored.site.frame)):
                continue
            below = graph.walk([operand])
            if operand.node is not None and operand.node.name == "sign":
                continue  # it passes on no gradient, so it is meant as a constant
            if len(below.leaves) != 1 or any(leaf.mentions for leaf in below.leaves):  # or else it is a lost leaf
                used = {o.tensor.root for user in run.reached.keys() - below.reached.keys() for o in user.operands}
                yield Derived(stored, op, set(below.reached), bool(used & below.leaves))
