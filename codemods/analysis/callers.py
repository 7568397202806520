"""What the code around a function says of it. It goes by names alone, so it errs towards too many callers."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from functools import cached_property

from codemods.analysis.facts.program import Class, Use
from codemods.analysis.modules import Modules
from codemods.analysis.table.autograd import GRADIENT_MODES
from codemods.project import MOST_IMPORTERS
from codemods.syntax import tree
from codemods.syntax.scopes import Scope, last_name, statements_in, targets_of
from codemods.syntax.words import Words

_LONGEST_CHAIN = 4
_SWITCHING_OFF = {name for name, records in GRADIENT_MODES.items() if not records}


class NamedCallers:
    def __init__(self, modules: Modules, function: Scope, owner: Class | None) -> None:
        self._modules, self._function, self._owner = modules, function, owner

    @cached_property
    def uses(self) -> frozenset[Use]:
        found: set[Use] = set()
        level, seen = [self._function], {self._function}
        for distance in range(_LONGEST_CHAIN):
            callers = [pair for callee in level for pair in self._callers_of(callee)]
            level = []
            for caller, switched_off in callers:
                if distance == 0 and _drops_result(caller, self._function.name):
                    found.add(Use.FOR_ITS_EFFECT)
                if switched_off:
                    found.add(Use.WITHOUT_GRADIENTS)
                elif "backward" in caller.own_words.features:
                    found |= {Use.IN_TRAINING, Use.BEFORE_BACKWARD}
                elif caller.name == "forward":
                    found.add(Use.IN_TRAINING)
                elif caller.parent is None or caller.name == "__init__":
                    found.add(Use.WITH_GRADIENTS)
                elif caller not in seen:
                    seen.add(caller)
                    level.append(caller)
        return frozenset(found)

    def _callers_of(self, callee: Scope) -> Iterator[tuple[Scope, bool]]:
        """Each scope that names it, and whether gradients may be off where it does."""
        for scope in self._around(callee.source.path, self._owner):
            if _names(scope.own_words, callee.name) and scope is not callee:
                blocks = (s for s in scope.statements if isinstance(s, ast.With) and _switches_off(scope, *s.items))
                idle = [*(block.body for block in blocks), *_evaluating_arms(scope)]
                inside = any(_names(Words(block), callee.name) for block in idle)
                yield scope, inside or _switches_off(scope, *getattr(scope.node, "decorator_list", ()))

    def detach(self, parameter: str) -> bool:
        """Whether there are calls, and each gives `x.data` or `x.detach()` for it."""
        function = self._function
        position = function.parameters.index(parameter) - (self._owner is not None)
        nodes = (node for scope, _ in self._callers_of(function) for node in ast.walk(scope.node))
        calls = [n for n in nodes if isinstance(n, ast.Call) and last_name(function.source, n.func) == function.name]
        named = ([keyword.value for keyword in call.keywords if keyword.arg == parameter] for call in calls)
        given = [by_name or call.args[position : position + 1] for call, by_name in zip(calls, named, strict=True)]
        return bool(given) and all(one and _is_detached(one[0]) for one in given)

    def resets(self, holder: Class, name: str, ran: set[tuple[str, int]], *, outsiders: bool) -> bool:
        """Whether any code but the constructor, and the functions that `ran`, sets or detaches the attribute.

        Code that reaches it from outside the class counts only with `outsiders`.
        """
        family = {one.node.name for one in holder.ancestry or [holder] if isinstance(one, Class)}
        for scope in self._around(holder.frame.source.path, holder):
            if name not in scope.own_words.features or scope.key in ran:
                continue
            cls = scope.parent.node if scope.parent else None
            own = scope.parameters[:1] if isinstance(cls, ast.ClassDef) else []
            is_related = isinstance(cls, ast.ClassDef) and not family.isdisjoint(
                [cls.name, *(last_name(scope.source, base) for base in cls.bases)]
            )
            is_own_reset = is_related and scope.name != "__init__"
            if any(is_own_reset if who in own else outsiders for who in _resetting(scope, name)):
                return True
        return False

    def _around(self, path: str, owner: Class | None) -> Iterator[Scope]:
        """The scopes of the file, of its class's bases, and of the files that import it, also through a package."""
        project, self._modules.has_searched = self._modules.project, True
        importers = project.importers(path)[:MOST_IMPORTERS]
        further = [one for init in importers if init.endswith("__init__.py") for one in project.importers(init)]
        bases = [one.frame.source.path for one in (owner and owner.ancestry) or () if isinstance(one, Class)]
        for file in dict.fromkeys([path, *bases, *importers, *further[:MOST_IMPORTERS]]):
            if module := self._modules.scope(file):
                yield from module.descendants()


def _names(words: Words, name: str) -> bool:
    return name in words.features or name in words.reads


def _is_detached(argument: ast.expr) -> bool:
    match argument:
        case ast.Attribute(_, "data") | ast.Call(ast.Attribute(_, "detach"), [], []):
            return True
    return False


def _drops_result(caller: Scope, name: str) -> bool:
    calls = (statement.value for statement in caller.statements if isinstance(statement, ast.Expr))
    return any(isinstance(call, ast.Call) and last_name(caller.source, call.func) == name for call in calls)


def _switches_off(scope: Scope, *nodes: ast.AST) -> bool:
    return any(last_name(scope.source, inner) in _SWITCHING_OFF for node in nodes for inner in ast.walk(node))


def _evaluating_arms(scope: Scope) -> Iterator[list[ast.stmt]]:
    for statement in scope.statements if "training" in scope.own_words.features else ():
        match statement:
            case ast.If(ast.Attribute(_, "training"), _, arm):
                yield arm
            case ast.If(ast.UnaryOp(ast.Not(), ast.Attribute(_, "training")), arm):
                yield arm


def _in_each_step(scope: Scope) -> Iterable[ast.stmt]:
    """The statements of the innermost loops that backpropagate, or all if there are none."""
    training = [loop for loop in scope.loops if "backward" in Words([loop]).features]
    innermost = [loop for loop in training if not any(tree.contains(loop, one) for one in training if one is not loop)]
    return statements_in(innermost) if innermost else scope.statements


def _resetting(scope: Scope, name: str) -> Iterator[str | None]:
    """The objects on which the scope sets, deletes or detaches an attribute of that name."""
    for statement in _in_each_step(scope):
        changed = list(statement.targets if isinstance(statement, ast.Delete) else targets_of(statement))
        match statement:
            case ast.Expr(ast.Call(ast.Attribute(value, "detach_" | "clear"))):
                changed.append(value.value if isinstance(value, ast.Subscript) else value)
        yield from (tree.dotted(one.value) for one in changed if isinstance(one, ast.Attribute) and one.attr == name)
