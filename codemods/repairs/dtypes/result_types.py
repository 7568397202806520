"""Makes the result of an in-place operation fit its target, or gives the result a tensor of its own."""

from __future__ import annotations

import ast

from codemods.analysis.facts import dtypes
from codemods.analysis.facts.arguments import Argument
from codemods.analysis.facts.trace import Trace, Write
from codemods.analysis.facts.values import Const, Tensor, whole_number
from codemods.analysis.queries import aliases, result_types
from codemods.analysis.queries.indices import index_uses
from codemods.findings import Effect, Fix, Guess, Rewrite
from codemods.repairs import in_place
from codemods.repairs.plan import fix
from codemods.rewrites import builders
from codemods.rewrites.kinds import OutOfPlace, Rename, Respell, SetArgument
from codemods.source.text import Source
from codemods.syntax import tree

_CASTS = {"int64": "long", "int32": "int", "int16": "short", "int8": "char", "uint8": "byte"}


def mend(trace: Trace, write: Write) -> list[Fix | None]:
    """Best first. Where the target may be meant to keep its dtype or to get the result's, both are unsafe."""
    keep = _cast_bounds(write) or _set_true(write) or _truncate(trace, write)
    widen = fix("compute it out of place", Effect.REPAIRS, write.op.site.source, _new_tensor(write), guess=Guess.INTENT)
    return [keep, widen] if keep and keep.safe else [widen, keep]


def _new_tensor(write: Write) -> Rewrite | None:
    site, name = write.op.site, in_place.name_of(write)
    is_whole = name is not None and tree.dotted(write.expression) == name
    if is_whole and not aliases.is_private(write, name or ""):
        return None
    match site.statement, site.node:
        case (ast.AugAssign(), ast.AugAssign()) if is_whole:
            return OutOfPlace(site.source.range_of(site.statement))
        case ast.Expr(whole), ast.Call() if whole is site.node:
            return OutOfPlace(site.source.range_of(site.statement)) if is_whole else None
        case _, ast.Call(ast.Attribute(ast.Call() | ast.BinOp() as receiver, method)) if receiver is write.expression:
            is_private = write.target.parent is None and write.target.may_alias is None
            return Rename(site.source.range_of(site.node), method.removesuffix("_")) if is_private else None
    return None


def _cast_bounds(write: Write) -> Fix | None:
    """A whole number is at most `b` just when it is at most `int(b)`, for `b` from 0. A lower bound rounds up."""
    bounds = {name: one for name, one in result_types.others(write.op).items() if dtypes.is_float(dtypes.of(one.value))}
    if not bounds or not bounds.keys() <= {"min", "max"} or write.target.dtype not in _CASTS:
        return None
    source = write.op.site.source
    numbers = {name: one.value.value for name, one in bounds.items() if isinstance(one.value, Const)}
    if not all(isinstance(number, float) and number.is_integer() for number in numbers.values()):
        return None
    guess = Guess.FACT if "min" in bounds.keys() - numbers.keys() else None
    rewrites = (_as_whole(source, bound, _CASTS[write.target.dtype]) for bound in bounds.values())
    return fix("cast the bound to the target's type", Effect.REPAIRS, source, *rewrites, guess=guess)


def _as_whole(source: Source, bound: Argument, cast: str) -> Rewrite | None:
    match bound:
        case Argument(_, ast.Constant(float(number)) as written):
            return builders.template(source, written, str(int(number)))
        case Argument(Tensor(is_tensor=True), ast.expr() as written):
            return builders.method(source, written, cast)
        case Argument(value, ast.expr() as written) if dtypes.is_number(value):
            return builders.template(source, written, "int(__0)", written)
    return None


def _set_true(write: Write) -> Fix | None:
    """Adding 1 to a part of a uint8 mask switched that part on."""
    added = write.op.arguments.get("other")
    if write.target.dtype != "bool" or write.op.name != "add" or added is None or whole_number(added.value) != 1:
        return None
    if not isinstance(added.expression, ast.Constant) or write.target.region is None:
        return None
    users = [op for tensor in aliases.sharing(write.target) for op in tensor.users if op.time > write.time]
    counted = any(op.traits.additive or op.traits.dtype == "sum" for op in users)
    source = write.op.site.source
    rewrite = builders.template(source, added.expression, "True")
    return fix("add `True`", Effect.REPAIRS, source, rewrite, guess=Guess.INTENT if counted else None)


def _truncate(trace: Trace, write: Write) -> Fix | None:
    """Dividing whole numbers once rounded toward zero."""
    site, divisor = write.op.site, write.op.arguments.get("other")
    if write.op.name not in ("div", "divide") or divisor is None or dtypes.is_float(dtypes.of(divisor.value)):
        return None
    rewrite: Rewrite = SetArgument(site.source.range_of(site.node), "rounding_mode", '"trunc"')
    if isinstance(site.node, ast.AugAssign):
        target, value = (site.source.text[slice(*site.source.range_of(n))] for n in (site.node.target, site.node.value))
        rewrite = Respell(site.source.range_of(site.node), f'{target}.div_({value}, rounding_mode="trunc")')
    later = (operand for op, operand in trace.derived(index_uses.index_uses) if op.time > write.time)
    is_index = any(write.target in index_uses.carriers(operand.tensor) for operand in later)
    guess = (
        None if is_index and dtypes.is_integer(dtypes.of(divisor.value)) else Guess.FACT if is_index else Guess.INTENT
    )
    return fix("round toward zero", Effect.REPAIRS, site.source, rewrite, guess=guess)
