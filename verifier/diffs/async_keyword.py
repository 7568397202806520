"""The one removed spelling that keeps a program from compiling."""

from __future__ import annotations

import re

_ASYNC_KEYWORD = re.compile(rb"(?<=[(,\s])async(?=\s*=[^=])")


def respell(source: bytes) -> bytes:
    """`async=` becomes a keyword of the same length, which the reference run accepts."""
    if not _ASYNC_KEYWORD.search(source):
        return source
    try:
        compile(source, "<source>", "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return _ASYNC_KEYWORD.sub(b"ASYNC", source)
    return source
