"""Makes a mask bool."""

from __future__ import annotations

import ast

from codemods.analysis.facts import dtypes
from codemods.analysis.facts.trace import Op, Operand, Trace
from codemods.analysis.facts.values import whole_number
from codemods.analysis.queries import aliases, graph, other_uses
from codemods.analysis.queries.indices import index_uses
from codemods.findings import Effect, Fix, Guess, Rewrite
from codemods.repairs.plan import fix
from codemods.rewrites import builders
from codemods.syntax import tree

_TO_BOOL = "make it bool"


def to_bool(trace: Trace, op: Op, mask: Operand, effect: Effect) -> Fix | None:
    """In place of the cast that made it uint8, if it is nothing but a mask, and otherwise at the use."""
    for tensor in index_uses.carriers(mask.tensor):
        made = tensor.origin
        if made is None or made.site.frame is not op.site.frame or not (rewrite := _instead_of_byte(trace, made)):
            continue
        is_inline = mask.expression is not None and tree.contains(mask.expression, made.site.node)
        if is_inline or _is_only_a_mask(made):
            return fix(_TO_BOOL, effect, op.site.source, rewrite)
    if mask.expression is None:
        return None
    # Where only masks are taken, `.bool()` harms nothing. Positions and bit fields it would.
    risky = not op.traits.mask and not is_always(trace, op, mask.expression, ("uint8", "bool"))
    rewrite = builders.method(op.site.source, mask.expression, "bool")
    return fix(_TO_BOOL, effect, op.site.source, rewrite, guess=Guess.FACT if risky else None)


def is_never_bool(trace: Trace, op: Op, mask: Operand) -> bool:
    """Whether it is known to have another dtype each time that the operation's expression runs."""
    masks = (operand for run in other_uses.runs_at(trace, op) for operand in run.operands_for(mask.parameter))
    return all(operand.tensor.dtype not in (None, "bool") for operand in masks)


def is_complement(op: Op) -> bool:
    is_difference = op.name == "sub" and isinstance(op.site.node, ast.BinOp) and len(op.operands) == 1
    return is_difference and whole_number(op.arguments["input"].value) == 1


def compare_with_zero(trace: Trace, complement: Op) -> Fix | None:
    """`mask == 0` inverts a mask of any dtype."""
    source, node = complement.site.source, complement.site.node
    assert isinstance(node, ast.BinOp)
    is_mask = all(map(index_uses.stays_a_mask, other_uses.runs_at(trace, complement)))
    is_mask &= complement.result is not None and not complement.result.escaped and not complement.result.returned
    rewrite = builders.template(source, node, "__0 == 0", node.right)
    return fix("compare it with zero", Effect.REPAIRS, source, rewrite, guess=None if is_mask else Guess.FACT)


def is_always(trace: Trace, op: Op, expression: ast.expr, wanted: tuple[str, ...]) -> bool:
    """Whether this operand is a tensor of one of these dtypes each time that the operation's expression runs."""
    runs, values = other_uses.runs_at(trace, op), other_uses.values_of(trace, op, expression)
    tensors = [operand.tensor for run in runs for operand in run.operands if operand.expression is expression]
    by_number = op.name == "getitem" and any(run.name == "slice" for run in runs)
    return not by_number and all(t.dtype in wanted for t in tensors) and all(map(other_uses.may_be_tensor, values))


def _instead_of_byte(trace: Trace, cast: Op) -> Rewrite | None:
    named = [getattr(argument.value, "name", "") for argument in cast.arguments.values()]
    if cast.name != "byte" and (cast.name not in ("to", "type") or named[1:] != ["torch.uint8"]):
        return None
    match cast.site.node:
        case ast.Call(ast.Attribute(inner)) as call:
            sources = [o.tensor for run in other_uses.runs_at(trace, cast) for o in run.operands_for("input")]
            if all(source.dtype == "bool" for source in sources):
                return builders.template(cast.site.source, call, "__0", inner)
            # The cast to uint8 drops a fraction, and one to bool would not.
            fractional = any(dtypes.is_float(one.dtype) and not index_uses.is_binary(one) for one in sources)
            return builders.template(cast.site.source, call, "__0.ge(1)" if fractional else "__0.bool()", inner)
    return None


def _is_only_a_mask(cast: Op) -> bool:
    """Whether every read of the value is in view, in this function, and takes it as a mask."""
    frame = cast.site.frame
    copies = graph.downstream([cast], lambda user, _: graph.is_reshaping(user) and user.traits.dtype != "named")
    for tensor in filter(None, (op.result for op in copies)):
        if tensor.owner.escaped or tensor.owner.returned or any(view.writes for view in aliases.views_of(tensor)):
            return False
        for mention in tensor.mentions:
            node = mention.site.node
            if mention.site.frame is not frame or not isinstance(node, ast.Name) or frame.parent is None:
                return False
            is_used = mention.stored or any(tree.contains(user.site.node, node) for user in tensor.users)
            if not is_used or tree.reads(frame.skipped, [node.id]):
                return False
        users = (user for user in tensor.users if user not in copies)
        if not all(o.parameter == user.traits.mask for user in users for o in user.operands if o.tensor is tensor):
            return False
    return not frame.scope.opaque
