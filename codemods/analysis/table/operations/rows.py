"""How rows are written.

`op` adds rows. `function` adds those that tensors have no method for, and `shared` those whose method NumPy arrays,
pandas objects, strings, plots or communicators have too.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from codemods.analysis.table.schema import Memory, Operation, parse_saves

OPERATIONS: dict[str, Operation] = {}


def op(names: str, parameters: str = "input", saves: str = "", results: str = "", **columns: Any) -> None:
    if results:
        columns |= {"outputs": "named", "results": parse_saves(results), "packed": False}
    for name in names.split():
        OPERATIONS[name] = Operation(name, tuple(parameters.split()), parse_saves(saves), **columns)


shared = partial(op, shared_name=True)
function = partial(op, method=False)


LONG = frozenset({"int64"})
INT = LONG | {"int32"}
LABELS = LONG | {"uint8"}
PRODUCT = "input:other other:input"
TRIPLE = "input:hx input:weight hx:input hx:weight weight:input weight:hx"
EACH: dict[str, Any] = {"dtype": "float", "shape": "same"}
BOTH: dict[str, Any] = {"dtype": "promote", "shape": "broadcast"}
SUBSCRIPT: dict[str, Any] = {"index": "index", "accepts": INT | {"bool", "uint8"}}
RESHAPED: dict[str, Any] = {"memory": Memory.RESHAPED, "linear": True, "rarely_copies": True}
FLAT: dict[str, Any] = {"differentiable": False}
LOSS: dict[str, Any] = {"dtype": "divide", "shape": "loss", "compares": True}
NEW: dict[str, Any] = {"differentiable": False, "template": True}
