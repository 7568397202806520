from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace
from typing import TypeGuard

from codemods import faults
from codemods.analysis.facts.trace import Op, Trace
from codemods.analysis.facts.values import Tensor
from codemods.analysis.queries import scalars
from codemods.analysis.triggers import flows, operations, when
from codemods.findings import Effect, Fix, Guess, Severity
from codemods.repairs.plan import fix
from codemods.rewrites import builders
from codemods.rewrites.kinds import Rename
from codemods.rules.base import Claim, Rule
from codemods.source.text import Source
from codemods.syntax import tree
from codemods.syntax.scopes import Scope, last_name
from codemods.syntax.words import SUBSCRIPTS

_REDUCING = operations(lambda row: row.shape in ("reduce", "loss", "scalar"))
_SIZED = frozenset(f"{name}Tensor" for name in ("", "Float", "Double", "Long", "Byte"))
_LIKELY, _CERTAIN, _VECTOR = range(1, 4)


class ScalarAsVector(Rule):
    """Until torch 0.4 a loss or a sum was a vector of one element, or a Python number. It now has no axes. So `[0]`
    raises, on the tensor and on its `.numpy()` or `.tolist()`, and so do a loop and `torch.cat`. Given to
    `torch.LongTensor` it is taken for the data, and no longer for the size. `loss.data[0]` itself is GM404's.

    Withheld: Nothing is reported unless the value is known to be a scalar, or `backward()` is called on it. `--run`
    finds the rest.
    """

    summary = "A scalar is indexed or concatenated as if it were a vector."
    triggers = (
        when({SUBSCRIPTS}, {"data", "numpy", "tolist", "backward"}, _REDUCING | {"backward"})
        + when({"cat", *_SIZED}, {"backward"})
        + when(flows(_REDUCING, into={"cat", *_SIZED}))
    )
    before = """
        def step(model, x, y):
            loss = F.mse_loss(model(x), y)
            loss.backward()
            return loss.data.cpu().numpy()[0]
    """
    after = before.replace(".data.cpu().numpy()[0]", ".item()")

    def check(self, trace: Trace) -> Iterator[Claim]:
        for op in trace.named("slice", "numpy", "item"):
            for node in _items_of(op.site.source, op.site.node):
                yield from self._indexed(trace, op, node)
        for op in trace.named("numpy", "item"):
            yield from self._iterated(op)
        for op in trace.named("cat"):
            yield from self._joined(op)
        for op in trace.named("tensor"):
            yield from self._as_size(op)

    def _indexed(self, trace: Trace, op: Op, node: ast.Subscript) -> Iterator[Claim]:
        source, tensors = op.site.source, [operand.tensor for operand in op.operands]
        span = source.span_of(node)
        if any(tensor.rank or scalars.source_of(tensor).rank for tensor in tensors):
            yield self.withdraw(span, _VECTOR)
            return
        is_certain = all(t.rank == 0 and (t.is_tensor or op.name != "slice") for t in tensors)
        is_likely = op.name != "slice" and all(scalars.has_one_element(trace, scalars.source_of(t)) for t in tensors)
        if tensors and (is_certain or (is_likely and _reads_data(node))):
            message = "a scalar cannot be indexed, so `[0]` raises"
            claim = self.claim(
                Severity.ERROR,
                span,
                message,
                fixes=[_item(source, node, op.site.node)],
                rank=_CERTAIN if is_certain else _LIKELY,
                dates="0.4" if _reads_data(node) else None,
            )
            # GM404 reports this spelling, and here it only dates the file.
            yield replace(claim, finding=None) if getattr(node.value, "attr", "") == "data" else claim

    def _iterated(self, op: Op) -> Iterator[Claim]:
        """The fix leaves a vector as it is, so one path that gives a scalar is enough."""
        source, node = op.site.source, op.site.node
        match node:
            case ast.Call(ast.Attribute(tensor, "numpy" | "tolist"), []):
                outer = tree.parent_of(source, node)
                is_looped = any(getattr(loop, "iter", None) is node for loop in getattr(outer, "generators", [outer]))
                if is_looped and any(scalars.is_scalar(operand.tensor) for operand in op.operands):
                    torch, needed = builders.torch_name(source)
                    rewrite = builders.template(source, tensor, f"{torch}.atleast_1d(__0)", tensor)
                    fixes = [fix("give it an axis", Effect.REPAIRS, source, rewrite, *needed)]
                    message = "this can be a scalar, and a loop over one raises"
                    yield self.claim(Severity.WARNING, op.site.span, message, fixes=fixes, since="0.4")

    def _joined(self, op: Op) -> Iterator[Claim]:
        node, source = op.site.node, op.site.source
        if not isinstance(node, ast.Call) or not op.operands:
            return
        if any(operand.tensor.rank for operand in op.operands):
            yield self.withdraw(op.site.span, _VECTOR)
        elif all(operand.tensor.rank == 0 for operand in op.operands):
            message = "scalars cannot be concatenated, so `cat` raises"
            yield self.claim(Severity.ERROR, op.site.span, message, fixes=[_stack(source, node)])

    def _as_size(self, op: Op) -> Iterator[Claim]:
        node, given = op.site.node, op.arguments.get("data")
        if not isinstance(node, ast.Call) or len(node.args) != 1 or last_name(op.site.source, node.func) not in _SIZED:
            return
        if given and isinstance(size := given.value, Tensor) and scalars.is_scalar(size) and size.dtype == "int64":
            raises = last_name(op.site.source, node.func) != "LongTensor"
            rewrite = builders.template(op.site.source, node.args[0], "int(__0)", node.args[0])
            effect = Effect.REPAIRS if raises else Effect.CORRECTS
            yield self.claim(
                Severity.ERROR if raises else Severity.WARNING,
                op.site.span,
                "a scalar tensor is taken for the data here, and not for the size",
                fixes=[fix("make the size an `int`", effect, op.site.source, rewrite)],
                since=None if raises else "0.4",
            )

    def observed(self, fault: faults.RemovedSpelling) -> Iterator[Claim]:
        source, node = fault.use.source, fault.use.node
        found = [(node, _stack(source, node, Guess.FACT))] if fault.spelling == "cat" else []
        for item in _items_of(source, node) if fault.spelling.endswith("[0]") else ():
            found += (
                [] if getattr(item.value, "attr", "") == "data" else [(item, _item(source, item, node, Guess.FACT))]
            )
        for place, mend in found:
            message = "a scalar is used as a vector"
            yield self.claim(Severity.ERROR, source.span_of(place), message, fixes=[mend], observed=True)


def _is_first(node: ast.AST, of: ast.AST) -> TypeGuard[ast.Subscript]:
    match node:
        case ast.Subscript(value, ast.Constant(index), ast.Load()):
            return value is of and type(index) is int and index == 0
    return False


def _items_of(source: Source, node: ast.AST) -> list[ast.Subscript]:
    """The `[0]` that the node is, or those that are applied to the array or the list that it gives."""
    if isinstance(node, ast.Subscript):
        return [node] if _is_first(node, node.value) else []
    if not isinstance(node, ast.Call) or last_name(source, node.func) not in ("numpy", "tolist"):
        return []
    scope = Scope.of(source, tree.enclosing_scope(source, node))
    match outer := tree.parent_of(source, node):
        case ast.Assign([ast.Name(name)]) if scope.bindings.get(name) == [outer]:
            reads = ((tree.parent_of(source, read), read) for read in tree.reads([scope.node], [name]))
            return [item for item, read in reads if _is_first(item, read)]
    return [outer] if _is_first(outer, node) else []


def _reads_data(node: ast.Subscript) -> bool:
    """Today's code writes `.detach()`, and its loss may well have the shape (1,)."""
    return any(getattr(inner, "attr", "") == "data" for inner in ast.walk(node.value))


def _bare(node: ast.expr) -> ast.expr:
    """`.item()` needs none of these."""
    match node:
        case ast.Attribute(inner, "data") | ast.Call(ast.Attribute(inner, "numpy" | "tolist" | "cpu" | "detach"), []):
            return _bare(inner)
    return node


def _item(source: Source, node: ast.Subscript, cause: ast.AST, guess: Guess | None = None) -> Fix | None:
    """`tolist` has already made a number of a scalar."""
    if not tree.contains(node, cause) and last_name(source, getattr(cause, "func", None)) == "tolist":
        return fix(
            "drop the index", Effect.REPAIRS, source, builders.template(source, node, "__0", node.value), guess=guess
        )
    rewrite = builders.template(source, node, "__0.item()", _bare(node.value))
    return fix("use `.item()`", Effect.REPAIRS, source, rewrite, guess=guess)


def _stack(source: Source, node: ast.AST, guess: Guess | None = None) -> Fix | None:
    callee, (torch, needed) = getattr(node, "func", node), builders.torch_name(source)
    rewrites = [Rename(source.range_of(node), "stack")] if isinstance(callee, ast.Attribute) else []
    by_name = [builders.template(source, callee, f"{torch}.stack"), *needed] if isinstance(callee, ast.Name) else []
    return fix("use `stack`", Effect.REPAIRS, source, *rewrites, *by_name, guess=guess)
