"""Chooses the row for a name that stands for several operations."""

from __future__ import annotations

from codemods.analysis.facts import dtypes, shapes
from codemods.analysis.facts.arguments import Argument, Arguments, flag
from codemods.analysis.facts.values import Const, Symbol, options, tensors_in
from codemods.analysis.table.operations import OPERATIONS
from codemods.analysis.table.schema import Operation

_ATTENTION = "scaled_dot_product_attention"


def row_for(name: str, arguments: Arguments) -> Operation | None:
    """None if the arguments ask for something that no row describes, or leave it open."""
    second = arguments.get(1, "dim") or arguments.get(1, "axis") or arguments.get(1, "other")
    if f"{name}.dim" in OPERATIONS and second is not None:
        if isinstance(second.value, Const) or "dim" in arguments.keywords:
            return OPERATIONS[f"{name}.dim"]
        certain = any(tensor.is_tensor for _, tensor in tensors_in(second.value))
        return OPERATIONS.get(f"{name}imum") if certain else None
    if (name == "where" and len(arguments.all()) < 3) or (name == "type" and len(arguments.all()) < 2):
        return None
    if name == "einsum" and len(arguments.positional) < 3:  # of one tensor, it can be a view
        return None
    if name == "view" and second is not None and dtypes.named_by(second.value):
        return None
    if name in ("qr", "svd") and ("compute_uv" in arguments.keywords or is_one_of(arguments.get(1, "mode"), "r")):
        return None
    if name == "pad" and is_one_of(arguments.get(2, "mode"), "reflect", "replicate"):
        return OPERATIONS["pad.edge"]
    if name == "pad" and is_one_of(arguments.get(2, "mode"), "circular"):
        return OPERATIONS["pad.circular"]
    if f"{name}.indices" in OPERATIONS:
        position = 2 if name.startswith("adaptive") else 4 if name.startswith("fractional") else 6
        return pool(name, arguments.get(position, "return_indices"))
    return _attention(arguments) if name == _ATTENTION else OPERATIONS[name]


def is_one_of(argument: Argument | None, *words: str) -> bool:
    return argument is not None and all(isinstance(v, Const) and v.value in words for _, v in options(argument.value))


def pool(name: str, return_indices: Argument | None) -> Operation | None:
    wanted = flag(return_indices)
    return None if wanted is None else OPERATIONS[f"{name}.indices" if wanted else name]


def _attention(arguments: Arguments) -> Operation:
    """Only the fused kernel saves its operands and its result. Without it torch saves scaled copies."""
    if flag(arguments.get(4, "dropout_p")) is not False:
        return OPERATIONS[f"{_ATTENTION}.dropout"]
    known = [
        shape for at, name in enumerate(("query", "key", "value")) if (shape := shapes.of(arguments.value(at, name)))
    ]
    widths = {shape[-1] for shape in known if not isinstance(shape[-1], Symbol)}
    learned_mask = any(mask.graph for _, mask in tensors_in(arguments.value(3, "attn_mask")))
    fused = all(len(shape) == 4 for shape in known) and len(widths) < 2 and not learned_mask
    return OPERATIONS[_ATTENTION if fused else f"{_ATTENTION}.unfused"]
