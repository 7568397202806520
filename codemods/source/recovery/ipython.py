"""What IPython's own syntax does to a program's names."""

from __future__ import annotations

import re

# Their argument is Python code, or they bind or delete names.
_BINDING_MAGICS = frozenset(
    {"time", "timeit", "prun", "lprun", "mprun", "memit", "debug", "run", "load", "store", "pylab", "aimport"}
    | {"reset", "reset_selective", "xdel", "edit", "macro", "paste", "cpaste", "rerun", "sc"}
)
_PYTHON_CELL_MAGICS = frozenset({"time", "timeit", "capture", "prun", "memit", "debug"})
_MAGIC = re.compile(r"%{1,2}(\w*)")
_CELL_MAGIC = re.compile(r"\s*(%%(\w+)[^\r\n]*)")
_SHELL_OR_HELP = re.compile(r"[!?]|[\w.*]+\?{1,2}$|(?:pip3?|conda|cd|ls|cat|mkdir|rm|cp|mv|env|matplotlib)[ \t]+[^=(]")


def binds_nothing(statement: str) -> bool:
    """Whether `statement`, which is not Python, is a shell line, a request for help or a harmless magic."""
    if magic := _MAGIC.match(statement):
        return not statement.startswith("%%") and magic[1] not in _BINDING_MAGICS
    return _SHELL_OR_HELP.match(statement) is not None


def cell_magic(cell: str) -> tuple[int, int] | None:
    """The range of a cell that is not Python: its `%%time` line, or all of a `%%bash` cell."""
    match = _CELL_MAGIC.match(cell)
    if match is None:
        return None
    end = match.end() if match[2] in _PYTHON_CELL_MAGICS else len(cell)
    return match.start(1), len(cell[:end].rstrip())
