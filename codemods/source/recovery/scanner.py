"""Splits text into logical lines without giving up. `tokenize` stops at the first error, and this must not."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from codemods.source.lines import LINE_END, end_of_line, skip
from codemods.source.recovery.ipython import ESCAPE

COMPOUND = frozenset(
    {"if", "elif", "else", "for", "while", "try", "except", "finally", "with", "def", "class", "match", "case"}
)

# Atomic groups stand in for `(...)*+`, which Python 3.11.0 to 3.11.4 matches wrongly (CPython's gh-106052).
_STRING = r"""
    '''(?>(?:[^'\\]++|\\.|'(?!''))*)''' | \"\"\"(?>(?:[^"\\]++|\\.|"(?!""))*)\"\"\"
  | '(?!'')(?>(?:[^'\\\r\n]++|\\\r\n|\\.)*)' | "(?!"")(?>(?:[^"\\\r\n]++|\\\r\n|\\.)*)"
"""
_FLAGS = re.VERBOSE | re.DOTALL
_TOKEN = re.compile(
    rf"""(?P<string>{_STRING}) | (?P<unclosed>['"][^\r\n]*) | (?P<comment>\#[^\r\n]*) | \\(?:\r\n|\n|\r) | :=
      | (?P<newline>\r\n|\n|\r) | (?P<open>[(\[{{]) | (?P<close>[)\]}}]) | (?P<colon>:) | (?P<semicolon>;)
      | (?P<lambda>\blambda\b)""",
    _FLAGS,
)
_WORD_OR_TEXT = re.compile(
    rf"(?P<prefix>[rRbBuUfFtT]{{0,2}})(?P<string>{_STRING}) | (?P<comment>\#[^\r\n]*) | (?P<word>[^\W\d]\w*) | \d\w*",
    _FLAGS,
)
_WORD = re.compile(r"[^\W\d]\w*")
_BLANK_LINES = re.compile(r"(?>(?:[ \t\f]*+(?:#[^\r\n]*+)?(?:\r\n|\n|\r|\Z))*)")
_INDENT = re.compile(r"[ \t\f]*")
_KEYWORD = re.compile(r"(?:async[ \t]+)?(\w+)|@")
_ESCAPED_LINE = re.compile(r"(?:\\(?:\r\n|\n|\r)|[^\r\n])*")
_STATEMENT_ONLY = re.compile(r"[ \t]*(?:def|class|return|import|while|try|except|finally|elif|with|raise|assert)\b")
# Seeking the end of each of many open brackets to the end of the text would take quadratic time.
_FEW_UNCLOSED = 10
_SHORT_SEARCH = 30  # lines


@dataclass(eq=False)
class Line:
    """One logical line. `start` and `end` leave out its indentation, final comment and line end."""

    indent: str
    start: int
    end: int
    keyword: str = ""  # of a compound statement (`match` and `case` may be plain names), or `@`
    colon: int | None = None  # the first that could end a header
    semicolons: list[int] = field(default_factory=list)
    is_escape: bool = False  # IPython's `%`, `!` or `?`
    children: list[Line] = field(default_factory=list)

    @property
    def block_end(self) -> int:
        return self.children[-1].block_end if self.children else self.end

    @property
    def widths(self) -> tuple[int, int]:
        """The indentation with a tab as 8 columns and as 1. Python wants both to order lines alike."""
        indent = self.indent.rpartition("\f")[2]
        return len(indent.expandtabs(8)), len(indent)


def logical_lines(text: str) -> Iterator[Line]:
    offset = unclosed = 0
    while (offset := skip(_BLANK_LINES, text, offset)) < len(text):
        start = skip(_INDENT, text, offset)
        line = Line(text[offset:start], start, start)
        if ESCAPE.match(text, start):
            line.is_escape = True
            line.end = _trim(text, start, skip(_ESCAPED_LINE, text, start))
        else:
            if (word := _KEYWORD.match(text, start)) and (word[1] is None or word[1] in COMPOUND):
                line.keyword = word[1] or "@"
            unclosed += _scan(text, line, _SHORT_SEARCH if unclosed > _FEW_UNCLOSED else len(text))
        yield line
        offset = end_of_line(text, line.end)


def words(text: str) -> Iterator[re.Match[str]]:
    """The identifiers and keywords of `text`, outside its strings and comments."""
    return (match for match in _WORD_OR_TEXT.finditer(text) if match["word"])


def comments(text: str, start: int, end: int) -> Iterator[re.Match[str]]:
    return (match for match in _TOKEN.finditer(text, start, end) if match["comment"])


def identifiers(text: str) -> frozenset[str]:
    """Every name that `text` may use. A string with braces counts, as it may be formatted."""
    found: set[str] = set()
    for match in _WORD_OR_TEXT.finditer(text):
        if match["word"]:
            found.add(match["word"])
        elif match["string"] and "{" in match["string"] and (set(match["prefix"]) & set("fFtT") or ESCAPE.match(text)):
            found.update(_WORD.findall(match["string"]))
            if match["string"].rfind("{") > match["string"].rfind("}"):  # since Python 3.12 a field may hold its quote
                return frozenset(found.union(_WORD.findall(text, match.end())))
    return frozenset(found)


def _scan(text: str, line: Line, most_lines: int) -> bool:
    """Finds the line's end, colon and semicolons. True if it leaves a bracket open."""
    depth = lambdas = 0
    comment: int | None = None
    breaks: list[tuple[int, int]] = []  # inside brackets: where a physical line's code ends, and the next one starts
    stop = len(text)
    for token in _TOKEN.finditer(text, line.start):
        kind = token.lastgroup
        if kind == "comment":
            comment = token.start()
        elif kind == "newline":
            stop = token.start()
            if not depth:
                break
            breaks.append((stop if comment is None else comment, token.end()))
            if len(breaks) > most_lines or _STATEMENT_ONLY.match(text, token.end()):
                break
            comment, stop = None, len(text)
        elif kind == "open":
            depth += 1
        elif kind == "close":
            depth = max(depth - 1, 0)
        elif depth:
            continue
        elif kind == "lambda":
            lambdas += 1
        elif kind == "semicolon":
            line.semicolons.append(token.start())
        elif kind == "colon" and lambdas:
            lambdas -= 1
        elif kind == "colon" and line.colon is None:
            line.colon = token.start()
    end = stop if comment is None else comment
    if depth and breaks:
        end = _end_of_unclosed(text, line, breaks, end)
    line.end = _trim(text, line.start, end)
    line.semicolons = [offset for offset in line.semicolons if offset < line.end]
    if line.colon is not None and line.colon >= line.end:
        line.colon = None
    return depth > 0


def _end_of_unclosed(text: str, line: Line, breaks: list[tuple[int, int]], end: int) -> int:
    """A bracket that never closes reaches as far as the lines indented under it; in a header, to its colon."""
    is_header = line.keyword in COMPOUND
    last_code = breaks[0][0]
    for code_end, following in breaks:
        code_end = _trim(text, line.start, code_end)
        if is_header and text[code_end - 1] == ":":
            return code_end
        code_start = skip(_INDENT, text, following)
        last_code = code_end if text[code_end - 1] not in "\r\n" else last_code
        if code_start == len(text) or text[code_start] in "#\r\n":
            continue
        shallow = code_start - following <= len(line.indent) and text[code_start] not in ")]}"
        if shallow or _STATEMENT_ONLY.match(text, following):
            return breaks[0][0] if is_header else last_code
    return breaks[0][0] if is_header else end


def _trim(text: str, start: int, end: int) -> int:
    while end > start + 1 and (text[end - 1] in " \t\f" or LINE_END.match(text, end - 1)):
        end -= 1
    return end
