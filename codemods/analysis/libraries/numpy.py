"""NumPy, and the packages that turn whatever they are given into arrays."""

from __future__ import annotations

from codemods.analysis.facts import arrays
from codemods.analysis.facts.arguments import Arguments
from codemods.analysis.facts.values import NONE, Value, computed_from, plain
from codemods.analysis.libraries.registry import FUNCTIONS, MEMBERS, register
from codemods.analysis.machine import Machine
from codemods.analysis.tensors import recorder

_PACKAGES = "numpy matplotlib seaborn cv2 PIL scipy sklearn pandas".split()

register(MEMBERS, "numpy.pi", "numpy.e", "numpy.inf")(lambda _: plain("float32"))
register(MEMBERS, "numpy.newaxis")(lambda _: NONE)


@register(FUNCTIONS, *(f"{package}.**" for package in _PACKAGES))
def _call(m: Machine, dotted: str, arguments: Arguments) -> Value:
    op = recorder.note(m, "numpy", *arguments.all())
    op.random = "random" in dotted
    result = arrays.call_function(dotted.rpartition(".")[2] if dotted.startswith("numpy") else "", arguments)
    return computed_from(result, *(value for value, _ in arguments.all()), by=op)
