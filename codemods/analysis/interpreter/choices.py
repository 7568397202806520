"""Classes and functions that are chosen by a name: from a dict, a registry or a module."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator

from codemods.analysis.facts.guards import ALWAYS, Guard
from codemods.analysis.facts.heap import MOST_OPTIONS, join
from codemods.analysis.facts.program import Class, Frame, Function, Instance, Registry, Site
from codemods.analysis.facts.values import (
    Const,
    External,
    Mapping,
    Sequence,
    Tensor,
    Value,
    computed_from,
    plain,
    unknown,
)
from codemods.analysis.interpreter import names
from codemods.analysis.machine import Machine, Native
from codemods.syntax import tree
from codemods.syntax.scopes import DEFINITIONS, Scope

_MOST_CHOICES = 4  # each is interpreted, so a longer dict gives only what the default names
_MOST_FILES = 32  # searched for what was registered


def is_part(value: Value) -> bool:
    """Whether it is a layer or a function, or makes one."""
    if isinstance(value, Sequence):
        return value.kind == "tuple" and any(map(is_part, value.items.values))
    return isinstance(value, Class | Function | Native | External | Instance)


def item(m: Machine, table: Mapping, key: Value) -> Value | None:
    """The entry for a key that is not among the known ones. None if the dict is no table of parts."""
    if isinstance(table, Registry):
        return by_name(m, key, lambda name: table.cells.get(name) or _registered(m, table.frame, _writers(table), name))
    parts = {name: one for name, one in table.cells.items() if isinstance(name, str) and is_part(one)}
    if not isinstance(key, Tensor) or not parts or any(getattr(one, "is_optimizer", False) for one in parts.values()):
        return None
    if key.default in parts or len(table.cells) > _MOST_CHOICES:
        return by_name(m, key, parts.get)
    return _one_of(m, key, parts)


def function_at(m: Machine, listed: tuple[Value, ...], position: Value) -> Value | None:
    """One of a few functions, by a position that is an option."""
    is_short = 1 < len(listed) <= MOST_OPTIONS and all(isinstance(one, Function) for one in listed)
    if not is_short or not isinstance(position, Tensor) or position.role != "setting":
        return None
    arms: list[tuple[Guard, Value]] = []
    others = ALWAYS
    for at, function in enumerate(listed[:-1]):
        yes, no = m.condition(("eq", position, (int, at)))
        arms.append((others | yes, function))
        others |= no
    m.trace.branches.update(guard for guard, _ in arms)
    return m.narrow(join([*arms, (others, listed[-1])]))


def by_name(m: Machine, key: Value, find: Callable[[str], Value | None]) -> Value | None:
    """What `find` gives for the key, or, as one possibility, for the key's default."""
    if isinstance(key, Const) and isinstance(key.value, str):
        return find(key.value)
    name = key.default if isinstance(key, Tensor) else None
    found = None if name is None else find(name)
    return _one_of(m, key, {name: found}) if name is not None and found is not None and is_part(found) else None


def respelt(key: Value, method: str) -> Value | None:
    """A name in another case, as in `ACTIVATIONS[name.lower()]`."""
    text = key.value if isinstance(key, Const) else getattr(key, "default", None)
    if not isinstance(text, str) or method not in ("lower", "upper", "capitalize", "strip"):
        return None
    if not isinstance(key, Tensor):
        return Const(getattr(text, method)())
    result = computed_from(plain(), key)
    result.default = getattr(text, method)()
    return key.members.setdefault(("respelt", method), result)


def _one_of(m: Machine, key: Value, entries: dict[str, Value]) -> Value:
    """Each entry holds where the key equals its name, so that other tests of that key agree. Any other is unknown."""
    arms: list[tuple[Guard, Value]] = []
    others = ALWAYS
    for name, value in entries.items():
        yes, no = m.condition(("eq", key, (str, name)))
        arms.append((others | yes, value))
        others |= no
    return m.narrow(join([*arms, (others, unknown())]))


def entry(m: Machine, registry: Value, key: Value) -> Value | None:
    """What a file's registry object gives for a name. Its methods decorate the definitions that it lists."""
    match registry.site if isinstance(registry, Instance) else None:
        case Site(frame, _, ast.Assign([ast.Name(variable)])) if frame.parent is None:
            return by_name(m, key, lambda name: _registered(m, frame, {variable}, name))
    return None


def _writers(table: Registry) -> set[str]:
    return {one.name for one in table.frame.scope.children if table.name in one.words}


def _registered(m: Machine, home: Frame, decorators: set[str], name: str) -> Value | None:
    """The definition that one of these decorators lists under the name."""
    path = home.source.path
    paths = [path, *m.modules.project.importers(path)[:_MOST_FILES]] if decorators else []
    for frame in filter(None, (names.module_frame(m, one) for one in paths)):
        for definition, decorator, label in _decorated(frame.scope):
            if label == name and not decorators.isdisjoint(decorator.split(".")):
                return names.look_up(m, definition, frame)
    return None


def _decorated(scope: Scope) -> Iterator[tuple[str, str, str]]:
    """Each definition's name, its decorator's, and the name that it would be listed under."""
    for statement in scope.statements:
        for decorator in statement.decorator_list if isinstance(statement, DEFINITIONS) else ():
            own = label = getattr(statement, "name", "")
            if isinstance(decorator, ast.Call):
                given = [*decorator.args, *(word.value for word in decorator.keywords)]
                label = next((str(one.value) for one in given[:1] if isinstance(one, ast.Constant)), own)
            called = tree.dotted(decorator.func if isinstance(decorator, ast.Call) else decorator) or ""
            yield own, called, label
