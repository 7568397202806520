"""Fixes for leaves: one that is written to, and one that was lost in a conversion."""

from __future__ import annotations

import ast
from dataclasses import replace

from codemods import faults
from codemods.analysis.facts.program import Site
from codemods.analysis.facts.trace import Marker, Op, Trace, Write
from codemods.analysis.facts.values import Tensor
from codemods.analysis.queries import aliases, graph, likely, other_uses
from codemods.analysis.table.schema import Memory
from codemods.findings import Effect, Fix, Guess, Rewrite, Severity
from codemods.repairs import in_place
from codemods.repairs.plan import fix
from codemods.rewrites import builders
from codemods.rewrites.kinds import Rename, SetArgument
from codemods.syntax import tree
from codemods.syntax.places import NodeAt

LEAF_ADVICE = "If it updates the leaf, put it under `torch.no_grad()`. If it computes a new value, write to a clone."
ALSO_RECORDED = "The same statement also writes to a computed value, whose gradient `no_grad` would cut."
FLAG_LAST = "ask for the gradient last"


def no_grad_fix(place: NodeAt | Op, guess: Guess | None) -> Fix | None:
    at = place.site if isinstance(place, Op) else place
    if not isinstance(at.statement, ast.Expr | ast.Assign | ast.AugAssign):
        return None
    rewrites = builders.without_recording(at.source, at.statement)
    return fix(
        "update it under `torch.no_grad()`", Effect.REPAIRS, at.source, *rewrites, guess=guess, reading="no-grad"
    )


def severity(trace: Trace) -> Severity:
    """Of a write that autograd refuses while it records."""
    if graph.records_gradients(trace):
        return Severity.ERROR
    return Severity.WARNING if likely.is_recorded(trace) else Severity.HINT


def initialisation(write: Write, is_constant: bool) -> Fix | None:
    """For an unknown layer's parameter. Constants lose nothing under `no_grad`, whether or not the layer is frozen."""
    return no_grad_fix(write.op, None if is_constant and not _feeds_result(write) else Guess.INTENT)


def leaf_fixes(trace: Trace, write: Write) -> list[Fix | None]:
    """A write to a leaf either updates it or computes a new value. What the program does next tells which."""
    site, leaf = write.op.site, write.target.root
    held = in_place.held_tensor(write)
    unsure = None if graph.records_gradients(trace) else Guess.FACT
    learned = leaf.parameter or leaf in trace.derived(graph.trained)
    has_graph = any(o.graph is not False for o in write.sources)
    descends = graph.comes_from_gradient(write.sources)
    used = _is_used_later(write, held)
    if learned and held is leaf and (anew := _as_new_value(trace, write)):
        return [fix("compute it out of place", Effect.REPAIRS, site.source, anew, guess=unsure, reading="clone")]
    if held is not leaf and not descends and _is_differentiated(trace, write, held) and not _base_is_used(write, held):
        clone = in_place.own_view(trace, write, _first_view(held, leaf))
        computes = has_graph or bool(write.op.iterations) or site.frame.function is not None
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
    if any(other.op.site.node is site.node and other_uses.needs_recording(other) for other in trace.writes):
        unsure = Guess.FACT
    return [no_grad_fix(write.op, unsure if plain_update and not _feeds_result(write) else Guess.INTENT), copy]


def _as_new_value(trace: Trace, write: Write) -> Rewrite | None:
    """In a `forward`, a write whose result goes on into the loss, and that is no update of the parameter.

    A projection such as `clamp_` may be one, and so may whatever is assigned to the attribute itself.
    """
    op, site = write.op, write.op.site
    if getattr(site.frame.scope.node, "name", "") != "forward" or not _is_differentiated(trace, write, write.target):
        return None
    match site.node:
        case ast.Call(ast.Attribute(_, method), [], []) if _feeds_result(write) and op.traits.dtype == "float":
            return Rename(site.source.range_of(site.node), method.removesuffix("_"))
        case ast.AugAssign(ast.Name()) if any(o.graph and not _is_arithmetic(o.node) for o in write.sources):
            named = [m for m in aliases.reads_after({write.target}, write.time) if m.site.frame is site.frame]
            if all(isinstance(mention.site.node, ast.Name) for mention in named):
                return in_place.out_of_place(trace, write)
    return None


def _projects_after_step(trace: Trace, write: Write) -> bool:
    """Whether the write ends a training step with a function of the leaf alone, such as its normalisation."""
    events = [event for event in (*trace.backwards, *trace.steps) if event.iterations and write.op.is_in_pass_of(event)]
    ends_step = bool(events) and all(event.time < write.time for event in events)
    return ends_step and graph.walk(write.sources).leaves <= {write.target.root}


def _is_differentiated(trace: Trace, write: Write, view: Tensor) -> bool:
    """Whether the written view itself goes on into a loss."""
    views = aliases.views_of(view)
    edges = (
        edge
        for event, run in trace.derived(graph.possible_walks).items()
        if event.time > write.time
        for edge in run.edges
    )
    return any(operand.tensor in views and (op is None or op.time > write.time) for op, operand in edges)


def _is_arithmetic(op: Op | None, depth: int = 6) -> bool:
    """Sums and multiples of leaves, as in a moving average or weight decay."""
    if op is None or op.name == Marker.LEAF or op.graph is False:
        return True
    simple = graph.is_view(op) or (op.traits.linear and op.traits.shape != "reduce")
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
    """Whether its values are read after the write, other than to be written again."""
    source, writes = write.op.site.source, {w.op.site.statement for one in aliases.views_of(held) for w in one.writes}
    for node in _later_in_frame(write, {held}):
        parent = tree.parent_of(source, node)
        if tree.statement_of(source, node) not in writes and getattr(parent, "attr", "") not in ("grad", "data"):
            return True
    return False


def _base_is_used(write: Write, held: Tensor) -> bool:
    """Whether the base is read later in the same pass, where a clone would hide the write from it."""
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
    """Clones the leaf where the function gets it, unless the function also needs the leaf itself."""
    site = write.op.site
    binding = aliases.binding_of(leaf, site.frame)
    if binding is None or any(op.name == Marker.READ_GRAD and op.site.frame is site.frame for op in leaf.users):
        return None
    if any(
        o.tensor is leaf and event.site.frame is site.frame for event in trace.backwards for o in event.inputs or ()
    ):
        return None
    if isinstance(binding.site.node, ast.arg) and not _is_used_later(write, leaf) and not _feeds_result(write):
        return None  # the caller expects the write
    return builders.at_binding(site.source, binding.site.node, "clone")


def observed_leaf_fixes(fault: faults.WriteToLeaf) -> list[Fix | None]:
    at = fault.write
    learned = fault.trained or fault.parameter or fault.owned
    if (fault.source_has_graph and not learned) or (fault.in_forward and fault.view_reaches_loss):
        return [*in_place.clones_to_try(at, Effect.REPAIRS, "clone")[::-1], no_grad_fix(at, Guess.INTENT)]
    updates = learned and not fault.source_has_graph
    return [no_grad_fix(at, Guess.FACT if updates else Guess.INTENT)]


def flag_last(chain: list[Op], effect: Effect) -> Fix | None:
    site, birth = chain[0].site, chain[-1].site
    source, node, call = site.source, site.node, birth.node
    leaf = chain[-1].result
    if not isinstance(node, ast.expr) or not isinstance(call, ast.Call) or leaf is None:
        return None
    inside = birth.statement is site.statement and tree.contains(node, call)
    if leaf.parameter:
        if not inside or not call.args:
            return None
        wrapper = tree.text_of(source, call.func)
        whole, inner = source.range_of(node), source.range_of(call)
        others = "".join(f", {tree.text_of(source, one)}" for one in (*call.args[1:], *call.keywords))
        text = f"{wrapper}({source.text[whole[0] : inner[0]]}__0{source.text[inner[1] : whole[1]]}{others})"
        return fix("make it a parameter last", effect, source, builders.template(source, node, text, call.args[0]))
    flag = next((k for k in call.keywords if k.arg == "requires_grad" and isinstance(k.value, ast.Constant)), None)
    if inside and flag is not None and leaf.origin is not None and leaf.origin.name != "Variable":
        unflagged = SetArgument(source.range_of(call), "requires_grad", None)
        return fix(FLAG_LAST, effect, source, replace(builders.method(source, node, "requires_grad_"), inner=unflagged))
    return fix(FLAG_LAST, effect, source, builders.template(source, node, "__0.detach().requires_grad_()", node))
