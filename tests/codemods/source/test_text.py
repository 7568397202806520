import ast
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from codemods.findings import Edit
from codemods.source.edits import EditError
from codemods.source.text import Source

seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)
NAMES = st.sampled_from(["x", "größe", "損失", "ñ_1"])
LITERALS = st.text("a é損😀\f\u2028\x85\x1c", max_size=4)
LINE_ENDS = st.sampled_from(["\n", "\r\n", "\r"])
STATEMENTS = st.lists(st.tuples(st.sampled_from(["", "\f"]), LITERALS, NAMES, LINE_ENDS), min_size=1, max_size=6)


@seeded
@given(STATEMENTS, st.booleans())
def test_every_name_is_found_where_the_tree_says(statements, after_print):
    prefix = 'print "損"; ' if after_print else ""
    text = "".join(f"{feed}{prefix}f('{literal}', {name})  # {literal}{end}" for feed, literal, name, end in statements)
    source = Source("/a.py", text)
    calls = [node for node in ast.walk(source.tree) if isinstance(node, ast.Call)]
    assert len(calls) == len(statements)
    for line, (call, (_, _, name, end)) in enumerate(zip(calls, statements, strict=True), 1):
        start, stop = source.range_of(call.args[1])
        assert text[start:stop] == name
        assert source.position(start) == (line, start - source.line_start(line) + 1)
        assert source.newline_at(start) == end
        assert text[: source.line_end(line)].endswith(end)


def test_a_valid_file_is_parsed_once_and_quietly(monkeypatch, recwarn):
    parsed = []
    real_parse = ast.parse
    monkeypatch.setattr(ast, "parse", lambda text: parsed.append(text) or real_parse(text))
    source = Source("/a.py", 'pattern = "\\d"\n')
    assert (len(source.tree.body), source.opaque, source.masked) == (1, [], source.text)
    assert len(parsed) == 1
    assert not recwarn


def test_the_last_line_borrows_the_line_end_above():
    assert Source("/a.py", "a\r\nb").newline_at(4) == "\r\n"
    assert Source("/a.py", "a").newline_at(0) == "\n"


@pytest.mark.parametrize("unit", ["\t", "  ", "    "])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_indent_unit(unit, end):
    lines = ["x = [", "       1]", "class A:", f"{unit}def f(self):  # why", f"{unit}{unit}pass", ""]
    assert Source("/a.py", end.join(lines)).indent_unit == unit


def test_a_source_crosses_a_process_boundary_without_its_tree():
    source = Source.of_cells("/a.ipynb", [(2, "print 1"), (4, "y = 2\n")])
    assert source.tree.body
    copy = pickle.loads(pickle.dumps(source))
    assert (copy.text, copy.cells, "tree" in vars(copy)) == (source.text, source.cells, False)


def cells_after(cells, edits_of):
    source = Source.of_cells("/a.ipynb", enumerate(cells, 1))
    edited = source.edited(edits_of(source))
    return [edited.cell_text(cell) for cell in edited.cells]


def test_a_line_moves_between_cells_that_have_no_final_line_end():
    def move(source):
        return [Edit(source.line_start(2), source.line_end(2), ""), Edit(source.line_end(4), source.line_end(4), "b\n")]

    assert cells_after(["a\nb", "c"], move) == ["a", "c\nb"]


def test_the_end_of_a_cell_is_not_the_start_of_the_next():
    def insert(source):
        return [Edit(at, at, "new\n") for at in (source.line_end(1), source.line_start(3))]

    assert cells_after(["a\n", "b\n"], insert) == ["a\nnew\n", "new\nb\n"]


def test_deleting_the_blank_line_after_a_cell_touches_no_other():
    assert cells_after(["a", "b"], lambda source: [Edit(0, source.line_end(2), "")]) == ["", "b"]


def test_an_edit_across_cells_is_refused():
    with pytest.raises(EditError, match="two cells"):
        cells_after(["a", "b"], lambda source: [Edit(0, len(source.text), "")])
