"""Questions about shared memory: who else can see a write."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from codemods.analysis.facts.program import Frame
from codemods.analysis.facts.trace import Mention, Write
from codemods.analysis.facts.values import Tensor
from codemods.analysis.table.schema import Memory
from codemods.syntax import tree


def linked_by(tensor: Tensor, link: Memory) -> Tensor | None:
    """The nearest of the tensor and its bases that was made by this kind of link."""
    return next((one for one in tensor.lineage() if one.link is link and one.parent is not None), None)


def sharing(tensor: Tensor) -> set[Tensor]:
    """Every tensor that shares its memory, or may."""
    found: set[Tensor] = set()
    pending = [tensor]
    while pending:
        one = pending.pop()
        if one not in found:
            found.add(one)
            pending += [one.owner, *one.aliases, *([one.may_alias] if one.may_alias else [])]
    return found


def views_of(base: Tensor) -> set[Tensor]:
    return {base, *(one for one in base.owner.aliases if base in one.lineage())}


def binding_of(tensor: Tensor, frame: Frame | None = None) -> Mention | None:
    """Where a name or attribute was first bound to the tensor itself."""
    found = (m for m in tensor.mentions if m.stored and m.direct and tree.dotted(m.site.node))
    return next((mention for mention in found if frame in (None, mention.site.frame)), None)


def _key(mention: Mention) -> tuple[Frame, str | None]:
    return mention.site.frame, tree.dotted(mention.site.node)


def reads_after(tensors: Iterable[Tensor], time: int) -> Iterator[Mention]:
    return (m for tensor in tensors for m in tensor.mentions if m.time > time and not m.stored)


def seen_elsewhere(tensors: set[Tensor], time: int, frame: Frame, statement: ast.stmt, name: str | None) -> bool:
    """Whether anything but `name` in `frame` could read these tensors after `time`, as far as can be told."""
    if frame.scope.opaque or any(tensor.outside or tensor.escaped or tensor.parameter for tensor in tensors):
        return True
    own = (frame, name)
    mentions = sorted((m for tensor in tensors for m in tensor.mentions), key=lambda mention: mention.time)
    rebound, holders = {own}, set()
    for mention in mentions:
        key, node = _key(mention), mention.site.node
        if mention.time > time:
            if mention.stored:
                rebound.add(key)
            elif key not in rebound or key[1] is None:
                return True
        elif mention.stored and key != own and not _is_in_local_list(mention, frame):
            if not isinstance(node, ast.Name | ast.arg):
                return True
            if key[0] is frame and key[1]:
                holders.add(key[1])
            elif frame.caller is not None and frame.caller.within(key[0]):
                return True  # a caller holds it, and another caller may read it
    return any(_may_be_read_unseen(frame, statement, holder) for holder in holders)


def _is_in_local_list(mention: Mention, frame: Frame) -> bool:
    """Whether it was appended to a list that the function makes, and only ever appends to, indexes or joins."""
    name = tree.dotted(getattr(getattr(mention.site.node, "func", None), "value", None)) or ""
    made = frame.scope.bindings.get(name, ())
    if mention.site.frame is not frame or frame.parent is None or name in frame.scope.parameters or not made:
        return False
    if not all(
        isinstance(one, ast.Assign) and len(one.targets) == 1 and isinstance(one.value, ast.List) for one in made
    ):
        return False
    for read in tree.reads([frame.scope.node], [name]):
        match tree.parent_of(frame.source, read):
            case ast.Attribute(_, "append") | ast.Subscript() | ast.UnaryOp() | ast.If():
                pass
            case ast.Call(ast.Name("len" | "sum") | ast.Attribute(_, "cat" | "stack")):
                pass
            case _:
                return False
    return not tree.reads(frame.skipped, [name])


def _may_be_read_unseen(frame: Frame, statement: ast.stmt, name: str) -> bool:
    """Whether code that did not run reads the name: a branch that a constant ruled out, or a nested function."""
    nested = [s for s in frame.scope.statements if isinstance(s, (*tree.FUNCTIONS, ast.ClassDef))]
    if frame.parent is None:
        nested = [s for s in nested if name not in {getattr(n, "arg", None) for n in ast.walk(s)}]
    later = [arm for arm in frame.skipped if tree.start_of(arm) > tree.start_of(statement)]
    return bool(tree.reads([*nested, *later], [name]))


def is_private(write: Write, name: str) -> bool:
    """Whether the written values are only ever read through `name`, so that it may get its own copy."""
    site = write.op.site
    if name in site.frame.redirected:
        return False
    return not seen_elsewhere(sharing(write.target), write.time, site.frame, site.statement, name)


def base_is_private(write: Write, view: Tensor) -> bool:
    """Whether nothing but the view, and views of it, reads the base after the write."""
    site = write.op.site
    others = sharing(view) - views_of(view)
    if view.link is Memory.PIECE:
        whole = view.parent
        is_new = whole is not None and whole.owner is whole and not whole.outside and whole.may_alias is None
        if whole and is_new and not whole.parameter and not any(mention.stored for mention in whole.mentions):
            return True  # the whole never had a name, and no other piece overlaps this one
        others = {one for one in others if not any(base.origin is view.origin for base in one.lineage())}
    return not seen_elsewhere(others, write.time, site.frame, site.statement, None)
