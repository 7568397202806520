"""Masks what does not parse, at the same offsets, so that the rest can be analysed."""

from __future__ import annotations

import ast
import keyword
import re
import warnings
from bisect import bisect_left
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Literal

from codemods.source.lines import line_starts
from codemods.source.recovery import ipython
from codemods.source.recovery.indentation import nest
from codemods.source.recovery.opaque import Opaque
from codemods.source.recovery.scanner import Line, identifiers, logical_lines, words

PARSE_ERRORS = (SyntaxError, ValueError, RecursionError, MemoryError)

_ATTEMPTS = 20  # at masking a block that fails as a whole, before the text is given up
_NOT_A_LINE_END = re.compile(r"[^\r\n]")
_UNENCODABLE = re.compile("[\ud800-\udfff]")
_PRINT = re.compile(r"print[ \t]*[^ \t(=.\[]|print[ \t]+\(")
_DEFINITION = re.compile(r"(?:async\s+)?(?:def|class)\s+(\w+)\s*(\[(?:[^][]|\[[^][]*\])*\](?=\s*[(:]))?")
_ASSIGNED = re.compile(r"\s*=(?!=)")
_LINE_REFERENCE = re.compile(r" \(detected at line \d+\)| on line \d+")
_CONTEXT = {
    "elif": "if 0:0\n{}0",
    "else": "if 0:0\n{}0",
    "try": "{}0\nfinally:0",
    "except": "try:0\n{}0",
    "finally": "try:0\n{}0",
    "match": "{}\n case _:0",
    "case": "match 0:\n {}0",
    "@": "{}\ndef _():0",
}
_FOLLOWS = {
    "elif": {"if", "elif"},
    "else": {"if", "elif", "for", "while", "except"},
    "except": {"try", "except"},
    "finally": {"try", "except", "else"},
}
# How a skipped header begins in the masked text; it ends with `):`. Any other becomes an `if`.
_STAND_INS = {
    "for": "while(",
    "while": "while(",
    "elif": "elif(",
    "except": "except(",
    "case": "case(",
    "def": "def _(",
    "class": "class _(",
}


def parse(text: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # invalid escapes and the like are not ours to report
        return ast.parse(text)


@dataclass
class Masked:
    text: str
    skipped: list[Opaque] = field(default_factory=list)
    async_keywords: list[tuple[int, int]] = field(default_factory=list)
    tree: ast.Module | None = None  # of `text`, with placeholders where `skipped` belongs

    def append(self, cell: Masked) -> None:
        shift = len(self.text)
        self.text += cell.text
        self.skipped += [replace(part, start=part.start + shift, end=part.end + shift) for part in cell.skipped]
        self.async_keywords += [(start + shift, end + shift) for start, end in cell.async_keywords]


def mask(text: str, *, is_cell: bool = False) -> Masked:
    """`text` with what does not parse replaced. Valid text is parsed once and comes back as it is."""
    try:
        return Masked(text, tree=parse(text))
    except PARSE_ERRORS as error:
        reason = _describe(error)
    text = _UNENCODABLE.sub("\ufffd", text)
    if is_cell and (magic := ipython.cell_magic(text)):
        return _mask_cell_magic(text, *magic, only_reads=True)
    if is_cell and (session := ipython.pasted_session(text)):
        return _mask_cell_magic(text, *session, only_reads=False)
    lines, strays = nest(text, list(logical_lines(text)))
    condemned: dict[Line, str] = {}
    for _ in range(_ATTEMPTS):
        masker = _Masker(text, is_cell, condemned)
        masked = masker.run(lines, strays)
        try:
            masked.tree = parse(masked.text)
        except PARSE_ERRORS as error:
            reason = _describe(error)
            culprit = _culprit(text, error, lines, condemned)
            if culprit is None:
                break
            condemned[culprit] = reason
        else:
            return masked
    blank = _NOT_A_LINE_END.sub(" ", text)
    return Masked(blank, [Opaque(0, len(text), reason, identifiers(text), role="stray")], tree=parse(""))


def _mask_cell_magic(text: str, start: int, end: int, *, only_reads: bool) -> Masked:
    masked = mask(_NOT_A_LINE_END.sub(" ", text[:end]) + text[end:], is_cell=True)
    names = identifiers(text[start:end])
    masked.skipped.insert(0, Opaque(start, end, "a cell magic", names, only_reads, role="stray", is_magic=True))
    return masked


def _culprit(text: str, error: BaseException, lines: list[Line], condemned: dict[Line, str]) -> Line | None:
    """The innermost block around the error that is not yet masked whole."""
    number = getattr(error, "lineno", None)
    if not number:
        return None
    starts = line_starts(text)
    limit = starts[number] if number < len(starts) else len(text)
    culprit = None
    while (begun := [line for line in lines if line.start < limit]) and begun[-1] not in condemned:
        culprit = begun[-1]
        lines = culprit.children
    return culprit


def _describe(error: BaseException) -> str:
    if isinstance(error, SyntaxError):
        return _LINE_REFERENCE.sub("", error.msg)
    if isinstance(error, MemoryError):  # which is also what the parser raises when its own stack is full
        return "it is too large or too complex to parse in the memory available"
    return str(error) if isinstance(error, ValueError) else "it is nested too deeply"


@lru_cache(maxsize=4096)  # an editor asks about the same lines at every keystroke
def _problem(code: str, header_keyword: str, hidden_asyncs: int = 0) -> str | None:
    """Why one simple statement or one header does not parse."""
    try:
        tree = parse(_CONTEXT.get(header_keyword, "{}0").format(code) if header_keyword else code)
    except PARSE_ERRORS as error:
        return _describe(error)
    arguments = (node for node in ast.walk(tree) if isinstance(node, ast.keyword) and node.arg == "ASYNC")
    return "`async` is used as a name" if hidden_asyncs and len(list(arguments)) != hidden_asyncs else None


class _Masker:
    def __init__(self, text: str, is_cell: bool, condemned: dict[Line, str]) -> None:
        self.text = text
        self.is_cell = is_cell
        self.condemned = condemned
        self.characters = list(text)
        self.result = Masked("")
        self.asyncs: set[tuple[int, int]] = set()

    def run(self, lines: list[Line], strays: list[tuple[Line, str]]) -> Masked:
        self._block(lines, "")
        covered = sorted((part.start, part.end) for part in self.result.skipped)
        for line, reason in strays:
            before = bisect_left(covered, (line.start, 0))
            if not before or covered[before - 1][1] <= line.start:
                self._write(line.start, line.end, "", "")
                self._record(line.start, line.end, reason, "stray")
        if lines and lines[0].widths[0]:
            self._dedent(lines)
        self.result.text = "".join(self.characters)
        # A header may have been readable itself, and then masked for what surrounds it.
        self.result.async_keywords = sorted(span for span in self.asyncs if self.characters[span[0]] == "A")
        self.result.skipped.sort(key=lambda part: part.start)
        return self.result

    def _dedent(self, lines: list[Line]) -> None:
        """Reads a pasted method or an indented cell. A form feed sets Python's count of columns back to 0."""
        for line in lines:
            if line.indent:
                self.characters[line.start - 1] = "\f"
        if not self.is_cell:
            start = lines[0].start - len(lines[0].indent)
            self.result.skipped.append(
                Opaque(start, lines[0].start, "unexpected indent", only_reads=True, role="stray")
            )

    def _block(self, lines: list[Line], parent: str) -> None:
        previous = ""
        undecorated = [index for index, line in enumerate(lines) if line.keyword != "@"]
        for index, line in enumerate(lines):
            following = lines[index + 1] if index + 1 < len(lines) else None
            if line in self.condemned:
                previous = self._skip(line.start, line.block_end, self.condemned[line])
            elif line.keyword == "@":
                after = bisect_left(undecorated, index)
                previous = self._decorator(line, lines[undecorated[after]] if after < len(undecorated) else None)
            elif line.children or self._is_one_line_suite(line, parent):
                previous = self._compound(line, previous, following)
            elif line.keyword and line.colon == line.end - 1:
                previous = self._skip(line.start, line.end, "expected an indented block")
            else:
                previous = self._simple_statements(line, line.start)

    def _is_one_line_suite(self, line: Line, parent: str) -> bool:
        if not line.keyword or line.colon is None or line.colon == line.end - 1 or line.keyword == "match":
            return False
        return line.keyword != "case" or parent == "match"

    def _decorator(self, line: Line, target: Line | None) -> str:
        is_decorable = target is not None and self._is_readable_definition(target)
        reason = self._check(line.start, line.end, "@") if is_decorable else "it decorates nothing that could be read"
        if reason:  # with no placeholder, which would part the decorators above it from their function
            self._write(line.start, line.block_end, "", "")
            self._record(line.start, line.block_end, reason, "stray")
        return ""

    def _is_readable_definition(self, line: Line) -> bool:
        has_body = bool(line.children) or self._is_one_line_suite(line, "")
        is_definition = line.keyword in ("def", "class") and has_body and line not in self.condemned
        return is_definition and not self._header_problem(line)

    def _header_end(self, line: Line) -> int:
        return line.end if line.children or line.colon is None else line.colon + 1

    def _header_problem(self, line: Line) -> str | None:
        end = self._header_end(line)
        if not line.keyword:
            return _problem(self.text[line.start : end], "") or "unexpected indent"
        if self.text[end - 1] != ":":
            return _problem(self.text[line.start : end], "") or "expected ':'"
        return self._check(line.start, end, line.keyword)

    def _compound(self, line: Line, previous: str, following: Line | None) -> str:
        """Masks what is wrong with a header and its body, and returns the keyword that it then has."""
        kind, end = line.keyword, self._header_end(line)
        reason = self._header_problem(line)
        if kind in _FOLLOWS and previous not in _FOLLOWS[kind]:
            reason, kind = f"`{kind}` follows no block that it could continue", ""
        elif kind == "try" and not (following and following.keyword in ("except", "finally")):
            reason = "expected 'except' or 'finally' block"
        if reason:
            opening = _STAND_INS.get(kind, "if(")
            if kind == "match" or not self._fits(line.start, end, opening, "):"):
                return self._skip(line.start, line.block_end, reason)
            self._write(line.start, end, opening, "):")
            self._record(line.start, end, reason, "header")
            kind = opening.rstrip(" _(")
        if line.children:
            self._block(line.children, kind)
        else:
            self._simple_statements(line, end)
        return kind

    def _simple_statements(self, line: Line, start: int) -> str:
        for end in (*(offset for offset in line.semicolons if offset >= start), line.end):
            piece = self.text[start:end]
            first = end - len(piece.lstrip(" \t\f\\\r\n"))
            last = start + len(piece.rstrip(" \t\f\r\n"))
            if first < last and (reason := self._check(first, last, "")):
                self._skip(first, last, reason)
            start = end + 1
        return ""

    def _check(self, start: int, end: int, header_keyword: str) -> str | None:
        """Why this code does not parse, unless hiding `async=` or a list of type parameters is enough."""
        code = self.text[start:end]
        reason = _problem(code, header_keyword)
        if reason is None:
            return None
        asyncs = [word.span() for word in words(code) if word[0] == "async" and _ASSIGNED.match(code, word.end())]
        for first, last in asyncs:
            code = f"{code[:first]}ASYNC{code[last:]}"
        if (definition := _DEFINITION.match(code)) and definition[2]:
            code = code[: definition.start(2)] + " " * len(definition[2]) + code[definition.end(2) :]
        if _problem(code, header_keyword, len(asyncs)) or (definition and definition[2] and "\n" in definition[2]):
            return reason
        self.characters[start:end] = code
        self.asyncs.update((start + first, start + last) for first, last in asyncs)
        return None

    def _skip(self, start: int, end: int, reason: str) -> str:
        """Leaves an expression statement that spans the same range."""
        self._write(start, end, *(("(", ")") if end - start > 1 else ("0", "")))
        self._record(start, end, reason, "statement")
        return ""

    def _fits(self, start: int, end: int, opening: str, closing: str) -> bool:
        ends = self.text[start : start + len(opening)] + self.text[end - len(closing) : end]
        return end - start >= len(opening + closing) and "\n" not in ends and "\r" not in ends

    def _write(self, start: int, end: int, opening: str, closing: str) -> None:
        self.characters[start:end] = _NOT_A_LINE_END.sub(" ", self.text[start:end])
        self.characters[start : start + len(opening)] = opening
        self.characters[end - len(closing) : end] = closing

    def _record(self, start: int, end: int, reason: str, role: Literal["statement", "header", "stray"]) -> None:
        code = self.text[start:end]
        names = identifiers(code).difference(keyword.kwlist)
        part = Opaque(start, end, reason, names, role=role)
        if role == "header":
            definition = _DEFINITION.match(code)
            part = replace(part, defines=definition[1] if definition else None)
        elif role == "statement" and _PRINT.match(code):
            part = replace(part, reason="it is a Python 2 print statement", only_reads=True)
        elif role == "statement" and ipython.binds_nothing(code):
            part = replace(part, reason="it is a magic or a shell line", only_reads=True, is_magic=self.is_cell)
        elif role == "statement" and ipython.is_valid(code) and (self.is_cell or code.startswith("%")):
            part = replace(part, reason="it is a magic that runs code or binds names", is_magic=self.is_cell)
        elif code.startswith("%%"):
            part = replace(part, reason="a cell magic works only on the first line of a notebook's cell")
        self.result.skipped.append(part)
