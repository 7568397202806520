"""einops. Its pattern tells whether a result shares the memory of its input."""

from __future__ import annotations

import re

from codemods.analysis.facts import memory
from codemods.analysis.facts.arguments import Arguments
from codemods.analysis.facts.values import Const, Kind, Tensor, Value, whole_number
from codemods.analysis.libraries.registry import models
from codemods.analysis.machine import Machine
from codemods.analysis.tensors import apply


@models("einops.rearrange", runs="permute")
@models("einops.repeat", runs="expand")
def _rearrange(m: Machine, arguments: Arguments) -> Value | None:
    given, pattern = arguments.get(0, "tensor"), arguments.value(1, "pattern")
    if given is None or not isinstance(given.value, Tensor) or given.value.kind not in (Kind.TENSOR, Kind.UNKNOWN):
        return None
    before, _, after = str(pattern.value).partition("->") if isinstance(pattern, Const) else ("", "", "")
    if not after or "(" in after:  # merged axes give a view or a copy, as the strides allow
        result = apply.derive(m, "rearrange", [given], frees_buffers=False)
        result.kind, result.dtype = given.value.kind, given.value.dtype
        memory.may_alias(result, given.value)
        return result
    new_axes = set(re.findall(r"\w+", after)) - {"1", *re.findall(r"\w+", before)}
    repeats = any(whole_number(arguments.value(-1, axis)) != 1 for axis in new_axes)
    # These two rows claim nothing of the result's shape. einops also takes arrays, so the call proves no tensor.
    return apply.run(m, "expand_as" if repeats else "unflatten", Arguments([given]), proves=False)
