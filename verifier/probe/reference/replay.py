"""A tape of the calls that derive from leaves, to compute a stale value again at the current weights."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..observe.tensors import ByIdentity, map_tensors, tensors_in
from ..sites import Site
from . import operations
from .call import Call
from .faults import Faults
from .graph import node_of
from .memory import Memory, Saved


class Entry:
    def __init__(self, function: Callable[..., Any], arguments: Any, site: Site, *, recording: bool) -> None:
        self.function = function
        self.arguments = arguments  # (args, kwargs), with an Operand for each tensor
        self.site = site
        self.recording = recording
        self.writes: Operand | None = None
        self.draws: list[Tensor] = []  # the generators' states, so that the same numbers are drawn again


class Source(NamedTuple):
    entry: Entry
    output: int
    version: int


class Operand:
    """A leaf; or the result of an entry; or a value without a graph, which may have come from an entry too."""

    def __init__(self, leaf: Tensor | None = None, source: Source | None = None, kept: Saved | None = None) -> None:
        self.leaf = leaf
        self.source = source
        self.kept = kept


class Tape:
    def __init__(self, memory: Memory, faults: Faults) -> None:
        self._memory = memory
        self._faults = faults
        self._sources: ByIdentity[Source] = ByIdentity()
        self._replayed: dict[Entry, list[Tensor]] = {}
        self._base: Operand | None = None

    def before(self, call: Call) -> Entry | None:
        derived = any(tensor.requires_grad or tensor in self._sources for tensor in call.inputs)
        if any(target.requires_grad and node_of(target) is None for target in call.targets) or self._memory.stepping:
            self.forget()
            return None
        if not derived or any(tensor.is_inference() for tensor in call.inputs):
            return None
        operands = {id(tensor): self._describe(tensor, call.site) for tensor in call.inputs}
        arguments = map_tensors(lambda tensor: operands[id(tensor)], (call.args, call.kwargs))
        entry = Entry(call.function, arguments, call.site, recording=call.recording)
        if len(call.targets) == 1 and call.name not in ("embedding", "embedding_bag"):
            entry.writes = operands[id(call.targets[0])]
            base = call.targets[0]._base
            self._base = None if base is None else self._describe(base, call.site)
        if operations.DRAWS.search(call.name):
            entry.draws = _generator_states()
        return entry

    def after(self, call: Call, entry: Entry, outputs: list[Tensor]) -> None:
        for index, output in enumerate(outputs):
            if not output.is_inference() and (entry.writes or all(output is not tensor for tensor in call.inputs)):
                self._sources[output] = Source(entry, index, output._version)
        view = call.targets[0] if entry.writes else None
        if view is not None and view._base is not None and self._base is not None:
            written: Any = ([self._base, Operand(source=Source(entry, 0, 0)), _geometry(view)], {})
            write_back = Entry(_written_back, written, call.site, recording=call.recording)
            self._sources[view._base] = Source(write_back, 0, view._base._version)

    def forget(self) -> None:
        self._replayed = {}

    def replay(self, tensor: Tensor, use: Site, *, redraw: bool) -> Tensor:
        """Random draws are repeated, except that with `redraw` dropout draws afresh."""
        source = self._describe(tensor, use).source
        if source is None:
            self._faults.mark_unreliable("a stale value comes from code that cannot be replayed", use)
            return tensor
        depth = _loop_depth(source.entry.site, use)
        waiting = [source.entry]
        while waiting:  # not recursive: a graph can be thousands of calls deep
            entry = waiting[-1]
            needed = [
                operand.source.entry
                for operand in _operands(entry)
                if operand.source and _moves(operand, entry, depth) and operand.source.entry not in self._replayed
            ]
            if needed:
                waiting.extend(needed)
            elif waiting.pop() not in self._replayed:
                if redraw and "dropout" in entry.site.operation:
                    entry.draws = []
                self._replayed[entry] = self._run(entry, depth, use)
        return self._replayed[source.entry][source.output]

    def _describe(self, tensor: Tensor, site: Site) -> Operand:
        if tensor.requires_grad and node_of(tensor) is None:
            return Operand(leaf=tensor)
        source, base = self._sources.get(tensor), tensor._base
        if not tensor.requires_grad:
            current = source if source and source.version == tensor._version else None
            return Operand(source=current, kept=self._memory.keep(tensor))
        if base is not None and not base.is_leaf and (source is None or source.version != tensor._version):
            arguments: Any = ([self._describe(base, site), *_geometry(tensor)], {})
            source = Source(Entry(Tensor.as_strided, arguments, site, recording=True), 0, tensor._version)
        return Operand(source=source) if source else Operand(leaf=tensor)

    def _run(self, entry: Entry, depth: int, use: Site) -> list[Tensor]:
        values: dict[Operand, Any] = {}
        for operand in _operands(entry):
            if operand.source and _moves(operand, entry, depth):
                values[operand] = self._replayed[operand.source.entry][operand.source.output]
            else:
                values[operand] = operand.kept.value if operand.kept else operand.leaf
            if operand.leaf is not None and not operand.leaf.is_leaf:
                self._faults.mark_unreliable("a stale value comes from code that cannot be replayed", use)
        if entry.writes:
            values[entry.writes] = values[entry.writes].clone()
        args, kwargs = map_tensors(values.__getitem__, entry.arguments, Operand)
        present = _generator_states() if entry.draws else []
        _set_generator_states(entry.draws)
        try:
            with torch.set_grad_enabled(entry.recording):
                result = entry.function(*args, **kwargs)
        finally:
            _set_generator_states(present)
        return [values[entry.writes]] if entry.writes else tensors_in(result)


def _operands(entry: Entry) -> list[Operand]:
    found: list[Operand] = []
    map_tensors(found.append, entry.arguments, Operand)
    return found


def _moves(operand: Operand, user: Entry, depth: int) -> bool:
    """The differentiable part is computed again, and with it whatever else the same statements compute."""
    if operand.kept is None or operand.source is None:
        return operand.source is not None
    made, used = operand.source.entry.site.stack[::-1][depth : depth + 1], user.site.stack[::-1][depth : depth + 1]
    if not made or not used or made[0].path != used[0].path:
        return False
    return used[0].line <= made[0].line <= (used[0].end_line or used[0].line)


def _loop_depth(made: Site, use: Site) -> int:
    """How far from the outside the two stacks part: that frame holds both the statement and the loop."""
    pairs = list(zip(made.stack[::-1], use.stack[::-1]))
    return next((depth for depth, (first, second) in enumerate(pairs) if first != second), max(len(pairs) - 1, 0))


def _geometry(view: Tensor) -> list[Any]:
    return [tuple(view.shape), view.stride(), view.storage_offset()]


def _written_back(base: Tensor, part: Tensor, geometry: list[Any]) -> Tensor:
    whole = base.clone()
    whole.as_strided(*geometry).copy_(part)
    return whole


def _generator_states() -> list[Tensor]:
    on_gpu = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []  # type: ignore[no-untyped-call]
    return [torch.get_rng_state(), *on_gpu]


def _set_generator_states(states: list[Tensor]) -> None:
    if states:
        torch.set_rng_state(states[0])
    if states[1:]:
        torch.cuda.set_rng_state_all(states[1:])
