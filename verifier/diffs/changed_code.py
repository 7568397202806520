"""The pieces of the new version that must run before a verdict can speak for the change."""

from __future__ import annotations

import ast
import difflib
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from verifier.diffs.async_keyword import respell
from verifier.probe.cells import python_text
from verifier.versions import Version

_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")


@dataclass(frozen=True, order=True)
class Piece:
    line: int
    column: int
    end_line: int
    end_column: int
    exact: bool = False  # its line can run without it


@dataclass(frozen=True)
class _Statement:
    context: tuple[str, ...]  # the blocks that it lies in
    header: str  # its syntax, without the statements that it holds
    piece: Piece
    parts: tuple[ast.AST, ...]
    control: str  # what decides whether, and how, its body runs
    body: Piece | None  # the first statement that it holds


def code_of(version: Version, path: str) -> bytes:
    """Empty for a file that is not there."""
    return python_text(path, version.read(path) or b"")


@lru_cache(maxsize=16)  # each unit that a file has is asked about the same change
def changed_pieces(old: bytes, new: bytes) -> Sequence[Piece]:
    """Comments and layout do not count. Where statements were removed, their neighbour stands for them."""
    try:
        before, after = _statements(old), _statements(new)
    except (SyntaxError, ValueError, RecursionError):
        return _changed_lines(old, new)
    known_arms = {ast.dump(arm) for statement in before for arm in _arms(statement)}
    old_keys, new_keys = ([(entry.context, entry.header) for entry in version] for version in (before, after))
    pieces: set[Piece] = set()
    for tag, old_start, old_end, start, end in difflib.SequenceMatcher(
        None, old_keys, new_keys, autojunk=False
    ).get_opcodes():
        if tag == "equal" or not after:
            continue
        removed, added = before[old_start:old_end], after[start:end]
        if not added:
            pieces.add(_neighbour(after, end, removed[0].context).piece)
        for context in {entry.context for entry in removed} - {entry.context for entry in added}:
            if (neighbour := _neighbour(after, end, context)).context == context and _is_body(context):
                pieces.add(neighbour.piece)
        # A `raise` that never ran can give no wrong number.
        for statement in (statement for statement in added if not statement.header.startswith("Raise")):
            pieces.add(statement.piece)
            if statement.body and statement.control not in {"", *(entry.control for entry in removed)}:
                pieces.add(statement.body)  # a header that ran says nothing of a body that did not
            pieces.update(_span(arm, exact=True) for arm in _arms(statement) if ast.dump(arm) not in known_arms)
    return sorted(pieces)


def _statements(source: bytes) -> list[_Statement]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return list(_flatten(ast.parse(respell(source)), (), 0))


def _flatten(parent: ast.AST, context: tuple[str, ...], header_end: int) -> Iterator[_Statement]:
    for block in _BLOCKS:
        inner = (*context, f"{type(parent).__name__} {getattr(parent, 'name', '')} {block}")
        for node in getattr(parent, block, ()):
            fields = [(name, value) for name, value in ast.iter_fields(node) if name not in _BLOCKS]
            parts = tuple(part for _, value in fields for part in _as_list(value) if isinstance(part, ast.AST))
            piece = _header_span(node, parts, header_end)
            held = list(_flatten(node, inner, piece.end_line))
            if not _runs_nothing(node):
                words = [
                    ast.dump(item) if isinstance(item, ast.AST) else repr(item)
                    for _, v in fields
                    for item in _as_list(v)
                ]
                header = f"{type(node).__name__} {words}"
                yield _Statement(inner, header, piece, parts, _control(node), held[0].piece if held else None)
            yield from held


def _control(node: ast.AST) -> str:
    match node:
        case ast.If() if not isinstance(node.body[-1], ast.Raise):
            return re.sub(r"(?:id|attr)='\w+'", "", ast.dump(node.test))  # a renamed variable is the same test
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            parts = [*node.decorator_list, *node.args.defaults, *filter(None, node.args.kw_defaults)]
            return "\n".join(map(ast.dump, parts))
    return ""


def _is_body(context: tuple[str, ...]) -> bool:
    """Of a function. Other blocks have no name, so two of them can have one context."""
    return "FunctionDef " in context[-1]


def _header_span(node: ast.AST, parts: tuple[ast.AST, ...], outer_header_end: int) -> Piece:
    if not any(hasattr(node, block) for block in _BLOCKS):
        piece = _span(node)
        return _span(node, exact=piece.line == outer_header_end)
    spans = [_span(inner) for part in parts for inner in ast.walk(part) if hasattr(inner, "lineno")]
    lines = [line for span in spans for line in (span.line, span.end_line)] + [getattr(node, "lineno", 0)]
    return Piece(min(filter(None, lines)), 0, max(lines), 0)


def _span(node: ast.AST, *, exact: bool = False) -> Piece:
    line, column, end_line, end_column = (
        vars(node)[name] for name in ("lineno", "col_offset", "end_lineno", "end_col_offset")
    )
    return Piece(line, column, end_line, end_column, exact)


def _runs_nothing(node: ast.AST) -> bool:
    match node:
        case ast.Expr(value=ast.Constant()) | ast.Global() | ast.Nonlocal() | ast.AnnAssign(value=None) | ast.Try():
            return True
    return False


def _arms(statement: _Statement) -> Iterator[ast.expr]:
    """The expressions that may be skipped when the statement runs."""
    for node in (node for part in statement.parts for node in ast.walk(part)):
        match node:
            case ast.IfExp():
                yield from (node.body, node.orelse)
            case ast.BoolOp():
                yield from (value for value in node.values[1:] if not isinstance(value, ast.Constant))
            case ast.Lambda():
                yield node.body
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp():
                yield node.elt
            case ast.DictComp():
                yield node.value


def _neighbour(statements: list[_Statement], index: int, context: tuple[str, ...]) -> _Statement:
    following = statements[min(index, len(statements) - 1)]
    if index < len(statements) and following.context == context:
        return following
    return next((earlier for earlier in reversed(statements[:index]) if earlier.context == context), following)


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _changed_lines(old: bytes, new: bytes) -> list[Piece]:
    """For syntax that this interpreter cannot read."""
    before, after = old.splitlines(), new.splitlines()
    pieces = []
    for tag, _, _, start, end in difflib.SequenceMatcher(None, before, after, autojunk=False).get_opcodes():
        lines = range(start, min(max(end, start + 1), len(after))) if tag != "equal" else ()
        code = [index + 1 for index in lines if after[index].strip(b" \t)]},") and after[index].lstrip()[:1] != b"#"]
        pieces += [Piece(line, 0, line, 0) for line in code]
    return pieces


@lru_cache(maxsize=16)
def _hunks(old: tuple[bytes, ...], new: tuple[bytes, ...]) -> Sequence[tuple[str, int, int, int, int]]:
    return difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()


def matching_blocks(old: bytes, new: bytes) -> Iterator[tuple[range, range, bool]]:
    """The lines of the two texts that stand for each other: one for one where they are equal, else hunk for hunk."""
    before, after = (tuple(line.strip() for line in text.splitlines()) for text in (old, new))
    for tag, start, end, new_start, new_end in _hunks(before, after):
        lines, new_lines = range(start + 1, end + 1), range(new_start + 1, new_end + 1)
        if tag == "equal":
            yield from ((range(a, a + 1), range(b, b + 1), True) for a, b in zip(lines, new_lines, strict=True))
        else:
            yield lines, new_lines, False


def corresponding_lines(old: bytes, new: bytes, first: int, last: int) -> list[tuple[int, int]]:
    """The ranges of lines in the new text that stand for these lines of the old one."""
    ranges = []
    for tag, start, end, new_start, new_end in _hunks(tuple(old.splitlines()), tuple(new.splitlines())):
        low, high, shift = max(first, start + 1), min(last, end), new_start - start
        if low <= high and new_start < new_end:
            ranges.append((low + shift, high + shift) if tag == "equal" else (new_start + 1, new_end))
    return ranges
