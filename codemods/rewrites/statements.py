"""Rewrites that add, enclose, remove or move whole statements. They work on lines, so that no other byte changes."""

from __future__ import annotations

import ast

from codemods.findings import Edit
from codemods.rewrites import fragments
from codemods.rewrites.fragments import RewriteError, indentation
from codemods.rewrites.kinds import Carried, Enclose, Insert, Move, Range, Remove, SwapHeaders
from codemods.source.blocks import blocks_of
from codemods.source.edits import apply_edits
from codemods.source.lines import split_lines
from codemods.source.text import Source
from codemods.syntax import tree
from codemods.syntax.scopes import last_name


def _node(source: Source, at: Range) -> ast.stmt:
    return next(node for node in reversed(fragments.path_to(source, at)) if isinstance(node, ast.stmt))


def _line(source: Source, offset: int) -> int:
    return source.position(offset)[0]


def _begins_line(source: Source, at: Range) -> bool:
    line = _line(source, at[0])
    continued = line > 1 and source.line_text(line - 1).endswith("\\") and "#" not in source.line_text(line - 1)
    return not source.text[source.line_start(line) : at[0]].strip() and not continued


def _rest_of_line(source: Source, at: Range) -> str:
    return source.text[at[1] : source.line_end(_line(source, at[1]))].rstrip("\r\n")


def _ends_line(source: Source, at: Range) -> bool:
    return _rest_of_line(source, at).lstrip(" \t;")[:1] in ("", "#")


def _owns_lines(source: Source, at: Range) -> bool:
    return _begins_line(source, at) and _ends_line(source, at)


def _lines(source: Source, at: Range, *, comments: bool) -> Range:
    """The statement's whole lines, and if asked the comment lines right above them."""
    first, indent = _line(source, at[0]), indentation(source, at[0])
    block = tree.block_of(source, node := _node(source, at))
    floor = (block[block.index(node) - 1].end_lineno or 0) if node is not block[0] else 2  # spares a shebang or cookie
    while comments and first - 1 > floor and source.line_text(first - 1).startswith(f"{indent}#"):
        if source.line_text(first - 1).lstrip("# \t").startswith(("%%", "In[")):  # a cell marker stays
            break
        first -= 1
    return source.line_start(first), source.line_end(_line(source, at[1]))


def _shifted(source: Source, at: Range, text: str, old: str, new: str) -> str:
    """Re-indents lines, except those inside a string."""
    inside: set[int] = set()
    for node in ast.walk(fragments.path_to(source, (at[0], at[1]))[-1]):
        if isinstance(node, ast.Constant | ast.JoinedStr) and node.end_lineno != node.lineno:
            lines = range(node.lineno + 1, (node.end_lineno or 0) + 1)
            inside |= {line for line in lines if at[0] <= source.line_start(line) < at[1]}
    kept = {source.line_text(line) for line in inside if _is_in_string(source, line)}
    return "".join(
        new + line[len(old) :] if line.strip() and line.startswith(old) and line.rstrip("\r\n") not in kept else line
        for line in split_lines(text)
    )


def _is_in_string(source: Source, line: int) -> bool:
    """Adjacent literals on several lines are one node too, but may be indented freely."""
    path = tree.path_at(source, (line, 0), (line, 0))
    literal = next((node for node in path if isinstance(node, ast.Constant | ast.JoinedStr)), None)
    text = "" if literal is None else tree.text_of(source, literal)
    return '"""' in text or "'''" in text or "\\\n" in text or "\\\r" in text


def _place(source: Source, beside: Range, text: str, *, after: bool) -> Edit:
    """Inserts whole lines."""
    if not after:
        start = _lines(source, beside, comments=True)[0]
        return Edit(start, start, text)
    end = source.line_end(_line(source, beside[1]))
    if source.text[end - 1 : end] in ("\n", "\r"):
        return Edit(end, end, text)
    newline = source.newline_at(beside[1])
    return Edit(end, end, newline + text.removesuffix(newline))


def _formatted(source: Source, code: str, indent: str, newline: str) -> str:
    lines = (line.replace("\t", source.indent_unit) for line in code.split("\n"))
    return "".join((indent + line if line else "") + newline for line in lines)


def insert(rewrite: Insert, source: Source) -> list[Edit]:
    at = rewrite.beside
    block = tree.block_of(source, node := _node(source, at))
    position = block.index(node)
    around = block[position : position + 2] if rewrite.after else block[max(position - 1, 0) : position + 1]
    if any(tree.text_of(source, statement) == rewrite.code for statement in around):
        raise RewriteError("the same statement is already there, and did not help")
    if _begins_line(source, at) and (not rewrite.after or _ends_line(source, at)):
        text = _formatted(source, rewrite.code, indentation(source, at[0]), source.newline_at(at[0]))
        return [_place(source, at, text, after=rewrite.after)]
    if "\n" in rewrite.code:
        raise RewriteError("the statement shares its line with another")
    return [Edit(at[1], at[1], f"; {rewrite.code}") if rewrite.after else Edit(at[0], at[0], f"{rewrite.code}; ")]


def enclose(rewrite: Enclose, source: Source) -> list[Edit]:
    at = rewrite.first[0], rewrite.last[1]
    indent, unit, newline = indentation(source, at[0]), source.indent_unit, source.newline_at(at[0])
    first, last = _node(source, rewrite.first), _node(source, rewrite.last)
    if not _owns_lines(source, at):
        return _enclose_in_line(source, at, first, rewrite.manager)
    block, header = tree.block_of(source, first), f"{indent}with {rewrite.manager}:{newline}"
    neighbours = block[: block.index(first)][-1:], block[block.index(last) + 1 :][:1]
    above, below = (next((s for s in near if _is_block_of(source, s, header)), None) for near in neighbours)
    start = source.line_end(above.end_lineno or 0) if above else source.line_start(_line(source, at[0]))
    end = source.line_start(below.lineno) if below else source.line_end(_line(source, at[1]))
    body = _shifted(source, at, source.text[start:end], indent, indent + unit)
    # One edit, so that any other fix of these lines waits for their new indentation. It reaches into the next
    # statement's line, so that this one is not given a block of its own in the same round.
    tail = "".join(source.text[end : source.line_start(s.lineno) + 1] for s in neighbours[1] if not below)
    return [Edit(start, end + len(header if below else tail), header * (not above) + body + tail)]


def _is_block_of(source: Source, statement: ast.stmt, header: str) -> bool:
    """Whether it is a `with` block under this very line, which a statement beside it can join."""
    if not isinstance(statement, ast.With) or not source.text.startswith(header, source.line_start(statement.lineno)):
        return False
    outer, inner = (indentation(source, source.range_of(node)[0]) for node in (statement, statement.body[0]))
    return inner == outer + source.indent_unit


def _enclose_in_line(source: Source, at: Range, first: ast.stmt, manager: str) -> list[Edit]:
    """Breaks up `if a: x; y`, since a `with` needs a line of its own."""
    row = _row_of(source, first)
    start, end = source.range_of(row[0])[0], source.range_of(row[-1])[1]
    if at[1] > end:
        raise RewriteError("the statement shares its line with another")
    indent, unit, newline = indentation(source, start), source.indent_unit, source.newline_at(start)
    inline = not _begins_line(source, (start, end))
    indent += unit * inline
    lines = []
    for node in row:
        if node is first:
            lines.append(f"with {manager}:")
        lines.append(unit * (at[0] <= source.range_of(node)[0] < at[1]) + tree.text_of(source, node))
    text = (newline + indent).join(lines)
    if inline:
        return [Edit(len(source.text[:start].rstrip(" \t")), end, newline + indent + text)]
    return [Edit(start, end, text)]


def _row_of(source: Source, node: ast.stmt) -> list[ast.stmt]:
    """The statements that semicolons join to this one."""
    rows: list[list[ast.stmt]] = []
    for statement in tree.block_of(source, node):
        if rows and rows[-1][-1].end_lineno == statement.lineno:
            rows[-1].append(statement)
        else:
            rows.append([statement])
    return next(row for row in rows if node in row)


def _cut(source: Source, at: Range, *, comments: bool) -> Edit:
    node = _node(source, at)
    block = tree.block_of(source, node)
    if len(block) == 1 and not isinstance(tree.parent_of(source, node), ast.Module):
        return Edit(*at, "pass")
    if _owns_lines(source, at):
        return Edit(*_lines(source, at, comments=comments), "")
    row = _row_of(source, node)
    if node is row[-1]:
        return Edit(source.range_of(row[-2])[1], at[1], "") if len(row) > 1 else Edit(*at, "pass")
    return Edit(at[0], source.range_of(row[row.index(node) + 1])[0], "")


def _without_block(source: Source, node: ast.stmt) -> list[Edit]:
    """A header that would be left with `pass` alone, and does nothing by itself, goes too."""
    outer = tree.parent_of(source, node)
    if (
        not isinstance(outer, ast.If | ast.With)
        or "#" in source.text[source.range_of(outer)[0] : source.line_end(node.end_lineno or 0)]
    ):
        return []
    match outer:
        case ast.With([ast.withitem(ast.Call(manager, []), None)], [_]) if last_name(source, manager) == "no_grad":
            return remove(Remove(source.range_of(outer)), source)
        case ast.If(test, [_], []) if not any(isinstance(part, ast.Call | ast.NamedExpr) for part in ast.walk(test)):
            if tree.text_of(source, outer).startswith("elif"):
                return [Edit(*_lines(source, source.range_of(outer), comments=False), "")]
            return remove(Remove(source.range_of(outer)), source)
        case ast.If(_, body, [only]) if only is node and _ends_line(source, source.range_of(node)):
            return [Edit(source.line_end(body[-1].end_lineno or 0), source.line_end(node.end_lineno or 0), "")]
    return []


def remove(rewrite: Remove, source: Source) -> list[Edit]:
    at = rewrite.statement
    if emptied := _without_block(source, _node(source, at)):
        return emptied
    edit = _cut(source, at, comments=False)
    rest = _rest_of_line(source, at)
    if edit.end > at[1] and _owns_lines(source, at) and "#" in rest:  # its comment stays
        return [Edit(at[0], at[1] + rest.index("#"), "")]
    return [edit]


def move(rewrite: Move, source: Source) -> list[Edit]:
    beside = rewrite.beside
    indent, newline = indentation(source, beside[0]), source.newline_at(beside[0])
    edits = [edit for carried in rewrite.statements for edit in _leave_behind(source, carried)]
    if not _begins_line(source, beside) or (rewrite.after and not _ends_line(source, beside)):
        nodes = [_node(source, carried.statement) for carried in rewrite.statements]
        if rewrite.header or any(blocks_of(node) for node in nodes):
            raise RewriteError("the place to move it to shares its line with another statement")
        code = "; ".join(_with_names(source, carried, carried.statement) for carried in rewrite.statements)
        at = beside[1] if rewrite.after else beside[0]
        return [*edits, Edit(at, at, f"; {code}" if rewrite.after else f"{code}; ")]
    text = _formatted(source, rewrite.header, indent, newline) if rewrite.header else ""
    indent += source.indent_unit * bool(rewrite.header)
    for carried in rewrite.statements:
        returned = rewrite.returned and carried is rewrite.statements[-1]
        text += _carried_text(source, carried, indent, newline, returned)
    return [*edits, _place(source, beside, text, after=rewrite.after)]


def _with_own_parentheses(source: Source, at: Range) -> Range:
    *_, parent, _ = fragments.path_to(source, at)
    around = source.text[at[0] - 1] + source.text[at[1] : at[1] + 1]
    return (at[0] - 1, at[1] + 1) if isinstance(parent, ast.BinOp | ast.Attribute) and around == "()" else at


def _with_names(source: Source, carried: Carried, at: Range, more: tuple[Edit, ...] = ()) -> str:
    edits = [Edit(*_with_own_parentheses(source, part), name) for part, name in carried.taken_out]
    local = [Edit(edit.start - at[0], edit.end - at[0], edit.text) for edit in (*edits, *more)]
    return apply_edits(source.text[at[0] : at[1]], sorted(local))


def _carried_text(source: Source, carried: Carried, indent: str, newline: str, returned: bool) -> str:
    at, more = carried.statement, ()
    if returned:
        node = _node(source, at)
        assert isinstance(node, ast.Assign)
        after_target = source.range_of(node.targets[0])[1]
        value_start = source.text.index("=", after_target) + 1
        more = (Edit(at[0], value_start, "return" if source.text[value_start] == " " else "return "),)  # type: ignore[assignment]
    if not _owns_lines(source, at):
        return indent + _with_names(source, carried, at, more) + newline
    text = _with_names(source, carried, _lines(source, at, comments=not carried.stays), more)
    text = _shifted(source, at, text, indentation(source, at[0]), indent)
    return text if text.endswith(("\n", "\r")) else text + newline


def _leave_behind(source: Source, carried: Carried) -> list[Edit]:
    at = carried.statement
    values = {name: fragments.expression(fragments.masked(source, part)) for part, name in carried.taken_out}
    lines = [
        f"{name} = {fragments.code_of(fragments.parenthesized(value) if fragments.spans_bare_lines(value) else value)}"
        for name, value in values.items()
    ]
    if not lines:
        return [] if carried.stays else [_cut(source, at, comments=True)]
    if carried.stays:
        lines.append(_with_names(source, carried, at))
    if not _owns_lines(source, at):
        return [Edit(*at, "; ".join(lines))]
    indent, newline = indentation(source, at[0]), source.newline_at(at[0])
    if carried.stays:
        return [Edit(*at, (newline + indent).join(lines))]
    return [Edit(*_lines(source, at, comments=True), "".join(indent + line + newline for line in lines))]


def swap_headers(rewrite: SwapHeaders, source: Source) -> list[Edit]:
    outer = _node(source, rewrite.outer)
    inner = blocks_of(outer)[0][0]
    first = blocks_of(inner)[0][0]
    if not outer.lineno + 1 == inner.lineno == first.lineno - 1:
        raise RewriteError("a header spans several lines")
    ranges = [
        (source.range_of(n)[0], source.line_start(n.lineno) + len(source.line_text(n.lineno))) for n in (outer, inner)
    ]
    return [Edit(*one, source.text[other[0] : other[1]]) for one, other in (ranges, ranges[::-1])]
