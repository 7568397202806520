"""Saved tensors are snapshots: each is copied just before the first write to its storage, and not at all otherwise."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..observe.modes import unobserved
from ..observe.tensors import ByIdentity, OwnReference, map_tensors, storage_of, tensors_in, unseen
from ..sites import Site, Sites, stack
from .call import Call
from .faults import Faults

SPENT_BYTES = 256 * 2**20  # kept of the graphs that torch would have freed, besides the latest


class Write(NamedTuple):
    site: Site
    module: Site | None  # where the torch.nn module that wrote was constructed
    by_optimizer: bool


class Storage:
    """What is known of one block of memory."""

    def __init__(self, born: Site | None) -> None:
        self.born = born
        self.written_at = -1
        self.last_write: Write | None = None
        self.is_lent = False
        self.unprotected: weakref.WeakSet[Saved] = weakref.WeakSet()


class Saved:
    def __init__(self, tensor: Tensor, storage: Storage | None) -> None:
        self.source = OwnReference(tensor)
        self.live: Tensor | None = tensor.detach()
        self.version = tensor._version
        self.storage = storage
        self.copy: Tensor | None = None
        self.write: Write | None = None
        self.site: Site | None = None
        self.argument: int | str | None = None  # None for a result
        self.layout = (tensor.shape, tensor.dtype, tensor.device) if not tensor.is_nested else None

    @property
    def value(self) -> Tensor | None:
        return self.live if self.copy is None else self.copy


class Spoiled(NamedTuple):
    saved: Saved
    silent: bool


class Memory:
    def __init__(self, sites: Sites, faults: Faults) -> None:
        self._sites = sites
        self._faults = faults
        self._storages: ByIdentity[Storage] = ByIdentity()
        self._spent: dict[int, tuple[weakref.ref[Saved], int]] = {}  # oldest first
        self._versions: dict[int, int] = {}  # of the storages that the current call writes, before it did
        self.constructed: ByIdentity[Site] = ByIdentity()
        self._lent: list[Storage] | None = None  # to the custom backward that is running
        self.clock = 0
        self.call: Call | None = None
        self.stepping = False
        self.peeking = False
        self.unpacked: list[Saved] = []
        self.spoiled: list[Spoiled] = []

    def storage(self, tensor: Tensor, born: Site | None = None) -> Storage | None:
        memory = storage_of(tensor)
        if memory is None:
            return None
        storage = self._storages.get(memory)
        if storage is None:
            storage = self._storages[memory] = Storage(born)
        return storage

    def born(self, tensor: Tensor) -> Site | None:
        storage = self.storage(tensor)
        return storage.born if storage else None

    def before_write(self, call: Call) -> None:
        self._versions = {}
        write = Write(call.site, self._writing_module(), self.stepping)
        for target in call.targets:
            storage = self.storage(target)
            if storage is None or target.is_inference():
                continue
            self._versions[id(storage)] = target._version
            storage.last_write = write
            if storage.is_lent:
                self._faults.report("grad-output-write", {"write": call.site})
            pending = list(storage.unprotected)
            if call.name == "data=":  # only the tensor itself gets the new values; its views keep the old ones
                pending = [saved for saved in pending if saved.source() is target]
            copies: dict[Any, Tensor] = {}
            for saved in pending:
                self._protect(saved, write, copies)
                if call.name == "data=":
                    saved.live = call.args[1].detach()
                    saved.version = saved.live._version

    def after(self, call: Call, result: Any) -> None:
        self.clock += 1
        self._versions = {}
        for output in tensors_in(result):
            self.storage(output, call.site)
        for storage in map(self.storage, call.targets):
            if storage is not None:
                storage.written_at = self.clock

    def keep(self, tensor: Tensor) -> Saved:
        """Holds on to the tensor's present values, whatever is written to it later."""
        storage = self.storage(tensor)
        saved = Saved(tensor, storage)
        if storage is None or not storage_of(tensor).resizable():  # NumPy shares it, and can write unobserved
            saved.copy = tensor.detach().clone()
        if storage is not None:
            storage.unprotected.add(saved)
        return saved

    def pack(self, tensor: Tensor) -> Saved:
        with unobserved():
            saved = self.keep(tensor)
            call, storage = self.call, saved.storage
            saved.site = call.site if call else self._sites.here()
            if call and storage:
                before = self._versions.get(id(storage))
                if before is None or before == saved.version:
                    saved.argument = call.position_of(storage_of(tensor))
                if before == saved.version and storage.last_write:  # an operand that this very call overwrites
                    self._protect(saved, storage.last_write, {})
            return saved

    @contextlib.contextmanager
    def lending(self, gradients: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
        """A custom backward gets copies of its gradients and saved tensors, since others may hold the same."""
        lent: list[Storage] = []
        outer, self._lent = self._lent, lent
        try:
            yield map_tensors(self._lend, gradients)
        finally:
            self._lent = outer
            for storage in lent:
                storage.is_lent = False

    def _lend(self, tensor: Tensor) -> Tensor:
        if self._lent is None:
            return tensor
        with unobserved():
            copy = tensor.clone()
            storage = self.storage(copy)
        if storage is not None:
            storage.is_lent = True
            self._lent.append(storage)
        return copy

    def unpack(self, saved: Saved) -> Tensor:
        return self._lend(self._value_of(saved))

    def _value_of(self, saved: Saved) -> Tensor:
        with unseen():
            if self.peeking:
                return torch.empty(0) if saved.value is None else saved.value
            if saved.live is None:
                self._faults.mark_unreliable("it needs a graph that was too old to keep", self._sites.here())
                shape, dtype, device = saved.layout or ((), None, None)
                return torch.zeros(shape, dtype=dtype, device=device)
            self.unpacked.append(saved)
            raises = saved.live._version != saved.version
            if saved.copy is None:
                if raises:  # hooks turn torch's own check off
                    raise RuntimeError("a tensor saved for backward was modified in place by code outside Python")
                return saved.live
            if raises or (saved.storage is not None and not _same(saved.copy, saved.live)):
                self.spoiled.append(Spoiled(saved, not raises))
            return saved.copy

    def retire(self, latest: list[Saved]) -> None:
        """Every graph is retained here, so the old ones must be let go, or memory grows with every step."""
        for saved in latest:
            self._spent.pop(id(saved), None)
        room = SPENT_BYTES
        for number, (reference, size) in reversed(list(self._spent.items())):
            old = reference()
            room -= size if old else 0
            if old is None or room < 0:
                del self._spent[number]
            if old is not None and room < 0:
                old.live = old.copy = None
        for saved in latest:
            if saved.live is not None:
                self._spent[id(saved)] = (weakref.ref(saved), saved.live.numel() * saved.live.element_size())

    def _protect(self, saved: Saved, write: Write, copies: dict[Any, Tensor]) -> None:
        live = saved.live
        saved.write = write
        if saved.storage is not None:
            saved.storage.unprotected.discard(saved)
        if saved.copy is None and live is not None:
            layout = (live.storage_offset(), live.shape, live.stride(), live.dtype)
            if layout not in copies:
                copies[layout] = live.clone()
            saved.copy = copies[layout]

    def _writing_module(self) -> Site | None:
        if self.stepping:
            return None
        for frame in stack():
            if self._sites.path_of(frame.f_code.co_filename):
                return None
            if frame.f_code.co_name == "forward" and isinstance(frame.f_locals.get("self"), nn.Module):
                return self.constructed.get(frame.f_locals["self"])
        return None


def _same(first: Tensor, second: Tensor) -> bool:
    if first.shape != second.shape or first.dtype != second.dtype:
        return False
    return torch.equal(first, second) or bool(((first == second) | (first.isnan() & second.isnan())).all())
