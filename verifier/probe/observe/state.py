"""The state that a run ends in: of its optimizers, schedulers, modules and variables."""

from __future__ import annotations

import contextlib
import itertools
import sys
import zlib
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn

from ..log import Log
from ..sites import Sites
from .names import find_values, modules_of
from .private import internals
from .registry import Registry
from .sketch import sketch
from .tensors import nodes_under

MOST_VARIABLES = 2000
LARGEST_VARIABLE = 2**24  # elements; a larger tensor is a data set
FAR_STEPS = [round(1.5**power) for power in range(4, 35)]  # at which a schedule's function is asked, up to a million
_DIFFERENTIATED = "gradmend differentiated"
_OF_EVERY_MODULE = frozenset(vars(nn.Module()))
_KERNEL_CHOICES = {"params", "foreach", "fused", "capturable", "differentiable", "decoupled_weight_decay"}


class State:
    def __init__(self, registry: Registry, log: Log, sites: Sites) -> None:
        self._registry = registry
        self._log = log
        self._sites = sites
        self._schedulers: list[Any] = []
        self._frames: list[FrameType] = []
        self.optimizers: dict[int, Any] = {}
        self.is_comparable: Callable[[Tensor], bool] = lambda _: True

    def watch_schedulers(self) -> None:
        """Some call no constructor of their base class."""

        def new(kind: type, *_args: Any, **_kwargs: Any) -> Any:
            self._schedulers.append(object.__new__(kind))
            return self._schedulers[-1]

        internals.optim.lr_scheduler.LRScheduler.__new__ = staticmethod(new)

    def hold_frames(self) -> None:
        """A frame that is held keeps its variables after it returns. Only those around the training loop are."""
        frames = list(self._sites.frames())
        held = {id(frame) for frame in self._frames}
        lasting = [frame for frame in frames if id(frame) in held]
        self._frames = lasting if any(frame.f_code.co_name != "<module>" for frame in lasting) else frames

    def of_optimizers(self, stepped: Callable[[Tensor], bool]) -> dict[str, Any]:
        settings, moments, idle = [], [], []
        for optimizer in self.optimizers.values():
            parameters = parameters_of(optimizer)
            self._registry.register(parameters)
            known = [number for parameter in parameters for number in self._registry.numbers_of(parameter)]
            if known and not any(map(stepped, parameters)):
                idle.append([type(optimizer).__name__, known[0]])
            for group in optimizer.param_groups:
                numbers = dict(_numbers({key: value for key, value in group.items() if key not in _KERNEL_CHOICES}))
                settings.append([[n for p in group["params"] for n in self._registry.numbers_of(p)], numbers])
            for parameter in parameters:
                entries = getattr(optimizer, "state", {}).get(parameter)
                for key, value in entries.items() if isinstance(entries, dict) else ():
                    if isinstance(value, Tensor) and value.shape == parameter.shape:
                        moments += [[str(key), *pair] for pair in self._registry.sketches([(parameter, value)])]
        return {"settings": settings, "moments": moments, "idle": idle}

    def of_schedulers(self) -> list[tuple[str, dict[str, float]]]:
        found = []
        for scheduler in self._schedulers:
            fields = {key: value for key, value in vars(scheduler).items() if not key.startswith("_")}
            for index, function in enumerate(fields.get("lr_lambdas", ())):
                for step in FAR_STEPS:
                    with contextlib.suppress(Exception):  # the program may never get that far
                        fields[f"lr_lambdas[{index}]({step})"] = float(function(step))
            modes = {key: zlib.crc32(value.encode()) % 2**24 for key, value in fields.items() if isinstance(value, str)}
            found.append((type(scheduler).__name__, dict(_numbers({**fields, **modes}))))
        return found

    def of_buffers(self) -> dict[str, Any]:
        return {
            name: {"statistic": hasattr(owner, "track_running_stats"), "value": sketch(buffer, self._log)}
            for path, owner in self._modules()
            for name, buffer in nn.Module.named_buffers(owner, path, recurse=False)
            if not nn.parameter.is_lazy(buffer) and self.is_comparable(buffer)
        }

    def of_variables(self) -> dict[str, Any]:
        variables: dict[str, Any] = {}
        trained = {id(parameter) for optimizer in self.optimizers.values() for parameter in parameters_of(optimizer)}
        for name, value, is_global in itertools.islice(self._variables(), MOST_VARIABLES):
            if isinstance(value, nn.Module) and hasattr(value, "training"):  # a copy of the model, or the model itself
                owned = [weight.requires_grad for weight in nn.Module.parameters(value) if id(weight) in trained]
                name, value = f"whether {name} is trained", bool(owned) and all(owned)
            if isinstance(value, (int, float)):
                variables[name] = {"number": float(max(-1e300, min(value, 1e300)))}
                continue
            # Such as a view that may no longer be used, or a wrapper that has outlived its transform.
            with contextlib.suppress(RuntimeError):
                if (tensor := _as_tensor(value)) is not None and self.is_comparable(tensor):
                    temporary = _DIFFERENTIATED in getattr(tensor.grad_fn, "metadata", ())
                    variables[name] = {"value": sketch(tensor, self._log), "temporary": temporary, "global": is_global}
        return variables

    def _modules(self) -> Iterator[tuple[str, nn.Module]]:
        return (pair for root, module in self._registry.modules.values() for pair in modules_of(root, module))

    def _variables(self) -> Iterator[tuple[str, Any, bool]]:
        """IPython keeps its history under names with an underscore."""
        main = {
            name: value for name, value in vars(sys.modules["__main__"]).items() if not name.startswith(("_", "Out"))
        }
        yield from ((name, value, True) for name, value in find_values([main]))
        for frame in dict.fromkeys([*self._sites.frames(), *self._frames]):
            if frame.f_code.co_name != "<module>":
                found = find_values([frame.f_locals])
                yield from ((f"{name} in {frame.f_code.co_name}()", value, False) for name, value in found)
        for path, owner in self._modules():
            fields = {f"{path}.{key}": value for key, value in vars(owner).items() if key not in _OF_EVERY_MODULE}
            found = find_values([fields]) if not type(owner).__module__.startswith("torch.") else iter(fields.items())
            yield from ((name, value, False) for name, value in found if isinstance(value, (Tensor, float)))
        yield from (
            (f"{root}.training", module.training, False)
            for root, module in self._registry.modules.values()
            if "training" in vars(module)
        )


def parameters_of(optimizer: Any) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def mark_differentiated(roots: list[Tensor]) -> None:
    """A value below a loss is judged by the gradients that pass through it."""
    for node in nodes_under(root.grad_fn for root in roots):
        node.metadata[_DIFFERENTIATED] = True


def was_differentiated(metadata: dict[str, Any]) -> bool:
    return _DIFFERENTIATED in metadata


def _as_tensor(value: Any) -> Tensor | None:
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, (numpy.ndarray, numpy.generic)):
        is_readable = value.dtype.kind in "biuf" and value.size <= LARGEST_VARIABLE
        return torch.tensor(numpy.array(value, dtype="float64", order="C")) if is_readable else None
    if not isinstance(value, Tensor) or isinstance(value, nn.Parameter) or nn.parameter.is_lazy(value):
        return None
    return value if not value.is_nested and value.numel() <= LARGEST_VARIABLE else None


def _numbers(fields: dict[Any, Any]) -> Iterator[tuple[str, float]]:
    for key, value in fields.items():
        if isinstance(value, (int, float)) or (isinstance(value, Tensor) and value.numel() == 1):
            yield str(key), float(value)
        elif isinstance(value, (list, tuple)):
            yield from _numbers({f"{key}[{index}]": item for index, item in enumerate(value)})
        elif isinstance(value, dict) and all(isinstance(item, int) for item in value):  # milestones
            yield from _numbers({key: sorted(value)})
