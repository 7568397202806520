"""Builds a tensor from others with `torch.stack`, which keeps their graphs."""

from __future__ import annotations

import ast

from codemods.analysis.facts import dtypes
from codemods.analysis.facts.trace import Op
from codemods.analysis.facts.values import Sequence, Tensor, Value, tensors_in
from codemods.findings import Rewrite
from codemods.rewrites import builders
from codemods.syntax import tree


def stacked(op: Op) -> tuple[Rewrite | None, ...]:
    source, given = op.site.source, op.arguments["data"]
    torch, imports = builders.torch_name(source)
    parts: list[ast.AST] = []
    model = next((node for node in ast.walk(given.expression or ast.Pass()) if _holds_tensor(op, node)), None)

    def part(node: ast.AST) -> str:
        parts.append(node)
        return f"__{len(parts) - 1}"

    def spell(node: ast.expr, value: Value, top: bool) -> str | None:
        if isinstance(value, Tensor) and value.is_tensor:
            return part(node) + (".clone()" if top else "" if value.rank == 0 else ".reshape(())")
        if dtypes.is_number(value):
            return f"{part(model)}.new_tensor({part(node)})" if model else f"{torch}.tensor(float({part(node)}))"
        if not isinstance(value, Sequence):
            return None
        items = value.items.values
        if isinstance(node, ast.List | ast.Tuple) and len(node.elts) == len(items) and value.items.exact:
            inner = [spell(element, item, False) for element, item in zip(node.elts, items, strict=True)]
            return None if None in inner else f"{torch}.stack([{', '.join(filter(None, inner))}])"
        if all(isinstance(item, Tensor) and item.is_tensor for item in items):
            scalars = all(tensor.rank == 0 for _, tensor in tensors_in(value))
            return f"{torch}.stack({part(node)})" + ("" if scalars else ".reshape(-1)")
        return None

    text = None if given.expression is None else spell(given.expression, given.value, True)
    if text is None:
        return (None,)
    if (dtype := op.arguments.get("dtype")) and dtype.expression is not None:
        text += f".to({part(dtype.expression)})"
    return (*imports, builders.template(source, op.site.node, text, *parts))


def _holds_tensor(op: Op, node: ast.AST) -> bool:
    named = (m for operand in op.operands if operand.graph for m in operand.tensor.mentions if m.direct)
    return tree.dotted(node) is not None and any(mention.site.node is node for mention in named)
