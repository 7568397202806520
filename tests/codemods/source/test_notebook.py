import json

import pytest

from codemods.findings import Edit
from codemods.source.encoding import UnreadableError
from codemods.source.notebook import read_notebook, write_notebook
from tests.samples import code_cells, notebook


def with_insertion(text, marker, inserted):
    source = read_notebook("/a.ipynb", text)
    at = source.text.index(marker)
    return write_notebook(text, source.edited([Edit(at, at, inserted)]))


@pytest.mark.parametrize("layout", [{}, {"indent": 2, "ensure_ascii": True}, {"indent": None}, {"indent": "\t"}])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_the_layout_is_kept(layout, line_end):
    before = notebook("a = 1", "b = 'é'\nc = 3", "", **layout).replace("\n", line_end)
    after = notebook("a = 1", "b = 'é'\nnew = 'ß'\nc = 3", "", **layout).replace("\n", line_end)
    assert with_insertion(before, "c = 3", "new = 'ß'\n") == after


def test_a_one_line_cell_grows_in_the_same_layout():
    assert with_insertion(notebook("c = 3"), "c", "b = 2\n") == notebook("b = 2\nc = 3")


def test_odd_spellings_outside_the_edit_stay():
    text = '{"cells":[{"source":["a = 1 \\u003c 2\\n" , "b"],"cell_type":"code","n":1.50}]}'
    assert with_insertion(text, "b", "c") == text.replace('"b"', '"cb"')


def test_a_cell_that_is_one_string():
    text = json.dumps({"cells": [{"cell_type": "code", "source": "a\nb"}]})
    assert json.loads(with_insertion(text, "b", "c"))["cells"][0]["source"] == "a\ncb"


def test_cells_are_numbered_among_all_kinds():
    text = notebook("a", "b")
    source = read_notebook("/a.ipynb", text)
    assert [(cell.number, source.cell_text(cell)) for cell in source.cells] == list(enumerate(code_cells(text), 2))


def test_a_pyspark_kernel_runs_python():
    metadata = {"kernelspec": {"name": "pysparkkernel", "language": ""}, "language_info": {"name": "pyspark"}}
    text = json.dumps({"cells": [{"cell_type": "code", "source": "x = 1"}], "metadata": metadata})
    assert read_notebook("/a.ipynb", text).text.strip() == "x = 1"


def test_another_language_is_not_read():
    assert read_notebook("/a.ipynb", notebook("x <- 1").replace('"python"', '"R"')).text == ""


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n<<<<<<< HEAD\n"cells": []}', "line 2: it has merge markers"),
        ("", "not valid JSON"),
        ("[]", "not a notebook"),
        ('{"cells": [{"cell_type": "code", "source": [1]}]}', "not a notebook"),
        ('{"cells": [{"cell_type": "Code", "source": []}]}', "unknown type 'Code'"),
        ('{"worksheets": []}', "format 3"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_refusal_names_its_cause(text, cause):
    with pytest.raises(UnreadableError, match=cause):
        read_notebook("/a.ipynb", text)
