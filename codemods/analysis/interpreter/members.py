"""The attributes of an object whose constructor was not run where the object was made.

The constructor runs when the first attribute is needed, and a set-up method when one that only it sets is. Most of a
constructor makes parts that the code at hand never touches, so each such statement waits until its attribute is read.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from codemods.analysis.facts.arguments import Arguments
from codemods.analysis.facts.guards import Guard
from codemods.analysis.facts.program import Bound, Class, Frame, Function, Instance, Site, members_of
from codemods.analysis.facts.values import (
    NONE,
    Cells,
    Kind,
    Mapping,
    Sequence,
    Tensor,
    Value,
    constant,
    options,
    unknown,
)
from codemods.analysis.interpreter import assumptions, names, objects
from codemods.analysis.machine import Machine, Native
from codemods.syntax import tree
from codemods.syntax.scopes import Definition, Scope, last_name, names_bound_by, statements_in, targets_of
from codemods.syntax.words import Words

_LIMITS = 300, 3  # expressions evaluated and calls nested, for a constructor and for each part that it makes
_FREEZING = {"requires_grad", "requires_grad_"}
_ADDING = ("append", "extend", "insert", "update", "add_module", "register_", "setattr", "__init__")


def instantiate(m: Machine, cls: Class, arguments: Arguments) -> Instance:
    is_any = arguments is assumptions.ANY
    instance = objects.blank(m, cls, None if is_any else m.site)
    if m.lazily or is_any:
        builder = _Builder(m, instance, cls, None if is_any else arguments)
        instance.pending, instance.open = builder.attribute, True
        if builder.is_new and m.budget > 0:  # its lists must be older than the loops that fill them
            builder.construct()
    else:
        objects.construct(m, instance, cls, arguments)
    return instance


class _Builder:
    def __init__(self, m: Machine, instance: Instance, cls: Class, arguments: Arguments | None) -> None:
        self.m, self.instance, self.cls, self.arguments = m, instance, cls, arguments
        self.site = instance.site or Site(cls.frame, cls.node, cls.node)
        self.classes = [holder.scope for holder in objects.ancestry(m, cls) if isinstance(holder, Class)]
        self.inherits = instance.open  # a library's constructor may give it attributes
        # The entry itself made it, and so sees all that happens to it. Modules are many, and seldom keep lists.
        self.is_new = instance.library_class is None and m.frame is m.trace.top and _keeps_lists(self.classes)
        self.unsure = m.unsure_weights
        self.constructed = self.running = False
        self.ran: set[ast.AST] = set()  # the methods that have had a part in building it
        self.state: set[str] = set()  # the attributes that were given a value which does not last
        self.waiting: dict[str, Callable[[], None]] = {}

    def attribute(self, name: str) -> Value | None:
        setters, cells = self._setters(name), self.instance.cells
        if not setters and (not self.inherits or name[:2] == "__" or any(name in c.bindings for c in self.classes)):
            return self._declared(name)
        if not self.constructed and (literal := self._literal(name)):
            return cells.setdefault(name, literal)
        if not self.constructed:
            self.construct()
        is_settled = self.running or self.is_new or name in self.waiting or name in self.state
        if not is_settled and _is_blank(cells.get(name)):
            self._set_up(name, setters)
        if name in self.waiting:
            self.waiting.pop(name)()
        if name not in cells and setters and not self.running:
            cells[name] = unknown()
        return cells.get(name) or self._declared(name)

    def _setters(self, name: str) -> list[Definition]:
        return [method for scope in self.classes for method, _ in scope.attribute_bindings.get(name, ())]

    def _literal(self, name: str) -> Value | None:
        """A flag or a count that is only ever set to constants needs no constructor."""
        found = [entry for scope in self.classes for entry in scope.attribute_bindings.get(name, ())]
        match found:
            case [(ast.FunctionDef("__init__"), ast.Assign([_], ast.Constant(value)))]:
                return constant(value)
        is_state = any(isinstance(getattr(getattr(s, "value", None), "value", None), int | float) for _, s in found)
        return unknown() if is_state and any(method.name != "__init__" for method, _ in found) else None

    def _declared(self, name: str) -> Value | None:
        """An attribute that the class only annotates, as it does a buffer that a helper registers."""
        is_declared = any(scope.asked(_declares_tensor, name) for scope in self.classes)
        return self.instance.cells.setdefault(name, _any_tensor()) if is_declared else None

    def construct(self) -> None:
        m, self.constructed = self.m, True
        self.unsure |= any(scope.asked(_may_freeze, scope.node) for scope in self.classes)
        with self._earlier(self.site.frame, self.site.statement):
            m.node, arguments = self.site.node, self.arguments
            if arguments is None and isinstance(constructor := objects.class_member(m, self.cls, "__init__"), Function):
                arguments = assumptions.arguments(m, constructor)
            objects.construct(m, self.instance, self.cls, arguments or Arguments(open=True))

    def _set_up(self, name: str, setters: list[Definition]) -> None:
        m, cells = self.m, self.instance.cells
        busy = {site.frame.scope.node for site in m.site.stack()}
        for node in setters:
            if node in self.ran or node in busy or not self._only_builds(node):
                continue
            method = objects.class_member(m, self.cls, node.name)
            if isinstance(method, Function) and method.binding == "function":
                self.ran.add(node)
                with self._earlier(self.site.frame, self.site.statement):
                    m.call(Bound(self.instance, method), assumptions.arguments(m, method))
                if name in self.waiting or not _is_blank(cells.get(name)):
                    return

    def _only_builds(self, method: Definition) -> bool:
        """Whether it is a set-up method: it runs no member, and trains nothing."""
        scope = next(scope.child(method) for scope in self.classes if method in scope.statements)
        if "backward" in scope.own_words.features or method.name in self.m.libraries.CALLED_METHODS:
            return False
        return not self._runs_member(scope)

    def _runs_member(self, method: Scope, depth: int = 2) -> bool:
        """Itself, or through the object's other methods."""
        chains = (chain.split(".") for chain in method.own_words.calls)
        called = {chain[1] for chain in chains if len(chain) == 2 and chain[:1] == method.parameters[:1]}
        helpers = (one for scope in self.classes for one in scope.children if one.name in called and depth)
        return any(map(self._setters, called)) or any(self._runs_member(one, depth - 1) for one in helpers)

    @contextmanager
    def _earlier(self, frame: Frame, statement: ast.stmt) -> Iterator[None]:
        """Runs building code as if it had run before the entry. It is no caller, and leaves only lasting attributes."""
        m, instance, trace = self.m, self.instance, self.m.trace
        state = m.budget, m.deepest_call, trace.complete, trace.called, self.running, instance.passes_over
        held, effects = dict(instance.cells), len(trace.effects)
        m.budget, m.deepest_call, trace.called = _LIMITS[0], frame.depth + _LIMITS[1], set()
        self.running, instance.passes_over = True, self._passes_over
        with names.evaluate_at_definition(m, frame, statement):
            m.unsure_weights = self.unsure
            yield
        spent = _LIMITS[0] - m.budget
        m.budget, m.deepest_call, trace.complete, trace.called, self.running, instance.passes_over = state
        m.budget -= spent // 2 if instance.site else 0  # so that a deep model costs no more than its entry's share
        del trace.effects[effects:]
        if not self.running:
            for name, value in list(instance.cells.items()):
                if name not in held and not self._lasts(str(name), value):
                    del instance.cells[name]
                    self.state.update([] if _is_blank(value) else [str(name)])
                    if isinstance(value, Tensor) and value.is_tensor:  # other methods likely leave a tensor too
                        instance.cells[name] = _any_tensor()
            instance.cells.update(held)

    def _passes_over(self, statement: ast.stmt) -> bool:
        m, frame = self.m, self.m.frame
        self.ran.add(frame.scope.node)
        receiver = frame.scope.parameters[0]
        if isinstance(statement, ast.Expr | ast.Assert | ast.For):
            return not frame.scope.asked(_may_build, statement)
        match statement:
            case ast.Assign([ast.Attribute(ast.Name(holder), name)], ast.Call() | ast.IfExp() as value):
                # An optimizer ties weights to the objects that it is given, which their first call must know.
                waits = holder == receiver and len(self._setters(name)) == 1 and not m.iterations
                if waits and statement is not m.statement and not frame.scope.asked(_lists_parameters, value):
                    self.waiting[name] = partial(
                        self._resume, frame, dict(frame.cells), dict(self.instance.cells), m.guard, statement
                    )
                    return True
        return False

    def _resume(self, frame: Frame, variables: Cells, attributes: Cells, guard: Guard, statement: ast.stmt) -> None:
        """It sees the variables and attributes as they were when it was passed over."""
        latest, frame.cells, cells = frame.cells, variables, self.instance.cells
        with self._earlier(frame, statement):
            changed = {name: cells[name] for name, old in attributes.items() if cells.get(name, old) is not old}
            cells.update((name, attributes[name]) for name in changed)
            self.m.guard = guard
            self.m.run_block([statement])
            cells.update(changed)
        frame.cells = latest

    def _lasts(self, name: str, value: Value) -> bool:
        """Whether a method may take it to be there still. Parts are, but state is what other methods have left."""
        setters, held = self._setters(name), [one for _, one in options(value)]
        constructed = all(method.name == "__init__" for method in setters)
        if any(isinstance(one, Mapping) or (isinstance(one, Sequence) and one.kind != "tuple") for one in held):
            return self.is_new or (self.ran.issuperset(setters) and any(map(_is_part, held)))
        if _is_blank(value):
            return constructed
        is_criterion = any((getattr(one, "library_class", None) or "").endswith("Loss") for one in held)
        if is_criterion and not self.ran.issuperset(setters):
            return False  # another method may have put in one that takes other targets
        return constructed or any(map(_is_part, held)) or (len(setters) == 1 and all(map(_is_made, held)))


def _keeps_lists(classes: list[Scope]) -> bool:
    return any("append" in method.own_words.features for scope in classes for method in scope.children)


def _lists_parameters(_: Scope, value: ast.expr) -> bool:
    return "parameters" in Words([value]).features


def _declares_tensor(cls: Scope, name: str) -> bool:
    declared = (one for one in cls.statements if isinstance(one, ast.AnnAssign) and tree.dotted(one.target) == name)
    return name not in cls.bindings and any(last_name(cls.source, one.annotation) == "Tensor" for one in declared)


def _any_tensor() -> Tensor:
    tensor = unknown()
    tensor.kind = Kind.TENSOR
    return tensor


def _may_freeze(cls: Scope, _: ast.AST) -> bool:
    for node in (node for method in cls.children if method.words & _FREEZING for node in ast.walk(method.node)):
        match node:
            case ast.Assign(_, ast.Constant(True)) | ast.Call(_, [ast.Constant(True)]) | ast.Call(_, [], []):
                pass
            case ast.Assign([ast.Attribute(_, name)]) | ast.Call(ast.Attribute(_, name)) if name in _FREEZING:
                return True
    return False


def _is_blank(value: Value | None) -> bool:
    held = None if value is None else members_of(value)
    return held is None or held is NONE or (isinstance(held, Sequence) and not held.items.values)


def _is_part(value: Value, depth: int = 2) -> bool:
    """Whether it is a layer, an optimizer, a parameter or a function, or holds one."""
    if isinstance(value, Sequence | Mapping):
        items = value.items.values if isinstance(value, Sequence) else value.cells.values()
        return depth > 0 and any(_is_part(one, depth - 1) for item in items for _, one in options(item))
    if isinstance(value, Tensor):
        return value.parameter or value.weights is not None
    return isinstance(value, Instance | Function | Class | Native)


def _is_made(value: Value) -> bool:
    """Whether it is an unknown object that some call made, and that may be a module."""
    made = value.origin if isinstance(value, Tensor) and value.kind is Kind.UNKNOWN else None
    return made is not None and made.name == "call" and not made.calls_object


def _may_build(scope: Scope, whole: ast.stmt) -> bool:
    """Whether it sets an attribute or a variable of the method, or fills a container. Initialising weights does not."""
    inside, receiver = list(statements_in([whole])), scope.parameters[0]
    for statement in inside:
        done = statement.value if isinstance(statement, ast.Expr) else None
        match done.elts[0] if isinstance(done, ast.Tuple) and done.elts else done:  # a stray comma makes a tuple
            case ast.Call(ast.Attribute(ast.Name(holder), name)) if holder == receiver and name != "apply":
                return True
            case ast.Call(ast.Attribute(_, name) | ast.Name(name)) if name.startswith(_ADDING):
                return True
        for target in targets_of(statement):
            holder_name = tree.dotted(getattr(target, "value", target)) or ""
            if not isinstance(target, ast.Name) and (isinstance(target, ast.Subscript) or holder_name == receiver):
                return True
        bound = () if isinstance(statement, ast.For) else names_bound_by(statement)
        if any(name in scope.parameters or scope.bindings[name][0] not in inside for name in bound):
            return True
    return False
