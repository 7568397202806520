"""A plan is a set of made-up values, as a tree: an int is a size, a dict is a `Settings`, and the rest is as it seems.

Its branches are the constructor's arguments, attributes to set, the call's arguments and globals, by module.
"""

from __future__ import annotations

import keyword
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

Plan = dict[str, Any]
Path = tuple[Any, ...]

INIT, ATTRIBUTES, CALL, GLOBALS = "init", "attributes", "call", "globals"
FLOATS = ("normal", "unit", "small")
_BY_FILL = {
    "normal": "torch.randn({sizes})",
    "unit": "torch.rand({sizes})",
    "small": "torch.rand({sizes}) / 10 + 0.1",
    "numpy": "torch.rand({sizes}).numpy()",
    "index": "torch.randint(2, {shape})",
    "lengths": "torch.full({shape}, {high})",
    "mask": "torch.rand({sizes}) > 0.3",
    "binary": "(torch.rand({sizes}) > 0.3).float()",
}


@dataclass(frozen=True)
class Array:
    shape: tuple[int, ...]
    fill: str = "normal"
    high: int = 2  # the value of "lengths"


@dataclass(frozen=True)
class Code:
    """An expression in the names of the driver and of the unit's module."""

    text: str


class Batches(list):  # type: ignore[type-arg]
    """What a data loader yields."""


LAYER, LAYER_CLASS = Code("StandIn()"), Code("StandIn")
OPTIMIZER = Code("torch.optim.SGD(WEIGHTS, lr=0.01)")


def empty() -> Plan:
    return {GLOBALS: {}, INIT: {}, ATTRIBUTES: {}, CALL: {}}


def nodes(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Every value below this one, containers before their contents."""
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, (list, tuple)) else ()
    )
    for key, child in children:
        yield (*path, key), child
        yield from nodes(child, (*path, key))


def holes(plan: Plan) -> list[tuple[Path, Any]]:
    return [(path, value) for path, value in nodes(plan) if len(path) > (2 if path[0] == GLOBALS else 1)]


def arrays(plan: Plan) -> list[tuple[Path, Array]]:
    return [(path, value) for path, value in nodes(plan) if isinstance(value, Array)]


def sizes(plan: Plan) -> list[tuple[Path, int]]:
    return [(path, value) for path, value in nodes(plan) if type(value) is int]


def name_of(path: Path) -> str:
    return next(key for key in reversed(path) if isinstance(key, str))


def put(tree: Any, path: Path, value: Any) -> Any:
    if not path:
        return value
    if isinstance(tree, dict):
        return {**tree, path[0]: put(tree.get(path[0], {}), path[1:], value)}
    return type(tree)(put(item, path[1:], value) if index == path[0] else item for index, item in enumerate(tree))


def put_all(plan: Plan, changes: dict[Path, Any]) -> Plan:
    for path, value in changes.items():
        plan = put(plan, path, value)
    return plan


def source_of(value: Any, with_graph: bool = False) -> str:
    if isinstance(value, Array):
        sizes = ", ".join(map(str, value.shape)) or "()"
        text = _BY_FILL[value.fill].format(sizes=sizes, shape=value.shape, high=value.high)
        return f"with_graph({text})" if with_graph and value.fill in FLOATS else text
    if isinstance(value, Code):
        return value.text
    if isinstance(value, dict):
        return f"Settings({keywords({key: source_of(item, with_graph) for key, item in value.items()})})"
    if isinstance(value, Batches):
        return f"Batches({source_of(list(value))})"
    if isinstance(value, (list, tuple)):
        items = ", ".join(source_of(item, with_graph) for item in value)
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' if len(value) == 1 else ''})"
    return repr(value)


def keywords(sources: dict[str, str]) -> str:
    plain = {key: text for key, text in sources.items() if key.isidentifier() and not keyword.iskeyword(key)}
    others = ", ".join(f"{key!r}: {text}" for key, text in sources.items() if key not in plain)
    return ", ".join([*(f"{key}={text}" for key, text in plain.items()), *([f"**{{{others}}}"] if others else [])])
