"""Expansions own their memory, the outputs of a split are ordinary views, and overlapping sources are copied."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..observe.tensors import ByIdentity, map_tensors, storage_of, tensors_in
from ..sites import Site
from . import operations
from .call import Call
from .faults import ALWAYS, Faults
from .memory import Memory


class View(NamedTuple):
    kind: str  # "plain", "expanded" or "split"
    site: Site
    version: int


class Views:
    def __init__(self, plan: dict[str, str], memory: Memory, faults: Faults) -> None:
        self._plan = plan
        self._memory = memory
        self._faults = faults
        self._views: ByIdentity[View] = ByIdentity()
        self._reported: set[tuple[Any, Site]] = set()
        self._assigned: tuple[int, Site, Any] | None = None  # the clock, site and part of the last `x[i] = view`

    def site_of(self, tensor: Tensor) -> Site | None:
        view = self._views.get(tensor)
        return view.site if view else None

    def before(self, call: Call) -> None:
        for tensor in call.inputs:
            view = self._views.get(tensor)
            if view and view.kind == "split" and call.recording:
                self._check_split(call, tensor, view)
        if len(call.targets) == 1 and call.name != "data=":
            target = call.targets[0]
            view = self._views.get(target)
            if view and view.kind == "expanded":
                self._write_to_expansion(call, target, view)
            else:
                self._check_swap(call, target)
                self._copy_overlapping_sources(call, target)

    def after(self, call: Call, result: Any) -> Any:
        if call.name in operations.SPLITS and call.recording and storage_of(call.inputs[0]) is not None:
            result = _rebuild(call, result)
        if f"swap:{call.site.key}" in self._plan:
            result = result.clone()
        result = self._owning(call.site, result)
        for output in tensors_in(result):
            memory = storage_of(output)
            source = next((tensor for tensor in call.inputs if storage_of(tensor) is memory), None)
            if memory is not None and source is not None and source is not output and not output.is_inference():
                self._views[output] = self._describe(call, source, output)
        return result

    def after_pass(self, site: Site, gradients: Any) -> Any:
        """The gradient of a sum is an expansion."""
        gradients = self._owning(site, gradients)
        for gradient in filter(_repeats_memory, tensors_in(gradients)):
            self._views[gradient] = View("expanded", site, 0)
        return gradients

    def _owning(self, site: Site, result: Any) -> Any:
        if f"own:{site.key}" not in self._plan:
            return result
        return map_tensors(lambda output: output.clone() if _repeats_memory(output) else output, result)

    def _describe(self, call: Call, source: Tensor, output: Tensor) -> View:
        inherited = self._views.get(source)
        if inherited and inherited.kind == "expanded":
            return inherited
        if _repeats_memory(output):
            return View("expanded", call.site, 0)
        if call.name in operations.SPLITS and call.recording:
            return View("split", call.site, output._version)
        if inherited and output._base is not None:  # `.data` and `detach()` are free of autograd's rules for views
            return inherited._replace(version=output._version)
        return View("plain", call.site, 0)

    def _check_split(self, call: Call, tensor: Tensor, view: View) -> None:
        source_has_graph = any(other.requires_grad for other in call.inputs if other is not tensor)
        storage = self._memory.storage(tensor)
        base = tensor._base
        if storage is None or base is None or (base.is_leaf and base.requires_grad and call.targets):
            return  # a write to a leaf is a fault of its own
        if any(target is tensor for target in call.targets) and (tensor.requires_grad or source_has_graph):
            write = call.site
        elif tensor.requires_grad and tensor._version != view.version and storage.last_write:
            write = storage.last_write.site  # the base was written after the split, which spoils every part
        else:
            return
        if (write.stack, view.site) in self._reported:
            return
        self._reported.add((write.stack, view.site))
        places = {"write": write, "view": view.site, "born": storage.born}
        self._faults.report(
            "view-write", places, of="split", parameter=False, source_has_graph=source_has_graph, owned=False
        )

    def _write_to_expansion(self, call: Call, target: Tensor, view: View) -> None:
        if _repeats_memory(target) and _fills_all_copies_alike(call, target):
            return
        choices = {ALWAYS: [{f"own:{view.site.key}": "copy"}]}
        self._faults.report("expanded-write", {"write": call.site, "view": view.site}, choices)
        self._faults.mark_unreliable("it writes to an expanded tensor", call.site)
        call.replace(target, target.clone())

    def _check_swap(self, call: Call, target: Tensor) -> None:
        """In `x[0], x[1] = x[1], x[0]` the second value is a view, which the first write has just overwritten."""
        source = call.args[2] if call.name == "__setitem__" else None
        view = self._views.get(source) if isinstance(source, Tensor) else None
        if source is None or view is None or storage_of(source) is not storage_of(target):
            return
        part = target.detach()[call.args[1]]
        if storage_of(part) is not storage_of(target) or _geometry(part) == _geometry(source):
            return
        previous, self._assigned = self._assigned, (self._memory.clock, call.site, _geometry(part))
        if previous is None or (previous[0] + 1, previous[2]) != (self._memory.clock, _geometry(source)):
            return
        if previous[1].statement_key == call.site.statement_key == view.site.statement_key:
            self._faults.report(
                "overlapping-write", {"write": call.site}, {ALWAYS: [{f"swap:{view.site.key}": "copy"}]}
            )
            self._faults.mark_unreliable("it swaps two views", call.site)

    def _copy_overlapping_sources(self, call: Call, target: Tensor) -> None:
        memory = storage_of(target)
        if memory is None or "out" in call.kwargs:
            return
        for source in call.inputs[1:]:
            if storage_of(source) is memory and source.dtype is target.dtype and _overlaps(call, target, source):
                self._faults.report("overlapping-write", {"write": call.site})
                call.replace(source, source.clone())


def _repeats_memory(tensor: Tensor) -> bool:
    if storage_of(tensor) is None:
        return False
    return any(stride == 0 and size > 1 for size, stride in zip(tensor.shape, tensor.stride()))


def _fills_all_copies_alike(call: Call, target: Tensor) -> bool:
    """Then sharing the memory changes nothing, and the write may well be meant to reach the base."""
    base = target if target._base is None else target._base
    if call.name not in operations.FILLS or (call.recording and any(t.requires_grad for t in (base, *call.inputs))):
        return False
    own = target.detach().clone()
    try:
        call.function(own, *call.args[1:], **call.kwargs)
        shared = _twin_of(target)
        call.function(shared, *call.args[1:], **call.kwargs)
    except RuntimeError:
        return False
    return torch.equal(own, shared)


def _twin_of(tensor: Tensor) -> Tensor:
    memory = tensor.untyped_storage().clone()  # type: ignore[no-untyped-call]
    return tensor.new_empty(0).set_(memory, tensor.storage_offset(), tensor.shape, tensor.stride())


def _overlaps(call: Call, target: Tensor, source: Tensor) -> bool:
    """Whether the source is read from memory that is written, other than element for element."""
    written = target.detach()
    if call.name == "__setitem__":
        if source is not call.args[2]:
            return False
        written = written[call.args[1]]
        if storage_of(written) is not storage_of(target):  # indexed by tensors: torch refuses any shared element
            written = target.detach()
    if _geometry(written) == _geometry(source) or not written.numel() or not source.numel():
        return False
    (start, end), (source_start, source_end) = _extent(written), _extent(source)
    if end <= source_start or source_end <= start:
        return False
    marks = torch.zeros(max(end, source_end), dtype=torch.bool)
    marks.as_strided(*_geometry(written)).fill_(True)
    return bool(marks.as_strided(*_geometry(source)).any())


def _geometry(tensor: Tensor) -> tuple[list[int], list[int], int]:
    strides = [stride if size > 1 else 0 for size, stride in zip(tensor.shape, tensor.stride())]
    return list(tensor.shape), strides, int(tensor.storage_offset())


def _extent(tensor: Tensor) -> tuple[int, int]:
    sizes, strides, offset = _geometry(tensor)
    return offset, offset + 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides))


def _rebuild(call: Call, parts: Any) -> Any:
    """Copies would be wrong here: a write to a part must still reach the whole."""
    whole = call.inputs[0]
    if type(whole) not in (Tensor, torch.nn.Parameter) or not (whole.is_floating_point() or whole.is_complex()):
        return parts
    dim = call.argument(1 if call.name == "unbind" else 2, "dim") or 0
    if call.name == "unbind":
        return tuple(whole.select(dim, index) for index in range(len(parts)))
    rebuilt, start = [], 0
    for part in parts:
        rebuilt.append(whole.narrow(dim, start, part.size(dim)))
        start += part.size(dim)
    return tuple(rebuilt)
