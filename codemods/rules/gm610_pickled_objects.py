from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods.analysis.modules import Modules
from codemods.analysis.resolution import Resolved
from codemods.findings import Effect, Guess, Severity
from codemods.repairs.migration import guards, uses
from codemods.repairs.plan import fix
from codemods.rewrites.kinds import SetArgument
from codemods.rules.base import Claim, Rule
from codemods.syntax import tree
from codemods.syntax.scopes import Scope

_OF_MODULES = frozenset("eval train parameters named_parameters state_dict load_state_dict modules children".split())
_TESTS = frozenset({"isinstance", "hasattr", "type"})
_OPTIONS = (".parse_args", "argparse.Namespace")
_WHY = (
    "`weights_only=False` lets the file run any code when it is loaded, so pass it only for a file that you trust. "
    "Otherwise allow its classes with `torch.serialization.safe_globals`, or save only tensors."
)


class PickledObjects(Rule):
    """Since torch 2.6 `torch.load` reads only tensors and plain containers. A whole module, or a checkpoint with the
    options that argparse gave, now raises. It is reported where the result is used as a module, or where the same file
    saves such an object under a key that is read from the result.

    Withheld: It is always unsafe. `weights_only=False` executes whatever the file holds, and only you know whether it
    can be trusted.
    """

    summary = "`torch.load` refuses a file that holds Python objects."
    before = """
        model = torch.load("model.pt")
        model.eval()
    """
    after = before.replace('"model.pt"', '"model.pt", weights_only=False')

    def check_file(self, modules: Modules, scope: Scope) -> Iterator[Claim]:
        for at, call in uses.calls(modules, scope, {"load"}):
            if "torch.load" not in uses.names(at) or uses.is_open(call) or uses.argument(call, -1, "weights_only"):
                continue
            if not scope.words.isdisjoint({"safe_globals", "add_safe_globals"}) or guards.allows_for_releases(at):
                continue
            if what := _objects_in(at, _reads_of(at)):
                rewrite = SetArgument(at.source.range_of(call), "weights_only", "False")
                title = "pass `weights_only=False`, which executes the file"
                fixes = [fix(title, Effect.REPAIRS, at.source, rewrite, guess=Guess.INTENT, reading="trusted")]
                message = f"this file holds {what}, which `torch.load` refuses since torch 2.6"
                yield self.claim(Severity.ERROR, at.span, message, fixes=fixes, advice=_WHY)


def _reads_of(at: Resolved) -> list[ast.AST]:
    """The expressions that stand for the result, unless the code asks what it is."""
    node, outer = at.node, uses.parent(at)
    if isinstance(outer, ast.Attribute) and outer.attr in ("cuda", "cpu", "to"):
        return _reads_of(uses.moved(at, tree.parent_of(at.source, outer)))
    if not isinstance(outer, ast.Assign) or not isinstance(target := outer.targets[0], ast.Name):
        return [node]
    reads = [one for one in uses.own_nodes(at.around) if isinstance(one, ast.Name) and one.id == target.id]
    if any(tree.dotted(getattr(tree.parent_of(at.source, read), "func", None)) in _TESTS for read in reads):
        return []
    return [read for read in reads if isinstance(read.ctx, ast.Load) and outer in uses.reaching(at.around, read)[0]]


def _objects_in(at: Resolved, reads: list[ast.AST]) -> str | None:
    keys = set()
    for read in reads:
        match outer := tree.parent_of(at.source, read):
            case ast.Attribute(attr=name) if name in _OF_MODULES:
                is_called = getattr(tree.parent_of(at.source, outer), "func", None) is outer
                return "a whole module" if is_called else "an object of a class"
            case ast.Call(callee) if callee is read:
                return "a whole module"
            case ast.Subscript(value, ast.Constant(str(key))) if value is read:
                keys.add(key)
                if getattr(tree.parent_of(at.source, outer), "attr", "") in _OF_MODULES:
                    return "a whole module"
    return "an `argparse.Namespace`" if keys and _is_saved_with_options(at, keys) else None


def _is_saved_with_options(at: Resolved, keys: set[str]) -> bool:
    """One common key, such as "state_dict", does not show that it is the same file."""
    for save, call in uses.calls(at.modules, uses.file_of(at.around), {"save"}):
        for saved in uses.values(save, call.args[0]) if call.args and "torch.save" in uses.names(save) else ():
            if saved is None or not isinstance(saved.node, ast.Dict):
                continue
            entries = {getattr(k, "value", None): v for k, v in zip(saved.node.keys, saved.node.values, strict=True)}
            for key, value in entries.items() if keys <= entries.keys() else ():
                made = [one for one in uses.values(saved, value) if one and isinstance(one.node, ast.Call)]
                is_options = any(name.endswith(_OPTIONS) for one in made for name in uses.names(one))
                if is_options and (key in keys or len(keys) > 1):
                    return True
    return False
