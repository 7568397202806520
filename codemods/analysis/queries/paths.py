"""Whether some run takes the branches that a fault needs.

Every branch that was written is taken to run under some setting. Nothing says that two of them run under the same one:
their tests may be one option under two names.
"""

from __future__ import annotations

import ast
import heapq
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import combinations, islice

from codemods.analysis.facts.guards import ALWAYS, Guard, implies, outcomes, possible
from codemods.analysis.facts.program import Frame, Instance, Site
from codemods.analysis.facts.trace import Backward, Event, Op, Operand, Trace
from codemods.analysis.facts.values import Counter, Phase, Tensor, Union
from codemods.analysis.queries import graph
from codemods.syntax import tree, words
from codemods.syntax.scopes import IMPORTS, last_name

_MOST_OUTCOMES = 24  # the latest ones, that are compared in pairs
_EXPECTING = ("raises", "assertRaises", "assertRaisesRegex", "assertRaisesRegexp")
_CAUGHT_BY = ("RuntimeError", "IndexError", "Exception", "BaseException")


class Asks(Enum):
    """What a test is about."""

    PROGRESS = auto()  # a count or a tensor's values: any outcome goes with any option
    OPTION = auto()
    TYPE = auto()
    DTYPE = auto()
    RELEASE = auto()


_ASKED_BY = {
    **dict.fromkeys(("dtype", "is_floating_point"), Asks.DTYPE),
    **dict.fromkeys(("__class__", "hasattr", "type"), Asks.TYPE),
}


@dataclass(frozen=True)
class Outcome:
    """One way in which an unknown test comes out."""

    guard: Guard
    site: Site
    asks: Asks
    switched_on: bool | None  # as `x`, `x > 0` and `x is not None` say, when they hold
    subjects: frozenset[Hashable]  # the unknowns that it depends on
    unless: Guard = ALWAYS  # it only says that these do not all hold


@dataclass(frozen=True)
class Doubt:
    """Why a fault may never happen."""

    reason: str  # it completes a message
    tests: tuple[Site, ...] = ()


def outcomes_in(trace: Trace, guard: Guard) -> Iterator[Outcome]:
    """The latest first. Left out are the training mode, and tests that only decide whether to raise or to go on."""
    while (bit := guard.bit_length() - 1) > 1:
        guard ^= 1 << bit
        if found := _outcome(trace, bit):
            yield found


def _outcome(trace: Trace, bit: int) -> Outcome | None:
    if trace.exits >> bit & 1:
        return None
    holds, (site, question) = bit % 2 == 0, trace.conditions[bit // 2 - 1]
    switched_on: bool | None = holds
    asks, unless = None, ALWAYS
    match question:
        case ("all", int(together)):
            if holds:
                return None  # its parts are in the guard too
            parts, unless = list(outcomes_in(trace, together)), together
            sides, subjects = {p.switched_on for p in parts}, frozenset().union(*(p.subjects for p in parts))
            switched_on = False if sides == {True} else True if sides == {False} else None
            asks = min((part.asks for part in parts), key=lambda asks: asks.value, default=Asks.PROGRESS)
        case ("default", _):
            subjects, asks = frozenset(), Asks.PROGRESS  # leaving one parameter out goes with any other option
        case ("any", tuple(guards)):
            subjects = frozenset().union(*(part.subjects for one in guards for part in outcomes_in(trace, one)))
        case ("is" | "eq" | "lt" | "gt" | "in" as relation, first, second):
            subjects = _subjects(first, second)
            is_phase = isinstance(first, Phase) or _asked_in(site.node) is Asks.PROGRESS
            is_nothing = isinstance(second, tuple) and not second[1] and not is_phase
            switched_on = holds != (relation == "lt" or (relation in ("is", "eq") and is_nothing))
            if relation == "lt" and not is_nothing:
                switched_on = None  # `share < 1` may well say that something is on
        case tuple():
            subjects = _subjects(*question)
            asks = Asks.PROGRESS if any(isinstance(one, Tensor) and one.is_tensor for one in question) else None
        case _:
            subjects = _subjects(question)
            switched_on = None if type(question) is object else holds  # such as which of two assignments ran
    if counters := frozenset(subject for subject in subjects if isinstance(subject, Counter)):
        asks, subjects = Asks.PROGRESS, counters
    if isinstance(question, Tensor) and question.role == "type":
        asks = Asks.DTYPE if any(getattr(one, "dtype_tested", False) for one in question.computed_from) else Asks.TYPE
    if _asks_release(site.node, site.frame):
        asks = Asks.RELEASE
    return Outcome(outcomes(bit // 2)[not holds], site, asks or _asked_in(site.node), switched_on, subjects, unless)


def _subjects(*values: object) -> frozenset[Hashable]:
    found: set[Hashable] = set()
    pending = list(values)
    while pending and len(found) < 32:
        value = pending.pop()
        if isinstance(value, Union):
            pending += [option for _, option in value.options]
        elif isinstance(value, Tensor) and value not in found:
            found.add(value)
            pending += [value.counter] if isinstance(value, Phase) else value.computed_from
            if not value.is_tensor and value.origin is not None and value.origin.row is not None:
                pending += [operand.tensor for operand in value.origin.operands]
    return frozenset(found)


def _asked_in(test: ast.AST) -> Asks:
    for node in ast.walk(test) if isinstance(test, ast.expr) else ():
        match node:
            case ast.Call(ast.Attribute(_, "type"), []):
                return Asks.DTYPE
            case ast.Attribute(_, name) | ast.Call(ast.Name(name)) if name in _ASKED_BY:
                if name != "type" or isinstance(node, ast.Call):
                    return _ASKED_BY[name]
            case ast.BinOp(_, ast.Mod()):
                return Asks.PROGRESS
    return Asks.OPTION


def _asks_release(test: ast.AST, frame: Frame, depth: int = 2) -> bool:
    """Whether it reads a version, or asks a library for a name, itself or through a variable."""
    for node in ast.walk(test) if isinstance(test, ast.expr) else ():
        match node:
            case ast.Attribute(_, "__version__"):
                return True
            case ast.Call(ast.Name("hasattr"), [holder, _]):
                root = (tree.dotted(holder) or "").partition(".")[0]
                if any(isinstance(binding, IMPORTS) for binding in _bindings(frame, root)):
                    return True
            case ast.Name(name) if depth:
                values = (binding.value for binding in _bindings(frame, name)[:2] if isinstance(binding, ast.Assign))
                if any(_asks_release(value, frame, depth - 1) for value in values):
                    return True
    return False


def _bindings(frame: Frame, name: str) -> Sequence[ast.stmt]:
    while frame.parent is not None and not frame.scope.binds(name):
        frame = frame.parent
    return frame.scope.bindings.get(name, [])


def asks_dtype(trace: Trace, guard: Guard) -> bool:
    return any(outcome.asks is Asks.DTYPE for outcome in outcomes_in(trace, guard))


def doubt(trace: Trace, *parts: Event | Guard) -> Doubt | None:
    """Of a fault that needs all of these events and guards in one run."""
    events = [part for part in parts if isinstance(part, Event)]
    needed = ALWAYS
    for part in parts:
        needed |= part.guard if isinstance(part, Event) else part
    if handler := next(filter(None, (_expecting_failure(event.site) for event in events)), None):
        return Doubt("which the program may expect", (handler,))
    if not possible(needed):
        return Doubt("unless two tests always go together")
    found = list(islice(outcomes_in(trace, needed), _MOST_OUTCOMES))
    found = [one for one in found if possible(one.unless | needed)]
    for one in found:
        if one.asks is Asks.RELEASE:
            return Doubt("if this branch is for the release in use", (one.site,))
        if one.switched_on is False and getattr(one.site.node, "attr", "") == "requires_grad":
            return Doubt("though this branch is for a tensor without a graph", (one.site,))
        # A helper that serves several types does not serve them all for each of its callers.
        if one.asks is Asks.TYPE and not any(event.site.within(one.site.frame) for event in events):
            return Doubt("if a test of a type comes out that way here", (one.site,))
    branches = {branch & needed for branch in trace.branches} if len(found) > 1 else set()
    for one, other in combinations(found, 2):
        if _may_conflict(one, other) and not any(implies(branch, one.guard | other.guard) for branch in branches):
            return Doubt("unless two tests always go together", (other.site, one.site))
    return None


def recomputed_unseen(trace: Trace, old: Op, backward: Backward) -> Doubt | None:
    """A `forward` that keeps its results as attributes renews them, if code that is not read calls it in each pass."""
    if not backward.iterations or old.is_in_pass_of(backward):
        return None
    methods = (site.frame.scope for site in old.site.stack())
    if not any(one.name == "forward" and words.SETS_ATTRIBUTE in one.own_words.features for one in methods):
        return None
    for given in trace.handed_over:
        is_model = not isinstance(given.value, Instance) or not (given.value.is_optimizer or given.value.cls is None)
        if is_model and given.time < backward.time and given.is_in_pass_of(backward):
            return Doubt("unless the code that is called here runs the model again", (given.site,))
    return None


def ends_loop_early(trace: Trace, op: Op, later: Event) -> Doubt | None:
    """A loop's last sampled pass stands for its last. A test such as `i < n - 1` is likely there to set that apart."""
    around = {loop for loop, _ in later.iterations}
    ended = [
        loop for loop, at in op.iterations if loop not in around and loop.sampled and at == len(loop.beginnings) - 1
    ]
    for outcome in outcomes_in(trace, op.guard) if ended else ():
        bit = outcome.guard.bit_length() - 1
        match trace.conditions[bit // 2 - 1].question:
            case ("eq", Counter(), (_, 0)):
                pass  # it sets the first pass apart
            case ("lt" | "gt" | "eq" as relation, Counter(), _) if (relation == "lt") == (bit % 2 == 0):
                if any(tree.contains(loop.site.statement, outcome.site.node) for loop in ended):
                    return Doubt("if the loop's last pass takes this branch", (outcome.site,))
    return None


def _may_conflict(one: Outcome, other: Outcome) -> bool:
    related, differ = bool(one.subjects & other.subjects), one.switched_on != other.switched_on
    if one.site.node is other.site.node and one.guard.bit_length() % 2 == other.guard.bit_length() % 2:
        return False  # one test comes out the same way twice, as `len(memory) > size` does in two steps
    if Asks.PROGRESS in (one.asks, other.asks):  # as `i % 10 == 0` and `i % 100 == 0`, in one pass
        return related and differ and one.asks is other.asks and one.site.node is not other.site.node
    return (related or differ or one.switched_on is None) and not _are_set_apart(one, other)


def _expecting_failure(site: Site) -> Site | None:
    """A test that asks for the error, or a `try` of this one statement with another way in its handler."""
    for at in site.stack():
        for outer in tree.ancestors(at.source, at.statement) if not at.source.is_stub else ():
            match outer:
                case ast.With([ast.withitem(ast.Call(manager) as call)]) if last_name(at.source, manager) in _EXPECTING:
                    return at._replace(node=call)
                case ast.Try([only], handlers) if at is site and only is at.statement:
                    if handler := next((one for one in handlers if _falls_back(at, one)), None):
                        return at._replace(node=handler.body[0])
                case ast.FunctionDef() | ast.AsyncFunctionDef():
                    break
    return None


def _falls_back(site: Site, handler: ast.ExceptHandler) -> bool:
    kinds = getattr(handler.type, "elts", [handler.type])
    catches = any(kind is None or last_name(site.source, kind) in _CAUGHT_BY for kind in kinds)
    return catches and not any(isinstance(node, ast.Raise) for node in ast.walk(handler))


def _are_set_apart(one: Outcome, other: Outcome) -> bool:
    """Whether they test different parameters of a constructor that has no caller, which a user may choose freely."""
    first, second = ({s for s in o.subjects if isinstance(s, Tensor) and not s.computed_from} for o in (one, other))
    return bool(first and second) and not first & second and all(s.role == "setting" for s in first | second)


def needed_for(
    backward: Backward,
    target: Op,
    given: Guard = ALWAYS,
    follows: graph.Follows = graph.recorded,
) -> Guard:
    """The outcomes that every route from a backward pass to the operation has in common, where `given` holds."""
    common: dict[Op, Guard] = {}
    latest: list[tuple[int, Op]] = []

    def reach(op: Op, route: Guard) -> None:
        if op.time >= target.time and possible(route | given):
            if op not in common:
                heapq.heappush(latest, (-op.time, op))
            common[op] = common.get(op, route) & route

    def take(op: Op | None, operands: Iterable[Operand], route: Guard) -> None:
        for operand in operands:
            if operand.node is not None and follows(op, operand):
                reach(operand.node, route | operand.guard)

    take(None, backward.roots, backward.guard)
    while latest:
        _, op = heapq.heappop(latest)
        if op.previous is not None and not implies(common[op], op.guard):
            reach(op.previous, common[op])
        take(op, op.operands, common[op] | op.guard)
    return common.get(target, backward.guard) | target.guard
