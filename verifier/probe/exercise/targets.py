"""The unit as it is once loaded: what kind it is, and what its constructor and its call take."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from . import plans

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class NotDrivableError(Exception):
    """Its message is the reason that the user is given."""


class Target:
    def __init__(self, module: str, name: str) -> None:
        """`name` is that of a class or a function, or `Class.method`."""
        self.module, self.name = module, name
        self.source = importlib.import_module(module)
        self.owner, _, self.method = name.partition(".")
        self.object: Any = getattr(self.source, self.owner)
        is_class = inspect.isclass(self.object)
        self.is_module = is_class and issubclass(self.object, nn.Module)
        self.is_function_class = is_class and issubclass(self.object, torch.autograd.Function)
        self.is_built = is_class
        self.skips_init = False  # its constructor needs too much, and attributes are made up instead
        self.is_old_function = False
        self.function = self._find_function()
        skipped = int(inspect.isfunction(self.function) and self._takes_receiver())
        self.parameters = _parameters(self.function)[skipped:]
        self.init_parameters = self._constructor() if self.is_built else []

    def construction(self, given: dict[str, Any]) -> str:
        sources = {name: plans.source_of(value) for name, value in given.items()}
        only = {one.name for one in self.init_parameters if one.kind is one.POSITIONAL_ONLY}
        by_position = [name for name in sources if name in only or name.startswith("*")]
        if by_position:
            by_position = _positional(self.init_parameters, sources)
        rest = plans.keywords({name: text for name, text in sources.items() if name not in by_position})
        return f"{self.owner}({', '.join(filter(None, [*(sources[name] for name in by_position), rest]))})"

    def positional(self, given: Iterable[str]) -> list[str]:
        return _positional(self.parameters, given)

    def _find_function(self) -> Any:
        if self.method:
            found = inspect.getattr_static(self.object, self.method)
            if isinstance(found, property):
                raise NotDrivableError("it is a property")
            self.is_built = not isinstance(found, (staticmethod, classmethod))
            self.is_module = self.is_module and self.is_built
            self.is_function_class = False
            return getattr(self.object, self.method)
        if self.is_function_class:
            is_static = isinstance(inspect.getattr_static(self.object, "forward"), (staticmethod, classmethod))
            first = next(iter(_parameters(self.object.forward)), None)
            self.is_old_function = self.is_built = not is_static and first is not None and first.name == "self"
            self.is_function_class = not self.is_old_function
            return self.object.forward
        if not self.is_built:
            return self.object
        if not self.is_module:
            raise NotDrivableError("it is neither an nn.Module nor an autograd.Function")
        if self.object.forward is not nn.Module.forward:
            return self.object.forward
        if self.object.__call__ is nn.Module.__call__:
            raise NotDrivableError("it has no forward")
        return self.object.__call__

    def _takes_receiver(self) -> bool:
        if self.is_function_class:
            return bool(self.object.setup_context is torch.autograd.Function.setup_context)
        return self.is_built

    def _constructor(self) -> list[inspect.Parameter]:
        """With those of the base classes that it hands `*args` or `**kwargs` on to."""
        found: list[inspect.Parameter] = []
        for kind in (kind for kind in self.object.__mro__ if "__init__" in vars(kind)):
            if kind in (nn.Module, object) or kind.__module__.startswith(("_gradmend", "torch.autograd")):
                break
            own = _parameters(kind.__init__)[1:]
            known = {one.name for one in found}
            if found and not any(one.kind is one.VAR_POSITIONAL for one in found):  # it may pass them on itself
                own = [one for one in own if one.default is not one.empty or one.kind in _VARIADIC]
            found = [*(one for one in found if one.kind not in _VARIADIC), *(o for o in own if o.name not in known)]
            if not any(one.kind is one.VAR_KEYWORD for one in own):
                break
        return found


def required(parameters: list[inspect.Parameter]) -> list[inspect.Parameter]:
    return [one for one in parameters if one.default is one.empty and one.kind not in _VARIADIC]


def optional(parameters: list[inspect.Parameter]) -> list[inspect.Parameter]:
    return [one for one in parameters if one.default is not one.empty]


def _parameters(function: Any) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        raise NotDrivableError("it is nothing that can be called") from None


def _positional(parameters: list[inspect.Parameter], given: Iterable[str]) -> list[str]:
    """The leading ones, so that the call outlives a change of their names. `*0` is the first of `*args`."""
    names, leading = list(given), []
    for parameter in parameters:
        if parameter.name not in names or parameter.kind in (*_VARIADIC, parameter.KEYWORD_ONLY):
            break
        leading.append(parameter.name)
    return [*leading, *(name for name in names if name.startswith("*"))]
