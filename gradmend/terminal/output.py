"""Styled output in which the user's text is only ever text: never markup, never an escape sequence."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import TextIO

Piece = str | tuple[str, str]  # text, or text and its rich style
Line = Sequence[Piece]

# Controls, line separators and the marks that reorder a line on screen. A tab is harmless.
_UNPRINTABLE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def width(text: str) -> int:
    """In terminal cells."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def print_lines(lines: Iterable[Line], stream: TextIO) -> None:
    rows = (
        [(printable(piece), "") if isinstance(piece, str) else (printable(piece[0]), piece[1]) for piece in line]
        for line in lines
    )
    if _wants_colour(stream):
        from rich.console import Console
        from rich.segment import Segment, Segments
        from rich.style import Style

        console = Console(file=stream, force_terminal=True, soft_wrap=True)
        segments = (Segment(text, Style.parse(style)) for row in rows for text, style in (*row, ("\n", "")))
        console.print(Segments(segments), end="")
    else:
        stream.writelines("".join(text for text, _ in row) + "\n" for row in rows)
    stream.flush()


def print_error(message: str) -> None:
    first, *rest = message.split("\n")
    print_lines([[("error", "bold red"), ": ", first], *([line] for line in rest)], sys.stderr)


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def _wants_colour(stream: TextIO) -> bool:
    return not os.environ.get("NO_COLOR") and (bool(os.environ.get("FORCE_COLOR")) or stream.isatty())
