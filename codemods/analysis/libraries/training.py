"""What the libraries that run a program's training loop for it have in common."""

from __future__ import annotations

from abc import abstractmethod

from codemods.analysis.facts.arguments import Argument, Arguments
from codemods.analysis.facts.values import NONE, Mapping, Sequence, Tensor, Value, unknown
from codemods.analysis.interpreter import names
from codemods.analysis.libraries.torch import autograd, data
from codemods.analysis.machine import Machine, Model

STEPS: set[str] = set()  # the methods of a subclass that such a library calls in each step


class Trainable(Model):
    """An object that its library trains. The call that starts that is often in no code that can be read."""

    @abstractmethod
    def train(self, m: Machine, batches: Value = NONE) -> None: ...


def run_stub(m: Machine, dotted: str, *values: Value) -> Value:
    """A library's loop is a stub, so that no fix takes the user's call for a loop or for a backward pass."""
    m.deepest_call += 1
    result = m.call(names.library_member(m, dotted), Arguments.of(*values))
    m.deepest_call -= 1
    return result


def loader(m: Machine, given: Value) -> Value:
    return given if isinstance(given, data.DataLoader) else data.DataLoader(None, m.site)


def loss_in(m: Machine, arguments: Arguments) -> Value:
    """A step gives its loss alone, under the key "loss", or first of several."""

    def pick(result: Value) -> Value:
        if isinstance(result, Mapping):
            return result.cells.get("loss") or unknown()
        if not isinstance(result, Sequence) or not result.items.values:
            return result
        return result.items.values[result.names.index("loss") if "loss" in result.names else 0]

    return m.each(arguments.value(0), pick)


def backward(m: Machine, arguments: Arguments) -> Value:
    """`backward(loss, **options)`, which passes its options on to torch."""
    given = arguments.get(0, "loss") or arguments.get(0, "tensor") or Argument(NONE)
    options = Arguments([], arguments.keywords, arguments.open or len(arguments.positional) > 1)

    def run(loss: Value) -> Value | None:
        is_loss = isinstance(loss, Tensor)
        return autograd.backward_method(m, Argument(loss, given.expression), options) if is_loss else None

    m.each(given.value, run)
    return NONE
