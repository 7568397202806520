"""Where a program keeps a tensor from one step to the next."""

from __future__ import annotations

import ast
import keyword
from dataclasses import dataclass

from codemods.analysis.facts.program import Frame, Instance
from codemods.analysis.facts.trace import Mention
from codemods.analysis.facts.values import Mapping, Sequence, Tensor, Value
from codemods.syntax import tree

_DEEPEST = 4


@dataclass(frozen=True)
class Holder:
    """A variable, attribute or item, as an expression that is valid in one frame."""

    expression: str
    value: Value
    mention: Mention  # where the tensor was put there


def path_to(frame: Frame, wanted: Value) -> str | None:
    """An expression that reaches an object from the frame's variables."""
    level: list[tuple[str, Value]] = []
    scope: Frame | None = frame
    while scope is not None:
        level += [
            (str(name), value) for name, value in scope.cells.items() if scope is frame or name not in frame.cells
        ]
        scope = scope.parent
    seen: set[int] = set()
    for _ in range(_DEEPEST):
        level = [(text, value) for text, value in level if not (id(value) in seen or seen.add(id(value)))]  # type: ignore[func-returns-value]
        level = [(_unwrapped(text, value, frame), value) for text, value in level]
        if found := next((text for text, value in level if value is wanted), None):
            return found
        level = [child for text, value in level for child in _children(text, value)]
    return None


def _unwrapped(text: str, value: Value, frame: Frame) -> str:
    """A variable may hold a module or its wrapper, and with Accelerate the launcher decides which."""
    may_be_wrapper = isinstance(value, Instance) and value.is_wrapped and value is not frame.receiver
    return f'getattr({text}, "module", {text})' if may_be_wrapper else text


def _children(text: str, value: Value) -> list[tuple[str, Value]]:
    if isinstance(value, Instance):
        named = [(f"{text}.{name}", child) for name, child in value.cells.items() if _is_identifier(name)]
        return named + _children(text, value.members or Value())
    if isinstance(value, Sequence) and value.items.exact:
        return [(f"{text}[{position}]", child) for position, child in enumerate(value.items.values)]
    if isinstance(value, Mapping):
        return [(f"{text}[{key!r}]", child) for key, child in value.cells.items() if isinstance(key, str | int)]
    return []


def _is_identifier(name: object) -> bool:
    return isinstance(name, str) and name.isidentifier() and not keyword.iskeyword(name)


def holder_of(tensor: Tensor, frame: Frame, boundary: int, used: int) -> Holder | None:
    """What holds the tensor at the `boundary` between two steps, and gives it to the read before `used`."""
    stores = [m for m in tensor.mentions if m.stored and m.time < used]
    for read in (m for m in tensor.mentions if not m.stored and boundary < m.time < used):
        for store in reversed([m for m in stores if m.time < read.time]):
            expression = _expression(store, frame)
            if expression is not None and store.held is not None and _gives(expression, frame, read):
                return Holder(expression, store.held, store)
    return None


def _gives(expression: str, frame: Frame, read: Mention) -> bool:
    """Whether the read goes through this holder, and not through another that has the same tensor."""
    node, reader = read.site.node, read.site.frame
    if not expression.isidentifier() or not isinstance(node, ast.Name):
        return (tree.dotted(node) or "").rpartition(".")[2] in expression
    is_local = reader.scope.binds(node.id) and node.id not in reader.redirected
    return node.id == expression and (reader is frame or not is_local)


def _expression(store: Mention, frame: Frame) -> str | None:
    node, own = store.site.node, store.site.frame
    if isinstance(node, ast.Name):
        visible = own is frame or (own.redirected.get(node.id) is frame)
        return node.id if visible else None
    if store.container is None:
        return None
    path = path_to(frame, store.container)
    if path is None or isinstance(store.container, Sequence):
        return path
    if isinstance(node, ast.Attribute):
        return f"{path}.{node.attr}"
    is_key = isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant)
    return f"{path}[{ast.unparse(node.slice)}]" if is_key and isinstance(node, ast.Subscript) else None
