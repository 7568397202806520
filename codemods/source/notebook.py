"""A notebook's JSON to a `Source` and back. Only the changed lines of code are written anew."""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Any

from codemods.findings import Edit
from codemods.source.edits import apply_edits
from codemods.source.encoding import UnreadableError
from codemods.source.lines import skip, split_lines
from codemods.source.text import Source

_SPACE = re.compile(r"[ \t\r\n]*")
_PUNCTUATION = re.compile(r"[ \t\r\n]*[,:]?[ \t\r\n]*")
_DECODER = json.JSONDecoder()


@dataclass(frozen=True)
class _Value:
    """A JSON value and its range in the file's text."""

    value: Any
    start: int
    end: int


def read_notebook(path: str, text: str) -> Source:
    """The code cells of the notebook whose JSON is `text`. One in another language has none."""
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        cause = "it has merge markers" if "\n<<<<<<< " in text else error.msg
        raise UnreadableError(f"the notebook is not valid JSON, at line {error.lineno}: {cause}") from None
    except (RecursionError, ValueError):
        raise UnreadableError("the notebook's JSON is nested too deeply, or has a number too long") from None
    try:
        if not _is_python(document.get("metadata") or {}):
            return Source.of_cells(path, ())
        if "cells" not in document and "worksheets" in document:
            raise UnreadableError("the notebook is in format 3; convert it with `jupyter nbconvert --to notebook`")
        cells = enumerate(document["cells"], 1)
        return Source.of_cells(path, [(number, "".join(cell["source"])) for number, cell in cells if _is_code(cell)])
    except (AttributeError, KeyError, TypeError):
        raise UnreadableError("the JSON is not a notebook: it needs `cells`, each with its type and source") from None


def write_notebook(text: str, fixed: Source) -> str:
    """The JSON `text` with the code of `fixed`, and its layout, outputs and metadata as they were."""
    return apply_edits(text, json_edits(text, fixed))


def json_edits(text: str, fixed: Source) -> list[Edit]:
    """For each cell whose code differs in `fixed`, the edit of the JSON `text` that replaces its code."""
    edits = []
    for cell in fixed.cells:
        old = _cells(text)[cell.number - 1]["source"]
        if "".join(old.value) != (code := fixed.cell_text(cell)):
            edits.append(Edit(old.start, old.end, _spelled_like(text, old, code)))
    return edits


def json_offsets(text: str, source: Source) -> dict[int, int]:
    """For each line of `source` that is in a cell, where that line stands in the JSON `text`."""
    offsets = {}
    for cell in source.cells:
        code = _cells(text)[cell.number - 1]["source"]
        items = [code] if isinstance(code.value, str) else list(_children(text, code.start)) or [code]
        starts = list(accumulate((len(item.value) for item in items[:-1]), initial=cell.start))
        for line in range(source.position(cell.start)[0], source.position(cell.lines_end)[0] + 1):
            offsets[line] = items[bisect_right(starts, source.line_start(line)) - 1].start
    return offsets


@lru_cache(maxsize=1)  # a report asks once for each finding
def _cells(text: str) -> list[dict[str, _Value]]:
    listed = _members(text, skip(_SPACE, text, 0))["cells"]
    return [_members(text, cell.start) for cell in _children(text, listed.start)]


def _is_python(metadata: dict[str, Any]) -> bool:
    """Some kernels, such as PySpark's, give their own name as the language."""
    kernel, details = metadata.get("kernelspec") or {}, metadata.get("language_info") or {}
    language = (kernel.get("language") or details.get("name") or "python").lower()
    is_ipython = details.get("mimetype") in ("text/x-python", "text/x-ipython") and not kernel.get("language")
    return "python" in language or language in ("py", "pyspark") or is_ipython


def _is_code(cell: dict[str, Any]) -> bool:
    if cell["cell_type"] not in ("code", "markdown", "raw"):
        raise UnreadableError(f"the notebook has a cell of the unknown type {cell['cell_type']!r}")
    editor = (cell.get("metadata") or {}).get("vscode") or {}
    return bool(cell["cell_type"] == "code" and editor.get("languageId", "python") == "python")


def _spelled_like(text: str, old: _Value, code: str) -> str:
    ascii_only = text.isascii()
    if isinstance(old.value, str):
        return json.dumps(code, ensure_ascii=ascii_only)
    items = list(_children(text, old.start))
    spellings = {item.value: text[item.start : item.end] for item in items}
    lines = [spellings.get(line) or json.dumps(line, ensure_ascii=ascii_only) for line in split_lines(code)]
    if not lines or not items:
        return f"[{', '.join(lines)}]"
    opening, closing = text[old.start : items[0].start], text[items[-1].end : old.end]
    separator = text[items[0].end : items[1].start] if len(items) > 1 else f",{opening[1:]}"
    return opening + separator.join(lines) + closing


def _children(text: str, start: int) -> Iterator[_Value]:
    """The items of the array at `start`; of an object, its keys and values in turn. The JSON is known to be valid."""
    offset = skip(_SPACE, text, start + 1)
    while text[offset] not in "]}":
        value, end = _DECODER.raw_decode(text, offset)
        yield _Value(value, offset, end)
        offset = skip(_PUNCTUATION, text, end)


def _members(text: str, start: int) -> dict[str, _Value]:
    children = list(_children(text, start))
    return {name.value: value for name, value in zip(children[::2], children[1::2], strict=True)}
