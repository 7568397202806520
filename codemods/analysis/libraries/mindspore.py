"""MindSpore differentiates functions, so only the depth of its transforms is tracked."""

from __future__ import annotations

from codemods.analysis.facts.arguments import Argument, Arguments
from codemods.analysis.facts.values import External, Value, plain, tensors_in, unknown
from codemods.analysis.libraries.registry import CALLED_METHODS, FUNCTIONS, models, register
from codemods.analysis.machine import Machine, Native
from codemods.analysis.tensors import recorder

CALLED_METHODS.append("construct")


@models("mindspore.*.grad", "mindspore.*.value_and_grad", "mindspore.*.GradOperation()")
def _transform(m: Machine, arguments: Arguments) -> Value:
    def differentiate(m: Machine, given: Arguments) -> Value:
        m.differentiating += 1
        m.call(arguments.value(0, "fn"), given)
        m.differentiating -= 1
        return unknown()

    return Native(differentiate)


@register(FUNCTIONS, "mindspore.**")
def _call(m: Machine, dotted: str, arguments: Arguments) -> Value:
    name = dotted.rpartition(".")[2]
    if name == "GradOperation":
        return External(f"{dotted}()")
    if name[:1].isupper() and not any(any(tensors_in(value)) for value, _ in arguments.positional):
        settings = arguments.bind(("#0",))
        return Native(lambda m, given: _run(m, name, given, settings))
    return _run(m, name, arguments, {})


def _run(m: Machine, name: str, arguments: Arguments, settings: dict[str, Argument]) -> Value:
    if m.differentiating >= 2:
        given = {f"#{position}": argument for position, argument in enumerate(arguments.positional)}
        given |= arguments.keywords | {f"module {key}": argument for key, argument in settings.items()}
        recorder.record(m, f"mindspore.{name}", [], given)
    return plain()
