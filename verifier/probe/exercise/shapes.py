"""Other shapes and dtypes to try after an operation raised, the likeliest first.

The words of torch's errors vary between releases, so only their numbers are used, beside the operands themselves.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from . import plans
from .guesses import BATCH, shape_of
from .plans import FLOATS, Array, Path, Plan
from .trials import Operation, Result

LARGEST = 3_000_000  # elements of one tensor
LARGEST_SIZE = 20_000
_SIDES = (16, 32, 64, 28, 128, 224, 14, 7, 256, 8, 4)
_INDEXING = re.compile(r"embedding|gather|scatter|index|one_hot|getitem|setitem|take|cross_entropy|nll_loss|bincount")
_MASKING = re.compile(r"mask|where|invert|logical|bitwise|__(i?and|i?or|xor)__")

Arrays = dict[Path, Array]


def by_operation(plan: Plan, result: Result) -> Iterator[Plan]:
    """What the operation that raised is known to need."""
    if result.failed is None or not result.failed.operands:
        return
    name, operands, groups = result.failed
    first, last = operands[0], operands[-1]
    sources = _sources(plan, first.origins)
    weight = operands[1].shape if operands[1:] and not operands[1].origins else ()
    if name.startswith("conv") and weight:
        channels = weight[0] if "transpose" in name else weight[1] * groups
        if len(first.shape) != len(weight):
            rank = len(weight) - len(first.shape)
            yield _changed(plan, sources, lambda a: replace(a, shape=_channels_first(len(a.shape) + rank, channels)))
        elif first.shape[1] != channels:
            yield from _exchanged(plan, sources, first.shape[1], channels)
        else:
            yield from itertools.islice(_other_sides(plan), 3)
    elif name == "linear" and weight and first.shape and first.shape[-1] != weight[-1]:
        yield from _exchanged(plan, sources, first.shape[-1], weight[-1])
        for rank in (2, 3):
            yield _changed(plan, sources, lambda a, rank=rank: replace(a, shape=shape_of(rank, weight[-1])))
    elif "pool" in name or (name == "cat" and len({operand.shape[2:] for operand in operands}) > 1):
        yield from itertools.islice(_other_sides(plan), 3)
    elif name.startswith("embedding"):
        for shape in ((BATCH, 5), (BATCH,)):
            yield _changed(plan, sources, lambda a, shape=shape: Array(shape, "index"))
    elif name in ("cross_entropy", "nll_loss") and operands[1:]:
        labels = Array(first.shape[:1] + first.shape[2:], "index")
        yield _changed(plan, _sources(plan, operands[1].origins - first.origins), lambda _: labels)
    elif name.startswith("binary_cross_entropy"):
        yield _changed(plan, _all_sources(plan, result.failed), lambda _: Array(first.shape, "unit"))
    elif "pack_padded" in name:
        lengths = _sources(plan, last.origins - first.origins)
        yield _changed(plan, lengths, lambda _: Array((BATCH,), "lengths", 2))
    fill = "mask" if _MASKING.search(name) else "index" if _INDEXING.search(name) else None
    if fill:
        others = _sources(plan, frozenset().union(*(operand.origins for operand in operands[1:])) - first.origins)
        yield from (plans.put(plan, path, replace(array, fill=fill)) for path, array in (others or sources).items())
    yield from _like_other_operands(plan, result.failed)


def by_numbers(plan: Plan, result: Result) -> Iterator[Plan]:
    """A size that the error or an operand has is exchanged for another that they have."""
    numbers = [int(digits) for digits in re.findall(r"(?<![\w.])\d{1,9}(?![\d.]\d)|(?<=\dx)\d+", str(result.error))]
    numbers += [size for operand in (result.failed.operands if result.failed else ()) for size in operand.shape]
    distinct = [number for number in dict.fromkeys(reversed(numbers)) if 0 < number < 10**8][:7]
    sources = _all_sources(plan, result.failed) if result.failed else {}
    sources = sources or dict(plans.arrays(plan))
    ours = {size for _, size in plans.sizes(plan)} | {size for array in sources.values() for size in array.shape}
    in_text = set(numbers[: len(re.findall(r"\d+", str(result.error)))])
    pairs = sorted(
        itertools.permutations(distinct, 2),
        key=lambda pair: (pair[0] not in ours, not in_text.issuperset(pair), min(pair) <= 4),
    )
    options = [_exchanged(plan, sources, have, want) for have, want in pairs[:14]]
    for changed in itertools.chain.from_iterable(itertools.zip_longest(*options)):
        if changed is not None:
            yield changed


def other_ranks(plan: Plan, result: Result) -> Iterator[Plan]:
    everything = {path: array for path, array in plans.arrays(plan) if array.fill != "lengths"}
    sources = _all_sources(plan, result.failed) if result.failed else {}
    floats = {path: array for path, array in everything.items() if array.fill in FLOATS}
    for group in (floats, sources, *({path: array} for path, array in list(everything.items())[:4])):
        for rank in (3, 2, 4, 5, 1):
            yield _changed(plan, group, lambda array, rank=rank: _with_rank(array, rank))
            if rank == 3:
                yield _changed(plan, group, lambda array: replace(array, shape=_channels_first(3, _width(array))))


def other_sizes(plan: Plan) -> Iterator[Plan]:
    """Blind changes that often help: larger images, equal sizes, and multiples."""
    everything, sizes = dict(plans.arrays(plan)), [(path, size) for path, size in plans.sizes(plan) if size > 4]
    sides = _other_sides(plan)
    yield from itertools.islice(sides, 3)
    yield from same_shapes(plan)
    for size in (16, 4):
        equal = _changed(plan, everything, lambda a, size=size: replace(a, shape=tuple(size for _ in a.shape)))
        yield plans.put_all(equal, {path: size for path, _ in sizes})
        yield plans.put_all(plan, {path: size for path, _ in sizes})
    yield from (plans.put_all(plan, {path: size * factor for path, size in sizes}) for factor in (4, 3))
    yield from sides
    yield _changed(plan, everything, lambda array: replace(array, shape=(1, *array.shape[1:])))
    for width in (3, 1, 4, 2):
        yield _changed(plan, everything, lambda array, width=width: _with_width(array, width))


def same_shapes(plan: Plan) -> Iterator[Plan]:
    everything = dict(plans.arrays(plan))
    for shape in dict.fromkeys(array.shape for array in everything.values()):
        yield _changed(plan, everything, lambda array, shape=shape: replace(array, shape=shape))


def unit_axes(plan: Plan) -> Iterator[Plan]:
    """Each with one axis of one input cut to size 1, so that an expansion of it really repeats something."""
    for path, array in plans.arrays(plan):
        for axis in (axis for axis in reversed(range(len(array.shape))) if array.shape[axis] > 1):
            yield plans.put(plan, path, replace(array, shape=(*array.shape[:axis], 1, *array.shape[axis + 1 :])))


def other_dtypes(plan: Plan) -> Iterator[Plan]:
    everything = dict(plans.arrays(plan))
    for fill in ("index", "mask", "binary"):
        yield from (plans.put(plan, path, replace(array, fill=fill)) for path, array in reversed(everything.items()))
        for group in (dict(list(everything.items())[1:]), everything):
            yield _changed(plan, group, lambda array, fill=fill: replace(array, fill=fill))


def whole_numbers(plan: Plan) -> Iterator[Plan]:
    """A made-up float may end in a size or an index."""
    floats = [path for path, value in plans.holes(plan) if type(value) is float]
    yield from (plans.put(plan, path, whole) for path in floats for whole in (1, 2))


def other_ranges(plan: Plan) -> Iterator[Plan]:
    """Values in which a logarithm, a root or a division is defined."""
    floats = {path: array for path, array in plans.arrays(plan) if array.fill in FLOATS}
    yield from (_changed(plan, floats, lambda array, fill=fill: replace(array, fill=fill)) for fill in FLOATS[1:])
    others = {path: array for path, array in plans.arrays(plan) if array.fill not in FLOATS}
    yield _changed(plan, others, lambda array: replace(array, fill="lengths", high=1))


def _like_other_operands(plan: Plan, operation: Operation) -> Iterator[Plan]:
    for own, other in itertools.permutations(operation.operands[:3][::-1], 2):
        shape = other.shape
        for path, array in _sources(plan, own.origins - other.origins).items():
            options = [shape, shape[:1] + shape[2:], shape[:-1], shape[:2], (*shape[:1], 1, *shape[2:])]
            if "mm" in operation.name or "matmul" in operation.name:
                options = [(*shape[:-1], *shape[-2:-1]), (*shape[:-2], *shape[-2:][::-1]), shape]
            if len(array.shape) != len(own.shape):  # it gained or lost axes on the way
                options += [(*shape[:1], *shape[-1:]), (*shape[:1], *shape[-2:]), shape[-2:], shape[:1]]
            yield from (plans.put(plan, path, replace(array, shape=one)) for one in options if _fits(one))


def _exchanged(plan: Plan, sources: Arrays, have: int, want: int) -> Iterator[Plan]:
    """Ways to make a size of `have` come out as `want`."""
    if not have or not want:  # a slice or a layer came out empty, which no ratio mends
        return

    def mapped(group: Arrays, new: Callable[[int, int], int]) -> Plan:
        return _changed(plan, group, lambda a: replace(a, shape=tuple(new(n, i) for i, n in enumerate(a.shape))))

    direct = [path for path, size in plans.sizes(plan) if size == have and want <= LARGEST_SIZE]
    scaled = [
        plans.put(plan, path, size * want // have)
        for path, size in plans.sizes(plan)
        if size > 4 and size != have and (size * want) % have == 0 and size * want // have <= LARGEST_SIZE
    ]

    def exchange(size: int, axis: int) -> int:
        return want if size == have and (axis or have != BATCH) else size

    if any(have in array.shape for array in sources.values()):
        everywhere = mapped(dict(plans.arrays(plan)), exchange)
        yield from (everywhere, plans.put_all(everywhere, dict.fromkeys(direct, want)), mapped(sources, exchange))
        for path, array in sources.items():
            for axis in (axis for axis, size in enumerate(array.shape) if size == have):
                yield mapped({path: array}, partial(_on_axis, axis, want))
    if direct:
        yield plans.put_all(plan, dict.fromkeys(direct, want))
        yield from (plans.put(plan, path, want) for path in direct[:3])
    lengths = list(dict.fromkeys(size for array in sources.values() for size in array.shape[:0:-1]))
    for old in lengths:
        for new in (old * want / have, old + want - have, old + (want - have) / 2):
            if new >= 1 and new == int(new) and old != have:
                yield mapped(sources, partial(_beyond_batch, old, int(new)))
    for path, array in sources.items():
        if len(array.shape) == 4:  # it was flattened, perhaps after layers that shrink it
            side = math.sqrt(array.shape[2] * array.shape[3] * want / have)
            nearest = sorted((*_SIDES, 84, 96), key=lambda known: abs(math.log(known / side)))[:3]
            for guess in dict.fromkeys((round(side), *nearest)):
                yield mapped({path: array}, partial(_on_sides, guess))
    yield from scaled


def _other_sides(plan: Plan) -> Iterator[Plan]:
    everything = {path: array for path, array in plans.arrays(plan) if len(array.shape) > 2}
    present = max((array.shape[-1] for array in everything.values()), default=0)
    for side in sorted(_SIDES, key=lambda side: side <= present):
        yield _changed(plan, everything, lambda a, n=side: replace(a, shape=(*a.shape[:2], *(n for _ in a.shape[2:]))))
    for length in (1024, 16_000):
        sounds = {path: array for path, array in plans.arrays(plan) if len(array.shape) in (2, 3)}
        yield _changed(plan, sounds, lambda array, length=length: replace(array, shape=(*array.shape[:-1], length)))


def _changed(plan: Plan, group: Arrays, change: Callable[..., Array]) -> Plan:
    changed = {path: change(array) for path, array in group.items()}
    return plans.put_all(plan, changed) if all(_fits(array.shape) for array in changed.values()) else plan


def _fits(shape: tuple[int, ...]) -> bool:
    return 0 < math.prod(shape) <= LARGEST and len(shape) < 7


def _sources(plan: Plan, origins: frozenset[Path]) -> Arrays:
    return {path: array for path, array in plans.arrays(plan) if path in origins}


def _all_sources(plan: Plan, operation: Operation) -> Arrays:
    return _sources(plan, frozenset().union(*(operand.origins for operand in operation.operands)))


def _channels_first(rank: int, channels: int) -> tuple[int, ...]:
    return (BATCH, channels, 12) if rank == 3 else shape_of(max(rank, 1), channels)


def _width(array: Array) -> int:
    return array.shape[1 if len(array.shape) > 3 else -1] if len(array.shape) > 1 else shape_of(2)[1]


def _with_rank(array: Array, rank: int) -> Array:
    return array if len(array.shape) == rank else replace(array, shape=shape_of(rank, _width(array)))


def _with_width(array: Array, width: int) -> Array:
    return replace(array, shape=shape_of(len(array.shape), width))


def _on_axis(chosen: int, new: int, size: int, axis: int) -> int:
    return new if axis == chosen else size


def _beyond_batch(old: int, new: int, size: int, axis: int) -> int:
    return new if axis and size == old else size


def _on_sides(new: int, size: int, axis: int) -> int:
    return new if axis > 1 else size
