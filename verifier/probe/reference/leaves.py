"""Writes to leaves go unrecorded, or go to a copy; and a leaf that was converted or scaled stays a leaf."""

from __future__ import annotations

import functools
from typing import Any

from torch import Tensor, nn

from ..observe.names import find_named
from ..observe.tensors import ByIdentity, children_of, gradient_of, is_accumulator, map_tensors, storage_of
from ..sites import Site, Sites, stack
from .call import Call
from .faults import ALWAYS, Choices, Faults
from .graph import node_of, note_of
from .memory import Memory
from .taint import Flow, Origin
from .views import Views

LONGEST_CONVERSION = 6  # nodes between a leaf and the tensor that was meant to be it


class Leaves:
    def __init__(
        self, plan: dict[str, str], sites: Sites, memory: Memory, views: Views, flow: Flow, faults: Faults
    ) -> None:
        self._plan = plan
        self._sites = sites
        self._memory = memory
        self._views = views
        self._flow = flow
        self._faults = faults
        self._stand_ins: ByIdentity[Tensor] = ByIdentity()
        self._assigned: set[Site] = set()

    def before(self, call: Call) -> None:
        if not self._stand_ins:
            return
        for tensor in call.inputs:
            stand_in = self._stand_ins.get(tensor)
            whole = self._stand_ins.get(tensor._base)
            if stand_in is None and whole is not None:
                stand_in = whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
            if stand_in is not None:
                call.replace(tensor, stand_in)

    def after(self, call: Call, result: Any) -> Any:
        action = self._plan.get(f"leaf:{call.site.key}")
        if action is None:
            return result
        make = nn.Parameter if action == "parameter" else Tensor.requires_grad_
        return map_tensors(lambda tensor: make(tensor.detach()) if tensor.grad_fn else tensor, result)

    def after_pass(self) -> None:
        for tensor, _ in self._stand_ins.items():
            if tensor.is_leaf and self._is_trained(tensor):
                self._stand_ins.discard(tensor)

    def recover(self, call: Call) -> bool:
        """Changes a call that raised because it writes to a leaf."""
        if len(call.targets) != 1 or not call.recording:
            return False
        target = call.targets[0]
        if target._base is not None and hasattr(node_of(target), "_forward_cls"):
            return self._copy_custom_view(call, target)
        leaf = target._base if target._base is not None and target._base.requires_grad else target
        if not leaf.requires_grad or node_of(leaf) is not None:
            return False
        key = f"leaf-write:{call.site.statement_key}"
        self._report(call, target, leaf, key)
        if self._plan.get(key) == "clone":
            copied = target if self._is_trained(leaf) else leaf  # a parameter must keep its values for the next step
            self._stand_ins[copied] = copied.clone()
            self.before(call)
        else:
            call.recording = False
        return True

    def adopt(self, tensor: Tensor) -> Tensor:
        """Returns what the optimizer is to get in the place of this tensor."""
        if tensor.is_leaf or tensor.retains_grad or _leaf_behind(tensor) is None:
            return tensor
        self._report_lost(tensor)
        return tensor.detach().requires_grad_()

    def on_read(self, tensor: Tensor) -> None:
        leaf = None if tensor.is_leaf or tensor.retains_grad else _leaf_behind(tensor)
        if leaf is not None and self._is_lost(leaf):
            self._report_lost(tensor)

    def on_attribute(self, tensor: Tensor) -> None:
        """A module does not register a parameter that was converted on its way in."""
        note = note_of(tensor)
        leaf = _leaf_behind(tensor) if note and note.site not in self._assigned else None
        if note is not None and isinstance(leaf, nn.Parameter):
            self._assigned.add(note.site)
            born = self._memory.born(leaf)
            if born and born.statement_key == note.site.statement_key and self._is_lost(leaf):
                self._report_lost(tensor, "parameter")

    def _is_lost(self, leaf: Tensor) -> bool:
        """If the program still has the leaf, then what was made from it is only an intermediate result."""
        scopes = [scope for frame in self._sites.frames() for scope in (frame.f_locals, frame.f_globals)]
        return leaf not in self._flow.owned and not any(
            value is leaf or (isinstance(value, nn.Module) and any(p is leaf for p in value.parameters()))
            for _, value in find_named(scopes)
        )

    def _report_lost(self, tensor: Tensor, meant: str = "leaf") -> None:
        note, use = note_of(tensor), self._sites.here()
        if note is not None:
            choices = {ALWAYS: [{f"leaf:{note.site.key}": meant}]}
            self._faults.report("lost-leaf", {"made": note.site, "use": use}, choices, parameter=meant == "parameter")
        self._faults.mark_unreliable("it trains a tensor that is no leaf", use)

    def _copy_custom_view(self, call: Call, view: Tensor) -> bool:
        """A custom function that returns its input returns a view, whose backward a write would bypass."""
        places = {"write": call.site, "view": self._views.site_of(view), "born": self._memory.born(view)}
        self._faults.report("view-write", places, of="function", parameter=False, source_has_graph=False, owned=False)
        self._stand_ins[view] = view.clone()
        self.before(call)
        return True

    def _is_trained(self, leaf: Tensor) -> bool:
        return isinstance(leaf, nn.Parameter) or leaf in self._flow.owned or gradient_of(leaf) is not None

    def _report(self, call: Call, target: Tensor, leaf: Tensor, key: str) -> None:
        places = {"write": call.site, "born": self._memory.born(leaf)}
        details: dict[str, Any] = {
            "parameter": isinstance(leaf, nn.Parameter),
            "source_has_graph": any(t.requires_grad and storage_of(t) is not storage_of(leaf) for t in call.inputs),
            "owned": leaf in self._flow.owned,
            "trained": self._is_trained(leaf),
            "in_forward": any(frame.f_code.co_name == "_call_impl" for frame in stack()),
        }
        if target is not leaf:
            places["view"] = self._views.site_of(target)
            details["of"] = "leaf"
        choices: Choices = {"no-grad": [{}], "clone": [{key: "clone"}]}
        kind = "leaf-write" if target is leaf else "view-write"
        report = functools.partial(self._faults.report, kind, places, choices, **details)
        report(view_reaches_loss=False)
        if target is not leaf:
            origin = self._flow.origin("written-view", call.site)
            origin.report = functools.partial(_report_reuse, report)
            self._flow.tag(target, origin)


def _report_reuse(report: Any, origin: Origin) -> None:
    report(view_reaches_loss=bool(origin.arrivals))


def _leaf_behind(tensor: Tensor) -> Tensor | None:
    node = tensor.grad_fn
    for _ in range(LONGEST_CONVERSION):
        children = children_of(node)
        if len(children) != 1:
            return None
        node = children[0]
        if is_accumulator(node):
            leaf: Tensor = node.variable
            return leaf
    return None
