"""Physical lines as Python and editors count them: `str.splitlines` also breaks at a form feed and U+2028."""

from __future__ import annotations

import re
from itertools import accumulate

LINE_END = re.compile(r"\r\n|\n|\r")
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\n|\r)|[^\r\n]+")


def split_lines(text: str) -> list[str]:
    """The lines of `text`, each with its line end."""
    return _LINE.findall(text)


def line_starts(text: str) -> list[int]:
    """The offset of each line, including the empty one after a final line end."""
    if "\r" not in text:  # the common case, and several times quicker
        return [0, *accumulate(len(line) + 1 for line in text.split("\n")[:-1])]
    return [0, *(match.end() for match in LINE_END.finditer(text))]


def end_of_line(text: str, offset: int) -> int:
    """The offset of the first line end at or after `offset`."""
    match = LINE_END.search(text, offset)
    return match.start() if match else len(text)


def skip(pattern: re.Pattern[str], text: str, offset: int) -> int:
    """The offset after what `pattern` matches at `offset`."""
    match = pattern.match(text, offset)
    return match.end() if match else offset
