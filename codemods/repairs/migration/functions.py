"""Turns an old-style `autograd.Function`, which was instantiated and then called, into one that is applied.

The constructor's arguments follow the inputs, so that `needs_input_grad` keeps its indices. The class and its calls may
lie in different files, and either can be rewritten first.
"""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

from codemods.analysis.modules import Modules
from codemods.analysis.resolution import Resolved
from codemods.findings import Rewrite
from codemods.repairs.migration import imports, uses
from codemods.rewrites import builders
from codemods.rewrites.kinds import Insert, Replace, Respell
from codemods.source.lines import split_lines
from codemods.syntax import tree
from codemods.syntax.scopes import Scope, defaults_of, last_name, parameters_of
from codemods.syntax.words import CALLS_VALUE

_BASES = frozenset({"Function", "InplaceFunction"})
_PASSES = ("forward", "backward")


def is_function(modules: Modules, cls: Scope) -> bool:
    if not isinstance(cls.node, ast.ClassDef) or not cls.binds("forward") or cls.binds("__call__"):
        return False
    at = Resolved(cls.source, cls.node, modules=modules, around=cls.parent or cls)
    names = (name for base in cls.node.bases for name in at.names_of(base))
    return any(name.startswith("torch.autograd.") and name.rpartition(".")[2] in _BASES for name in names)


def _is_super_call(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(_, "__init__"))) | ast.Pass() | ast.Expr(ast.Constant()):
            return True
    return False


@dataclass
class OldFunction:
    cls: Scope

    @cached_property
    def methods(self) -> dict[str, ast.FunctionDef]:
        return {s.name: s for s in self.cls.statements if isinstance(s, ast.FunctionDef)}

    @property
    def is_static(self) -> bool:
        return "forward" not in self.methods or bool(self.methods["forward"].decorator_list)

    @cached_property
    def options(self) -> dict[str, ast.expr | None]:
        """The constructor's parameters, with their defaults."""
        init = self.methods.get("__init__")
        return {given.arg: defaults_of(init).get(given.arg) for given in init.args.args[1:]} if init else {}

    @cached_property
    def setup(self) -> list[ast.stmt]:
        init = self.methods.get("__init__")
        return [statement for statement in init.body if not _is_super_call(statement)] if init else []

    @property
    def has_state(self) -> bool:
        return bool(self.options or self.setup)

    @cached_property
    def obstacle(self) -> str | None:
        forward, init = self.methods["forward"], self.methods.get("__init__")
        ordinary = [m for name, m in self.methods.items() if name != "__init__" and not _is_static(m)]
        if any(m.decorator_list or m.name.startswith("__") or not m.args.args for m in ordinary):
            return "It has a property or a special method."
        if "backward" in self.methods and len(parameters_of(self.methods["backward"])) < 2:
            return "Its `backward` takes no gradient."
        if any(imports.indent_of(self.cls.source, m.body[0]) is None for m in self.methods.values()):
            return "A method is written on one line."
        if init is None or not self.has_state:
            return None
        if any(m.args.vararg or m.args.kwarg or m.args.kwonlyargs for m in (init, forward)) or forward.args.defaults:
            return "It takes a varying number of arguments."
        inner, outer = self.cls.child(init), self.cls.child(forward)
        own = {*inner.variables} - {inner.parameters[0]}
        if own & outer.variables or (own - set(self.options)) & tree.free_names(forward):
            return "The constructor and `forward` use one name for two things."
        if any(s.lineno != s.end_lineno and not _is_plain_text(s) for s in self.setup) or _returns(inner):
            return "Its constructor cannot be moved."
        if "backward" in self.methods and not all(
            map(_is_countable, _returns(self.cls.child(self.methods["backward"])))
        ):
            return "What `backward` returns cannot be counted."
        return None

    def conversion(self) -> list[Rewrite | None]:
        source, rewrites = self.cls.source, list[Rewrite | None]()
        taken = any(getattr(node, "id", None) == "ctx" for node in ast.walk(self.cls.node))
        context = self.methods["forward"].args.args[0].arg if taken else "ctx"
        for name, method in self.methods.items():
            if name != "__init__" and not _is_static(method):
                start = source.range_of(method)[0]
                rewrites.append(Respell((start, start), "@staticmethod" + imports.separator(source, method)))
                rewrites += self._with_context(method, method, context)
        if "__init__" in self.methods:
            rewrites += self._without_constructor(context)
        return rewrites

    def _with_context(self, method: ast.FunctionDef, within: ast.AST, context: str) -> Iterator[Respell]:
        """The context is no instance of the class, so the class's own members are reached by its name."""
        source, receiver = self.cls.source, method.args.args[0]
        stored = self.cls.attribute_bindings.keys()
        for node in (node for node in ast.walk(within) if node is receiver or getattr(node, "id", "") == receiver.arg):
            member = tree.parent_of(source, node)
            name = getattr(member, "attr", "")
            if not self.cls.binds(name) or name in stored:
                yield from [Respell(source.range_of(node), context)] if context != receiver.arg else []
                continue
            yield Respell(source.range_of(node), self.cls.name)
            call = tree.parent_of(source, member)
            if name in self.methods and not _is_static(self.methods[name]) and isinstance(call, ast.Call):
                opening = source.text.index("(", source.range_of(member)[1]) + 1
                yield Respell((opening, opening), context + ", " * bool(call.args or call.keywords))

    def _without_constructor(self, context: str) -> Iterator[Rewrite]:
        source, init, forward = self.cls.source, self.methods["__init__"], self.methods["forward"]
        last = (init.end_lineno or 0) + (not source.line_text((init.end_lineno or 0) + 1).strip())
        yield Respell((source.line_start(init.lineno), source.line_end(last)), "")
        if self.options:
            end = source.range_of(forward.args.args[-1])[1]
            texts = (
                name + (f"={tree.text_of(source, given)}" if given else "") for name, given in self.options.items()
            )
            yield Respell((end, end), "".join(f", {text}" for text in texts))
        if self.setup:
            first = forward.body[ast.get_docstring(forward) is not None and len(forward.body) > 1]
            yield Insert(source.range_of(first), self._setup_text(init, context))
        backward = self.methods.get("backward")
        for statement in _returns(self.cls.child(backward)) if backward and self.options else ():
            yield from self._with_nones(statement.value or statement)

    def _setup_text(self, init: ast.FunctionDef, context: str) -> str:
        source = self.cls.source
        start, end = source.range_of(self.setup[0])[0], source.line_end(self.setup[-1].end_lineno or 0)
        text = source.text[start:end]
        edits = [edit for statement in self.setup for edit in self._with_context(init, statement, context)]
        for edit in sorted(edits, key=lambda edit: edit.at, reverse=True):
            text = text[: edit.at[0] - start] + edit.text + text[edit.at[1] - start :]
        skipped = {line for s in init.body if s not in self.setup for line in range(s.lineno, (s.end_lineno or 0) + 1)}
        indent, lines = imports.indent_of(source, self.setup[0]) or "", split_lines(text)
        kept = (line for number, line in enumerate(lines, self.setup[0].lineno) if number not in skipped)
        return "\n".join(line.removeprefix(indent).rstrip("\r\n") for line in kept)

    def _with_nones(self, returned: ast.AST) -> Iterator[Rewrite]:
        source, nones = self.cls.source, ", None" * len(self.options)
        if isinstance(returned, ast.Tuple) and returned.elts:
            end = source.range_of(returned)[1]
            inner = source.text[source.range_of(returned.elts[-1])[1] : end]
            end -= inner.endswith(")") and source.range_of(returned)[0] < source.range_of(returned.elts[0])[0]
            yield Respell((end, end), nones[1:] if "," in inner else nones)
        elif len(self.methods["forward"].args.args) > 2:  # several gradients in one variable
            start, end = source.range_of(returned)
            yield from (Respell((start, start), "(*"), Respell((end, end), f"{nones})"))
        else:
            end = source.range_of(returned)[1]
            yield Respell((end, end), nones)

    def extra_arguments(self, made: ast.Call, inputs: int | None) -> list[ast.expr | str] | None:
        """The constructor's arguments in order, since `apply` takes no keywords. A text is a default."""
        if uses.is_open(made):
            return None
        declared = self.options
        if "__init__" not in self.methods and made.keywords:  # the class has been converted already
            forward = self.methods["forward"]
            names = [given.arg for given in forward.args.args[1 + (inputs or 0) :]]
            declared = {name: defaults_of(forward).get(name) for name in names} if inputs is not None else {}
        given = {word.arg: word.value for word in made.keywords}
        found: list[ast.expr | str] = [*made.args]
        for name, default in list(declared.items())[len(made.args) :]:
            if not given:
                break
            if name not in given and not isinstance(default, ast.Constant):
                return None
            found.append(given.pop(name) if name in given else ast.unparse(default or made))
        return None if given else found


def _is_static(method: ast.FunctionDef) -> bool:
    return any(tree.dotted(decorator) in ("staticmethod", "classmethod") for decorator in method.decorator_list)


def _is_plain_text(statement: ast.stmt) -> bool:
    """Whether its lines can be indented anew."""
    strings = (node for node in ast.walk(statement) if isinstance(node, ast.Constant | ast.JoinedStr))
    return all(node.lineno == node.end_lineno for node in strings)


def _returns(function: Scope) -> list[ast.Return]:
    return [statement for statement in function.statements if isinstance(statement, ast.Return)]


def _is_countable(statement: ast.Return) -> bool:
    return statement.value is not None and not isinstance(statement.value, ast.IfExp | ast.BoolOp)


@dataclass
class Instance:
    """A place where the class is instantiated."""

    at: Resolved
    made: ast.Call
    function: OldFunction

    @cached_property
    def mentions(self) -> list[tuple[ast.AST, ast.AST]] | None:
        """Each read of the instance with its parent. None if it goes where they cannot be seen."""
        outer, scope = uses.parent(self.at), self.at.around
        if not isinstance(outer, ast.Assign) or len(outer.targets) > 1 or not (name := tree.dotted(outer.targets[0])):
            return [(self.made, outer)] if isinstance(outer, ast.Call | ast.Attribute) else None
        holder = uses.class_of_self(self.at, name.partition(".")[0]) if "." in name else scope
        reads = tree.reads([holder.node], [name]) if holder else None
        return None if reads is None else [(read, tree.parent_of(self.at.source, read)) for read in reads]

    @cached_property
    def calls(self) -> list[ast.Call]:
        return [outer for read, outer in self.mentions or () if isinstance(outer, ast.Call) and outer.func is read]

    @cached_property
    def rewrite(self) -> Replace | None:
        if not self.calls or any(isinstance(outer, ast.Attribute) for _, outer in self.mentions or ()):
            return None
        if any(call.keywords for call in self.calls):
            return None
        counts = {None if uses.is_open(call) else len(call.args) for call in self.calls}
        extras = self.function.extra_arguments(self.made, counts.pop() if len(counts) == 1 else None)
        if extras is None:
            return None
        source, parts = self.at.source, [self.made.func, *(extra for extra in extras if not isinstance(extra, str))]
        texts = [extra if isinstance(extra, str) else f"__{parts.index(extra)}" for extra in extras]
        if self.calls[0].func is self.made:
            inputs = [
                getattr(given, "value", given) if isinstance(given, ast.Starred) else given
                for given in self.calls[0].args
            ]
            stars = ["*" * isinstance(given, ast.Starred) for given in self.calls[0].args]
            given = [f"{star}__{len(parts) + number}" for number, star in enumerate(stars)]
            return builders.template(source, self.calls[0], f"__0.apply({', '.join(given + texts)})", *parts, *inputs)
        if not extras:
            return builders.template(source, self.made, "__0.apply", *parts)
        # A default is evaluated once, as the constructor's argument was.
        named = {n: text for n, text in enumerate(texts) if not isinstance(extras[n], str | ast.Constant)}
        names = (
            [*self.function.options]
            if len(self.function.options) >= len(extras)
            else [f"option{n}" for n in range(len(extras))]
        )
        defaults = "".join(f", {names[n]}={text}" for n, text in named.items())
        passed = ", ".join(names[n] if n in named else text for n, text in enumerate(texts))
        return builders.template(source, self.made, f"lambda *inputs{defaults}: __0.apply(*inputs, {passed})", *parts)


def instances(modules: Modules, module: Scope, names: Collection[str]) -> Iterator[Instance]:
    """Of the Functions that have one of these names."""
    for at, call in uses.calls(modules, module, names):
        found = uses.definitions(at, call.func)
        if len(found) == 1 and is_function(modules, found[0]):
            yield Instance(at, call, OldFunction(found[0]))


def called_twice(module: Scope) -> set[str]:
    """Each `f` of `f(a)(x)`. To look up every other call as well would mean reading all that the file imports."""
    scopes = (scope for scope in uses.scopes_with(module, {CALLS_VALUE}) if CALLS_VALUE in scope.own_words.features)
    callees = (node.func for scope in scopes for node in uses.own_nodes(scope) if isinstance(node, ast.Call))
    return {last_name(module.source, callee.func) for callee in callees if isinstance(callee, ast.Call)} - {""}
