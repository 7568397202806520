"""Changes as a patch for `git apply`, or as lines for a terminal."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Iterator

from codemods.source.lines import split_lines
from codemods.source.text import Source
from gradmend.files.reading import Change
from gradmend.terminal.output import Line
from gradmend.terminal.places import shown_path

_GIT_LINE = re.compile(rb"[^\n]*\n|[^\n]+")  # to git, a carriage return ends no line
_NEEDS_QUOTING = re.compile(rb'["\\\x00-\x1f\x7f]')
_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def patch(change: Change, base: str) -> bytes:
    """In the file's own bytes, with its path relative to the folder `base`."""
    path = os.fsencode(os.path.relpath(change.path, base).replace(os.sep, "/"))
    old, new = _GIT_LINE.findall(change.old.data), _GIT_LINE.findall(change.data)
    lines = difflib.diff_bytes(difflib.unified_diff, old, new, _file_name(b"a/" + path), _file_name(b"b/" + path))
    return b"".join(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines)


def diff_lines(old: Source, new: Source) -> Iterator[Line]:
    """For reading: a notebook's cells are shown as code, not as JSON."""
    path = shown_path(old.path)
    parts = [(path, old.text, new.text)]
    if old.is_notebook:
        pairs = zip(old.cells, new.cells, strict=True)
        parts = [(f"{path}:cell {was.number}", old.cell_text(was), new.cell_text(now)) for was, now in pairs]
    for name, before, after in parts:
        lines = difflib.unified_diff(_bare_lines(before), _bare_lines(after), name, name, lineterm="")
        for index, line in enumerate(lines):
            yield [(line, "bold" if index < 2 else _STYLES.get(line[0], ""))]


def _bare_lines(text: str) -> list[str]:
    return [line.rstrip("\r\n") for line in split_lines(text)]


def _file_name(name: bytes) -> bytes:
    if _NEEDS_QUOTING.search(name):
        return b'"%s"' % _NEEDS_QUOTING.sub(lambda match: b"\\%03o" % match[0][0], name)
    return name + b"\t" if b" " in name else name  # the tab tells `patch` where the name ends
