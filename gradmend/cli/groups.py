"""Lets commands share options: a parameter whose type is a dataclass stands for one option a field."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, get_type_hints

import typer


def command_with_groups(command: Callable[..., int]) -> Callable[..., None]:
    """A Typer command that exits with what `command` returns."""
    hints = get_type_hints(command, include_extras=True)
    groups = {name: hint for name, hint in hints.items() if isinstance(hint, type) and dataclasses.is_dataclass(hint)}
    parameters = []
    for name, parameter in inspect.signature(command).parameters.items():
        if name in groups:
            types = get_type_hints(groups[name], include_extras=True)
            members = [(field.name, field.default, types[field.name]) for field in dataclasses.fields(groups[name])]
        else:
            members = [(name, parameter.default, hints[name])]
        parameters += [
            inspect.Parameter(member, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
            for member, default, annotation in members
        ]

    @functools.wraps(command)
    def expanded(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in dataclasses.fields(group)})
        raise typer.Exit(command(**values))

    expanded.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return expanded
