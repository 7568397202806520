"""One file or folder a library, found without being listed. This module is the interpreter's `Libraries`."""

from __future__ import annotations

import ast
import importlib
import pkgutil

from codemods.analysis.facts.arguments import Arguments
from codemods.analysis.facts.program import Function
from codemods.analysis.facts.values import External, Value
from codemods.analysis.libraries import registry
from codemods.analysis.libraries.registry import CALLED_METHODS as CALLED_METHODS
from codemods.analysis.libraries.torch import methods, unknown_modules
from codemods.analysis.machine import Machine, Model
from codemods.analysis.table.spellings import RENAMED
from codemods.analysis.tensors import unknown_calls

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):  # `stubs` is no package, and so is left out
    importlib.import_module(_module.name)

tensor_attribute, set_tensor_attribute, call_tensor_method = methods.attribute, methods.set_attribute, methods.call
call_unknown = unknown_modules.call_unknown


def knows(dotted: str) -> bool:
    """Whether a star import of its module is known to give it."""
    return (
        dotted in registry.FUNCTIONS or dotted in registry.CLASSES or dotted.replace(".", ".*.") in registry.FUNCTIONS
    )


def member(dotted: str) -> Value:
    """An old name is read as the one that it has today."""
    dotted = RENAMED.get(dotted, dotted)
    found = registry.matching(registry.MEMBERS, dotted)
    return found[0](dotted) if found else External(dotted)


def model_of(dotted: str) -> type[Model] | None:
    return next(iter(registry.matching(registry.CLASSES, dotted)), None)


def decorate(m: Machine, name: str, function: Function, decorator: ast.expr) -> None:
    if name in registry.DECORATORS:
        registry.DECORATORS[name](m, name, function, decorator)


def call(m: Machine, dotted: str, arguments: Arguments) -> Value:
    for handler in registry.matching(registry.FUNCTIONS, dotted):
        if result := handler(m, dotted, arguments):
            return result
    result = unknown_calls.unfollowed(m, arguments)
    assert result.origin is not None
    result.origin.constructs = not any(operand.tensor.is_tensor for operand in result.origin.operands)
    return result
