"""The old ways of Functions, modules, optimizers, schedulers and loaders."""

from __future__ import annotations

import atexit
import functools
import inspect
import math
import pickle
import types
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...observe.disguise import replace_method
from ...observe.modes import unobserved
from ...observe.private import internals
from .excuses import Excuses
from .names import accepting, add_method

_OF_THE_CONTEXT = ("save_for_backward", "saved_tensors", "saved_variables", "needs_input_grad", "mark_")
_LAYERS = ("Conv", "Linear", "BatchNorm", "MaxPool", "AvgPool", "ZeroPad", "ReflectionPad", "Embedding", "GroupNorm")
_SIZES = frozenset(
    """in_channels out_channels kernel_size stride padding output_padding dilation groups in_features out_features
    num_features num_embeddings embedding_dim num_groups num_channels""".split()
)


def restore(excuses: Excuses) -> None:
    add_method(excuses, internals.utils.data.dataloader._BaseDataLoaderIter, "next", next)
    for mend in (_functions, _dotted_names, _tensors, _optimizers, _schedulers, _constructors, _sizes, _loading):
        mend(excuses)


def _around(holder: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replaces a function by one that is given the original first."""

    def replace(wrapper: Callable[..., Any]) -> None:
        original = getattr(holder, name)

        @functools.wraps(original)
        def call(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        replace_method(name, call) if holder is Tensor else setattr(holder, name, call)

    return replace


class _Self:
    """What an old Function called `self`: its own attributes, and the context of one call."""

    def __init__(self, function: Any, context: Any) -> None:
        vars(self).update(_function=function, _context=context)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._context if name.startswith(_OF_THE_CONTEXT) else self._function, name)
        is_method = inspect.ismethod(found) and found.__self__ is self._function
        return types.MethodType(found.__func__, self) if is_method else found

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self)[name] = value
        setattr(self._function, name, value)


def _functions(excuses: Excuses) -> None:
    @_around(torch.autograd.Function, "__call__")
    def _(call: Any, function: Any, *inputs: Any) -> Any:
        if not inspect.ismethod(function.forward) or not excuses.removed("Function"):
            return call(function, *inputs)
        code = function.forward.__code__
        excuses.defined("Function", code.co_filename, code.co_firstlineno)

        def forward(context: Any, *given: Any) -> Any:
            context.own = _Self(function, weakref.proxy(context))
            return context.own.forward(*given)

        methods = {"forward": forward, "backward": lambda context, *gradients: context.own.backward(*gradients)}
        static: Any = type(
            type(function).__name__, (torch.autograd.Function,), {k: staticmethod(v) for k, v in methods.items()}
        )
        return static.apply(*inputs)


def _dotted_names(excuses: Excuses) -> None:
    def register(original: Any, module: Any, name: Any, *args: Any, **kwargs: Any) -> Any:
        """A name has no part in the numbers, and a dot in one would break the keys by which runs are compared."""
        is_dotted = isinstance(name, str) and "." in name and excuses.removed("dotted name")
        return original(module, name.replace(".", "_") if is_dotted else name, *args, **kwargs)

    for method in ("add_module", "register_buffer", "register_parameter"):
        _around(torch.nn.Module, method)(register)


def _tensors(excuses: Excuses) -> None:
    @_around(Tensor, "backward")
    def _(backward: Any, loss: Tensor, gradient: Any = None, *args: Any, **kwargs: Any) -> Any:
        with unobserved():
            if (
                isinstance(gradient, Tensor)
                and (loss.shape, gradient.shape) == ((), (1,))
                and excuses.removed("gradient")
            ):
                gradient = gradient.reshape(())
        return backward(loss, gradient, *args, **kwargs)

    @_around(Tensor, "multinomial")
    def _(draw: Any, weights: Tensor, *args: Any, **kwargs: Any) -> Any:
        is_bare = not args and "num_samples" not in kwargs and excuses.removed("multinomial")
        return draw(weights, *((1,) if is_bare else args), **kwargs)

    replace_method("cuda", accepting(excuses, Tensor.cuda, {"device_id": "device"}))
    internals.nn.Module.cuda = accepting(excuses, torch.nn.Module.cuda, {"device_id": "device"})


def _optimizers(excuses: Excuses) -> None:
    def construct(original: Any, *args: Any, **kwargs: Any) -> None:
        given = inspect.signature(original).bind(*args, **kwargs)
        betas = given.arguments.get("betas", ())
        if int in map(type, betas):
            try:
                return original(*args, **kwargs)  # type: ignore[no-any-return]
            except ValueError:
                if not excuses.removed("betas"):
                    raise
            given.arguments["betas"] = tuple(map(float, betas))
        return original(*given.args, **given.kwargs)  # type: ignore[no-any-return]

    _around(torch.optim.Adam, "__init__")(construct)

    @_around(torch.optim.Optimizer, "zero_grad")
    def _(clear: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """Zeros and `None` part ways where the program links two gradients."""
        is_old = not args and not kwargs and excuses.is_near("_grad") and excuses.changed("zero_grad")
        return clear(optimizer, *((False,) if is_old else args), **kwargs)


def _schedulers(excuses: Excuses) -> None:
    module, skipped = torch.optim.lr_scheduler, weakref.WeakSet[Any]()

    @_around(module.LRScheduler, "step")
    def _(step: Any, scheduler: Any, *args: Any, **kwargs: Any) -> Any:
        """The first step set the first rate, which the constructor now does."""
        is_first = getattr(scheduler, "_step_count", 0) == 1 and not args and not kwargs
        is_early = is_first and scheduler not in skipped and not getattr(scheduler.optimizer, "_opt_called", False)
        if is_early and excuses.changed("scheduler.step"):
            atexit.register(step, scheduler)  # so that it ends as one does that is stepped after each epoch
            return skipped.add(scheduler)
        return step(scheduler, *args, **kwargs)

    def read_rate(compute: Any, scheduler: Any) -> Any:
        rates = compute(scheduler)
        if getattr(scheduler, "_get_lr_called_within_step", False) or not excuses.caller():
            return rates
        present = [group["lr"] for group in scheduler.optimizer.param_groups]
        return present if excuses.changed("get_lr", matters=rates != present) else rates

    for cls in vars(module).values():
        if isinstance(cls, type) and issubclass(cls, module.LRScheduler):
            if "__init__" in vars(cls) and "verbose" not in inspect.signature(cls).parameters:
                setattr(cls, "__init__", accepting(excuses, vars(cls)["__init__"], {"verbose": ""}))  # noqa: B010  (for mypy)
            if "get_lr" in vars(cls):
                _around(cls, "get_lr")(read_rate)


def _constructors(excuses: Excuses) -> None:
    @_around(torch.nn.Upsample, "__init__")
    def _(construct: Any, layer: Any, *args: Any, **kwargs: Any) -> None:
        construct(layer, *args, **kwargs)
        if "linear" in layer.mode and layer.align_corners is None and excuses.changed("Upsample"):
            layer.align_corners = True

    @_around(internals.nn.modules.conv._ConvNd, "__init__")
    def _(construct: Any, layer: Any, *args: Any, **kwargs: Any) -> None:
        is_short = len(args) + len(kwargs) == 10 and "padding_mode" not in kwargs and excuses.removed("_ConvNd")
        construct(layer, *args, **kwargs, **({"padding_mode": "zeros"} if is_short else {}))

    @_around(torch.utils.data.TensorDataset, "__init__")
    def _(construct: Any, dataset: Any, *args: Any, **kwargs: Any) -> None:
        named = [name for name in ("data_tensor", "target_tensor") if name in kwargs and excuses.removed(f"{name}=")]
        args += tuple(map(kwargs.pop, named))
        construct(dataset, *args, **kwargs)

    def construct_sampler(sampler: Any, *args: Any, **kwargs: Any) -> None:
        is_excused = len(args) + len(kwargs) == 1 and excuses.removed("Sampler")
        super(torch.utils.data.Sampler, sampler).__init__(
            *(() if is_excused else args), **({} if is_excused else kwargs)
        )

    if "__init__" not in vars(torch.utils.data.Sampler):
        internals.utils.data.Sampler.__init__ = construct_sampler


def _sizes(excuses: Excuses) -> None:
    """Python 2 rounded `n / 2` down. A layer keeps the float, and raises only when it is called."""

    def construct(original: Any, names: list[str], *args: Any, **kwargs: Any) -> Any:
        given = {**dict(zip(names, args)), **kwargs}
        sizes = {
            name: value if isinstance(value, tuple) else (value,) for name, value in given.items() if name in _SIZES
        }
        floats = [name for name, values in sizes.items() if float in map(type, values)]
        if not floats or not excuses.caller() or not excuses.removed("size"):
            return original(*args, **kwargs)
        for name in floats:
            whole = tuple(math.floor(size) for size in sizes[name])
            given[name] = whole if isinstance(given[name], tuple) else whole[0]
        return original(**given)

    layers = (getattr(torch.nn, name) for name in dir(torch.nn) if name.startswith(_LAYERS))
    owners = {next(cls for cls in layer.__mro__ if "__init__" in vars(cls)) for layer in layers}
    for owner in owners - {torch.nn.Module}:
        names = list(inspect.signature(owner.__init__).parameters)
        _around(owner, "__init__")(
            lambda original, *args, _names=names, **kwargs: construct(original, _names, *args, **kwargs)
        )


def _loading(excuses: Excuses) -> None:
    @_around(torch, "load")
    def _(load: Any, file: Any, *args: Any, **kwargs: Any) -> Any:
        """Unpickling runs the file, so it takes a reading of its own, which only the user can vouch for."""
        start = file.tell() if hasattr(file, "seek") and hasattr(file, "tell") else None
        try:
            return load(file, *args, **kwargs)
        except pickle.UnpicklingError:
            if "weights_only" in kwargs or not excuses.changed("torch.load", reading="trusted"):
                raise
        if start is not None:
            file.seek(start)
        return load(file, *args, **kwargs, weights_only=False)
