"""Runs a backward pass with every graph retained, and works out what torch would have objected to."""

from __future__ import annotations

import collections
import functools
from typing import Any

from torch import Tensor

from ..observe.passes import Pass
from ..observe.tensors import children_of, gradient_of, is_accumulator, nodes_under
from ..sites import CodePosition, Site
from .call import Call
from .faults import Choices, Faults
from .fixed_targets import Mirrors
from .graph import Note, edge_key, holds_tensors, node_of, note_on, put_note
from .memory import Memory, Spoiled
from .taint import Flow


class Walk:
    """The graph of one pass, and what happened in it."""

    def __init__(self, request: Pass, start: Note) -> None:
        self.site = request.site
        self.start = start  # stands for the backward call, as the user of the roots
        self.roots = [root.grad_fn for root in request.roots if root.grad_fn is not None]
        found = list(nodes_under(self.roots))
        self.nodes = [node for node in found if not is_accumulator(node)]
        self.leaves = request.inputs or [node.variable for node in found if is_accumulator(node)]
        self.carrying = {id(leaf) for leaf in self.leaves if leaf.is_leaf and gradient_of(leaf) is not None}
        self.notes = {
            root: note_on(root) or put_note(root, Note(start.site, start.epoch, start.clock)) for root in self.roots
        }
        for node in self.nodes:  # the inner nodes of a composite operation belong to the call that used them
            note = self.notes[node]
            for child in children_of(node):
                if child not in self.notes and not is_accumulator(child):
                    self.notes[child] = note_on(child) or put_note(child, Note(note.site, note.epoch, note.clock))
        self.executed: set[Any] = set()
        self.spoiled: list[tuple[Any, Spoiled]] = []


class Lifetimes:
    def __init__(self, memory: Memory, flow: Flow, faults: Faults) -> None:
        self._memory = memory
        self._flow = flow
        self._faults = faults
        self._last_run: dict[tuple[CodePosition, ...], int] = {}
        self._stale: set[Site] = set()
        self._mirrors = Mirrors()
        self._last_fed: set[int] = set()  # the leaves of the previous pass
        self.passes: list[Site] = []

    def after(self, call: Call, outputs: list[Tensor]) -> None:
        self._last_run[call.site.stack] = len(self.passes)
        for tensor in outputs + [target._base for target in call.targets if target._base is not None]:
            if call.recording and node_of(tensor) is not None:
                views_leaf = tensor._base is not None and tensor._base.is_leaf
                put_note(tensor.grad_fn, Note(call.site, len(self.passes), self._memory.clock, views_leaf=views_leaf))
        self._mirrors.after(call)

    def run(self, request: Pass) -> Any:
        memory = self._memory
        walk = Walk(request, Note(request.site, len(self.passes), memory.clock))
        order: list[tuple[Any, int]] = []  # each node, and how many tensors had been found spoiled before it

        def enter(node: Any, _gradients: Any) -> None:
            order.append((node, len(memory.spoiled)))

        memory.unpacked, memory.spoiled = [], []
        handles = [node.register_prehook(functools.partial(enter, node)) for node in walk.nodes]
        try:
            return request.run(retain_graph=True)
        finally:
            for handle in handles:
                handle.remove()
            ends = [first for _, first in order[1:]] + [len(memory.spoiled)]
            walk.executed = {node for node, _ in order}
            walk.spoiled = [(node, s) for (node, first), end in zip(order, ends) for s in memory.spoiled[first:end]]
            self._examine(walk)
            if not request.retains_graph:
                self._mark_freed(walk)
                memory.retire(memory.unpacked)
            memory.unpacked, memory.spoiled = [], []
            self.passes.append(request.site)
            self._last_fed = set(map(id, walk.leaves))

    def _examine(self, walk: Walk) -> None:
        self._memory.peeking = True
        try:
            freed = {node for node in walk.executed if walk.notes[node].freed_by and holds_tensors(node)}
        finally:
            self._memory.peeking = False
        crossings, fresh_leaves = self._find_crossings(walk)
        explained: set[Any] = set()
        for (made, use), tops in crossings.items():
            explained |= self._examine_crossing(walk, made, use, tops, freed, fresh_leaves)
        for first in {walk.notes[node].freed_by for node in freed - explained}:
            self._report_second_backward(walk, first)
        for node, spoiled in walk.spoiled:
            if node not in explained:
                self._report_spoiled(walk, spoiled)

    def _find_crossings(self, walk: Walk) -> tuple[dict[tuple[Site, Site], list[Any]], set[int]]:
        """Where the graph reaches back to an earlier turn of the loop, and the leaves that it reaches without that."""
        crossings: dict[tuple[Site, Site], list[Any]] = collections.defaultdict(list)
        fresh_leaves: set[int] = set()
        edges: list[tuple[Note, Any]] = [(walk.start, root) for root in walk.roots]
        seen = set()
        for user, node in edges:
            if is_accumulator(node):
                fresh_leaves.add(id(node.variable))
                continue
            note = walk.notes[node]
            if user is walk.start:
                crosses, note.was_root = note.was_root, True
            else:
                crosses = note.epoch < user.epoch and not note.views_leaf
            if crosses and (walk.site in self.passes[note.epoch : user.epoch] or note.site in self._stale):
                if node in walk.executed:
                    crossings[note.site, user.site].append(node)
            elif node not in seen:
                seen.add(node)
                edges.extend((note, child) for child in children_of(node))
        return crossings, fresh_leaves

    def _examine_crossing(
        self, walk: Walk, made: Site, use: Site, tops: list[Any], freed: set[Any], fresh_leaves: set[int]
    ) -> set[Any]:
        """Reports it if it is a fault, and returns the nodes whose troubles it explains."""
        below = set(nodes_under(tops))
        oldest = min((walk.notes[top] for top in tops), key=lambda note: note.clock)
        leaves = [node.variable for node in below if is_accumulator(node)]
        storages = filter(None, map(self._memory.storage, leaves))
        stepped = any(storage.written_at > oldest.clock for storage in storages)
        raises = bool(below & freed) or any(node in below and not s.silent for node, s in walk.spoiled)
        if not stepped and not below & freed:
            return set()
        owned = [leaf for leaf in leaves if leaf in self._flow.owned]
        edge = edge_key(made, use)
        places: dict[str, Site | None] = {"made": made, "use": use, "backward": walk.site}
        details: dict[str, Any] = {"owned": bool(owned), "stepped": stepped, "silent": not raises}
        replay = [{edge: "replay"} if stepped else {}]
        if any("dropout" in walk.notes[node].site.operation for node in below if not is_accumulator(node)):
            replay.append({edge: "redraw"})  # a layer that is moved into the loop drops other units each time
        # State comes from code that the loop has run again since; a stale forward, from code that it has not.
        sources = {walk.notes[node].site.stack for node in below if not is_accumulator(node)}
        if any(self._last_run.get(stack, 0) > oldest.epoch for stack in sources):
            cut = [{edge: f"cut {walk.site.key}"}]
            self._faults.report("carried-state", places, {"cut": cut, "replay": replay}, **details)
        else:
            self._stale.add(made)
            constant = [{f"constant:{made.key}": "detach"}, {edge: "detach"}]
            twins = self._mirrors.twins_of(made)
            details["mirrored"] = any(self._last_run.get(twin.stack, 0) > oldest.epoch for twin in twins)
            details["other_path"] = all(id(leaf) in fresh_leaves for leaf in owned or leaves)
            self._faults.report("stale-forward", places, {"replay": replay, "constant": constant}, **details)
        return below

    def _report_second_backward(self, walk: Walk, first: Site | None) -> None:
        shared = {node for node in walk.executed if walk.notes[node].freed_by is first}
        inner = {
            (walk.notes[child], walk.notes[node].site)
            for node in shared
            for child in children_of(node)
            if child in shared
        }
        cut_first = {
            edge_key(note.site, user): "detach"
            for note in map(walk.notes.__getitem__, shared)
            for user in note.users
            if (note, user) not in inner
        }
        cut_second = {
            edge_key(walk.notes[child].site, walk.notes[node].site): "detach"
            for node in walk.executed - shared
            for child in children_of(node)
            if child in shared
        }
        choices: Choices = {"retain": [{}], "cut": [cut_first, cut_second]}
        self._faults.report("second-backward", {"first": first, "second": walk.site}, choices)

    def _report_spoiled(self, walk: Walk, spoiled: Spoiled) -> None:
        saved, write = spoiled.saved, spoiled.saved.write
        if write and write.by_optimizer:
            places = {"step": write.site, "backward": walk.site, "saved": saved.site}
            self._faults.report("early-step", places, silent=spoiled.silent)
            if self._may_cooperate(walk, write.site):
                self._faults.mark_unreliable(
                    "a loss after this step may or may not be meant for its weights", write.site
                )
            return
        self._faults.report(
            "saved-write",
            {
                "write": write.site if write else None,
                "saved": saved.site,
                "born": saved.storage.born if saved.storage else None,
                "module": write.module if write else None,
            },
            saved_as="output" if saved.argument is None else "input",
            operation=saved.site.operation if saved.site else None,
            argument=saved.argument,
            silent=spoiled.silent,
        )

    def _may_cooperate(self, walk: Walk, step: Site) -> bool:
        """The two losses add up in the weights that are yet to step, or those are a head on the stepped ones."""
        storages = ((leaf, self._memory.storage(leaf)) for leaf in walk.leaves)
        stepped = {id(leaf) for leaf, held in storages if held and held.last_write and held.last_write.site is step}
        waiting = {id(leaf) for leaf in walk.leaves if leaf in self._flow.owned} - stepped
        if not stepped & self._last_fed:
            return False
        if waiting & self._last_fed:
            return bool(waiting & self._last_fed & walk.carrying)
        heads = [node for node in walk.nodes if any(_feeds(child, waiting) for child in children_of(node))]
        return any(is_accumulator(node) and id(node.variable) in stepped for node in nodes_under(heads))

    def _mark_freed(self, walk: Walk) -> None:
        newly = {node for node in walk.executed if walk.notes[node].freed_by is None}
        for node in newly:
            walk.notes[node].freed_by = walk.site
            for child in children_of(node):
                if child in newly:
                    walk.notes[child].users.add(walk.notes[node].site)


def _feeds(node: Any, leaves: set[int]) -> bool:
    """Whether it stands for one of these weights, perhaps transposed."""
    below = [node] if is_accumulator(node) else children_of(node)
    return len(below) == 1 and is_accumulator(below[0]) and id(below[0].variable) in leaves
