from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods.analysis.facts.program import Frame, Site
from codemods.analysis.facts.trace import Event, Loop, Mention, Op, Trace
from codemods.analysis.facts.values import Tensor
from codemods.analysis.queries import graph, hoisting
from codemods.analysis.queries.graph_reuse import Cause, Crossing, Reuse, reuses
from codemods.analysis.queries.suspected_reuse import suspected_reuses
from codemods.findings import Effect, Fix, Guess, Rewrite, Severity
from codemods.repairs import backward_flags, in_place, moving
from codemods.repairs.moving import Unmovable
from codemods.rewrites import builders
from codemods.rules.base import Claim, Rule, fix
from codemods.rules.seen import Seen, Spot
from codemods.syntax import tree

_MOVE, _CONSTANT = "compute it in the loop", "make it a constant"
_ADVICE = "Compute it again for each backward pass, or detach it if it should not learn."


class SharedForward(Rule):
    """A backward pass frees the graph that it runs through, so a value computed once before a loop makes the second
    pass raise. If its operations saved nothing, the loop runs and silently trains on a stale copy.
    `retain_graph=True` is no fix for a loop that steps, for the same reason. The differentiable part moves into the
    innermost loop that runs backward, while leaves, random draws and loading stay. A value derived in `__init__`
    becomes a property. It becomes a constant instead when no optimizer owns its leaves, or when it is plainly a fixed
    target, such as PPO's old policy. A loop that never steps may keep the graph instead, which gives the same numbers.

    Withheld: When the loop lies in another function than the computation, when the loop also assigns the value, or
    when one call both creates parameters or data and uses them. In a function with no caller in view, it is unsafe
    unless the value is the only possible source of the loss's graph.
    """

    code = "GM201"
    name = "shared-forward"
    summary = "A forward pass is computed once and backpropagated repeatedly, or has gone stale."
    observes = ("stale-forward",)
    before = """
        base = torch.rand(4, requires_grad=True)
        energy = base * base
        for _ in range(5):
            (energy * energy).sum().backward()
    """
    after = """
        base = torch.rand(4, requires_grad=True)
        for _ in range(5):
            energy = base * base
            (energy * energy).sum().backward()
    """

    def check(self, trace: Trace) -> Iterator[Claim]:
        for reuse in trace.derived(reuses):
            if reuse.cause is not Cause.SHARED_FORWARD:
                continue
            crossings = [c for c in reuse.crossings if not any(op.name == "optimise" for op in c.operand.tensor.users)]
            moved: dict[Frame | None, list[Crossing]] = {}
            for crossing in crossings:
                if _is_constant(trace, reuse, crossing):
                    yield self._claim(trace, reuse, crossing, [_detach(trace, reuse, crossing)], _ADVICE)
                else:
                    moved.setdefault(_home(reuse, crossing), []).append(crossing)
            for frame, group in moved.items():
                yield from self._recompute(trace, reuse, frame, group)
        for reuse in suspected_reuses(trace):
            frame = _home(reuse, reuse.crossings[0])
            yield from self._recompute(trace, reuse, frame, list(reuse.crossings))
        yield from self._derived_in_method(trace)

    def _claim(self, trace: Trace, reuse: Reuse, crossing: Crossing, fixes: list[Fix | None], advice: str) -> Claim:
        assert reuse.loop is not None
        site = _place(crossing, reuse.loop.start)
        name = tree.quoted(site.source, site.node, "this value")
        harm = "the first backward pass frees its graph" if reuse.raises else "the loop trains on a stale copy of it"
        if reuse.raises and not any(clash.freed for clash in reuse.clashes):
            harm = "each step changes the weights that its graph saved"
        return self.claim(
            Severity.HINT if not reuse.proven else Severity.ERROR if reuse.raises else Severity.WARNING,
            site.span,
            f"{name} is computed once, but {harm}" + ("" if reuse.proven else ", if it has one"),
            related=[(reuse.second.site, "this backpropagates through it in every pass")],
            fixes=fixes,
            advice=advice,
            assuming=trace if reuse.assumed else None,
        )

    def _recompute(self, trace: Trace, reuse: Reuse, frame: Frame | None, group: list[Crossing]) -> Iterator[Claim]:
        effect = reuse.effect
        steps = any(clash.change for clash in reuse.clashes) or not graph.knows_all_training(trace)
        site = reuse.second.site
        keeps = backward_flags.set_flag(site.source, site.node, "retain_graph", "True")
        retain = (
            None if steps or not reuse.proven else fix("keep the graph for the next pass", effect, site.source, keeps)
        )
        in_method = frame is not None and site.within(frame) is None
        for crossings in ([one] for one in group) if in_method else [group]:
            fixes, advice = [retain], _ADVICE
            try:
                move, exact = _move(trace, reuse, frame, crossings, effect, in_method)
                fixes = [move, retain] if exact or retain is None else [retain]
            except Unmovable as obstacle:
                advice = f"It cannot be moved: {obstacle}. {_ADVICE}"
            yield self._claim(trace, reuse, crossings[0], fixes, advice)

    def _derived_in_method(self, trace: Trace) -> Iterator[Claim]:
        """With no training loop in view, `forward` is taken to run once for each step."""
        if trace.entry is None or getattr(trace.entry.node, "name", "") != "forward":
            return
        for event, run in trace.derived(graph.passes).items():
            for op, operand in run.edges if event.assumed else ():
                stored = _stored_on_self(operand.tensor)
                if stored is None or not _is_constructor(stored.site.frame):
                    continue
                if operand.tensor.root.leaf or (op and op.site.within(stored.site.frame)):
                    continue
                below = graph.walk([operand])
                if len(below.leaves) == 1 and not any(leaf.mentions for leaf in below.leaves):
                    continue  # GM405's
                site, move, advice = stored.site, None, _ADVICE
                in_forward = (user for user in run.reached if user not in below.reached)
                is_snapshot = any(o.tensor.root in below.leaves for user in in_forward for o in user.operands)
                try:
                    rewrites = _as_property(trace, site.frame, set(below.reached), stored.time + 1, site.statement)
                    move = fix(
                        "compute it on each use",
                        Effect.REPAIRS,
                        site.source,
                        *rewrites,
                        guess=Guess.INTENT if is_snapshot else None,
                        reading="replay",
                    )
                except Unmovable as obstacle:
                    advice = f"It cannot be moved: {obstacle}. {_ADVICE}"
                yield self.claim(
                    Severity.WARNING,
                    site.span,
                    f"{tree.quoted(site.source, site.node)} is computed once from a parameter, and goes stale",
                    related=[(op.site if op else None, "`forward` uses it here")],
                    fixes=[move],
                    advice=advice,
                    assuming=trace,
                )

    def observed(self, seen: Seen) -> Iterator[Claim]:
        pair = seen.side_by_side("made", "backward") or seen.side_by_side("made", "use")
        made = pair[0] if pair else seen.at("made")
        if made is None:
            return
        effect = Effect.CORRECTS if seen.details.get("silent") else Effect.REPAIRS
        fixed = seen.details.get("reading") == "constant" or seen.details.get("mirrored")
        moves = list(_moves_to_try(seen, pair, effect))
        guess = Guess.FACT if fixed or (seen.details.get("stepped") and not seen.details.get("owned")) else Guess.INTENT
        constants = [
            fix(
                _CONSTANT,
                effect,
                at.source,
                builders.method(at.source, at.statement.value, "detach"),
                guess=guess,
                reading="constant",
            )
            for at in dict.fromkeys((made, *seen.stack("made")))
            if isinstance(at.statement, ast.Assign)
        ]
        target = made.statement.targets[0] if isinstance(made.statement, ast.Assign) else made.node
        yield self.claim(
            Severity.WARNING if seen.details.get("silent") else Severity.ERROR,
            made.source.span_of(target),
            f"{tree.quoted(made.source, target, 'this value')} is computed once, but backpropagated in every pass",
            related=[(seen.at("backward"), "this backpropagates through it"), (seen.at("use"), "it is used here")],
            fixes=constants if fixed else [*moves, *constants, _retain(seen)],
            advice=_ADVICE,
            observed=True,
        )


def _stores(tensor: Tensor, before: int) -> list[Mention]:
    return [m for m in tensor.mentions if m.stored and m.time < before and not isinstance(m.site.node, ast.arg)]


def _place(crossing: Crossing, before: int) -> Site:
    node = crossing.operand.node
    assert node is not None
    stores = [m for m in _stores(crossing.operand.tensor, before) if m.time > node.time]
    return stores[-1].site if stores else node.site


def _is_constructor(frame: Frame) -> bool:
    return frame.receiver is not None and getattr(frame.scope.node, "name", "") == "__init__"


def _stored_on_self(tensor: Tensor) -> Mention | None:
    stores = (m for m in tensor.mentions if m.stored and m.direct and isinstance(m.site.node, ast.Attribute))
    return next((mention for mention in stores if mention.container is mention.site.frame.receiver), None)


def _home(reuse: Reuse, crossing: Crossing) -> Frame | None:
    """The frame whose statements have to run again."""
    node = crossing.operand.node
    assert node is not None
    stored = _stored_on_self(crossing.operand.tensor)
    if stored is not None and node.site.within(stored.site.frame):
        return stored.site.frame
    return node.site.common_frame(reuse.second.site)


def _is_constant(trace: Trace, reuse: Reuse, crossing: Crossing) -> bool:
    leaves = crossing.below.leaves
    others_learn = bool(trace.derived(graph.changes)) and graph.knows_all_training(trace)
    if others_learn and not leaves & trace.derived(graph.trained):
        return not any(op.result and graph.gradient_is_read(trace, op.result) for op in crossing.below.reached)
    return any(clash.change for clash in reuse.clashes) and hoisting.is_fixed_target(reuse, crossing)


def _detach(trace: Trace, reuse: Reuse, crossing: Crossing) -> Fix | None:
    assert reuse.loop is not None and reuse.fresh is not None
    loop, operand = reuse.loop, crossing.operand
    outside = [run for event, run in trace.derived(graph.passes).items() if not _in_same_loop(event, loop)]
    in_loop = {op.site.frame.scope for op in reuse.fresh.reached if op.passes and op.site.frame is not loop.site.frame}
    stores = [
        m
        for m in _stores(operand.tensor, loop.start)
        if m.site.frame.scope not in in_loop or _is_constructor(m.site.frame)
    ]
    named = [m for m in stores if m.direct and operand.node and m.time > operand.node.time and tree.dotted(m.site.node)]
    rewrite: Rewrite | None = None
    site = crossing.consumer.site if crossing.consumer else reuse.second.site
    if named and not any(operand.node in run.reached for run in outside):
        site = named[-1].site
        rewrite = builders.at_binding(site.source, site.node, "detach")
    elif (use := _use_in_loop(operand.tensor, reuse, crossing)) is not None:
        site, rewrite = use, builders.method(use.source, use.node, "detach")
    elif appended := [m.site for m in stores if m.direct and isinstance(m.site.node, ast.Call) and m.site.node.args]:
        site = appended[-1]
        rewrite = builders.method(site.source, site.node.args[-1], "detach")  # type: ignore[attr-defined]
    effect = reuse.effect
    if rewrite is None and stores and not outside and isinstance(stores[-1].site.statement, ast.Assign):
        site = stores[-1].site
        return fix(
            _CONSTANT, effect, site.source, *builders.without_recording(site.source, site.statement), reading="constant"
        )
    return fix(_CONSTANT, effect, site.source, rewrite, reading="constant")


def _in_same_loop(event: Event, loop: Loop) -> bool:
    """In this run of the loop, or in another run of the same statement."""
    return any(running.site.node is loop.site.node for running, _ in event.passes)


def _use_in_loop(tensor: Tensor, reuse: Reuse, crossing: Crossing) -> Site | None:
    """A read of the tensor by name, where nothing else passes through."""
    assert reuse.loop is not None
    consumer = crossing.consumer
    reads = [m.site for m in tensor.mentions if m.direct and not m.stored and m.time > reuse.loop.start]
    for site in reads if consumer else ():
        here = consumer.site.within(site.frame) if consumer else None
        if site.frame is reuse.loop.site.frame and here is not None and tree.contains(here.node, site.node):
            return (
                site
                if not isinstance(site.statement, ast.AugAssign) or site.statement.target is not site.node
                else None
            )
    return None


def _as_property(trace: Trace, frame: Frame, ops: set[Op], before: int, last: ast.stmt) -> tuple[Rewrite, ...]:
    own = [s for s in hoisting.statements_of(frame, ops, before) if tree.start_of(s) < tree.start_of(last)]
    local = [s for s in own if not any("." in name for name in tree.assigned([s]))]
    computation = hoisting.examine(trace, frame, [*local, last], before, ops)
    if computation.obstacle:
        raise Unmovable(computation.obstacle)
    return moving.into_property(frame.source, computation.statements, computation.once)


def _move(
    trace: Trace, reuse: Reuse, frame: Frame | None, crossings: list[Crossing], effect: Effect, in_method: bool
) -> tuple[Fix | None, bool]:
    """The move, and whether it is the better fix for a loop that could also just keep its graph."""
    assert reuse.loop is not None
    ops = {op for crossing in crossings for op in crossing.below.reached}
    guess = None if reuse.proven and (reuse.assumed or graph.knows_all_training(trace)) else Guess.FACT
    if frame is not None and in_method:
        stored = _stored_on_self(crossings[0].operand.tensor)
        assert stored is not None
        rewrites = _as_property(trace, frame, ops, stored.time + 1, stored.site.statement)
        return fix("compute it on each use", effect, frame.source, *rewrites, reading="replay"), True
    anchor = _anchor(reuse.second.site, frame)
    found = hoisting.statements_of(frame, ops, reuse.loop.start) if frame else []
    destination = moving.destination_of(frame.source, anchor, found[-1]) if frame and anchor and found else None
    if frame is None or anchor is None or destination is None:
        raise Unmovable("the loop is in another function")
    if any(op.name != "leaf" and not graph.is_view(op) and op.site.within(frame) is None for op in ops):
        raise Unmovable("a part of it is computed in another function")
    statements = moving.whole_statements(frame.source, found, destination)
    computation = hoisting.examine(trace, frame, statements, reuse.loop.start, ops)
    if computation.obstacle:
        raise Unmovable(computation.obstacle)
    later = [
        site.node
        for event, run in trace.derived(graph.passes).items()
        if any(op.name != "leaf" for op in ops & run.reached.keys()) and (site := event.site.within(frame))
    ]
    after = any(tree.start_of(node) > tree.end_of(destination) for node in later)
    rewrites = moving.into_loop(
        frame.source,
        statements,
        destination,
        anchor,
        computation.once,
        repeatable=computation.repeatable,
        needed_after=after,
    )
    by_rows = reuse.second.returns_gradients or all(
        c.consumer is None or (graph.is_view(c.consumer) and c.consumer in {r.node for r in reuse.second.roots})
        for c in crossings
    )
    move = fix(_MOVE, effect, frame.source, *rewrites, guess=guess, reading="replay")
    return move, computation.repeatable and not after and not by_rows


def _anchor(backward: Site, frame: Frame | None) -> ast.stmt | None:
    """The statement that leads to backward, within the frame's own text: a closure's counts."""
    for site in backward.stack():
        if frame is not None and (site.frame is frame or (site.frame.parent is frame and _is_closure(site.frame))):
            return site.statement
    return None


def _is_closure(frame: Frame) -> bool:
    """A function that an optimizer calls, as opposed to one that the program calls by name."""
    call = frame.caller.node if frame.caller else None
    return isinstance(call, ast.Call) and getattr(call.func, "attr", "") == "step" and frame.receiver is None


def _moves_to_try(seen: Seen, pair: tuple[Spot, Spot] | None, effect: Effect) -> Iterator[Fix | None]:
    """The statement alone, then with more and more of those that it reads from."""
    for made in seen.stack("made"):
        if getattr(made.scope, "name", "") == "__init__":
            try:
                rewrites = moving.into_property(made.source, [made.statement], [])
            except Unmovable:
                continue
            yield fix(
                "compute it on each use",
                effect,
                made.source,
                *rewrites,
                guess=Guess.FACT,
                reading="replay",
            )
    if pair is None:
        return
    made, later = pair
    source, statements = made.source, [made.statement]
    destination = moving.destination_of(source, later.statement, made.statement)
    if destination is None:
        rewrite = moving.context_into_loop(source, later.statement)
        yield fix(
            "enter the context in each pass",
            effect,
            source,
            rewrite,
            guess=Guess.FACT,
            reading="replay",
        )
        return
    for _ in range(4):
        try:
            whole = moving.whole_statements(source, statements, destination)
            rewrites = moving.into_loop(source, whole, destination, later.statement, [], repeatable=False)
        except Unmovable:
            return
        yield fix(_MOVE, effect, source, *rewrites, guess=Guess.FACT, reading="replay")
        first = Spot(source, whole[0])
        inputs = [b for name in tree.free_names(whole[0]) for b in in_place.bindings_before(first, name, 1)]
        earlier = [tree.statement_of(source, binding) for binding in inputs if not isinstance(binding, ast.arg)]
        if not earlier:
            return
        statements = [max(earlier, key=tree.start_of), *whole]


def _retain(seen: Seen) -> Fix | None:
    call = seen.at("backward")
    if call is None or seen.details.get("stepped"):
        return None
    rewrite = backward_flags.set_flag(call.source, call.node, "retain_graph", "True")
    return fix("keep the graph for the next pass", Effect.REPAIRS, call.source, rewrite, guess=Guess.FACT)
