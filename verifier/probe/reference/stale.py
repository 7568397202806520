"""Carries out the plan for values from an earlier turn of the loop: replays them, cuts them, or holds them fixed."""

from __future__ import annotations

from torch import Tensor

from ..observe.passes import Pass
from ..observe.tensors import ByIdentity, map_tensors, nodes_under
from ..sites import Site
from .call import Call
from .faults import Faults
from .graph import edge_key, note_of, note_on
from .lifetimes import Lifetimes
from .replay import Tape


class StaleValues:
    def __init__(self, plan: dict[str, str], lifetimes: Lifetimes, tape: Tape | None, faults: Faults) -> None:
        self._faults = faults
        self._derived: ByIdentity[bool] = ByIdentity()
        self._plan = plan
        self._lifetimes = lifetimes
        self._tape = tape
        self._planned = any(key.startswith(("edge:", "constant:")) for key in plan)
        self._cut_a_total = False

    def before(self, call: Call) -> None:
        if not self._planned or not call.recording:
            return
        for tensor in call.inputs:
            substitute = self._substitute(tensor, call.site)
            if substitute is tensor:
                continue
            if not substitute.requires_grad:
                self._cut_a_total |= call.name in ("add", "add_", "__radd__") and tensor.numel() == 1
                if any(target is tensor for target in call.targets) and tensor._base is None:
                    tensor.detach_()  # the program keeps this object, and must find the write's graph on it
                    continue
            call.replace(tensor, substitute)

    def after(self, call: Call, outputs: list[Tensor]) -> None:
        """Only the way to a loss is replayed, so a stale value that goes elsewhere gives no result to compare."""
        if self._tape is None or all(map(self.is_fresh, call.inputs)):
            return
        for output in outputs:
            self._derived[output] = True
        if not outputs:
            self._faults.mute()

    def is_fresh(self, tensor: Tensor) -> bool:
        note = note_of(tensor) if self._tape else None
        return tensor not in self._derived and not (note and note.is_stale)

    def before_pass(self, request: Pass) -> None:
        # A running total that is cut differs from the step's own loss by a constant, and either may be backpropagated.
        request.losses_comparable, self._cut_a_total = not self._cut_a_total, False
        if self._planned and request.roots:
            roots = request.arguments[request.roots_name]
            request.arguments[request.roots_name] = map_tensors(
                lambda root: self._substitute(root, request.site), roots
            )

    def _substitute(self, tensor: Tensor, use: Site) -> Tensor:
        note = note_of(tensor)
        if note is None:
            return tensor
        action = self._plan.get(f"constant:{note.site.key}") or self._plan.get(edge_key(note.site, use))
        if action is None:
            return tensor
        since = self._lifetimes.passes[note.epoch :]
        if action == "detach" or any(action == f"cut {site.key}" for site in since):
            return tensor.detach()
        if action in ("replay", "redraw") and since and self._tape is not None:
            for below in [] if note.is_stale else filter(None, map(note_on, nodes_under([tensor.grad_fn]))):
                below.is_stale = True
            return self._tape.replay(tensor, use, redraw=action == "redraw")
        return tensor
