"""The values that the project itself gives a unit's arguments: in calls and tests, options and configuration files."""

from __future__ import annotations

import ast
import contextlib
import itertools
import json
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import yaml

from verifier.exercising.sources import Sources
from verifier.exercising.units import Unit

MOST_FILES = 8  # of callers
MOST_SETTINGS_FILES = 30
LARGEST_SETTINGS_FILE = 30_000  # bytes
MOST_VALUES = 3  # for one name
_READERS = {"json": json.loads, "toml": tomllib.loads, "yaml": yaml.safe_load, "yml": yaml.safe_load}
_FILLS = {"randn": "normal", "rand": "unit", "ones": "unit", "zeros": "unit", "randint": "index"}

Call = tuple[ast.Call, dict[str, ast.expr]]  # with what the names of its scope stand for


class Hints:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._calls: dict[ast.Module, dict[str, list[Call]]] = {}

    def of(self, unit: Unit) -> dict[str, list[str]]:
        """Expressions by the argument's name. A setting's name has a dot before it."""
        found: dict[str, list[str]] = defaultdict(list)
        for function, (call, scope) in self._callers(unit):
            names = [argument.arg for argument in (*function.args.posonlyargs, *function.args.args)]
            names = names[1:] if names[:1] in (["self"], ["cls"], ["ctx"]) else names
            by_position = zip(
                names, itertools.takewhile(lambda a: not isinstance(a, ast.Starred), call.args), strict=False
            )
            for name, value in (*by_position, *((keyword.arg, keyword.value) for keyword in call.keywords)):
                if name and (text := self._expression(value, scope)):
                    found[name].append(text)
        found |= {f".{name}": values for name, values in self._settings.items()}
        return {name: list(dict.fromkeys(values))[:MOST_VALUES] for name, values in found.items()}

    def _callers(self, unit: Unit) -> Iterator[tuple[ast.FunctionDef, Call]]:
        kind = unit.owner or unit.node
        methods = {item.name: item for item in getattr(kind, "body", ()) if isinstance(item, ast.FunctionDef)}
        if isinstance(unit.node, ast.FunctionDef):
            yield from ((unit.node, call) for call in self._calls_of(unit.node.name, unit.path))
        for call, scope in self._calls_of(kind.name, unit.path) if isinstance(kind, ast.ClassDef) else ():
            if function := methods.get("forward" if _last_name(call.func) == "apply" else "__init__"):
                yield function, (call, scope)
            variables = [name for name, value in scope.items() if any(part is call for part in ast.walk(value))]
            for name in variables if "forward" in methods else ():
                uses = (use for calls in self._calls.values() for use in calls.get(name, ()) if use[1] is scope)
                yield from ((methods["forward"], use) for use in list(uses))

    def _calls_of(self, name: str, near: str) -> list[Call]:
        found: list[Call] = []
        for tree in itertools.islice(self._sources.mentioning(name, near), MOST_FILES):
            if tree not in self._calls:
                self._calls[tree] = _index(tree)
            found += self._calls[tree].get(name, ())
        return found[:MOST_FILES]

    def _expression(self, node: ast.expr, scope: dict[str, ast.expr], depth: int = 3) -> str | None:
        """One that needs nothing of the caller's. A tensor is written as its fill and its shape."""
        with contextlib.suppress(ValueError, TypeError):
            return repr(ast.literal_eval(node))
        name = _last_name(node)
        if isinstance(node, ast.Name) and name in scope:
            return self._expression(scope[name], scope, depth - 1) if depth else None
        if isinstance(node, ast.Name | ast.Attribute):
            is_class = name[:1].isupper() or ast.unparse(node).startswith(("F.", "torch."))
            return ast.unparse(node) if is_class else next(iter(self._settings.get(name, ())), None)
        parts = node.args if isinstance(node, ast.Call) else getattr(node, "elts", [])
        texts = [self._expression(part, scope, depth) or "" for part in parts]
        if isinstance(node, ast.List | ast.Tuple):
            return f"[{', '.join(texts)}]" if all(texts) else None
        if not isinstance(node, ast.Call):
            return None
        name = _last_name(node.func)
        if name in _FILLS and texts and all(texts):
            return f"{_FILLS[name]}({(texts[-1] if name == 'randint' else ', '.join(texts)).strip('()[]')})"
        is_plain = all(isinstance(part, ast.Constant) for part in (*parts, *(k.value for k in node.keywords)))
        return ast.unparse(node) if name[:1].isupper() and is_plain else None

    @cached_property
    def _settings(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = defaultdict(list)
        for tree in itertools.islice(self._sources.mentioning("add_argument"), MOST_SETTINGS_FILES):
            for call, _ in _index(tree).get("add_argument", ()):
                for name, value in _option(call):
                    found[name].append(value)
        paths = [path for path in self._sources.files if path.rpartition(".")[2] in _READERS and path[0] != "."]
        for path in [path for path in paths if not path.endswith(("pyproject.toml", "package.json"))][
            :MOST_SETTINGS_FILES
        ]:
            content = self._sources.version.read(path) or b""
            with contextlib.suppress(ValueError, yaml.YAMLError, RecursionError):
                read: Any = _READERS[path.rpartition(".")[2]]
                for name, value in _entries(read(content.decode()) if len(content) < LARGEST_SETTINGS_FILE else None):
                    found[name].append(value)
        return dict(found)


def _index(tree: ast.Module) -> dict[str, list[Call]]:
    """The calls by the name of what they call. `Name.apply` counts as `Name`."""
    calls: dict[str, list[Call]] = defaultdict(list)
    waiting: list[tuple[ast.AST, dict[str, ast.expr]]] = [(tree, {})]
    for node, scope in waiting:
        if isinstance(node, ast.FunctionDef):
            scope = dict(
                zip([argument.arg for argument in node.args.args][::-1], node.args.defaults[::-1], strict=False)
            )
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            scope.setdefault(node.targets[0].id, node.value)
        elif isinstance(node, ast.Call):
            is_applied = isinstance(node.func, ast.Attribute) and node.func.attr == "apply"
            calls[_last_name(vars(node.func)["value"] if is_applied else node.func)].append((node, scope))
        waiting += [(child, scope) for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr_context)]
    return calls


def _option(call: ast.Call) -> Iterator[tuple[str, str]]:
    given = {}
    for keyword in call.keywords:
        with contextlib.suppress(ValueError, TypeError):
            given[keyword.arg] = ast.literal_eval(keyword.value)
    flags = [str(argument.value) for argument in call.args if isinstance(argument, ast.Constant)]
    name = given.get("dest") or max(flags, key=len, default="").lstrip("-").replace("-", "_")
    switch = {"store_true": [False], "store_false": [True]}.get(given.get("action", ""), [])
    choices = given.get("choices")
    values = [given["default"]] if "default" in given else switch
    yield from ((name, repr(value)) for value in (*values, *(choices if isinstance(choices, list | tuple) else ())))


def _entries(value: object, depth: int = 5) -> Iterator[tuple[str, str]]:
    for key, item in value.items() if isinstance(value, dict) and depth else ():
        parts = item if isinstance(item, list) else [item]
        if isinstance(key, str) and len(parts) < 20 and all(isinstance(part, int | float | str) for part in parts):
            yield key, repr(item)
        yield from _entries(item, depth - 1)


def _last_name(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""
