"""Graphs that the program cuts: by `Variable`, by `torch.tensor`, or by taking a gradient without `create_graph`.

Each is left as it is unless the plan says otherwise, because correct programs do all three on purpose.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ..observe.passes import Pass
from ..observe.tensors import leaves_under, tensors_in
from ..sites import Site
from .call import Call
from .faults import ALWAYS, Faults
from .taint import Flow, Origin, Stage

CALLS_EXAMINED = 3  # for each place: finding the leaves below a cut takes a walk of the graph
_READINGS = {"variable-cut": "attached", "rewrapped": "stack", "missing-create-graph": "create-graph"}


class Cuts:
    def __init__(self, plan: dict[str, str], flow: Flow, faults: Faults) -> None:
        self._plan = plan
        self._flow = flow
        self._faults = faults
        self._honoured: set[Origin] = set()
        self._last_backward: Origin | None = None

    def variable(self, make: Callable[..., Tensor], site: Site, *args: Any, **kwargs: Any) -> Tensor:
        source = args[0] if args else kwargs.get("data")
        if not isinstance(source, Tensor):
            return make(*args, **kwargs)
        if kwargs.get("volatile", len(args) > 2 and args[2]):
            return self._volatile(make(source), site)
        if not source.requires_grad:
            self._faults.report("variable-no-graph", {"call": site})
            return make(*args, **kwargs)
        if _key("variable-cut", site) in self._plan and torch.is_grad_enabled():
            return source
        copy = make(*args, **kwargs)
        origin = self._cut("variable-cut", site, [source], [copy])
        origin.report(origin)
        return copy

    def before(self, call: Call) -> None:
        if any(self._flow.is_volatile(call, origin) for origin in self._honoured):
            call.recording = False
        if call.name in ("numpy", "__array__") and call.inputs[0].requires_grad:
            self._export_volatile(call)

    def after(self, call: Call, result: Any) -> Any:
        if call.name not in ("tensor", "as_tensor", "new_tensor") or not call.recording:
            return result
        data = call.argument(1 if call.name == "new_tensor" else 0, "data")
        parts = [part for part in tensors_in(data) if part.requires_grad]
        if not parts or result.grad_fn is not None or result is data or not result.is_floating_point():
            return result
        if _key("rewrapped", call.site) in self._plan:
            return _stacked(data, result).reshape(result.shape)
        self._cut("rewrapped", call.site, parts, [result]).single = isinstance(data, Tensor)
        return result

    def before_pass(self, request: Pass) -> None:
        if _key("missing-create-graph", request.site) in self._plan:
            request.arguments.update(create_graph=True, retain_graph=True)
        self._flow.arrive(request.roots, request.site)
        self._flow.use_as_leaves(request.inputs)

    def after_pass(self, request: Pass, gradients: list[Tensor]) -> None:
        self._last_backward = None
        if not request.creates_graph and (request.accumulates or torch.is_grad_enabled()):
            origin = self._cut("missing-create-graph", request.site, request.roots, gradients)
            for tensor in request.inputs:
                origin.inputs[tensor] = True
            self._last_backward = origin if request.accumulates else None

    def on_read(self, tensor: Tensor, gradient: Tensor | None) -> None:
        self._flow.use_as_leaves([tensor])
        if gradient is not None and self._last_backward is not None:
            self._last_backward.inputs[tensor] = True
            self._flow.tag(gradient, self._last_backward)

    def blame(self, request: Pass, roots: list[Tensor]) -> bool:
        """Finds the cuts that left these roots without a path to what is differentiated."""
        origins = [origin for origin in self._flow.origins_of(roots) if origin.kind in _READINGS]
        wanted: list[Callable[[Tensor], bool]] = [
            lambda leaf: any(leaf is other for other in leaves_under(request.inputs)),
            lambda leaf: leaf in self._flow.owned,
            lambda leaf: not isinstance(leaf, nn.Parameter),
        ]
        for is_wanted in wanted:
            narrowed = [origin for origin in origins if any(is_wanted(leaf) for leaf, _ in origin.leaves.items())]
            if narrowed:
                origins = narrowed
                break
        for origin in origins:
            origin.raised = True
            origin.report(origin)
        return bool(origins)

    def _cut(self, kind: str, site: Site, sources: list[Tensor], copies: list[Tensor]) -> Origin:
        origin = self._flow.origin(kind, site)
        origin.report = self._report
        origin.calls += 1
        if origin.calls <= CALLS_EXAMINED:
            for leaf in leaves_under(sources):
                origin.leaves[leaf] = True
        for copy in copies:
            self._flow.tag(copy, origin)
        return origin

    def _report(self, origin: Origin) -> None:
        if not origin.arrivals and origin.kind != "variable-cut":
            return
        owned, starved = self._flow.owned, self._flow.starved(origin)
        details: dict[str, Any] = {
            "silent": not origin.raised,
            "reaches_loss": bool(origin.arrivals),
            "only_path": Stage.TERM in origin.arrivals,
            "is_target": Stage.TARGET in origin.arrivals,
            "weighs": Stage.WEIGHT in origin.arrivals,
            "residual": bool({Stage.JOINED, Stage.TARGET} & origin.arrivals),
            "new_leaf": origin.new_leaf,
            "owned": any(leaf in owned for leaf, _ in origin.leaves.items()),
            "has_optimizer": bool(owned),
            "starved": any(leaf in owned for leaf in starved) if owned else bool(starved),
        }
        places = {"call": origin.site}
        if origin.kind == "variable-cut":
            details["written"] = origin.written
        elif origin.kind == "rewrapped":
            details["single"] = origin.single
        elif origin.backward is not None:
            places = {"grad": origin.site, "backward": origin.backward}
            details["of_parameters"] = any(
                isinstance(tensor, nn.Parameter) or tensor in owned for tensor, _ in origin.inputs.items()
            )
            if origin.site.operation == "backward" and not (origin.raised or details["only_path"]):
                return  # a use of `.grad`, as in any hand-written update or attack
        choices = {_READINGS[origin.kind]: [{_key(origin.kind, origin.site): "keep"}]}
        self._faults.report(origin.kind, dict(places), choices, **details)

    def _volatile(self, tensor: Tensor, site: Site) -> Tensor:
        origin = self._flow.origin("volatile", site)
        origin.report = self._report_volatile
        origin.report(origin)
        if _key("volatile", site) in self._plan:
            self._honoured.add(origin)
        self._flow.tag(tensor, origin)
        return tensor

    def _export_volatile(self, call: Call) -> None:
        """A volatile result had no graph, so NumPy could take it."""
        tensor = call.inputs[0]
        for origin in self._flow.origins_of([tensor], "volatile"):
            origin.raised = True
            origin.report(origin)
            call.replace(tensor, tensor.detach())

    def _report_volatile(self, origin: Origin) -> None:
        # Where the whole loss is volatile, the program trains today and could not if the flag were honoured.
        matters = origin.arrivals == {Stage.TARGET} or (origin.raised and not origin.arrivals)
        choices = {ALWAYS: [{_key("volatile", origin.site): "honour"}]} if matters else None
        self._faults.report("volatile", {"call": origin.site}, choices, reaches_loss=bool(origin.arrivals))


def _key(kind: str, site: Site) -> str:
    return f"{kind}:{site.key}"


def _stacked(data: Any, like: Tensor) -> Tensor:
    if isinstance(data, Tensor):
        return data.to(like).clone()
    if isinstance(data, (list, tuple)):
        parts = [_stacked(item, like) for item in data]
        return torch.stack([part.reshape(()) if isinstance(item, Tensor) else part for item, part in zip(data, parts)])
    return torch.tensor(data, dtype=like.dtype, device=like.device)
