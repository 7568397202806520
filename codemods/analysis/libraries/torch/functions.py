"""Calls into torch and other libraries, by dotted name."""

from __future__ import annotations

from functools import cache

from codemods.analysis.facts import arrays, dtypes
from codemods.analysis.facts.values import (
    FALSE,
    NONE,
    TRUE,
    Argument,
    Arguments,
    Const,
    External,
    Instance,
    Method,
    Native,
    Sequence,
    Value,
    flag,
    plain,
    tensors_in,
    unknown,
)
from codemods.analysis.interpreter import calls
from codemods.analysis.libraries import python
from codemods.analysis.libraries.torch import autograd, distributions, nn, optim
from codemods.analysis.machine import Machine
from codemods.analysis.table.operations import CONTAINERS, LAYERS, NAMESAKES, OPERATIONS
from codemods.analysis.tensors import apply

_FUNCTION_HOMES = ("torch", "torch.nn.functional", "torch.linalg", "torch.fft", "torch.special")
_UTILITY_HOMES = ("torch.nn.utils", "torch.nn.utils.convert_parameters", "torch.nn.utils.rnn")
_CLASS_HOMES = ("torch.nn", "torch.autograd", "torch.optim", "torch.utils.data", "torch.distributions")
_PLAIN_PACKAGES = frozenset("math random time json argparse os sys re datetime glob statistics pathlib logging".split())
_TAKE_ARRAYS = frozenset({"matplotlib", "seaborn", "cv2", "PIL", "scipy", "sklearn", "pandas"})
_RECORDING = {"no_grad": False, "inference_mode": False, "enable_grad": True, "set_grad_enabled": None}
_MODULE_WRAPPERS = ("DataParallel", "DistributedDataParallel", "compile", "script")
_MINDSPORE_TRANSFORMS = ("grad", "value_and_grad", "GradOperation()")
_NAMED = frozenset(
    {
        *(f"torch.autograd.{name}" for name in ("Variable", "Function", "grad", "backward", "set_detect_anomaly")),
        *(f"torch.nn.{name}" for name in (*LAYERS, *CONTAINERS, "Module", "Parameter", "Identity")),
        *(f"torch.{name}" for name in (*_RECORDING, "tensor", "Tensor", "from_numpy", "nn", "optim", "autograd")),
    }
)


@cache
def canonical(name: str) -> str:
    """The public name of a class that was reached through its defining module."""
    package, _, last = name.rpartition(".")
    if last[:1].isupper() and "lr_scheduler" not in package and "swa_utils" not in package:
        for home in _CLASS_HOMES:
            if package.startswith(f"{home}."):
                return f"{home}.{last}"
    return name


def knows(name: str) -> bool:
    package, _, last = name.rpartition(".")
    return canonical(name) in _NAMED or (package in _FUNCTION_HOMES and last in OPERATIONS)


def member(holder: str, name: str) -> Value:
    if holder in ("math", "numpy") and name in ("pi", "e", "inf"):
        return plain("float32")
    if holder == "numpy" and name == "newaxis":
        return NONE
    return External(canonical(f"{holder}.{name}"))


def call(m: Machine, name: str, arguments: Arguments) -> Value:
    top = name.partition(".")[0]
    package, _, last = name.rpartition(".")
    if top == "torch":
        return _call_torch(m, package, last, arguments)
    if top == "mindspore":
        return _call_mindspore(m, name, arguments)
    if (modelled := python.MODELS.get(name)) is not None:
        return modelled(m, arguments)
    top = "numpy" if top in _TAKE_ARRAYS else top
    if top in ("numpy", *_PLAIN_PACKAGES):
        given = [o for argument in arguments.all() for o in apply.operands_of(m, "input", argument)]
        op = apply.record(m, "numpy" if top == "numpy" else "item", given)
        op.random = "random" in name or top == "time"
        if top == "numpy":
            return arrays.call_function(last if name.startswith("numpy") else "", arguments)
        return plain("float32" if top == "math" and last not in ("floor", "ceil", "prod", "gcd") else None)
    result = calls.unfollowed(m, arguments)
    assert result.origin is not None
    result.origin.constructs = not any(operand.tensor.certain for operand in result.origin.operands)
    return result


def _call_torch(m: Machine, package: str, name: str, arguments: Arguments) -> Value:
    base = name.removesuffix("_")
    first = arguments.value(0)
    if package in (*_FUNCTION_HOMES, *_UTILITY_HOMES) and base in OPERATIONS and base not in ("slice", "data"):
        if package == "torch.linalg" and "ord" in arguments.keywords:
            arguments.keywords["p"] = arguments.keywords.pop("ord")
        if f"{package}.{base}" in NAMESAKES:
            return apply.opaque(m, arguments.all(), pure=True)
        return apply.run(m, base, arguments, in_place=base != name)
    if name in _RECORDING:
        return _recording_mode(m, name, arguments)
    if name in _MODULE_WRAPPERS and arguments.positional:
        return first
    match package, name:
        case ("torch", "tensor" | "as_tensor" | "asarray" | "from_numpy"):
            return autograd.construct(m, f"torch.{name}", arguments)
        case ("torch" | "torch.cuda", _) if name.endswith("Tensor") and dtypes.of_type_name(name):
            return autograd.construct(m, name, arguments)
        case ("torch.autograd", "Variable"):
            return autograd.variable(m, arguments)
        case ("torch.nn", "Parameter"):
            return autograd.parameter(m, arguments)
        case ("torch.autograd", "grad"):
            return autograd.grad_function(m, arguments)
        case ("torch.autograd", "backward"):
            return autograd.backward_function(m, arguments)
        case (_, "set_detect_anomaly"):
            apply.record(m, name, [], arguments.bind(("mode",)))
            return External("torch.context()")
        case ("torch.nn", _) if name[:1].isupper():
            return nn.create(m, name, arguments)
        case ("torch.nn.init", _) if arguments.positional:
            recording, m.recording = m.recording, False
            apply.run(m, "uniform", Arguments(arguments.positional[:1]), in_place=True)
            m.recording = recording
            return first
        case ("torch.optim", _) if name[:1].isupper():
            return optim.create(m, name, arguments)
        case ("torch.distributions", _) if name[:1].isupper():
            return distributions.create(m, name, arguments)
        case ("torch.utils.data", "TensorDataset" | "DataLoader"):
            data = Instance(None, "loader" if name == "DataLoader" else "dataset", m.site)
            rows = Sequence("tuple", tuple(value for value, _ in arguments.positional), not arguments.open)
            plain_batches = "collate_fn" not in arguments.keywords
            data.cells["<data>"] = (
                rows if name != "DataLoader" else arguments.value(0, "dataset") if plain_batches else NONE
            )
            return data
        case (_, "GradScaler"):
            m.trace.mixed_precision = True
            return Instance(None, "scaler", m.site)
        case (_, "autocast" | "set_default_dtype" | "set_default_tensor_type"):
            m.trace.mixed_precision = True
            return External("torch.context()")
        case (_, "device"):
            named = len(arguments.all()) == 1 and dtypes.is_device(first)
            return first if named else External("torch.device()")
        case ("torch", "is_grad_enabled"):
            return plain("bool") if m.recording is None or m.trace.entry else TRUE if m.recording else FALSE
        case ("torch", "is_floating_point"):
            return calls.call(m, Method(first, name), Arguments())
        case ("torch", "is_tensor"):
            return python.is_instance(m, Arguments.of(first, External("torch.Tensor")))
        case ("torch", "manual_seed" | "save" | "equal" | "allclose" | "numel") | ("torch.cuda", _):
            return plain()
        case (_, "clip_grad_norm_" | "clip_grad_norm" | "clip_grad_value_"):
            return plain()
        case (_, "weight_norm" | "spectral_norm" | "register_parametrization") if isinstance(first, Instance):
            first.open = True
            return first
    if package in _FUNCTION_HOMES and name != "load" and "requires_grad" not in arguments.keywords:
        return apply.opaque(m, arguments.all(), pure=True)
    if not arguments.all() or "lr_scheduler" in package:
        return External(f"{package}.{name}()")
    return calls.unfollowed(m, arguments)


def _recording_mode(m: Machine, name: str, arguments: Arguments) -> Value:
    mode = Instance(None, "recording", m.site)
    given = flag(arguments.get(0, "mode"), True)
    wanted = given if name == "set_grad_enabled" else _RECORDING[name] if given else None
    mode.cells["<before>"], mode.cells["<inside>"] = Const(m.recording), Const(wanted)
    if name == "set_grad_enabled":
        m.recording = wanted
    return mode


def _call_mindspore(m: Machine, name: str, arguments: Arguments) -> Value:
    """MindSpore differentiates functions, so only the depth of its transforms is tracked."""
    last = name.rpartition(".")[2]
    if last in _MINDSPORE_TRANSFORMS:
        function = arguments.value(0, "fn")

        def differentiate(m: Machine, given: Arguments) -> Value:
            m.differentiating += 1
            calls.call(m, function, given)
            m.differentiating -= 1
            return unknown()

        return Native(differentiate)
    if last == "GradOperation":
        return External(f"{name}()")
    if last[:1].isupper() and not any(any(tensors_in(value)) for value, _ in arguments.positional):
        settings = arguments.bind(("#0",))
        return Native(lambda m, given: _mindspore_op(m, last, given, settings))
    return _mindspore_op(m, last, arguments, {})


def _mindspore_op(m: Machine, name: str, arguments: Arguments, settings: dict[str, Argument]) -> Value:
    if m.differentiating >= 2:
        given = {f"#{position}": argument for position, argument in enumerate(arguments.positional)}
        given |= arguments.keywords | {f"module {key}": argument for key, argument in settings.items()}
        apply.record(m, f"mindspore.{name}", [], given)
    return plain()
