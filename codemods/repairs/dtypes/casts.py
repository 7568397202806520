"""Makes an index int64: at the division that made it a float, before arithmetic that may overflow, or at its use."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import replace

from codemods import faults
from codemods.analysis.facts import dtypes
from codemods.analysis.facts.trace import Op, Operand, Trace
from codemods.analysis.facts.values import Tensor, options
from codemods.analysis.queries import aliases, other_uses
from codemods.analysis.queries.indices import index_arithmetic, index_uses
from codemods.findings import Effect, Fix, Guess, Rewrite
from codemods.repairs.plan import by_method, fix
from codemods.rewrites import builders
from codemods.rewrites.kinds import Respell, SetArgument
from codemods.source.text import Source
from codemods.syntax import tree

CAST = "cast it to int64"
_WIDEN = "compute it in int64"
_TRUNCATE = "divide as integers"
_BEFORE_OPERATOR = re.compile(r"(?:[\s)\\]|#[^\r\n]*)*")


def at_use(source: Source, index: ast.expr) -> Rewrite:
    """Casts the index where it is used, and before an `expand`, since a cast would copy the expanded tensor."""
    while isinstance(index, ast.Call) and isinstance(index.func, ast.Attribute):
        if index.func.attr not in ("expand", "expand_as", "repeat"):
            break
        index = index.func.value
    return builders.method(source, index, "long")


def cast(trace: Trace, op: Op, operand: Operand) -> Rewrite | None:
    """Casts where the variable is bound if it is an index several times and nothing else, and otherwise at the use."""
    site = op.site
    for tensor in reversed(list(index_uses.carriers(operand.tensor))):
        binding = aliases.binding_of(tensor, site.frame)
        name = binding and tree.dotted(binding.site.node)
        if binding is None or not name or "." in name or len(site.frame.scope.bindings.get(name, ())) > 1:
            continue
        uses = {
            u.site.node
            for u, o in trace.derived(index_uses.index_uses)
            if tensor in index_uses.carriers(o.tensor) and u.site.frame is site.frame
        }
        reads = tree.reads([site.frame.scope.node], [name])
        seen = {mention.site.node for mention in tensor.mentions}
        only_here = all(any(tree.contains(use, node) for use in uses) and node in seen for node in reads)
        if len(uses) > 1 and only_here and index_uses.serves_only_as_index(tensor):
            return builders.at_binding(site.source, binding.site.node, "long")
    return at_use(site.source, operand.expression) if operand.expression else None


def fixes_to_try(fault: faults.IndexDtype, effect: Effect) -> Iterator[Fix | None]:
    """Where the run saw the index go wrong, in a division or in arithmetic that overflowed, and then at its use."""
    use, division, overflow = fault.use, fault.division, fault.overflow
    if division is not None and isinstance(division.node, ast.BinOp):
        yield fix(_TRUNCATE, effect, division.source, *truncated(division.source, division.node), guess=Guess.FACT)
    if overflow is not None:
        yield from (
            by_method(CAST, effect, overflow.source, part, "long", guess=Guess.FACT) for part in overflow.operands()
        )
    parts, named = use.operands(), [k.value for k in getattr(use.node, "keywords", ()) if k.arg == fault.argument]
    for part in named or [*parts[1:], *parts[:1]]:
        yield fix(CAST, effect, use.source, at_use(use.source, part), guess=Guess.FACT if fault.whole else Guess.INTENT)


def mend_index(trace: Trace, op: Op, operand: Operand, effect: Effect) -> tuple[Fix | None, str | None]:
    """The fix, and why it is unsafe if it is."""
    index = operand.tensor
    if quotients := index_arithmetic.whole_quotients(index):
        return at_quotient(trace, quotients[0], effect)
    if widened := _before_arithmetic(trace, index, effect):
        return widened, None
    reason = other_uses.against_cast(trace, op, operand.expression)
    is_computed = index_arithmetic.inputs_of_arithmetic(index) or index_arithmetic.is_updated_in_place(index)
    if index.dtype in index_arithmetic.NARROW and is_computed:
        reason = f"Its arithmetic may already have overflowed or rounded in {index.dtype}."
    return fix(CAST, effect, op.site.source, cast(trace, op, operand), guess=Guess.FACT if reason else None), reason


def at_quotient(trace: Trace, quotient: Op, effect: Effect) -> tuple[Fix | None, str | None]:
    source, node = quotient.site.source, quotient.site.node
    runs = [op for op in other_uses.runs_at(trace, quotient) if "other" in op.arguments]
    dividends = [op.arguments["input"].value for op in runs]
    sides = (option for op in runs for side in op.arguments.values() for _, option in options(side.value))
    reason = "The same division also runs on floats." if any(dtypes.is_float(dtypes.of(s)) for s in sides) else None
    natural = all(map(index_arithmetic.is_natural, dividends))
    rewrites = truncated(source, node, natural=natural, cast=not all(map(dtypes.of, dividends)))
    return fix(_TRUNCATE, effect, source, *rewrites, guess=Guess.FACT if reason else None), reason


def truncated(
    source: Source, division: ast.AST, *, natural: bool = False, cast: bool = False
) -> tuple[Rewrite | None, ...]:
    """The division, rounding toward zero. `//` rounds down, so it serves only where the dividend is `natural`."""
    match division:
        case ast.BinOp(left, ast.Div()) if natural and not cast:
            gap = _BEFORE_OPERATOR.match(source.text, source.range_of(left)[1])
            return (gap and Respell((gap.end(), gap.end() + 1), "//"),)
        case ast.BinOp(left, _, right):
            torch, imports = builders.torch_name(source)
            text = f'{torch}.div(__0, __1, rounding_mode="trunc"){".long()" * cast}'
            return (*imports, builders.template(source, division, text, left, right))
        case ast.Call(ast.Attribute(_, "div" | "divide")):
            rounding = SetArgument(source.range_of(division), "rounding_mode", '"trunc"')
            return (replace(builders.method(source, division, "long"), inner=rounding) if cast else rounding,)
    return (builders.method(source, division, "long"),)


def _before_arithmetic(trace: Trace, index: Tensor, effect: Effect) -> Fix | None:
    """Widens what the arithmetic starts from. Of integers one operand is enough, while a float would spread."""
    inputs = index_arithmetic.inputs_of_arithmetic(index)
    sources, ops = {op.site.source for op, _ in inputs}, [op for op, _ in inputs]
    if index_arithmetic.is_updated_in_place(index) or len(sources) != 1:
        return None
    if dtypes.is_float(index.dtype):
        whole = list(index_uses.carriers(index))[-1]
        is_shared = any(len(op.consumers) > 1 and op is not whole.origin for op in ops)
        if is_shared or not index_arithmetic.is_whole(index) or not index_uses.serves_only_as_index(whole):
            return None
        parts = [(op, given) for op, given in inputs if dtypes.is_float(given.tensor.dtype)]
    elif index.dtype in index_arithmetic.NARROW:
        parts = [(op, op.operands[0]) for op in dict.fromkeys(ops) if ops.count(op) == len(op.operands)]
    else:
        return None
    values = [value for op, given in parts for value in other_uses.values_of(trace, op, given.expression)]
    if not all(other_uses.may_be_tensor(value) and index_arithmetic.is_whole(value) for value in values):
        return None
    source = sources.pop()
    return fix(_WIDEN, effect, source, *dict.fromkeys(_to_long(source, given) for _, given in parts))


def _to_long(source: Source, given: Operand) -> Rewrite | None:
    """An integer that was made a float just for this is left as it was."""
    made = given.tensor.origin
    before = made.operands[0].tensor.dtype if made and made.operands else None
    match given.expression:
        case ast.Call(ast.Attribute(inner, "float" | "double" | "half"), []) as call if dtypes.is_integer(before):
            return builders.template(source, call, "__0" if before == "int64" else "__0.long()", inner)
    return builders.method(source, given.expression, "long") if given.expression else None
