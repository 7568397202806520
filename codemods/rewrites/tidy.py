"""What a person would put right after the edits of one round: the alignment of later lines, and `x = x`."""

from __future__ import annotations

import ast
import tokenize
from collections.abc import Sequence
from difflib import SequenceMatcher

from codemods.findings import Edit
from codemods.rewrites import fragments, statements
from codemods.rewrites.kinds import Remove
from codemods.source.blocks import blocks_of
from codemods.source.edits import EditError, apply_edits, edits_between
from codemods.source.lines import split_lines
from codemods.source.text import Source
from codemods.syntax import tree

_LONGEST = 60  # lines of a statement, since matching its tokens is quadratic
_LAYOUT = (tokenize.NL, tokenize.NEWLINE, tokenize.INDENT, tokenize.DEDENT, tokenize.ENDMARKER)


def tidied(source: Source, edits: Sequence[Edit]) -> list[Edit]:
    """The sorted edits, with those within one statement replaced where it would come out untidy."""
    groups: dict[ast.AST, list[Edit]] = {}
    for edit in edits:
        path = fragments.path_to(source, (edit.start, edit.end))
        groups.setdefault(next((node for node in reversed(path) if isinstance(node, ast.stmt)), path[0]), []).append(
            edit
        )
    found = []
    for node, own in groups.items():
        better = _in_statement(source, node, own) if isinstance(node, ast.stmt) else None
        apart = better is not None and not any(
            other not in own and other.start < edit.end and edit.start < other.end for edit in better for other in edits
        )
        found += better if better is not None and apart else own
    return sorted(found, key=lambda edit: (edit.start, edit.end))


def _in_statement(source: Source, node: ast.stmt, edits: list[Edit]) -> list[Edit] | None:
    start, end = source.range_of(node)
    if blocks := blocks_of(node):  # only its header
        end = max(source.line_start(blocks[0][0].lineno) if blocks[0] else start, start)
    old = source.text[start:end]
    if not isinstance(node, ast.Assign) and "\n" not in old.strip():
        return None
    try:
        new = apply_edits(old, (Edit(edit.start - start, edit.end - start, edit.text) for edit in edits))
    except EditError:
        return None
    shorter = _without_self_assignment(source, node, new) if isinstance(node, ast.Assign) else new
    if not shorter:
        return statements.remove(Remove((start, end)), source)
    margin = " " * (start - source.line_start(node.lineno))
    aligned = _realigned(margin + old, margin + shorter)[len(margin) :]
    if aligned == new:
        return None
    return [Edit(edit.start + start, edit.end + start, edit.text) for edit in edits_between(old, aligned)]


def _pairs(node: ast.AST) -> list[tuple[ast.expr, ast.expr]]:
    match node:
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
            return [] if ast.Starred in map(type, (*targets, *values)) else list(zip(targets, values, strict=True))
        case ast.Assign([target], value):
            return [(target, value)]
    return []


def _without_self_assignment(source: Source, old: ast.Assign, text: str) -> str:
    """Empty if nothing else is left. In a class, `x = x` does bind something."""
    if not any(tree.dotted(target) for target, _ in _pairs(old)) or "#" in text:
        return text
    try:
        (new,) = ast.parse(text).body
    except (SyntaxError, ValueError):
        return text
    pairs = _pairs(new)
    kept = [(target, value) for target, value in pairs if (tree.dotted(target) or "") != tree.dotted(value)]
    if len(kept) == len(pairs) or isinstance(tree.enclosing_scope(source, old), ast.ClassDef):
        return text
    if not kept:
        return ""
    sides = [", ".join(ast.get_source_segment(text, node) or "" for node in side) for side in zip(*kept, strict=True)]
    return text if any("\n" in side or ":=" in side for side in sides) else " = ".join(sides)


def _tokens(text: str) -> list[tokenize.TokenInfo]:
    try:
        tokens = tokenize.generate_tokens(iter([*split_lines(text), ""]).__next__)
        return [token for token in tokens if token.type not in _LAYOUT]
    except (tokenize.TokenError, SyntaxError, StopIteration):
        return []


def _anchors(tokens: list[tokenize.TokenInfo]) -> dict[int, int]:
    """For each token that begins a line, the earlier one that it was lined up with."""
    found: dict[int, int] = {}
    opened: list[int] = []  # the token after each bracket that is still open
    for at, token in enumerate(tokens):
        if at and tokens[at - 1].end[0] < token.start[0]:
            column = token.start[1]
            visual = [first for first in opened if tokens[first].start[0] == tokens[first - 1].start[0]]
            visual = [first for first in visual if tokens[first].type != tokenize.COMMENT]
            first_line = (one for one in range(1, at) if tokens[one].start == (1, column))
            exact = [first for first in visual if tokens[first].start[1] == column] or (
                [] if opened else [one for one in first_line if tokens[one - 1].string in ("=", "+=", "return")]
            )
            deeper = [first for first in visual if first in found.values() or first != opened[-1]]
            if anchor := exact or [first for first in deeper if tokens[first].start[1] < column]:
                found[at] = anchor[-1]
        if token.type == tokenize.OP and token.string in "([{":
            opened.append(at + 1)
        elif token.type == tokenize.OP and token.string in ")]}":
            del opened[-1:]
    return found


def _realigned(old: str, new: str) -> str:
    """Each line keeps its distance from the token that it was lined up with."""
    lines = split_lines(new)
    if not 1 < len(lines) <= _LONGEST or "\t" in old:
        return new
    before, after = _tokens(old), _tokens(new)
    anchors = _anchors(before)
    words = [[token.string for token in tokens] for tokens in (before, after)] if anchors else [[], []]
    blocks = SequenceMatcher(None, words[0], words[1], autojunk=False).get_matching_blocks()
    places = {block.a + step: block.b + step for block in blocks for step in range(block.size)}
    moved: dict[int, int] = {}  # by line
    for token, anchor in anchors.items():
        first = _line_start(before, after, places, token)
        lead = places[anchor - 1] + 1 if anchor - 1 in places else places.get(anchor)
        if first is None or lead is None or lead >= first:
            continue
        (row, column), (lead_row, lead_column) = after[first].start, after[lead].start
        wanted = lead_column + moved.get(lead_row, 0) + before[token].start[1] - before[anchor].start[1]
        moved[row] = wanted - column
        lines[row - 1] = " " * wanted + lines[row - 1][column:]
    return "".join(lines)


def _line_start(
    before: list[tokenize.TokenInfo], after: list[tokenize.TokenInfo], places: dict[int, int], token: int
) -> int | None:
    """The first token of what became of this token's line."""
    row = before[token].start[0]
    kept = (places[at] for at in range(token, len(before)) if before[at].start[0] == row and at in places)
    at = next(kept, None)
    while at and after[at - 1].end[0] == after[at].start[0]:
        at -= 1
    return at if at and not after[at].line[: after[at].start[1]].strip() else None
