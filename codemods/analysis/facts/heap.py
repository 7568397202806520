"""Variables, attributes and container contents, with a journal so that a branch can be undone and joined."""

from __future__ import annotations

from collections.abc import Hashable

from codemods.analysis.facts.guards import ALWAYS, Guard, possible
from codemods.analysis.facts.values import Cells, Const, External, Items, Kind, Tensor, Union, Value, options, unknown

MOST_OPTIONS = 6
MOST_ITEMS = 48

Changes = dict[tuple[int, Hashable], tuple[Cells, Value | None]]


class Heap:
    def __init__(self) -> None:
        self._journal: list[tuple[Cells, Hashable, Value | None]] = []
        self._bound_under: dict[tuple[int, Hashable, Tensor], tuple[Cells, Guard]] = {}  # see `_merge_cell`

    def mark(self) -> int:
        return len(self._journal)

    def store(self, cells: Cells, key: Hashable, value: Value | None) -> None:
        self._journal.append((cells, key, cells.get(key)))
        _put(cells, key, value)

    def changes(self, mark: int) -> Changes:
        return {(id(cells), key): (cells, cells.get(key)) for cells, key, _ in self._journal[mark:]}

    def earlier(self, mark: int) -> Changes:
        """What the cells that have changed held at the mark."""
        found: Changes = {}
        for cells, key, old in self._journal[mark:]:
            found.setdefault((id(cells), key), (cells, old))
        return found

    def undo(self, mark: int) -> None:
        while len(self._journal) > mark:
            _put(*self._journal.pop())

    def forget(self, mark: int, cells: Cells) -> None:
        """Drops the entries of a frame that has returned: no branch that is still open knew it."""
        self._journal[mark:] = [entry for entry in self._journal[mark:] if entry[0] is not cells]

    def merge(self, arms: list[tuple[Guard, Changes]]) -> None:
        """Applies the changes of alternative arms, each of which has been undone."""
        touched = {key: cells for _, changes in arms for key, (cells, _) in changes.items()}
        for key, cells in touched.items():
            before = cells.get(key[1])
            found = [(guard, changes[key][1] if key in changes else before) for guard, changes in arms]
            self._merge_cell(cells, key[1], found)

    def _merge_cell(self, cells: Cells, key: Hashable, found: list[tuple[Guard, Value | None]]) -> None:
        """A tensor that only some arms bind is read as if all did, but a later join still knows where it holds."""
        present = []
        for guard, value in found:
            known = self._bound_under.get((id(cells), key, value)) if isinstance(value, Tensor) else None
            guard |= known[1] if known else ALWAYS
            if value is not None and possible(guard):
                present.append((guard, value))
        joined = join(present) if present else None
        if len(present) == 1 < len(found) and isinstance(joined, Tensor):
            self._bound_under[id(cells), key, joined] = cells, present[0][0]
        self.store(cells, key, joined)


def _put(cells: Cells, key: Hashable, value: Value | None) -> None:
    if value is None:
        cells.pop(key, None)
    else:
        cells[key] = value


def same(first: Value, second: Value) -> bool:
    if isinstance(first, Const) and isinstance(second, Const):
        return type(first.value) is type(second.value) and first.value == second.value
    if isinstance(first, External) and isinstance(second, External):
        return first.name == second.name
    return first is second


def join(alternatives: list[tuple[Guard, Value]]) -> Value:
    first = alternatives[0][1]
    for _, value in alternatives:
        if value is not first:
            break
    else:
        return first
    if isinstance(first, Items):
        return _join_items([(guard, value) for guard, value in alternatives if isinstance(value, Items)])
    distinct: list[tuple[Guard, Value]] = []
    for outer, value in alternatives:
        for inner, option in options(value):
            guard = outer | inner
            if not possible(guard):
                continue
            is_tensor = type(option) is Tensor  # most are, and no two of those are the same
            for position, (known_guard, known) in enumerate(distinct):
                if known is option or (not is_tensor and same(known, option)):
                    distinct[position] = (known_guard & guard, known)
                    break
            else:
                distinct.append((guard, option))
    if len(distinct) == 1:
        return distinct[0][1]
    if not distinct or len(distinct) > MOST_OPTIONS:
        blended = blend([value for _, value in distinct])
        blended.stands_for = Union(tuple(distinct)) if blended.has_graph is None else None
        return blended
    return Union(tuple(distinct))


def blend(values: list[Value]) -> Tensor:
    """One unknown value for too many alternatives. It keeps the facts that they all share."""
    result = unknown()
    tensors = [value for value in values if isinstance(value, Tensor)]
    for tensor in tensors:
        tensor.owner.escaped = True
    if values and all(isinstance(value, Const) for value in values):
        result.kind, result.has_graph = Kind.PLAIN, False
    elif tensors and len(tensors) == len(values):
        if len({tensor.kind for tensor in tensors}) == 1:
            result.kind = tensors[0].kind
        if len({tensor.dtype for tensor in tensors}) == 1:
            result.dtype = tensors[0].dtype
        if all(tensor.graph is False for tensor in tensors):
            result.has_graph = False
    return result


def _join_items(alternatives: list[tuple[Guard, Items]]) -> Items:
    longest = max(len(items.values) for _, items in alternatives)
    exact = all(items.exact and len(items.values) == longest for _, items in alternatives)
    values: list[Value] = []
    for position in range(longest):
        present = [(guard, items.values[position]) for guard, items in alternatives if position < len(items.values)]
        if len(present) == len(alternatives):
            values.append(join(present))
        else:
            values.append(_guarded(present))
    return Items(tuple(values), exact)


def _guarded(present: list[tuple[Guard, Value]]) -> Value:
    """Joins an element that only some branches added. It keeps their guard, even if it is a single value."""
    joined = join(present)
    guard = present[0][0]
    for other, _ in present[1:]:
        guard &= other
    if guard == ALWAYS:
        return joined
    return Union(tuple((guard | inner, value) for inner, value in options(joined)))
