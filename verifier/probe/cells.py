"""A notebook as one text, in which the verifier counts its lines: each code cell, and an empty line after it."""

from __future__ import annotations

import json
import re
from typing import Any

_TIMED = re.compile(r"^([ \t]*)%time[ \t]+", re.MULTILINE)
_MAGIC = re.compile(r"^([ \t]*)(?:[\w, ]+=[ \t]*)?(?:%[%a-zA-Z]|![^=]).*", re.MULTILINE)
_OTHER_LANGUAGE = re.compile(r"\s*%%(?!(?:time|capture|prun)\b)")


def code_cells(notebook: bytes) -> list[tuple[int, str]]:
    """The first line and the text of each. Raises ValueError if this is no notebook."""
    try:
        sources = ["".join(cell["source"]) for cell in json.loads(notebook)["cells"] if _is_python(cell)]
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError("it is no notebook of format 4") from error
    cells, line = [], 1
    for source in sources:
        text = source.replace("\r\n", "\n").removesuffix("\n") + "\n"
        cells.append((line, text))
        line += text.count("\n") + 1
    return cells


def _is_python(cell: Any) -> bool:
    editor = (cell.get("metadata") or {}).get("vscode") or {}
    return bool(cell["cell_type"] == "code" and editor.get("languageId", "python") == "python")


def as_python(cell: str) -> str:
    """The cell without IPython's own syntax, line for line."""
    if _OTHER_LANGUAGE.match(cell):
        return "\n" * cell.count("\n")
    try:
        compile(cell, "<cell>", "exec", dont_inherit=True)  # a continued line may begin with `%` too
    except (SyntaxError, ValueError):
        return _MAGIC.sub(lambda magic: magic[1] and f"{magic[1]}pass", _TIMED.sub(r"\1", cell))
    return cell


def python_text(path: str, content: bytes) -> bytes:
    """The code of a file, which is all of it unless it is a notebook."""
    if not path.endswith(".ipynb"):
        return content
    try:
        return "".join(as_python(text) + "\n" for _, text in code_cells(content)).encode(errors="replace")
    except ValueError:
        return b""
