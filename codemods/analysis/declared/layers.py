"""Which expressions are layers with parameters."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods.analysis.modules import Modules
from codemods.analysis.resolution import Defined, resolve
from codemods.analysis.table.layers import CONTAINERS, LAYERS
from codemods.syntax import tree
from codemods.syntax.scopes import Scope

DEEPEST = 6
_RETURN_SELF = ("to", "cuda", "cpu", "float", "double", "half", "eval", "train", "apply")
_WRAPPERS = (*CONTAINERS, "weight_norm", "spectral_norm", "DataParallel", "DistributedDataParallel", "deepcopy")
_OFF = ("requires_grad", "affine", "elementwise_affine")  # set to False, each leaves nothing to train
_PRETRAINED = ("torchvision.models.", "timm.create_model")


def values_of(scope: Scope, node: ast.expr) -> Iterator[tuple[Scope, ast.expr]]:
    """What a variable, or an attribute of a method's own object, is assigned."""
    match node:
        case ast.Name(name):
            holder = scope.binder_of(name)
            found = [(holder, statement) for statement in holder.bindings.get(name, ())]
        case ast.Attribute(ast.Name(receiver), name) if (cls := class_of(scope)) and [receiver] == scope.parameters[:1]:
            found = [(cls.child(method), statement) for method, statement in cls.attribute_bindings.get(name, ())]
        case _:
            return
    for holder, statement in found:
        if isinstance(statement, ast.Assign) and tree.dotted(statement.targets[0]):
            yield holder, statement.value


def class_of(method: Scope) -> Scope | None:
    """Of a method whose first parameter is its object."""
    is_unbound = not {"staticmethod", "classmethod"}.isdisjoint(
        map(tree.dotted, getattr(method.node, "decorator_list", ()))
    )
    return method.parent if method.parent and isinstance(method.parent.node, ast.ClassDef) and not is_unbound else None


def bases_of(modules: Modules, cls: Scope, depth: int = DEEPEST) -> Iterator[Scope | str]:
    """The class, the project's classes that it derives from, and the libraries' by their dotted names."""
    yield cls
    for chain in filter(None, map(tree.dotted, getattr(cls.node, "bases", ()))):
        for base in resolve(modules, cls.parent or cls, chain):
            if isinstance(base, str):
                yield base
            elif depth and isinstance(base.statement, ast.ClassDef) and base.statement is not cls.node:
                yield from bases_of(modules, base.scope.child(base.statement), depth - 1)


def is_module_class(modules: Modules, cls: Scope) -> bool:
    names = (base for base in bases_of(modules, cls) if isinstance(base, str))
    return any(
        name.startswith("torch.nn.") or name.endswith((".LightningModule", ".PreTrainedModel")) for name in names
    )


def class_has_weights(modules: Modules, cls: Scope, depth: int = DEEPEST) -> bool:
    for base in bases_of(modules, cls) if is_module_class(modules, cls) else ():
        if isinstance(base, str):
            if _is_layer(base):
                return True
            continue
        settings = (entry for entries in base.attribute_bindings.values() for entry in entries)
        for method, statement in settings:
            if isinstance(statement, ast.Assign) and has_weights(modules, base.child(method), statement.value, depth):
                return True
    return False


def _is_layer(dotted: str) -> bool:
    name = dotted.rpartition(".")[2]
    return dotted.startswith("torch.nn.") and name in LAYERS and bool(LAYERS[name].weights)


def is_parameter(modules: Modules, scope: Scope, node: ast.expr) -> bool:
    chain = tree.dotted(node.func) if isinstance(node, ast.Call) else None
    names = resolve(modules, scope, chain) if chain else []
    return any(isinstance(name, str) and name.startswith("torch.nn.") and name.endswith(".Parameter") for name in names)


def is_container(modules: Modules, scope: Scope, node: ast.expr) -> bool:
    """Whether it makes one of torch's containers, with whatever in it."""
    chain = tree.dotted(node.func) if isinstance(node, ast.Call) else None
    names = resolve(modules, scope, chain) if chain else []
    return any(isinstance(name, str) and name.removeprefix("torch.nn.") in CONTAINERS for name in names)


def has_weights(modules: Modules, scope: Scope, node: ast.expr, depth: int = DEEPEST) -> bool:
    """Whether it makes, or names, a module with parameters, a parameter, or a collection that holds one."""

    def inner(part: ast.expr, where: Scope = scope) -> bool:
        return depth > 0 and has_weights(modules, where, part, depth - 1)

    match node:
        case ast.Name() | ast.Attribute():
            return any(inner(value, holder) for holder, value in values_of(scope, node))
        case ast.Starred(part) | ast.ListComp(part) | ast.GeneratorExp(part) | ast.DictComp(value=part):
            return inner(part)
        case ast.List(parts) | ast.Tuple(parts) | ast.Dict(values=parts):
            return any(map(inner, parts))
        case ast.Call(ast.Attribute(receiver, name)) if name in _RETURN_SELF:
            return not is_parameter(modules, scope, receiver) and inner(receiver)
        case ast.Call(function, arguments, keywords) if chain := tree.dotted(function):
            if any(getattr(word.value, "value", None) is False and word.arg in _OFF for word in keywords):
                return False
            for meaning in resolve(modules, scope, chain):
                if isinstance(meaning, Defined):
                    is_called = "." not in chain or chain.endswith(f".{meaning.name}")  # and not a method of it
                    return is_called and depth > 0 and _makes_weights(modules, meaning, depth - 1)
                if meaning.rpartition(".")[2] in _WRAPPERS:
                    return any(map(inner, arguments))
                return _is_layer(meaning) or _is_pretrained(meaning) or is_parameter(modules, scope, node)
    return False


def _is_pretrained(dotted: str) -> bool:
    owner, _, method = dotted.rpartition(".")
    is_model = dotted.startswith("transformers.") and ("Model" in owner or "For" in owner)
    return (dotted.startswith(_PRETRAINED) and "_Weights" not in dotted) or (is_model and method == "from_pretrained")


def _makes_weights(modules: Modules, defined: Defined, depth: int) -> bool:
    if isinstance(defined.statement, ast.ClassDef):
        return class_has_weights(modules, defined.scope.child(defined.statement), depth)
    if not isinstance(defined.statement, ast.FunctionDef):
        return False
    body = defined.scope.child(defined.statement)
    results = [statement.value for statement in body.statements if isinstance(statement, ast.Return)]
    return bool(results) and all(result and has_weights(modules, body, result, depth) for result in results)
