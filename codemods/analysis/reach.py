"""The trigger words of all the code that interpreting a function could run: its helpers, bases and submodules.

It follows names, and not values, so it errs towards too many words.
"""

from __future__ import annotations

import ast
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from functools import cache, lru_cache, partial
from itertools import islice
from typing import NamedTuple

from codemods.analysis.libraries import registry
from codemods.analysis.modules import Modules
from codemods.analysis.resolution import Defined, Meaning, resolve
from codemods.analysis.table.operations import OPERATIONS
from codemods.analysis.table.schema import Memory
from codemods.analysis.triggers import ARGUMENT, DERIVED, SWITCHES, TENSORS, Flow, Triggers, fire
from codemods.source.text import Source
from codemods.syntax import tree
from codemods.syntax.scopes import Scope
from codemods.syntax.words import (
    CALLS_VALUE,
    INDEXES,
    RETURNS,
    SETS_ATTRIBUTE,
    SLICES,
    STORES_ITEM,
    SUBSCRIPTS,
    UPDATES,
    Words,
)

# How far calls are followed: not at all, one call, throughout the entry's file and one call out of it, or everywhere.
_NO_CALL, _ONE_CALL, _OWN_FILE, _EVERYWHERE = range(4)
_NO_BACKWARD = ("torch.autograd.graph.", "torch.autograd.profiler.")  # "autograd" is the word for a backward pass
_COMPUTES = TENSORS | {CALLS_VALUE, STORES_ITEM, UPDATES}
_LOCAL = {ARGUMENT, RETURNS, INDEXES, SLICES, SUBSCRIPTS, "Compare", "Div"}  # too common to say anything of a caller

Found = frozenset[Hashable]
_NOTHING: Found = frozenset()
# In a statement that sets a member, these say nothing of that member.
_OF_SETTERS: Found = frozenset({SETS_ATTRIBUTE, "register_buffer", "requires_grad"})
_AN_ARGUMENT: Found = frozenset({ARGUMENT})


class Code(NamedTuple):
    scope: Scope
    owner: Scope | None  # the class of `self`
    depth: int
    runs_objects: bool = True  # or else it only makes or stores them


class _Vocabulary(NamedTuple):
    wanted: Found  # the words that matter
    flows: frozenset[Flow]
    sinks: dict[str, list[Flow]]
    fire: Callable[[Found], bool]


class _FiredError(Exception):
    """One is enough for a program, and to find all would mean to read the whole project."""


class Reach:
    """For the entry points of one file."""

    def __init__(self, modules: Modules, source: Source, triggers: Triggers) -> None:
        self._source = source
        self._wanted, self._flows, self._sinks, self._fire = _vocabulary(triggers)
        self._known: dict[Hashable, Found] = {}
        self._resolve = cache(partial(resolve, modules))
        self._lines: dict[Scope, list[Scope]] = {}

    def fires(self, entry: Scope) -> bool:
        if entry.parent is None:  # a program knows more of its parts than they do alone
            return self.fires_in(entry, entry.node)
        return entry in self.words(entry)

    def fires_in(self, module: Scope, node: ast.AST) -> bool:
        """Whether a trigger fires on any code that a program, or one of its statements, reaches."""
        known = len(self._known)
        try:
            self._words(Code(module, None, _EVERYWHERE), node)
        except _FiredError:
            self._known = dict(islice(self._known.items(), known))  # the later answers may be half made
            return True
        return False

    def words(self, entry: Scope) -> Found:
        """Of a function, and of the code that it reaches."""
        owner = entry.parent if entry.parent and isinstance(entry.parent.node, ast.ClassDef) else None
        only_passes_on = not owner and entry.own_words.features.isdisjoint(_COMPUTES)  # to other entry points
        code = Code(entry, owner, _ONE_CALL if only_passes_on else _OWN_FILE, entry.name != "__init__")
        return self._words(code, entry.node)

    def _words(self, code: Code, node: ast.AST) -> Found:
        """Of a scope's body, or of the statement that sets an attribute, with each scope that a trigger fires on.

        A flow is among a body's words if it may end in an argument, so that a call of it is one of the flow's sinks.
        """
        if (known := self._known.get((code, node))) is not None:
            return known
        self._known[code, node] = _NOTHING  # also ends a cycle
        scope, is_body = code.scope, node is code.scope.node
        words = scope.own_words if is_body else scope.asked(_words_of, node)
        reached = self._reached(code, words, is_body)
        found = (self._wanted & words.features).union(*reached.values())
        passed = self._flows & found
        may_fire = code.depth == _EVERYWHERE or (scope.source is self._source and code.owner in (None, scope.parent))
        plain, held, opened = found - passed, set[Flow](), set[Flow]()
        supplied = (
            {flow for flow in self._flows if not flow.sources.isdisjoint(plain)} if may_fire or not is_body else ()
        )
        has_arguments = is_body and bool(scope.untyped_parameters)
        tried: dict[Flow, set[ast.expr]] = defaultdict(set)
        for sink, operand in words.operands:
            for flow in passed & reached[sink] if sink in reached else self._sinks.get(sink, ()):
                if flow in supplied and flow not in held and self._supplies(code, operand, flow, tried[flow]):
                    held.add(flow)
                if has_arguments and flow not in opened and scope.asked(_is_argument, operand):
                    opened.add(flow)
        plain |= self._wanted & {f"def {scope.name}", scope.key, DERIVED if held and not is_body else ""}
        plain -= _NOTHING if is_body else _OF_SETTERS
        own = self._wanted & {f"is {scope.name}"}  # unlike "def forward", it does not hold for the callers
        # The answers outlive the file, so they must hold none of the scopes among its words.
        fired = [scope] if is_body and may_fire and self._fire(self._wanted & plain | held | own) else []
        if fired and code.depth == _EVERYWHERE:
            raise _FiredError(scope)
        if is_body and plain & SWITCHES:  # an option concerns a caller only if it may apply to an argument
            given = (arg for call, arg in words.operands if SWITCHES & words.features.union(reached.get(call, ())))
            plain -= set() if any(_is_argument(scope, argument) for argument in given) else SWITCHES
        self._known[code, node] = (plain - _LOCAL).union(opened if is_body else passed, fired)
        return self._known[code, node]

    def _supplies(self, code: Code, operand: ast.expr, flow: Flow, tried: set[ast.expr]) -> bool:
        """Whether the operand, or anything that the variables in it are computed from, has one of the sources.

        It passes over the values in `tried`, and adds to them, so that a long chain is followed once.
        """
        scope, values = code.scope, [] if type(operand) is ast.Constant else [operand]
        for value in values:
            words = scope.asked(_words_within, (value, flow.barriers))
            parts = (words.features, *self._reached(code, words, False).values())
            if not all(map(flow.sources.isdisjoint, parts)):
                return True
            names = {chain.partition(".")[0] for chain in words.reads} & scope.bindings.keys()
            more = {one for name in names for one in scope.asked(_values, (name, value)) if one and one not in tried}
            tried |= more
            values += more
        return False

    def _reached(self, code: Code, words: Words, runs_members: bool) -> dict[str, Found]:
        """A body may run a member of `self` that it only reads, as in `for block in self.blocks`."""
        scope, owner, depth, runs_objects = code
        idle = Code(scope, owner, depth, False) if runs_objects else code
        own = f"{scope.parameters[0]}." if runs_members and owner and scope.parameters else "."
        variables = scope.asked(_variables, owner is not None)
        return {
            c: variables[c]
            if c in variables
            else self._chain(code if c in words.calls or c.startswith(own) else idle, c)
            for c in words.reads
        }

    def _chain(self, code: Code, chain: str) -> Found:
        """Of what a name, with its attributes, stands for."""
        scope, (name, _, rest) = code.scope, chain.partition(".")
        if code.owner and name not in scope.untyped_parameters and (name == "super" or name in scope.parameters[:1]):
            return self._member(code, code.owner, scope.name if name == "super" else rest.partition(".")[0])
        if name in scope.variables and scope.parent:
            return _AN_ARGUMENT if name in scope.untyped_parameters else _NOTHING
        holder = scope.binder_of(name)
        if (found := self._known.get(key := (holder, chain, code.depth, code.runs_objects))) is None:
            found = _NOTHING.union(*[self._meaning(code, one) for one in self._resolve(holder, chain)])
            self._known[key] = found
        return found

    def _meaning(self, code: Code, meaning: Meaning) -> Found:
        if isinstance(meaning, str):
            names = [*meaning.split("."), *registry.OPERATIONS_RUN.get(meaning, ())]
            names = names[2:] if meaning.startswith(_NO_BACKWARD) else names
            flows = () if "init" in names else self._sinks.get(names[-1], ())  # as in `torch.relu_(x)`
            return _NOTHING if names[0] == "builtins" else self._wanted.intersection(names).union(flows)
        scope, _, node = meaning
        code = code._replace(depth=_ONE_CALL) if code.depth == _OWN_FILE and scope.source is not self._source else code
        if isinstance(node, tree.FUNCTIONS):
            return self._function(scope.child(node), None, code.depth)
        if isinstance(node, ast.ClassDef) and code.runs_objects:
            cls = scope.child(node)
            every = [name for holder in self._line(cls) for name in holder.bindings if code.depth == _EVERYWHERE]
            members = (self._member(code, cls, name) for name in ("__call__", *registry.CALLED_METHODS, *every))
            return self._wanted.intersection(Words(node.bases).features).union(*members)
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Call | ast.Lambda):
            return self._words(code._replace(scope=scope, owner=None), node)
        return _NOTHING

    def _function(self, scope: Scope, owner: Scope | None, depth: int) -> Found:
        return (
            self._words(Code(scope, owner, _NO_CALL if depth == _ONE_CALL else depth), scope.node)
            if depth
            else _NOTHING
        )

    def _member(self, code: Code, cls: Scope, name: str) -> Found:
        if (key := (cls, name, code.depth, code.runs_objects, "member")) not in self._known:
            self._known[key], parts = _NOTHING, []
            for holder in self._line(cls):
                methods = (s for s in holder.bindings.get(name, ()) if isinstance(s, tree.FUNCTIONS))
                parts += [self._function(holder.child(method), cls, code.depth) for method in methods]
                for method, setter in holder.attribute_bindings.get(name, ()):
                    inside = Code(holder.child(method), cls, code.depth, code.runs_objects)
                    is_built = method.name == "__init__" or isinstance(getattr(setter, "value", None), ast.Call)
                    parts += [self._words(inside, one) for one in inside.scope.asked(_building, setter) if is_built]
            self._known[key] = _NOTHING.union(*parts)
        return self._known[key]

    def _line(self, cls: Scope) -> list[Scope]:
        """The class, and those of the project that it derives from."""
        if cls not in self._lines:
            self._lines[cls] = [cls]
            for chain in filter(None, map(tree.dotted, getattr(cls.node, "bases", ()))):
                for base in self._resolve(cls.parent or cls, chain):
                    if isinstance(base, Defined) and isinstance(base.statement, ast.ClassDef):
                        self._lines[cls] += self._line(base.scope.child(base.statement))[:]
        return self._lines[cls]


@lru_cache(maxsize=8)
def _vocabulary(triggers: Triggers) -> _Vocabulary:
    wanted = _NOTHING.union(*(need for needs in triggers for need in needs))
    flows = [word for word in wanted if isinstance(word, Flow)]
    sinks = {sink: [flow for flow in flows if sink in flow.sinks] for flow in flows for sink in flow.sinks}
    fires = lru_cache(maxsize=4096)(partial(fire, triggers))
    return _Vocabulary(wanted.union(*(flow.sources for flow in flows)), frozenset(flows), sinks, fires)


def _variables(scope: Scope, has_owner: bool) -> dict[str, Found]:
    """Most of what a function reads is one of its own variables, which stands for nothing but itself."""
    names = scope.variables - {"super", *scope.parameters[:has_owner]} if scope.parent else ()
    return {name: _AN_ARGUMENT if name in scope.untyped_parameters else _NOTHING for name in names}


def _words_of(_: Scope, node: ast.AST) -> Words:
    return Words([node])


def _words_within(_: Scope, part: tuple[ast.expr, frozenset[str]]) -> Words:
    return Words(part[:1], part[1])


def _building(method: Scope, setter: ast.stmt) -> list[ast.stmt]:
    """The statement that sets an attribute, with those that make or fill the method's variables that it is given."""
    value = getattr(setter, "value", None)
    arguments = value.args if isinstance(value, ast.Call) else []
    given = (one.value if isinstance(one, ast.Starred) else one for one in arguments)
    names = {one.id for one in (value, *given) if type(one) is ast.Name and one.id in method.bindings}
    found = [setter]
    for statement in method.statements if names else ():
        match statement:
            case (
                ast.Assign([ast.Name(name) | ast.Subscript(ast.Name(name))])
                | ast.AugAssign(ast.Name(name))
                | ast.Expr(ast.Call(ast.Attribute(ast.Name(name))))
            ) if name in names:
                found.append(statement)
    return found


def _top_statement(scope: Scope, node: ast.AST) -> ast.stmt:
    body: list[ast.stmt] = getattr(scope.node, "body", [])
    return body[max(bisect_right(body, tree.start_of(node), key=tree.start_of) - 1, 0)]


def _outermost_loop(scope: Scope, node: ast.AST) -> ast.stmt | None:
    if not (loops := scope.loops):
        return None
    first = bisect_left(loops, tree.start_of(_top_statement(scope, node)), key=tree.start_of)
    last = bisect_right(loops, tree.start_of(node), key=tree.start_of)
    return next((loop for loop in loops[first:last] if tree.contains(loop, node)), None)


def _assigned(scope: Scope, name: str, use: ast.AST) -> Iterator[ast.expr | None]:
    """The values that a variable may have been given when `use` reads it, and None if it may have been given none."""
    bindings, loop = scope.bindings.get(name, []), _outermost_loop(scope, use)
    for at in reversed(range(bisect_right(bindings, tree.end_of(loop or use), key=tree.start_of))):
        statement = bindings[at]
        value = getattr(statement, "value", None) or getattr(statement, "iter", None)
        if value and (tree.end_of(value) <= tree.start_of(use) or (loop and tree.contains(loop, value))):
            yield value
            if isinstance(statement, ast.Assign) and statement is _top_statement(scope, statement):
                return
    yield None


def _values(scope: Scope, use: tuple[str, ast.AST]) -> list[ast.expr | None]:
    return list(_assigned(scope, *use))


def _is_argument(scope: Scope, node: ast.expr, depth: int = 3) -> bool:
    """Whether it may be an argument, or share memory with one."""
    match node:
        case ast.Call(ast.Attribute(inner, name)) if name in OPERATIONS:
            return OPERATIONS[name].memory is not Memory.FRESH and _is_argument(scope, inner, depth)
        case ast.Subscript(inner) | ast.Attribute(inner, "data" | "T" | "mT" | "weight" | "bias"):
            return _is_argument(scope, inner, depth)
        case ast.Name(name) if depth:
            values = _assigned(scope, name, node)
            return any(_is_argument(scope, v, depth - 1) if v else name in scope.untyped_parameters for v in values)
    return False
