"""Notes on the nodes of the autograd graph: which call made each, and when."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from ..sites import Site

_KEY = "gradmend"


class Note:
    def __init__(self, site: Site, epoch: int, clock: int, *, views_leaf: bool = False) -> None:
        self.site = site
        self.epoch = epoch  # backward passes before it was made
        self.clock = clock  # calls before it was made
        self.views_leaf = views_leaf  # and so it follows the leaf's updates
        self.was_root = False
        self.is_stale = False  # the run computes it again, or holds it fixed, wherever a loss needs it
        self.freed_by: Site | None = None  # the pass after which torch would not have had it any more
        self.users: set[Site] = set()  # the calls through which that pass came to it


def note_of(tensor: Tensor) -> Note | None:
    node = node_of(tensor)
    return None if node is None else note_on(node)


def node_of(tensor: Tensor) -> Any:
    try:
        return tensor.grad_fn
    except RuntimeError:  # a view that was made without recording, and written to since
        return None


def note_on(node: Any) -> Note | None:
    note: Note | None = node.metadata.get(_KEY)
    return note


def put_note(node: Any, note: Note) -> Note:
    """A node keeps its first note."""
    kept: Note = node.metadata.setdefault(_KEY, note)
    return kept


def edge_key(made: Site, use: Site) -> str:
    return f"edge:{made.key}:{use.key}"


def holds_tensors(node: Any) -> bool:
    """Only such a node refuses a second backward."""
    if type(node).__name__ == "CopySlices":
        return True
    if hasattr(node, "_raw_saved_tensors") and hasattr(node, "_forward_cls"):
        return bool(node._raw_saved_tensors)
    names = (name.removeprefix("_raw") for name in dir(node) if name.startswith("_raw_saved_"))
    return any(getattr(node, name) is not None for name in names)
