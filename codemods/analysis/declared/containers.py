"""Plain lists and dicts that are a module's only hold on some of its layers."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods.analysis.declared import layers
from codemods.analysis.modules import Modules
from codemods.analysis.resolution import Defined, resolve
from codemods.syntax import tree
from codemods.syntax.scopes import Scope

_REGISTERS = {"add_module", "register_module", "register_parameter", "setattr", "__setattr__", "_modules"}
_LISTINGS = {"parameters", "named_parameters"}
_ONLY_READ = {"len", "enumerate", "zip", "reversed", "range"}
_BUILT = {"list": "List", "tuple": "List", "dict": "Dict", "OrderedDict": "Dict"}


def plain_containers(modules: Modules, file: Scope) -> Iterator[tuple[ast.Attribute, str]]:
    """Each attribute, with the class of torch.nn that could hold the same, if one could."""
    for cls in file.descendants():
        for method in _building(cls) if isinstance(cls.node, ast.ClassDef) else ():
            yield from _set_in(modules, cls, method)


def _building(cls: Scope) -> list[Scope]:
    """The constructor, and the methods that it calls."""
    methods = [method for method in cls.children if method.parameters]
    calls = {call for method in methods if method.name == "__init__" for call in method.own_words.calls}
    return [m for m in methods if m.name == "__init__" or f"{m.parameters[0]}.{m.name}" in calls]


def _set_in(modules: Modules, cls: Scope, method: Scope) -> Iterator[tuple[ast.Attribute, str]]:
    for statement in method.statements:
        match statement:
            case ast.Assign([ast.Attribute() as target], value) | ast.AnnAssign(
                ast.Attribute() as target, _, ast.expr() as value
            ) if [tree.dotted(target.value)] == method.parameters[:1]:
                local = [found for _, found in layers.values_of(method, value)] if isinstance(value, ast.Name) else []
                display = local[0] if len(local) == 1 else value
            case _:
                continue
        if not (form := _form(display)):
            continue
        names = {tree.dotted(target) or "", tree.dotted(value) or ""}
        items = _items(method, display, names)
        new = [item for item in items if _is_new_layer(modules, method, item)]
        if new and layers.is_module_class(modules, cls) and _is_lost(modules, cls, target, names):
            named = [found for _, found in layers.values_of(method, new[0])]
            is_parameter = any(layers.is_parameter(modules, method, item) for item in (new[0], *named))
            is_filled_later = bool(local) and any(tree.start_of(item) > tree.start_of(statement) for item in items)
            fits = not is_filled_later and all(isinstance(item, ast.Call | ast.Name) for item in items)
            fits &= form == "List" or all(_is_text(method, key) for key in _keys(method, display, names))
            yield target, ("Parameter" if is_parameter else "Module") + form if fits else ""


def _form(node: ast.expr) -> str:
    if isinstance(node, ast.Call):
        return _BUILT.get((tree.dotted(node.func) or "").removeprefix("collections."), "")
    if isinstance(node, ast.List | ast.ListComp | ast.Tuple):
        return "List"
    return "Dict" if isinstance(node, ast.Dict | ast.DictComp) else ""


def _items(method: Scope, display: ast.expr, names: set[str]) -> list[ast.expr]:
    """What the constructor puts in. A list of one is the usual way to hide a layer, and counts as empty."""
    found: list[ast.expr] = []
    match display:
        case ast.List(parts) | ast.Tuple(parts) | ast.Dict(values=parts):
            found += parts
        case ast.ListComp(part) | ast.DictComp(value=part) | ast.Call(args=[ast.GeneratorExp(part)]):
            found += [part, part]
        case ast.Call(keywords=keywords):
            found += [word.value for word in keywords]
    written = len(found)
    for statement in method.statements:
        match statement:
            case ast.Expr(ast.Call(ast.Attribute(holder, "append"), [item])) if tree.dotted(holder) in names:
                found.append(item)
            case ast.Assign([ast.Subscript(holder)], item) if tree.dotted(holder) in names:
                found.append(item)
            case ast.AugAssign(holder, ast.Add(), ast.List(parts)) if tree.dotted(holder) in names:
                found += parts
    return [] if len(found) == written == 1 else found


def _is_new_layer(modules: Modules, method: Scope, item: ast.expr) -> bool:
    """One that is also passed elsewhere may be registered there."""
    if isinstance(item, ast.Name):
        others = (read for read in tree.reads([method.node], [item.id]) if read is not item)
        if not all(isinstance(tree.parent_of(method.source, read), ast.Attribute) for read in others):
            return False
    made = [item, *(value for _, value in layers.values_of(method, item) if isinstance(item, ast.Name))]
    parts = (node for value in made for node in ast.walk(value) if isinstance(node, ast.Attribute))
    is_shared = any(layers.has_weights(modules, method, part) for part in parts)
    is_new = not is_shared and layers.has_weights(modules, method, item)
    return is_new and not any(_trains_itself(modules, method, value) for value in made)


def _trains_itself(modules: Modules, method: Scope, call: ast.expr) -> bool:
    """Its class steps an optimizer of its own."""
    chain = tree.dotted(call.func) if isinstance(call, ast.Call) else None
    found = (meaning for meaning in resolve(modules, method, chain or "") if isinstance(meaning, Defined))
    classes = (scope.child(node) for scope, _, node in found if isinstance(node, ast.ClassDef))
    return any({"parameters", "step"} <= cls.words for cls in classes)


def _is_lost(modules: Modules, cls: Scope, target: ast.Attribute, names: set[str]) -> bool:
    """Whether the class uses the layers, and neither it nor its file gives them to anything else."""
    line = [base for base in layers.bases_of(modules, cls) if isinstance(base, Scope)]
    if any(base.words & _REGISTERS or _LISTINGS & base.bindings.keys() for base in line):
        return False
    settings = [s.value for _, s in cls.attribute_bindings.get(target.attr, ()) if isinstance(s, ast.Assign)]
    if any(isinstance(value, ast.Call) and not _form(value) for value in settings):
        return False
    source, is_used = cls.source, False
    constructor = tree.enclosing_scope(source, target)
    building = _building(cls)
    for node in ast.walk(source.tree):
        is_local = isinstance(node, ast.Name) and node.id in names and tree.contains(constructor, node)
        if not (is_local or (isinstance(node, ast.Attribute) and node.attr == target.attr)):
            continue
        is_own = tree.contains(cls.node, node)
        if isinstance(getattr(node, "ctx", None), ast.Store) or (not is_own and _is_of_another_class(cls, node)):
            continue
        is_declaring = any(tree.contains(method.node, node) for method in building)
        if _is_handed_on(cls, node, target, is_declaring=is_declaring):
            return False
        is_used |= is_own and not is_declaring
    return is_used


def _is_of_another_class(cls: Scope, node: ast.AST) -> bool:
    scope = tree.enclosing_scope(cls.source, node)
    receiver = [tree.dotted(getattr(node, "value", None))] == Scope.of(cls.source, scope).parameters[:1]
    owner = tree.parent_of(cls.source, scope) if receiver else None
    return isinstance(owner, ast.ClassDef) and cls.name not in map(tree.dotted, owner.bases)


def _is_handed_on(cls: Scope, read: ast.AST, target: ast.Attribute, *, is_declaring: bool) -> bool:
    parent, statement = tree.parent_of(cls.source, read), tree.statement_of(cls.source, read)
    if isinstance(parent, ast.Call) and read in parent.args and tree.dotted(parent.func) not in _ONLY_READ:
        return True
    if any(getattr(inner, "attr", "") in _LISTINGS for inner in ast.walk(statement)):
        return True
    if tree.contains(statement, target) or (not is_declaring and tree.contains(cls.node, read)):
        return False
    if isinstance(statement, ast.For) and tree.contains(statement.iter, read):  # its elements may be passed on
        elements = tree.reads(statement.body, tree.names_in_target(statement.target))
        return not all(isinstance(tree.parent_of(cls.source, one), ast.Attribute) for one in elements)
    if isinstance(parent, ast.Subscript) and isinstance(parent.ctx, ast.Load):
        return not isinstance(tree.parent_of(cls.source, parent), ast.Attribute)
    is_kept = isinstance(statement, ast.Assign) and (
        parent is statement or isinstance(statement.targets[0], ast.Attribute)
    )
    return is_kept or isinstance(parent, ast.Starred)


def _keys(method: Scope, display: ast.expr, names: set[str]) -> list[ast.expr | None]:
    keys = [*getattr(display, "keys", ()), *([display.key] if isinstance(display, ast.DictComp) else ())]
    targets = (statement.targets[0] for statement in method.statements if isinstance(statement, ast.Assign))
    return keys + [t.slice for t in targets if isinstance(t, ast.Subscript) and tree.dotted(t.value) in names]


def _is_text(method: Scope, key: ast.expr | None) -> bool:
    match key:
        case ast.JoinedStr() | ast.Constant(str()) | ast.Call(ast.Name("str")):
            return True
        case ast.Name(name):
            loops = (node for node in ast.walk(method.node) if isinstance(node, ast.For | ast.comprehension))
            sources = [getattr(loop.iter, "elts", [None]) for loop in loops if tree.dotted(loop.target) == name]
            return bool(sources) and all(isinstance(getattr(e, "value", 0), str) for each in sources for e in each)
    return False
