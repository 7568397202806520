"""Nests logical lines by their indentation, setting aside those that fit no block."""

from __future__ import annotations

from codemods.source.recovery.scanner import Line

_DEEPEST = 99  # Python's tokenizer takes no more levels


def nest(text: str, lines: list[Line]) -> tuple[list[Line], list[tuple[Line, str]]]:
    """The top-level lines, with their `children` filled in, and the stray lines, each with its reason."""
    top: list[Line] = []
    strays: list[tuple[Line, str]] = []
    if not lines:
        return top, strays
    blocks = [(lines[0].widths, top)]
    for index, line in enumerate(lines):
        widths, block = blocks[-1]
        open_widths = [known for known, _ in blocks]
        following = lines[index + 1].widths if index + 1 < len(lines) else (0, 0)
        if line.widths == widths:
            block.append(line)
        elif _is_deeper(line.widths, widths):
            if len(blocks) <= _DEEPEST and _opens_block(text, block[-1]):
                block[-1].children.append(line)
                blocks.append((line.widths, block[-1].children))
            else:
                strays.append((line, "unexpected indent"))
        elif line.widths == (0, 0) and open_widths[0] != (0, 0):  # only the first lines were indented
            top.append(line)
            blocks = [(line.widths, top)]
        elif line.widths not in open_widths:
            mixed = any("\t" in other.indent for other in (line, block[-1]))
            strays.append((line, "tabs and spaces are mixed" if mixed else "it is indented like no block around it"))
        elif following in open_widths and _is_deeper(following, line.widths) and not _opens_block(text, line):
            strays.append((line, "it interrupts an indented block"))  # a merge marker, or a line being typed
        else:
            del blocks[open_widths.index(line.widths) + 1 :]
            blocks[-1][1].append(line)
    return top, strays


def _is_deeper(widths: tuple[int, int], other: tuple[int, int]) -> bool:
    return widths[0] > other[0] and widths[1] > other[1]


def _opens_block(text: str, line: Line) -> bool:
    if line.is_escape:
        return False
    unfinished_header = line.keyword not in ("", "@", "match", "case") and line.colon is None
    return unfinished_header or text[line.end - 1] == ":"
