"""The order of backward passes, clipping, steps and clearings."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

from codemods.analysis.facts.guards import Guard, implies, possible
from codemods.analysis.facts.program import Instance
from codemods.analysis.facts.trace import Backward, Event, Marker, Op, Optimizer, Trace, Update
from codemods.analysis.facts.values import Const
from codemods.analysis.queries import graph
from codemods.syntax import tree
from codemods.syntax.scopes import statements_in

E = TypeVar("E", bound=Event)
MOST_STEPS = 64  # that are examined in one trace; the later ones repeat them


class Misorder(NamedTuple):
    event: Event  # the one that is out of place
    backward: Backward
    step: Update


def between(events: Iterable[E], start: float, end: float, guard: Guard) -> list[E]:
    return [event for event in events if start < event.time < end and possible(event.guard | guard)]


def is_out_of_sight(trace: Trace, start: float, end: float, guard: Guard) -> bool:
    """Whether code that is not read gets a model, an optimizer or parameters then, and so may handle the gradients."""
    if any(isinstance(one.value, Instance) for one in between(trace.handed_over, start, end, guard)):
        return True
    calls = (op for op in between(trace.named("call"), start, end, guard) if op.stateful and not op.calls_object)
    return any(operand.tensor.parameter and operand.graph for op in calls for operand in op.operands)


def _may_be_used(trace: Trace, start: float, end: float, guard: Guard) -> bool:
    """Whether anything but a step may read the gradients then."""
    return bool(between(trace.named(Marker.READ_GRAD), start, end, guard)) or is_out_of_sight(trace, start, end, guard)


def _passes(trace: Trace) -> list[Backward]:
    return [event for event in trace.backwards if not event.assumed and not event.returns_gradients]


def _last_pass(trace: Trace, event: Event) -> Backward | None:
    return next(reversed(between(trace.derived(_passes), 0, event.time, event.guard)), None)


def _feeds(trace: Trace, backward: Backward, optimizer: Optimizer) -> bool:
    run = trace.derived(graph.backward_walks)[backward]
    return not optimizer.complete or run.meets_unknown or not run.leaves.isdisjoint(optimizer.leaves)


def _may_clear(clearing: Update, optimizer: Optimizer) -> bool:
    other = clearing.optimizer
    are_known = other.complete and optimizer.complete and other.leaves and optimizer.leaves
    return other is optimizer or not are_known or not {*other.leaves}.isdisjoint(optimizer.leaves)


def uncleared(trace: Trace) -> Iterator[Misorder]:
    """Backward passes that add to gradients which the same step has already used."""
    for first in trace.steps[:MOST_STEPS]:
        later = between(trace.steps, first.time, math.inf, first.guard)
        step = next((step for step in later if step.optimizer is first.optimizer), None)
        loop = graph.repeating_loop(first, step) if step else None
        if step is None or loop is None or step.site.node is not first.site.node:
            continue
        guard = first.guard | step.guard
        fed = between(trace.derived(_passes), first.time, step.time, guard)
        backward = next((event for event in fed if _feeds(trace, event, step.optimizer)), None)
        clearings = [c for c in between(trace.clearings, loop.start, step.time, 0) if _may_clear(c, step.optimizer)]
        reads = between(trace.named(Marker.READ_GRAD), first.time, step.time, guard)
        if (
            backward is None
            or any(map(_may_zero, reads))
            or is_out_of_sight(trace, first.time, backward.time, guard | backward.guard)
        ):
            continue
        if any(possible(clearing.guard | guard | backward.guard) for clearing in clearings):
            continue
        if _is_optimizer(trace, step) and not _is_cleared_out_of_sight(trace, step, on_other_path=bool(clearings)):
            yield Misorder(backward, backward, step)


def _may_zero(read: Op) -> bool:
    gradient = read.result
    if gradient is None or gradient.escaped or any(user.name in (Marker.SET_DATA, "call") for user in gradient.users):
        return True
    return any(tensor.writes for tensor in (gradient, *gradient.aliases))


def _is_optimizer(trace: Trace, step: Update) -> bool:
    """An unknown object with a `step` may be a scheduler, or a wrapper that clears by itself."""
    if step.expression is None:
        return False
    is_cleared = any(clearing.optimizer is step.optimizer for clearing in trace.clearings)
    return step.optimizer.site is not None or is_cleared


def _is_cleared_out_of_sight(trace: Trace, step: Update, *, on_other_path: bool) -> bool:
    codes = (
        step.iterations[0][0].site.node,
        *(site.frame.scope.node for site in step.site.stack() if site.frame.caller),
    )
    if any(_has_unseen_clearing(trace, code) for code in codes):
        return True
    if on_other_path:  # then this path must be the twin of that one, with a step of its own
        return all(other.site.node is step.site.node for other in trace.steps if other.optimizer is step.optimizer)
    if any(isinstance(one.value, Instance) and one.value.is_optimizer for one in trace.handed_over):
        return True
    if step.optimizer.site is None:
        name = tree.dotted(step.expression) or ""
        calls = (op.site.node for op in between(trace.named("call"), step.iterations[0][0].start, math.inf, step.guard))
        given = (part for call in calls if isinstance(call, ast.Call) for part in (*call.args, *call.keywords))
        if tree.reads(given, [name]):
            return True
    return not trace.complete and any(_has_unseen_clearing(trace, site.source.tree) for site in step.site.stack())


def _has_unseen_clearing(trace: Trace, code: ast.AST) -> bool:
    """A call of `zero_grad` that was not run, or that went into a wrapper."""
    seen = {site.node for clearing in trace.clearings for site in clearing.site.stack()}
    calls = (node for node in ast.walk(code) if isinstance(node, ast.Call))
    return any(getattr(call.func, "attr", "") == "zero_grad" and call not in seen for call in calls)


def wiped(trace: Trace) -> Iterator[Misorder]:
    """Clearings that throw away gradients which were computed for the next step, and which no step has used."""
    for step in trace.steps[:MOST_STEPS]:
        backward = _last_pass(trace, step)
        if backward is None or not _feeds(trace, backward, step.optimizer):
            continue
        guard = step.guard | backward.guard
        if _may_be_used(trace, backward.time, step.time, guard):
            continue
        own = [c for c in trace.clearings if _surely_clears(c, step.optimizer) and implies(guard, c.guard)]
        steps = between(trace.steps, backward.time, step.time, guard)
        for clearing in between(own, backward.time, step.time, guard):
            is_plain = backward.iterations == clearing.iterations == step.iterations and _only_between(clearing, step)
            if is_plain and not any(other.optimizer is step.optimizer for other in steps):
                yield Misorder(clearing, backward, step)
        if backward.iterations and _accumulates(trace, backward, step):
            start = backward.iterations[-1][0].beginnings[backward.iterations[-1][1]]
            for clearing in between(own, start, backward.time, guard):
                if clearing.iterations == backward.iterations and implies(backward.guard, clearing.guard):
                    yield Misorder(clearing, backward, step)


def _surely_clears(clearing: Update, optimizer: Optimizer) -> bool:
    if clearing.optimizer is optimizer:
        return True
    is_call = isinstance(clearing.site.node, ast.Call) and clearing.optimizer.site is None
    return (
        is_call
        and optimizer.complete
        and bool(optimizer.leaves)
        and {*optimizer.leaves} <= {*clearing.optimizer.leaves}
    )


def _only_between(clearing: Update, step: Update) -> bool:
    """Whether no call comes between the two that could fill the gradients again."""
    block = tree.block_of(step.site.source, step.site.statement)
    if clearing.site.frame is not step.site.frame or clearing.site.statement not in block:
        return False
    inside = block[block.index(clearing.site.statement) + 1 : block.index(step.site.statement)]
    calls = (node for statement in inside for node in ast.walk(statement) if isinstance(node, ast.Call))
    harmless = ("zero_grad", "step", "item", "unscale_", "parameters", "clip_grad_norm_", "clip_grad_value_")
    is_bare = isinstance(step.site.node, ast.Call) and len(step.site.node.args) == bool(step.scaler)
    return is_bare and all(getattr(call.func, "attr", getattr(call.func, "id", "")) in harmless for call in calls)


def _accumulates(trace: Trace, backward: Backward, step: Update) -> bool:
    """Whether several passes of a loop are meant to add up for one step, and for nothing else."""
    loop = backward.iterations[-1][0]
    inside = [other for other in trace.steps if graph.pass_of(other, loop) is not None]
    if any(implies(backward.guard, other.guard) for other in inside) or not isinstance(loop.site.node, tree.LOOPS):
        return False
    if any(graph.pass_of(read, loop) is not None for read in trace.named(Marker.READ_GRAD)):
        return False
    if step.iterations == backward.iterations[:-1]:
        block = tree.block_of(step.site.source, step.site.statement)
        return (
            not inside
            and loop.site.node in block
            and len(loop.beginnings) > 1
            and backward.site.frame is loop.site.frame
        )
    rivals = (
        other for other in inside if other.iterations == step.iterations and other.optimizer is not step.optimizer
    )
    if any(not possible(other.guard | step.guard) for other in rivals):  # two optimizers take turns
        return False
    is_local = step.site.frame is backward.site.frame is loop.site.frame
    return is_local and step.iterations == backward.iterations and _is_periodic(step, backward, loop.site.node)


def _is_periodic(step: Update, backward: Backward, loop: ast.AST) -> bool:
    """Whether a test of a remainder, after the backward pass, decides if the step is taken."""
    statements = list(statements_in(getattr(loop, "body", ())))
    for branch in statements:
        if isinstance(branch, ast.If) and tree.start_of(branch) > tree.start_of(backward.site.node):
            skips = isinstance(branch.body[-1], ast.Continue) and tree.end_of(branch) < tree.start_of(step.site.node)
            named = [
                s for s in statements if isinstance(s, ast.Assign) and tree.reads([branch.test], tree.assigned([s]))
            ]
            has_remainder = any(isinstance(node, ast.Mod) for part in (branch.test, *named) for node in ast.walk(part))
            if has_remainder and (skips or tree.contains(branch, step.site.node)):
                return True
    return False


def _bounds(clip: Op) -> bool:
    """With a limit of infinity it only measures the norm."""
    limit = clip.arguments.get("limit")
    if limit is None or any("inf" in (getattr(n, "attr", 0), getattr(n, "value", 0)) for n in ast.walk(clip.site.node)):
        return False
    return not isinstance(limit.value, Const) or (
        isinstance(limit.value.value, int | float) and limit.value.value < 1e6
    )


def idle_clips(trace: Trace) -> Iterator[Misorder]:
    """Clipping whose result no step uses."""
    clips, passes = trace.named(Marker.CLIP_GRADIENTS), trace.derived(_passes)
    cleared = {clearing.optimizer for clearing in trace.clearings}
    steps = trace.steps
    if len(cleared) == 1 and any(step.optimizer in cleared for step in steps):  # the others are schedulers
        steps = [step for step in steps if step.optimizer in cleared or step.optimizer.site or step.scaler]
    for clip in filter(_bounds, clips[:MOST_STEPS]):
        last, following = _last_pass(trace, clip), next(iter(between(passes, clip.time, math.inf, clip.guard)), None)
        end = following.time if following else math.inf
        if between(steps, clip.time, end, clip.guard) or _is_applied_by_hand(trace, clip, end):
            continue
        used = between(steps, last.time, clip.time, clip.guard | last.guard) if last else []
        if last and last.iterations[: len(clip.iterations)] == clip.iterations:
            backward = last
            step = next((step for step in used if implies(clip.guard | last.guard, step.guard)), None)
        elif following and following.iterations == clip.iterations and (last is None or used):
            backward, guard = following, clip.guard | following.guard
            step = next(iter(between(steps, following.time, math.inf, guard)), None)
            step = step if step and implies(guard, step.guard) and step.iterations == clip.iterations else None
        else:
            continue
        if step and not between(clips, backward.time, step.time, clip.guard | step.guard):
            yield Misorder(clip, backward, step)


def _is_applied_by_hand(trace: Trace, clip: Op, end: float) -> bool:
    changes = (change.event for change in trace.derived(graph.changes) if isinstance(change.event, Op))
    return bool(between(changes, clip.time, end, clip.guard))


def scaled_clips(trace: Trace) -> Iterator[Misorder]:
    """Clipping between a scaled backward pass and the scaler's step, with nothing that allows for the scale."""
    for clip in filter(_bounds, trace.named(Marker.CLIP_GRADIENTS)[:MOST_STEPS]):
        backward = _last_pass(trace, clip)
        if backward is None or not _is_scaled(backward):
            continue
        guard = clip.guard | backward.guard
        step = next(iter(between(trace.steps, clip.time, math.inf, guard)), None)
        if step is None or step.scaler is None or step.iterations != clip.iterations:
            continue
        if is_out_of_sight(trace, backward.time, clip.time, guard):
            continue
        start = clip.iterations[-1][0].beginnings[clip.iterations[-1][1]] if clip.iterations else 0
        asked = [op for op in trace.named(Marker.UNSCALE) if op.time < start and not op.iterations]  # for the limit
        if not asked and not between(trace.named(Marker.UNSCALE), start, clip.time, guard | step.guard):
            yield Misorder(clip, backward, step)


def _is_scaled(backward: Backward) -> bool:
    calls = (root.node.site.node for root in backward.roots if root.node is not None)
    return any(isinstance(call, ast.Call) and getattr(call.func, "attr", "") == "scale" for call in calls)
