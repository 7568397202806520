"""Loops. A short known sequence is unrolled. Any other loop is sampled: passes run until its facts stop changing."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass

from codemods.analysis.facts.arguments import Argument
from codemods.analysis.facts.guards import ALWAYS, Guard
from codemods.analysis.facts.program import members_of
from codemods.analysis.facts.trace import Loop
from codemods.analysis.facts.values import (
    Const,
    Counter,
    Kind,
    LoopInvariant,
    Mapping,
    Sequence,
    Tensor,
    Union,
    Value,
    options,
    plain,
    tensors_in,
    unknown,
)
from codemods.analysis.interpreter.repeats.loops import Initialising, Sampling, updating
from codemods.analysis.machine import Exits, Machine, Model
from codemods.analysis.tensors import recorder, subscripts
from codemods.syntax.scopes import Scope
from codemods.syntax.words import Words

MOST_UNROLLED = 6
MOST_VISITED = 64  # of a module's parameters
DEEPEST_SAMPLING = 4


@dataclass(eq=False)
class Counting(Value):
    start: int | None
    numbers: range | None


@dataclass(eq=False)
class Zipped(Value):
    parts: tuple[Argument, ...]


@dataclass
class Elements:
    get: Callable[[int], Value]
    count: int = 2  # how many to take
    exact: bool = False  # those are all that there are
    endless: bool = True  # more can be taken
    certain: bool = False  # there is at least one


def elements(m: Machine, given: Argument) -> Elements:
    value = members_of(given.value)
    match value:
        case Sequence() if value.items.values or value.items.exact:
            values = value.items.values
            most = MOST_VISITED if value.every else MOST_UNROLLED
            if len(values) > most:
                if value.every:
                    values = (*values[: most - 1], Union(tuple((ALWAYS, item) for item in values[most - 1 :])))
                m.trace.complete &= value.every or not any(tensors_in(value))
            exact = value.items.exact and len(values) <= most
            if len(values) > most and all(isinstance(item, Const) for item in values):
                values = (*values[:2], plain())  # a later constant may take another branch than the first two
            count = len(values) if len(values) <= most else 2
            return Elements(lambda at: m.narrow(values[at]), count, exact, False, value.items.exact and bool(values))
        case Counting(numbers=range() as numbers) if not numbers[_most_counted(m) :]:
            return Elements(lambda at: LoopInvariant(numbers[at]), len(numbers), True, False, bool(numbers))
        case Counting():
            first = Counter(0, value.start)
            return Elements(first.later, certain=value.numbers is not None)
        case Zipped():
            return _zipped([elements(m, part) for part in value.parts])
        case Mapping() if not value.open:
            return elements(m, Argument(Sequence("tuple", tuple(map(Const, value.cells)))))
        case Tensor(kind=Kind.TENSOR):
            return Elements(lambda _: subscripts.piece(m, value, given.expression))
        case Tensor(kind=Kind.ARRAY):
            return Elements(lambda at: subscripts.read(m, value, None, Argument(Const(at))))
        case Tensor():
            return Elements(lambda _: subscripts.member(value, ("element", object())))
        case Model() if get := value.elements(m):
            return Elements(get)
        case Union() if all(isinstance(members_of(one), Sequence) for _, one in value.options):
            return _one_of([(guard, elements(m, Argument(one))) for guard, one in value.options])
        case Union() if len({id(option) for _, option in options(value)}) > 1:
            return Elements(lambda _: recorder.opaque(m, [given]))
    return Elements(lambda _: unknown())


def _one_of(parts: list[tuple[Guard, Elements]]) -> Elements:
    """The elements of one of several sequences. Each holds only where its own sequence was chosen."""

    def get(at: int) -> Value:
        present = [(guard, part.get(at)) for guard, part in parts if at < part.count]
        return Union(tuple((guard | inner, one) for guard, value in present for inner, one in options(value)))

    counts = {part.count for _, part in parts}
    exact = len(counts) == 1 and all(part.exact for _, part in parts)
    return Elements(get, max(counts), exact, False, all(part.certain for _, part in parts))


def _most_counted(m: Machine) -> int:
    """The longest `range` that is unrolled. A training loop is sampled whatever its length."""
    trains = not m.trace.entry and m.frame.scope.asked(_trains, m.statement)
    return 2 if trains or sum(not loop.sampled for loop, _ in m.iterations) > 1 or m.trace.entry else 4


def _trains(_: Scope, loop: ast.stmt) -> bool:
    return not Words([loop]).features.isdisjoint({"backward", "step"})


def _zipped(parts: list[Elements]) -> Elements:
    bounded = [part for part in parts if not part.endless]
    count = min((part.count for part in bounded), default=2)
    exact = any(part.exact and part.count == count for part in bounded)
    return Elements(lambda at: Sequence("tuple", tuple(part.get(at) for part in parts)), count, exact, not bounded)


def over(m: Machine, given: Argument, body: Callable[[Value], None]) -> bool:
    """Runs `body` on the elements, and says whether those were all of them."""
    node, statement = m.node, m.statement
    found = elements(m, given)
    parts = Initialising(m) if isinstance(given.value, Sequence) and given.value.every else None

    def one_pass(position: int) -> None:
        m.node, m.statement = node, statement
        if parts is None:
            body(found.get(position))
        else:
            parts.run(found.get(position), body)

    if found.count <= MOST_UNROLLED or found.exact:
        repeat(m, one_pass, found.count, sampled=not found.exact, certain=found.certain, endless=found.endless)
        return found.exact
    with updating(m, found.count) as visited:
        repeat(m, lambda at: one_pass(visited[at]), len(visited), sampled=True, certain=found.certain)
    return False


def repeat(
    m: Machine, one_pass: Callable[[int], None], count: int, *, sampled: bool, certain: bool, endless: bool = False
) -> None:
    m.time += 1
    loop = Loop(m.site, m.time, certain, sampled)
    outer = m.breaks, m.continues, m.iterations, m.sampling
    breaks = m.breaks = Exits(m.heap.mark())
    m.sampling += sampled
    position, sampling = 0, Sampling(m, breaks.mark) if endless and count > 1 else None
    while position < count and m.alive:
        if position and (m.budget <= 0 or (endless and m.sampling > DEEPEST_SAMPLING)):
            m.trace.complete = False
            break
        m.iterations = (*outer[2], (loop, position))
        m.time += 1
        loop.beginnings.append(m.time)
        continues = m.continues = Exits(m.heap.mark())
        one_pass(position)
        m.meet(continues)
        position += 1
        if sampling and m.alive:
            count = sampling.passes_wanted(position)
    m.breaks, m.continues, m.iterations, m.sampling = outer
    m.meet(breaks)
