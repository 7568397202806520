"""Chooses the values of a plan from the unit's own code: the first ones, and others once an error casts doubt."""

from __future__ import annotations

import ast
import inspect
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from torch import nn

from . import plans
from .guesses import Guesser, shape_of
from .loading import Contents, Project, UndefinedError
from .plans import ATTRIBUTES, CALL, GLOBALS, INIT, Path, Plan
from .stand_ins import StandIn
from .targets import Target, optional, required
from .trials import Result, Stage
from .usage import Uses, name_of, uses_in

_RANKS = {"1d": 3, "2d": 4, "3d": 5}
_BRANCHES = (ast.If, ast.IfExp, ast.For, ast.While)
_IN_PLACE = re.compile("in_?place")
_OF_SEQUENCES = (nn.RNNBase, nn.MultiheadAttention, nn.LayerNorm, nn.Embedding)


class Choices:
    def __init__(self, target: Target, project: Project, hints: dict[str, list[str]]) -> None:
        self._target = target
        self._project = project
        contents = vars(target.source)["__builtins__"]
        self._guesser = Guesser(hints, {name: _class_attributes(contents, name) for name in contents.definitions.names})
        kinds = target.object.__mro__ if inspect.isclass(target.object) else [target.object]
        self._trees = [tree for kind in kinds if (tree := self._definition_of(kind))]
        self._own = uses_in(self._trees)
        name = getattr(target.function, "__name__", "")
        functions = (node for tree in self._trees for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
        self._of_call = uses_in(itertools.islice((node for node in functions if node.name == name), 1))
        self._found_at: dict[Path, dict[str, Uses]] = {}  # for a name that only a helper's code uses
        self._uses_by_tree: dict[ast.AST, dict[str, Uses]] = {}

    def first_plan(self) -> Plan:
        parameters = self._target.init_parameters
        plan = self._with(plans.empty(), [(INIT, one.name) for one in required(parameters)])
        # At a rate of zero a dropout does nothing, and so cannot show what it would overwrite.
        idle = (one for one in parameters if "drop" in one.name and type(one.default) is float and not one.default)
        return plans.put_all(plan, {(INIT, one.name): 0.1 for one in idle})

    def with_call(self, plan: Plan, unit: Any) -> Plan:
        self._guesser.shape = _input_shape(getattr(unit, "__self__", unit), plan)
        parameters = self._target.parameters
        names = [one.name for one in required(parameters)]
        if not names and parameters and (self._target.is_built or parameters[0].kind is parameters[0].VAR_POSITIONAL):
            first = parameters[0]
            names = ["*0"] if first.kind is first.VAR_POSITIONAL else [first.name] * (first.default is None)
        if not inspect.isclass(self._target.object):  # a function's default may be what none of its callers uses
            names += [one.name for one in optional(parameters) if self._guesser.is_passed(one.name)]
        return self._with(plan, [(CALL, name) for name in names])

    def without_models(self, plan: Plan) -> Plan:
        """With stand-ins for the models and optimizers that a script builds, and that a function reads as globals."""
        self._found_at.clear()  # what the real models' constructors made of a name no longer counts
        contents, changes = vars(self._target.source)["__builtins__"], {}
        for name, uses in self._of_call.items():
            is_model = uses.is_called and bool(uses.attributes & {"train", "eval", "parameters"})
            if contents.assigns(name) and (is_model or "zero_grad" in uses.attributes):
                path = (GLOBALS, self._target.module, name)
                changes[path] = self._candidates(path)[0]
        return plans.put_all(plan, changes)

    def completed(self, plan: Plan, result: Result) -> Iterator[Plan]:
        """With a value for what the error says is missing."""
        error = result.error
        paths: list[Path] = []
        if isinstance(error, UndefinedError):
            paths = [(GLOBALS, error.module, error.variable)]
        elif result.lacking and isinstance(error, (AttributeError, KeyError)) and error.args == result.lacking[1:]:
            fields, name = result.lacking
            settings = [(path, value) for path, value in plans.holes(plan) if isinstance(value, dict)]
            fitting = [(path, value) for path, value in settings if name not in value and fields.issuperset(value)]
            paths = [(*path, name) for path, value in sorted(fitting, key=lambda pair: len(pair[1]))[::-1]]
            paths = paths if isinstance(name, str) else []
        for path in paths:
            self._found_at.setdefault(path, self._uses_at(result.frames[:1]))
            yield self._with(plan, [path])

    def extended(self, plan: Plan, result: Result) -> Iterator[Plan]:
        """With what the error may say is missing: a keyword, one of `*args`, or an attribute."""
        error, branch = result.error, INIT if result.stage is Stage.BUILD else CALL
        parameters = self._target.init_parameters if branch == INIT else self._target.parameters
        kinds = {one.kind for one in parameters}
        quoted = re.findall(r"'(\w+)'", str(error))
        is_missing = isinstance(error, KeyError) or (isinstance(error, TypeError) and "missing" in str(error))
        if is_missing and inspect.Parameter.VAR_KEYWORD in kinds:
            yield self._with(plan, [(branch, name) for name in quoted if name not in plan[branch]])
        for path, value in plans.holes(plan) if is_missing else ():  # settings that are passed on with `**`
            if isinstance(value, dict) and isinstance(error, TypeError):
                yield self._with(plan, [(*path, name) for name in quoted if name not in value])
        if inspect.Parameter.VAR_POSITIONAL in kinds and isinstance(error, (TypeError, IndexError, ValueError)):
            count = sum(name.startswith("*") for name in plan[branch])
            yield from (self._with(plan, [(branch, f"*{count + i}") for i in range(more)]) for more in (1, 2, 3))
        if isinstance(error, AttributeError) and quoted[:1] == [self._target.owner] and quoted[1:]:
            yield self._with(plan, [(ATTRIBUTES, quoted[-1])])

    def alternatives(self, plan: Plan, result: Result) -> Iterator[Plan]:
        """Other values for the names on which the failing statements depend, and for the defaults among them."""
        names = self._suspects(result)
        known = dict(plans.holes(plan))
        paths = [path for path in known if isinstance(path[-1], str)]
        paths = [path for path in paths if path[0] != CALL or result.stage is not Stage.BUILD]
        unset = [path for path, default in self._defaults(plan).items() if path[-1] in names and default is None]
        origins = {path[:2] for operand in (result.failed.operands if result.failed else ()) for path in operand[2]}
        is_of_shapes = type(result.error) is RuntimeError  # then a tensor is what it should be
        suspects = [path for path in paths if path[-1] in names or path in origins] or paths
        suspects = sorted([*suspects, *([] if is_of_shapes else unset)], key=lambda path: names.get(path[-1], 2))
        suspects += [path for path in self._stand_in_globals(result, names) if path not in known]
        defaults = [path for path in self._defaults(plan) if path[-1] in names and path not in suspects]
        # A unit that writes to its input only when asked to must not be asked to by a guess.
        defaults = [path for path in defaults if not _IN_PLACE.search(path[-1])]
        for group in (suspects, defaults):
            options = [
                [
                    plans.put(plan, path, value)
                    for value in self._candidates(path, result)
                    if not (path in origins and is_of_shapes) or isinstance(value, plans.Array)
                ]
                for path in group
            ]
            yield from filter(None, itertools.chain.from_iterable(itertools.zip_longest(*options)))

    def smaller(self, plan: Plan) -> Plan:
        """With small sizes in the place of large defaults."""
        changes: dict[Path, Any] = {}
        for path, default in {**self._defaults(plan), **dict(plans.sizes(plan))}.items():
            sizes = [value for value in self._candidates(path) if type(value) is int] if path[0] != CALL else []
            if type(default) is int and default > 4 and sizes and not re.search("kernel|window|stride", str(path[-1])):
                changes[path] = min(default, sizes[0])
            elif isinstance(default, (list, tuple)) and all(type(size) is int for size in default) and sizes:
                is_count = re.search("depth|layers|blocks", str(path[-1]))
                changes[path] = type(default)(min(size, 1) if is_count else size for size in default)
        return plans.put_all(plan, changes)

    def flags(self, plan: Plan, lines: Iterable[int]) -> Iterator[Plan]:
        """With another value for each name that decides whether these lines run."""
        tests = [node for tree in self._trees for node in ast.walk(tree) if isinstance(node, _BRANCHES)]
        around = [node for node in tests if any(node.lineno <= line <= (node.end_lineno or 0) for line in lines)]
        nearest, any_test = (self._behind(_names(map(_decider, found)), self._own) for found in (around, tests))
        present = {**self._defaults(plan), **dict(plans.holes(plan))}
        paths = [path for path in present if path[-1] in any_test and not _IN_PLACE.search(str(path[-1]))]
        widths = {path: present[path] for path in paths if path[-1] in nearest and _is_wide(present[path])}
        if len(set(widths.values())) > 1:  # as a residual connection needs
            equal = plans.put_all(plan, dict.fromkeys(widths, min(widths.values())))
            switches = (path for path in paths if path[-1] in nearest and present[path] is False)
            yield from (equal, plans.put_all(equal, dict.fromkeys(switches, True)))
        for path in sorted(paths, key=lambda path: nearest.get(path[-1], 9)):
            old, uses = present[path], self._uses_of(path)
            values = [not old] if isinstance(old, bool) else [*uses.choices, *self._candidates(path)[:3], None]
            values = [2, *values] if type(old) is int and old < 2 else [0.1, *values] if repr(old) == "0.0" else values
            others = [value for value in values if plans.source_of(value) != plans.source_of(old)]
            yield from (plans.put(plan, path, value) for value in others[:4])

    def _with(self, plan: Plan, paths: Iterable[Path]) -> Plan:
        return plans.put_all(plan, {path: self._candidates(path)[0] for path in paths})

    def _defaults(self, plan: Plan) -> dict[Path, Any]:
        both = (
            (INIT, [] if self._target.skips_init else self._target.init_parameters),
            (CALL, self._target.parameters),
        )
        return {
            (branch, one.name): one.default
            for branch, parameters in both
            for one in optional(parameters)
            if one.name not in plan[branch] and not (branch == CALL and self._target.is_function_class)
        }

    def _uses_of(self, path: Path) -> Uses:
        uses = self._found_at.get(path) or (self._of_call if path[0] == CALL else self._own)
        return uses.get(plans.name_of(path)) or Uses()

    def _candidates(self, path: Path, result: Result | None = None) -> list[Any]:
        name, uses = plans.name_of(path), self._uses_of(path)
        parameters = self._target.init_parameters if path[0] == INIT else self._target.parameters
        annotations = (one.annotation for one in parameters if len(path) == 2 and one.name == name)
        is_data = path[0] == CALL and not any(self._guesser.is_settings(key) for key in path[1:-1])
        is_variable = path[0] in (GLOBALS, ATTRIBUTES) and len(path) == 2 + (path[0] == GLOBALS)
        is_data |= is_variable and (uses.is_index or (uses.is_fed and not self._target.is_module))
        found = self._guesser.candidates(
            name, uses, next(annotations, inspect.Parameter.empty), is_data=is_data, is_field=len(path) > 2
        )
        if result and (there := self._uses_at(result.frames[:1]).get(name)):  # a helper may know it better
            found = self._guesser.candidates(name, there, inspect.Parameter.empty, is_data=is_data)[:3] + found
        return self._listed(result) + found if result and not is_data else found

    def _listed(self, result: Result) -> list[Any]:
        """The strings that the function which refused a value knows."""
        refuses = isinstance(result.error, (KeyError, ValueError, NotImplementedError, AssertionError, NameError))
        uses = self._uses_at(result.frames[:1]) if refuses or type(result.error) is Exception else {}
        listed = [choice for one in uses.values() for choice in one.choices if isinstance(choice, str)]
        for filename, line in result.frames[:1] if isinstance(result.error, KeyError) else ():
            contents = self._project.modules[filename]
            tables = (contents.namespace.get(name) for name in _names(self._statement_at(filename, line)))
            listed = [key for table in tables if isinstance(table, dict) for key in list(table)[:2]] + listed
        return [value for value in listed if isinstance(value, (str, int))][:2]

    def _suspects(self, result: Result) -> dict[str, int]:
        """Each with how far it is from the statement that raised."""
        found: dict[str, int] = {}
        for depth, frame in enumerate(result.frames):
            names = _names(self._statement_at(*frame))
            for name, distance in self._behind(names, self._uses_at([frame])).items():
                found.setdefault(name, distance + depth)
        return found

    def _stand_in_globals(self, result: Result, names: dict[str, int]) -> Iterator[Path]:
        for namespace in (self._project.modules[filename].namespace for filename, _ in result.frames):
            contents = namespace["__builtins__"]
            values = (name for name in names if isinstance(namespace.get(name), StandIn) and contents.assigns(name))
            yield from ((GLOBALS, namespace["__name__"], name) for name in values)

    def _behind(self, names: set[str], uses: dict[str, Uses]) -> dict[str, int]:
        found = dict.fromkeys(sorted(names), 0)
        for distance in (1, 2):
            for source in sorted(source for name in list(found) if name in uses for source in uses[name].sources):
                found.setdefault(source, distance)
        return found

    def _uses_at(self, frames: list[tuple[str, int]]) -> dict[str, Uses]:
        for filename, line in frames:
            for entry in self._project.modules[filename].definitions.all:
                tree = entry.statement
                if tree.lineno <= line <= (tree.end_lineno or 0):
                    return self._uses_by_tree.get(tree) or self._uses_by_tree.setdefault(tree, uses_in([tree]))
        return {}

    def _statement_at(self, filename: str, line: int) -> list[ast.AST]:
        """Its own expressions, and for a `raise` those of the tests that lead to it."""
        node: ast.AST = self._project.modules[filename].definitions.tree
        tests = []
        while inner := next(
            (
                child
                for child in ast.iter_child_nodes(node)
                if isinstance(child, (ast.stmt, ast.ExceptHandler)) and child.lineno <= line <= (child.end_lineno or 0)
            ),
            None,
        ):
            tests += [node.test] if isinstance(node, ast.If) else []
            node = inner
        own = [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.stmt)]
        return [*own, *tests] if isinstance(node, (ast.Raise, ast.Assert)) else own

    def _definition_of(self, value: Any) -> ast.AST | None:
        contents = vars(inspect.getmodule(value) or self._target.source).get("__builtins__")
        if not any(contents is known for known in self._project.modules.values()):
            return None
        binders = contents.definitions.binders(getattr(value, "__name__", ""))  # type: ignore[union-attr]
        return contents.definitions.all[binders[-1]].statement if binders else None  # type: ignore[union-attr]


def _class_attributes(contents: Contents, name: str) -> set[str]:
    statement = contents.definitions.all[contents.definitions.binders(name)[-1]].statement
    body = statement.body if isinstance(statement, ast.ClassDef) else []
    return {name_of(getattr(item, "target", None) or vars(item).get("targets", [item])[0]) for item in body}


def _decider(branch: ast.If | ast.IfExp | ast.For | ast.While) -> ast.expr:
    return branch.iter if isinstance(branch, ast.For) else branch.test


def _names(trees: Iterable[ast.AST]) -> set[str]:
    return {name_of(node) for tree in trees for node in ast.walk(tree)} - {"", "self"}


def _input_shape(unit: Any, plan: Plan) -> tuple[int, ...]:
    """What its first layers would take."""
    layers = list(nn.Module.modules(unit)) if isinstance(unit, nn.Module) and "_modules" in vars(unit) else []
    widths = (vars(layer).get(key) for layer in layers for key in ("in_channels", "in_features", "input_size"))
    sizes: Iterator[Any] = itertools.chain(widths, (size for _, size in plans.sizes(plan)))
    width: int = next(filter(_is_width, sizes), 16)
    for layer in layers:
        if rank := _RANKS.get(type(layer).__name__[-2:].lower()):
            halvings = sum(vars(layer).get("stride") in (2, (2, 2)) for layer in layers)
            if rank == 4 and halvings > 2:
                return (2, width, *((16, 32) if halvings < 5 else (32, 64)))
            return (2, width, 12) if rank == 3 else shape_of(rank, width)
    if any(isinstance(layer, (*_OF_SEQUENCES, nn.Linear)) for layer in layers):
        return shape_of(3 if any(isinstance(layer, _OF_SEQUENCES) for layer in layers) else 2, width)
    return shape_of(4 if layers else 2, width if width > 4 else 16)


def _is_wide(size: Any) -> bool:
    return type(size) is int and size > 4


def _is_width(size: Any) -> bool:
    return type(size) is int and 0 < size < 5000
