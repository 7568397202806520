"""Takes the pieces of a tensor as plain slices, which autograd allows writes to, unlike those of `split`."""

from __future__ import annotations

import ast
from itertools import accumulate

from codemods.analysis.facts import dtypes
from codemods.analysis.facts.trace import Trace, Write
from codemods.analysis.facts.values import NONE, Sequence, Shape, Symbol, Tensor
from codemods.analysis.queries import aliases
from codemods.findings import Effect, Fix, Guess, Rewrite
from codemods.repairs import in_place
from codemods.repairs.plan import fix
from codemods.rewrites import builders
from codemods.rewrites.kinds import Respell
from codemods.source.text import Source
from codemods.syntax import tree
from codemods.syntax.places import NodeAt
from codemods.syntax.scopes import last_name

_KEEP_BASE = "take plain slices, which may be written"


def rows(source: Source, tensor: ast.expr | None) -> tuple[Rewrite | None, ...]:
    """Takes the rows by position where they are iterated over or unpacked. That also suits a list."""
    if tensor is None:
        return (None,)
    if unpacked := _unpacked(source, tensor, tensor, "{}[{}]"):
        return unpacked
    loop, at = tree.parent_of(source, tensor), tree.unused_name(source, "index")
    name = tree.dotted(tensor)
    match loop:
        case ast.For(ast.Name(row)) if name and tree.assigned([loop]).isdisjoint({name, *tree.free_names(tensor)}):
            return (
                Respell(source.range_of(loop.target), at),
                builders.template(source, tensor, "range(len(__0))", tensor),
                builders.beside(source, loop.body[0], f"{row} = {name}[{at}]"),
            )
    return (builders.template(source, tensor, _each(source, tensor, "{}[{}]", "len({})"), tensor),)


def _unpacked(source: Source, value: ast.expr, tensor: ast.expr, item: str) -> tuple[Rewrite, ...]:
    """For `a, b = value`, where the value stands for the pieces of the tensor. `item` spells one from its position."""
    match tree.parent_of(source, value):
        case ast.Assign([ast.Tuple(targets) | ast.List(targets) as pattern]) as statement:
            if ast.Starred in map(type, targets):
                return ()
            name = "__0" if tree.dotted(tensor) else tree.unused_name(source, "stacked")
            items = ", ".join(item.format(name, at) for at in range(len(targets))) + "," * (len(targets) == 1)
            if dotted := tree.dotted(tensor):
                return (Respell(source.range_of(value), items.replace(name, dotted)),)
            return (
                Respell(source.range_of(pattern), name),
                *([] if value is tensor else [builders.template(source, value, "__0", tensor)]),
                builders.beside(
                    source,
                    statement,
                    f"{', '.join(map(ast.unparse, targets))}{',' * (len(targets) == 1)} = {items}",
                    after=True,
                ),
            )
    return ()


def _each(source: Source, tensor: ast.expr, item: str, length: str) -> str:
    at = tree.unused_name(source, "index")
    if not any(isinstance(node, ast.Call | ast.BinOp | ast.NamedExpr) for node in ast.walk(tensor)):
        return f"[{item.format('__0', at)} for {at} in range({length.format('__0')})]"
    whole = tree.unused_name(source, "whole")
    return f"[{item.format(whole, at)} for {whole} in [__0] for {at} in range({length.format(whole)})]"


def slices(source: Source, call: ast.AST, shape: Shape | None, *, listed: bool) -> tuple[Rewrite | None, ...]:
    """`listed` says that a size which is not written out holds a list of sizes."""
    if not isinstance(call, ast.Call) or any(isinstance(a, ast.Starred) for a in call.args):
        return (None,)
    name = last_name(source, call.func)
    given = list(call.args)
    if isinstance(call.func, ast.Attribute) and tree.dotted(call.func.value) != builders.torch_name(source)[0]:
        given.insert(0, call.func.value)
    dim = next((keyword.value for keyword in call.keywords if keyword.arg in ("dim", "axis")), None)
    given += [keyword.value for keyword in call.keywords if keyword.value is not dim]
    wanted = 1 if name == "unbind" else 2
    dim = dim or next(iter(given[wanted:]), None)
    if name not in ("chunk", "split", "unbind") or len(given) < wanted:
        return (None,)
    axis = "0" if dim is None else ast.unparse(dim)
    if name == "unbind":
        item = f"{{}}.select({axis}, {{}})"
        each = builders.template(source, call, _each(source, given[0], item, f"{{}}.size({axis})"), given[0])
        return _unpacked(source, call, given[0], item) or (each,)
    if name == "split" and listed and tree.dotted(given[1]):
        at = tree.unused_name(source, "at")
        points: str | None = f"[sum(__1[:{at}]) for {at} in range(1, len(__1))]"
    else:
        points = _cut_points(name, given[0], given[1], axis, shape)
    statement = tree.parent_of(source, call)
    if points is None and isinstance(statement, ast.Assign):  # the cuts need its size, so it needs a name
        whole = tree.unused_name(source, "whole")
        if points := _cut_points(name, ast.Name(whole), given[1], axis, shape):
            text = f"{whole}.tensor_split({points.replace('__0', whole)}, dim={axis})"
            naming = builders.beside(source, statement, f"{whole} = {ast.unparse(given[0])}")
            return naming, Respell(source.range_of(call), text.replace("__1", ast.unparse(given[1])))
    if points is None:
        return (None,)
    return (builders.template(source, call, f"__0.tensor_split({points}, dim={axis})", given[0], given[1]),)


def _cut_points(name: str, tensor: ast.expr, size: ast.expr, axis: str, shape: Shape | None) -> str | None:
    if name == "split" and isinstance(size, ast.List | ast.Tuple):
        if all(isinstance(part, ast.Constant) for part in size.elts):
            return str(list(accumulate(ast.literal_eval(size)))[:-1])
        sums = (" + ".join(ast.unparse(part) for part in size.elts[:count]) for count in range(1, len(size.elts)))
        return f"[{', '.join(sums)}]" if all(_is_term(part) for part in size.elts) else None
    count = size.value if isinstance(size, ast.Constant) and isinstance(size.value, int) else None
    length = (
        shape[int(axis)] if shape and axis.lstrip("-").isdigit() and -len(shape) <= int(axis) < len(shape) else None
    )
    known = length is not None and not isinstance(length, Symbol)
    if name == "chunk" and count and (count <= 2 or (known and length and length % count == 0)):
        return str(count)
    if name == "split" and count and known and length and length // count <= 8:
        return str(list(range(count, length, count)))
    if not tree.dotted(tensor) or not (count or tree.dotted(size)):
        return None
    if name == "split" and count == 1:
        return f"__0.size({axis})"
    step = "__1" if name == "split" else f"-(-__0.size({axis}) // __1)"
    return f"list(range(0, __0.size({axis}), {step}))[1:]"


def _is_term(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant | ast.Name | ast.Attribute | ast.BinOp | ast.Subscript)


def _own_piece(trace: Trace, write: Write, piece: Tensor) -> Rewrite | None:
    """A copy of the piece, or else of the view of it that is written, if nothing reads the piece in another way."""
    held, site = in_place.held_tensor(write), write.op.site
    others = aliases.views_of(piece) - aliases.views_of(held)
    is_alone = piece in held.lineage() and not any(aliases.reads_after(others, write.time))
    is_alone &= not any(m.stored and m.site.frame is site.frame for one in others for m in one.mentions)
    return in_place.own_view(trace, write, piece) or (in_place.own_view(trace, write, held) if is_alone else None)


def free_piece(trace: Trace, write: Write, piece: Tensor) -> Fix | None:
    op = piece.origin
    assert op is not None
    if aliases.base_is_private(write, piece) and (own := _own_piece(trace, write, piece)):
        return fix("write to a copy of the piece", Effect.REPAIRS, write.op.site.source, own)
    site = op.site
    if op.name == "iterate":
        return fix(_KEEP_BASE, Effect.REPAIRS, site.source, *rows(site.source, op.operands[0].expression))
    sizes = op.arguments["split_size"].value if "split_size" in op.arguments else NONE
    listed = isinstance(sizes, Sequence)
    rewrites = slices(site.source, site.node, piece.parent.shape if piece.parent else None, listed=listed)
    guess = None if listed or dtypes.is_number(sizes) else Guess.FACT
    return fix(_KEEP_BASE, Effect.REPAIRS, site.source, *rewrites, guess=guess)


def free_copy(trace: Trace, write: Write) -> Fix | None:
    """For a target that may be a view of a piece. Where it is, the write raises, so nothing relies on it."""
    own = in_place.own_view(trace, write, write.target.owner)
    return fix("write to a copy of the piece", Effect.REPAIRS, write.op.site.source, own)


def slices_to_try(view: NodeAt) -> list[Fix | None]:
    looped = rows(view.source, view.node.iter) if isinstance(view.node, ast.For) else None
    ways = (looped or slices(view.source, view.node, None, listed=listed) for listed in (False, True))
    return [fix(_KEEP_BASE, Effect.REPAIRS, view.source, *way, guess=Guess.FACT) for way in dict.fromkeys(ways)]
