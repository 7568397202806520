from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods import faults
from codemods.analysis.modules import Modules
from codemods.analysis.resolution import Resolved
from codemods.findings import Effect, Fix, Guess, Severity
from codemods.repairs.migration import guards, uses
from codemods.repairs.plan import fix
from codemods.rewrites import builders
from codemods.rules.base import Claim, Rule
from codemods.syntax import tree
from codemods.syntax.places import NodeAt
from codemods.syntax.scopes import Scope

_ITERATORS = frozenset({".__iter__", *(f"builtins.{name}" for name in ("iter", "enumerate", "zip", "map", "filter"))})


class IteratorNext(Rule):
    """Python 3 has `next(iterator)` in place of `iterator.next()`. A DataLoader's iterator kept the method until torch
    1.13. An object of the project's own that has such a method is left alone.

    Withheld: It is unsafe where nothing shows the object to be an iterator. That is reported only in old code.
    """

    summary = "An iterator has no `.next()`."
    before = """
        batches = iter(loader)
        images, labels = batches.next()
    """
    after = before.replace("batches.next()", "next(batches)")

    def check_file(self, modules: Modules, scope: Scope) -> Iterator[Claim]:
        for at, call in uses.calls(modules, scope, {"next"}):
            if not isinstance(call.func, ast.Attribute) or call.args or call.keywords or uses.names(at) != [".next"]:
                continue
            held = [one for one in uses.values(at, call.func.value) if not one or ast.unparse(one.node) != "None"]
            is_known = any(one and _is_iterator(one) for one in held)
            is_sure = is_known and all(one and _is_iterator(one) for one in held)
            if guards.allows_for_releases(at) or (not is_sure and any(uses.methods_named(at, "next"))):
                continue
            if is_known:
                message = "an iterator has no `.next()`, so this raises"
                yield self.claim(Severity.ERROR, at.span, message, fixes=[_next(at, None)])
            elif None in held:
                message = "`.next()` raises if this is an iterator"
                advice = "Use `next(...)` if it is one. Nothing in view shows what it is."
                fixes = [_next(at, Guess.FACT)]
                yield self.claim(Severity.HINT, at.span, message, fixes=fixes, advice=advice, since="1.13")

    def observed(self, fault: faults.RemovedSpelling) -> Iterator[Claim]:
        use = fault.use
        call = NodeAt(use.source, tree.parent_of(use.source, use.node)) if isinstance(use.node, ast.Attribute) else use
        if fault.spelling == ".next()" and (mend := _next(call, Guess.FACT)):
            yield self.claim(Severity.ERROR, call.span, "an iterator has no `.next()`", fixes=[mend], observed=True)


def _is_iterator(at: Resolved) -> bool:
    """`iter` of the project's own object may give that object, with whatever methods it has."""
    if not isinstance(call := at.node, ast.Call):
        return isinstance(call, ast.GeneratorExp)
    if any(function.generator for function in uses.definitions(at, call.func)):
        return True
    if not any(name in _ITERATORS or name.startswith("itertools.") for name in uses.names(at)):
        return False
    made = (one for given in call.args[:1] for one in uses.values(at, given) if one and isinstance(one.node, ast.Call))
    return not any(cls.binds("next") for one in made for cls in uses.definitions(one, getattr(one.node, "func", call)))


def _next(at: NodeAt, guess: Guess | None) -> Fix | None:
    """A variable called `next` would hide the built-in function."""
    match at.node:
        case ast.Call(ast.Attribute(iterator, "next"), []):
            is_hidden = any(Scope.of(at.source, node).binds("next") for node in (at.source.tree, at.scope))  # type: ignore[arg-type]
            rewrite = builders.template(at.source, at.node, "__0.__next__()" if is_hidden else "next(__0)", iterator)
            return fix("use `next()`", Effect.REPAIRS, at.source, rewrite, guess=guess)
    return None
