"""Where a file uses a word, and what a variable there may hold. Only the scopes that have the word are walked."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator
from dataclasses import replace

from codemods.analysis.facts.program import Module
from codemods.analysis.modules import Modules
from codemods.analysis.resolution import Defined, Resolved, resolve
from codemods.syntax import tree
from codemods.syntax.scopes import DEFINITIONS, IMPORTS, Scope, defaults_of, last_name

_NAMED = (ast.Name, ast.Attribute)


def scopes_with(scope: Scope, words: Collection[str]) -> Iterator[Scope]:
    if not scope.words.isdisjoint(words):
        yield scope
        for child in scope.children:
            yield from scopes_with(child, words)


def own_nodes(scope: Scope) -> Iterator[ast.AST]:
    """Of a function or class that it defines, only the parts that run here, such as the bases."""
    node = scope.node
    pending: list[ast.AST] = [node.body] if isinstance(node, ast.Lambda) else [*node.body]
    while pending:
        found = pending.pop()
        yield found
        if type(found) is ast.Attribute:  # most nodes are these three, which need no search for their children
            pending.append(found.value)
        elif isinstance(found, DEFINITIONS):
            pending += [child for child in ast.iter_child_nodes(found) if not isinstance(child, ast.stmt)]
        elif type(found) is not ast.Name and type(found) is not ast.Constant:
            pending += ast.iter_child_nodes(found)


def nodes(modules: Modules, module: Scope, words: Collection[str]) -> Iterator[Resolved]:
    """The names and attributes that end in one of the words."""
    for scope in scopes_with(module, words):
        own = scope.own_words
        names = (module.renamed_imports.get(name, name) for name in own.reads)
        if own.features.isdisjoint(words) and not any(name in words for name in names):
            continue
        for name, node in scope.asked(_named_nodes, scope.node):
            if name in words:
                yield Resolved(module.source, node, modules=modules, around=scope)


def _named_nodes(scope: Scope, _: ast.AST) -> list[tuple[str, ast.AST]]:
    return [(last_name(scope.source, node), node) for node in own_nodes(scope) if type(node) in _NAMED]


def calls(modules: Modules, module: Scope, words: Collection[str]) -> Iterator[tuple[Resolved, ast.Call]]:
    """The calls of functions and methods whose names end in one of the words."""
    for at in nodes(modules, module, words):
        if isinstance(call := parent(at), ast.Call) and call.func is at.node:
            yield moved(at, call), call


def parent(at: Resolved) -> ast.AST:
    """Unlike `tree.parent_of`, it also finds a node in a decorator, which lies outside its statement's range."""
    found = tree.parent_of(at.source, at.node)
    if at.node in ast.iter_child_nodes(found):
        return found
    return next((node for node in ast.walk(found) if at.node in ast.iter_child_nodes(node)), found)


def moved(at: Resolved, node: ast.AST, around: Scope | None = None) -> Resolved:
    around = around or at.around
    return replace(at, source=around.source, node=node, around=around)


def names(at: Resolved, node: ast.AST | None = None) -> list[str]:
    """The libraries' names for the node, or for the function that it calls."""
    node = node or at.node
    node = node.func if isinstance(node, ast.Call) else node
    return at.names_of(node) if isinstance(node, ast.expr) else []


def definitions(at: Resolved, node: ast.AST) -> list[Scope]:
    """The project's functions and classes that an expression may stand for."""
    chain = tree.dotted(node) or ""
    if (owner := class_of_self(at, chain.partition(".")[0])) and chain.count(".") == 1:
        return [child for child in owner.children if child.name == chain.partition(".")[2]]
    meanings = (found for found in resolve(at.modules, at.around, chain) if isinstance(found, Defined))
    scopes = [found.scope.child(found.statement) for found in meanings if isinstance(found.statement, DEFINITIONS)]
    return [scope for scope in scopes if "." not in chain or scope.name == chain.rpartition(".")[2]]


def class_of_self(at: Resolved, name: str) -> Scope | None:
    method = at.around.binder_of(name)
    is_receiver = method.parameters[:1] == [name] and name not in method.untyped_parameters
    return method.parent if is_receiver and method.parent and isinstance(method.parent.node, ast.ClassDef) else None


def values(at: Resolved, node: ast.AST, depth: int = 4) -> list[Resolved | None]:
    """The expressions that a variable, a parameter or an attribute of `self` may have been given.

    None stands for any that cannot be seen. An expression of another kind is its own value.
    """
    if isinstance(node, ast.IfExp):
        return values(at, node.body, depth) + values(at, node.orelse, depth)
    if not isinstance(node, ast.Name | ast.Attribute):
        return [moved(at, node)]
    given = _given(at, node) if depth else []
    return [one for found in given for one in (values(found, found.node, depth - 1) if found else [None])] or [None]


def _given(at: Resolved, node: ast.Name | ast.Attribute) -> list[Resolved | None]:
    if isinstance(node, ast.Attribute):
        owner = class_of_self(at, node.value.id) if isinstance(node.value, ast.Name) else None
        pairs = owner.attribute_bindings.get(node.attr, []) if owner else []
        return [_assigned(at, owner.child(method), setter, node.attr) for method, setter in pairs if owner]
    if is_rebound_within(at, node):
        return [None]
    holder = at.around.binder_of(node.id)
    setters, is_all = reaching(holder, node) if holder is at.around else (holder.bindings.get(node.id, []), False)
    found = [_assigned(at, holder, setter, node.id) for setter in setters]
    return found + (_passed(at, holder, node.id) if node.id in holder.parameters and not is_all else [])


def is_rebound_within(at: Resolved, node: ast.Name) -> bool:
    """Whether it is the variable of a comprehension or a lambda."""
    for outer in tree.ancestors(at.source, node):
        loops = getattr(outer, "generators", ())
        if any(node.id in tree.names_in_target(loop.target) for loop in loops):
            return True
        if isinstance(outer, ast.Lambda) and node.id in Scope.of(at.source, outer).parameters:
            return True
    return False


def reaching(scope: Scope, use: ast.Name) -> tuple[list[ast.stmt], bool]:
    """The statements whose value the name may have here, and whether one of them surely ran."""
    bindings = scope.bindings.get(use.id, [])
    earlier = [s for s in bindings if tree.start_of(s) < tree.start_of(use)]
    earlier = [s for s in earlier if not tree.contains(s, use) or isinstance(s, ast.For | ast.With)]
    sure = [s for s in earlier if tree.in_block(tree.block_of(scope.source, s), use)][-1:]
    loops = [loop for loop in scope.loops if tree.contains(loop, use) and not any(tree.contains(loop, s) for s in sure)]
    again = [s for s in bindings if s not in earlier and any(tree.contains(loop, s) for loop in loops)]
    return earlier[earlier.index(sure[0]) if sure else 0 :] + again, bool(sure)


def _assigned(at: Resolved, scope: Scope, statement: ast.stmt, name: str) -> Resolved | None:
    if not isinstance(statement, ast.Assign | ast.AnnAssign) or statement.value is None:
        return None
    pairs = [(target, statement.value) for target in getattr(statement, "targets", None) or [statement.target]]  # type: ignore[union-attr]
    for target, value in pairs:
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple) and len(target.elts) == len(value.elts):
            pairs += zip(target.elts, value.elts, strict=True)
        elif name in (getattr(target, "id", None), getattr(target, "attr", None)):
            return moved(at, value, scope)
    return None


def _passed(at: Resolved, function: Scope, name: str) -> list[Resolved | None]:
    """By the calls in the function's own file."""
    found: list[Resolved | None] = []
    for call, node in calls(at.modules, file_of(function), {function.name}):
        if function in definitions(call, node.func) and isinstance(function.node, tree.FUNCTIONS):
            position = function.parameters.index(name) - bool(function.parent and function.parent.name)
            given = argument(node, position, name)
            default = defaults_of(function.node).get(name)
            found.append(moved(call, given) if given else moved(at, default, function.parent) if default else None)
    return found or [None]


def argument(call: ast.Call, position: int, keyword: str = "") -> ast.expr | None:
    if 0 <= position < len(call.args) and not any(isinstance(a, ast.Starred) for a in call.args[: position + 1]):
        return call.args[position]
    return next((word.value for word in call.keywords if word.arg == keyword), None)


def is_open(call: ast.Call) -> bool:
    return any(isinstance(given, ast.Starred) for given in call.args) or any(not word.arg for word in call.keywords)


def file_of(scope: Scope) -> Scope:
    return Scope.of(scope.source, scope.source.tree)


def methods_named(at: Resolved, name: str) -> Iterator[Scope]:
    """In this file and all that it imports, directly or not. An unknown object may be of any such class."""
    files = [file_of(at.around)]
    for file in files:
        for scope in file.descendants():
            if scope.name == name and scope.parent and isinstance(scope.parent.node, ast.ClassDef):
                yield scope
            for statement in (s for s in scope.statements if isinstance(s, IMPORTS)):
                module, level = getattr(statement, "module", None) or "", getattr(statement, "level", 0)
                for dotted in (module, *(f"{module}.{alias.name}".lstrip(".") for alias in statement.names)):
                    found = at.modules.find(file.source, dotted or None, level)
                    other = at.modules.scope(found.path) if isinstance(found, Module) else None
                    files += [other] if other and other not in files else []
