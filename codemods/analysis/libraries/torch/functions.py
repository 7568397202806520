"""torch's functions: those of the table, and those that only have an effect or give plain data."""

from __future__ import annotations

from codemods.analysis.facts import dtypes
from codemods.analysis.facts.arguments import Arguments
from codemods.analysis.facts.program import Method
from codemods.analysis.facts.values import External, Value, plain
from codemods.analysis.libraries import python
from codemods.analysis.libraries.registry import FUNCTIONS, MEMBERS, models, register
from codemods.analysis.machine import Machine
from codemods.analysis.table.operations import NAMESAKES, OPERATIONS
from codemods.analysis.tensors import apply, recorder, unknown_calls

_FUNCTION_HOMES = ("torch", "torch.nn.functional", "torch.linalg", "torch.fft", "torch.special")
_UTILITY_HOMES = ("torch.nn.utils", "torch.nn.utils.convert_parameters", "torch.nn.utils.rnn")
_CLASS_HOMES = ("torch.nn", "torch.autograd", "torch.optim", "torch.utils.data", "torch.distributions")


@register(MEMBERS, "torch.**")
def _public_name(dotted: str) -> Value:
    """A class can also be reached through the module that defines it."""
    module, _, name = dotted.rpartition(".")
    is_class = name[:1].isupper() and "lr_scheduler" not in module and "swa_utils" not in module
    home = next((home for home in _CLASS_HOMES if module.startswith(f"{home}.")), module) if is_class else module
    return External(f"{home}.{name}")


@register(FUNCTIONS, "torch.**", *(f"{home}.{name}" for home in _FUNCTION_HOMES for name in OPERATIONS))
def _call(m: Machine, dotted: str, arguments: Arguments) -> Value:
    module, _, name = dotted.rpartition(".")
    base = name.removesuffix("_")
    if module in (*_FUNCTION_HOMES, *_UTILITY_HOMES) and base in OPERATIONS and base not in ("slice", "data"):
        if module == "torch.linalg" and "ord" in arguments.keywords:
            arguments.keywords["p"] = arguments.keywords.pop("ord")
        if f"{module}.{base}" in NAMESAKES:
            return recorder.opaque(m, arguments.all(), pure=True)
        return apply.run(m, "unfold.patches" if base == "unfold" else base, arguments, in_place=base != name)
    if module == "torch.cuda":
        return plain()
    if module in _FUNCTION_HOMES and name != "load" and "requires_grad" not in arguments.keywords:
        return recorder.opaque(m, arguments.all(), pure=True)
    if not arguments.all() or "lr_scheduler" in module:
        return External(f"{dotted}()")
    return unknown_calls.unfollowed(m, arguments)


@models("torch.Tensor.detach")
def _unbound_detach(m: Machine, arguments: Arguments) -> Value:
    """As in `map(torch.Tensor.detach, state)`."""
    return m.call(Method(arguments.value(0), "detach"), Arguments())


@models("torch.manual_seed", "torch.save", "torch.equal", "torch.allclose", "torch.numel")
@models("torch.*.set_detect_anomaly")
def _gives_plain_data(m: Machine, arguments: Arguments) -> Value:
    return plain()


@models("torch.*.device")
def _device(m: Machine, arguments: Arguments) -> Value:
    first = arguments.value(0)
    return first if len(arguments.all()) == 1 and dtypes.is_device(first) else External("torch.device()")


models("torch.is_floating_point")(lambda m, given: m.call(Method(given.value(0), "is_floating_point"), Arguments()))
models("torch.is_tensor")(
    lambda m, given: python.is_instance(m, Arguments.of(given.value(0), External("torch.Tensor")))
)
