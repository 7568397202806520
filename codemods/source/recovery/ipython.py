"""IPython's own syntax, and what it does to a program's names."""

from __future__ import annotations

import re

# Their argument is Python code, or they bind or delete names.
_BINDING_MAGICS = frozenset(
    {"time", "timeit", "prun", "lprun", "mprun", "memit", "debug", "run", "load", "store", "pylab", "aimport"}
    | {"reset", "reset_selective", "xdel", "edit", "macro", "paste", "cpaste", "rerun", "sc"}
)
# IPython's other magics and aliases that take an argument. Like those above, they work without their `%`.
_HARMLESS_MAGICS = frozenset(
    """alias autoreload automagic autosave bookmark cat cd config conda cp env gui history ldir less ll load_ext ls
    magic mamba man matplotlib micromamba mkdir more mv pdb pdef pdoc pfile pinfo pinfo2 pip pip3 popd precision psearch
    psource pushd pycat reload_ext rm rmdir save set_env sx system tensorboard unload_ext uv who whos xmode""".split()
)
_PYTHON_CELL_MAGICS = frozenset({"time", "timeit", "capture", "prun", "memit", "debug"})
_MAGIC = re.compile(r"%[ \t]*(\w*)")
_BARE_MAGIC = re.compile(r"(\w+)[ \t]+[^=(, \t]")
_SHELL_OR_HELP = re.compile(r"[!?]|%{0,2}(?:[\w.*]|\[-?\d+\])+\?{1,2}$")
_CELL_MAGIC = re.compile(r"(?:\s|#[^\r\n]*+)*(%%(\w+)[^\r\n]*)")  # Colab allows comments above it
_PROMPT = re.compile(r"\s*(>>>(?:\s|$)|In \[\d+\]: )")

# The start of a line that is no Python up to its end: an escape, a call without brackets, or an output that is kept.
ESCAPE = re.compile(r"(?:(?:[\w., \t*]|\[[^]\r\n]*\]|\([\w, \t]*\))+=[ \t]*)?[%!](?!=)|\?|[,;/][^\W\d]")


def binds_nothing(statement: str) -> bool:
    """Whether `statement`, which is not Python, is a shell line, a request for help or a harmless magic."""
    if _SHELL_OR_HELP.match(statement):
        return True
    if magic := _MAGIC.match(statement):
        return not statement.startswith("%%") and magic[1] not in _BINDING_MAGICS
    return (bare := _BARE_MAGIC.match(statement)) is not None and bare[1] in _HARMLESS_MAGICS


def is_valid(statement: str) -> bool:
    """Whether IPython runs `statement`, which is not Python, in the middle of a cell."""
    if binds_nothing(statement) or (ESCAPE.match(statement) and not statement.startswith("%%")):
        return True
    return (bare := _BARE_MAGIC.match(statement)) is not None and bare[1] in _BINDING_MAGICS


def cell_magic(cell: str) -> tuple[int, int] | None:
    """The range of a cell that is not Python: its `%%time` line, or all of a `%%bash` cell."""
    match = _CELL_MAGIC.match(cell)
    if match is None:
        return None
    end = match.end() if match[2] in _PYTHON_CELL_MAGICS else len(cell)
    return match.start(1), len(cell[:end].rstrip())


def pasted_session(cell: str) -> tuple[int, int] | None:
    """The range of a cell whose lines begin with prompts, which IPython strips."""
    match = _PROMPT.match(cell)
    return match and (match.start(1), len(cell.rstrip()))
