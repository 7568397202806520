from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods import faults
from codemods.analysis.modules import Modules
from codemods.findings import Severity
from codemods.repairs.training import declared, parameters
from codemods.rules.base import Claim, Rule
from codemods.syntax import tree
from codemods.syntax.places import NodeAt
from codemods.syntax.scopes import Scope

_LISTS, _DICTS = (ast.List, ast.ListComp, ast.Tuple), (ast.Dict, ast.DictComp)
_REGISTERS = {"add_module", "register_module", "register_parameter", "setattr", "__setattr__", "_modules"}
_ONLY_READ = {"len", "enumerate", "zip", "reversed", "range"}


class UnregisteredLayers(Rule):
    """A module finds its layers among its attributes, and does not look into a Python list or dict. Layers that are
    kept in one are missing from `parameters()`, so no optimizer trains them. `state_dict()` does not save them, and
    `.to(device)` and `.eval()` pass them by. A list of layers that are also registered in another way, and a list of
    one, which is the usual way to hide a layer on purpose, are left alone.

    Withheld: It is always unsafe: it adds keys to `state_dict()`, so older checkpoints no longer load strictly. There
    is none for a nested list, or a dict whose keys may not be strings.
    """

    summary = "Layers are kept in a plain list or dict, where `parameters()` does not find them."
    before = """
        from torch import nn

        class Stack(nn.Module):
            def __init__(self):
                super().__init__()
                self.layers = [nn.Linear(4, 4) for _ in range(3)]

            def forward(self, x):
                return sum(layer(x) for layer in self.layers)
    """
    after = before.replace("= [nn", "= nn.ModuleList([nn").replace("(3)]", "(3)])")

    def check_file(self, modules: Modules, scope: Scope) -> Iterator[Claim]:
        for cls in scope.descendants():
            for constructor in cls.bindings.get("__init__", ()) if isinstance(cls.node, ast.ClassDef) else ():
                if isinstance(constructor, ast.FunctionDef):
                    yield from self._check_constructor(modules, cls, cls.child(constructor))

    def _check_constructor(self, modules: Modules, cls: Scope, method: Scope) -> Iterator[Claim]:
        for statement in method.statements:
            match statement:
                case ast.Assign([ast.Attribute(ast.Name(owner)) as target], value) if [owner] == method.parameters[:1]:
                    local = [found for _, found in declared.values_of(method, value) if isinstance(value, ast.Name)]
                    display = local[0] if len(local) == 1 else value
                    if not isinstance(display, _LISTS + _DICTS):
                        continue
                    names = {f"{owner}.{target.attr}", tree.dotted(value) or ""}
                    items = _items(method, display, names)
                    layers = [item for item in items if _is_new_layer(modules, method, item)]
                    if layers and declared.is_module_class(modules, cls) and _is_lost(modules, cls, target, names):
                        kind = "Parameter" if declared.is_parameter(modules, method, layers[0]) else "Module"
                        is_filled_later = isinstance(value, ast.Name) and any(
                            tree.start_of(item) > tree.start_of(statement) for item in items
                        )
                        fits = _fits(method, display, names, items) and not is_filled_later
                        container = kind + ("Dict" if isinstance(display, _DICTS) else "List") if fits else ""
                        yield self._claim(NodeAt(cls.source, target), container, observed=False)

    def observed(self, fault: faults.UnregisteredLayers) -> Iterator[Claim]:
        yield self._claim(fault.assignment, fault.container, observed=True)

    def _claim(self, target: NodeAt, container: str, *, observed: bool) -> Claim:
        return self.claim(
            Severity.WARNING,
            target.span,
            "the layers in this are not among the module's parameters, so they are neither trained nor saved",
            fixes=[parameters.register(target, container)] if container else [],
            advice="Keep them in an `nn.ModuleList` or `nn.ModuleDict`, or parameters in an `nn.ParameterList`.",
            observed=observed,
        )


def _items(method: Scope, display: ast.expr, names: set[str]) -> list[ast.expr]:
    """What the constructor puts in."""
    found: list[ast.expr] = []
    match display:
        case ast.List(parts) | ast.Tuple(parts) | ast.Dict(values=parts):
            found += parts
        case ast.ListComp(part) | ast.DictComp(value=part):
            found += [part, part]
    written = len(found)
    for statement in method.statements:
        match statement:
            case ast.Expr(ast.Call(ast.Attribute(holder, "append"), [item])) | ast.Assign(
                [ast.Subscript(holder)], item
            ):
                found += [item] * (tree.dotted(holder) in names)
            case ast.AugAssign(holder, ast.Add(), ast.List(parts)):
                found += parts * (tree.dotted(holder) in names)
    return [] if len(found) == written == 1 else found


def _is_new_layer(modules: Modules, method: Scope, item: ast.expr) -> bool:
    """One that has a name may be registered under it."""
    if isinstance(item, ast.Name) and len(tree.reads([method.node], [item.id])) > 1:
        return False
    parts = [node for node in ast.walk(item) if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)]
    is_shared = any(declared.has_weights(modules, method, part) for part in parts)
    return not is_shared and declared.has_weights(modules, method, item)


def _is_lost(modules: Modules, cls: Scope, target: ast.Attribute, names: set[str]) -> bool:
    """Whether the class uses the layers, and neither it nor its file gives them to anything else."""
    line = [base for base in declared.bases_of(modules, cls) if isinstance(base, Scope)]
    if any(base.words & _REGISTERS or {"parameters", "named_parameters"} & base.bindings.keys() for base in line):
        return False
    settings = [statement for _, statement in cls.attribute_bindings.get(target.attr, ())]
    if any(isinstance(s, ast.Assign) and isinstance(s.value, ast.Call) for s in settings):
        return False
    source, is_used = cls.source, False
    for node in ast.walk(source.tree):
        is_own = isinstance(node, ast.Name) and node.id in names and tree.contains(cls.node, node)
        if not (is_own or getattr(node, "attr", None) == target.attr) or isinstance(getattr(node, "ctx", 0), ast.Store):
            continue
        scope, parent = tree.enclosing_scope(source, node), tree.parent_of(source, node)
        statement = tree.statement_of(source, node)
        if isinstance(scope, ast.FunctionDef) and scope.name != "__init__" and tree.contains(cls.node, node):
            is_used = True
        elif (
            isinstance(parent, ast.Starred)
            or (isinstance(parent, ast.Assign) and parent.targets != [target])
            or (
                isinstance(statement, ast.Assign)
                and isinstance(statement.targets[0], ast.Attribute)
                and parent is not statement
            )
        ):
            return False
        if isinstance(parent, ast.Call) and node in parent.args and tree.dotted(parent.func) not in _ONLY_READ:
            return False
        if any(getattr(inner, "attr", "") in ("parameters", "named_parameters") for inner in ast.walk(statement)):
            return False
    return is_used


def _fits(method: Scope, display: ast.expr, names: set[str], items: list[ast.expr]) -> bool:
    keys = [*getattr(display, "keys", ()), *([display.key] if isinstance(display, ast.DictComp) else ())]
    targets = (s.targets[0] for s in method.statements if isinstance(s, ast.Assign) and isinstance(display, _DICTS))
    keys += [
        target.slice for target in targets if isinstance(target, ast.Subscript) and tree.dotted(target.value) in names
    ]
    are_text = all(isinstance(key, ast.JoinedStr) or isinstance(getattr(key, "value", None), str) for key in keys)
    return are_text and all(isinstance(item, ast.Call | ast.Name) for item in items)
