import ast
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from codemods.checking import Checker
from codemods.project import Project
from codemods.source.lines import line_starts
from codemods.source.recovery.opaque import UNKNOWN, OpaqueStatement
from codemods.source.recovery.scanner import identifiers
from codemods.source.text import Source


def outline(block):
    """Each statement's kind, with its blocks. An opaque one is `?`, or `?r` if it only reads."""
    parts = []
    for node in block:
        blocks = [getattr(node, name, None) for name in ("body", "handlers", "cases", "orelse", "finalbody")]
        kind = ("?r" if node.only_reads else "?") if isinstance(node, OpaqueStatement) else type(node).__name__
        parts.append(kind + "".join(f"({outline(inner)})" for inner in blocks if inner))
    return " ".join(parts)


@pytest.mark.parametrize(
    ("text", "expected", "skipped"),
    [
        ('print "é", x; y = 1\n', "?r Assign", ['print "é", x']),
        ("print >>log, 'a' % (1,\n2), `x`\ny = 1", "?r Assign", ["print >>log, 'a' % (1,\n2), `x`"]),
        ("if x: print x\nelse: y = 1\n", "If(?r)(Assign)", ["print x"]),
        ("try:\n  a = 1\nexcept E, e:\n  b = 1\n", "Try(Assign)(ExceptHandler(? Assign))", ["except E, e:"]),
        ("mode = 0777\nexec 'x'\n", "? ?", ["mode = 0777", "exec 'x'"]),
        ("x = f(a,\n\ny = 2\n", "? Assign", ["x = f(a,"]),
        ("def f():\n    x = g(a,  # why\n    return 1\n", "FunctionDef(? Return)", ["x = g(a,"]),
        ("x = 'abc\ny = 2\n", "? Assign", ["x = 'abc"]),
        ('x = """abc\ny = 2\n', "? Assign", ['x = """abc']),
        ("for x in range(3\n    y = 1\nz = 2", "While(? Assign) Assign", ["for x in range(3"]),
        ("if a:\n  b\nelif c d:\n  e\nelse:\n  f", "If(Expr)(If(? Expr)(Expr))", ["elif c d:"]),
        ("def f(a,:\n    return 1\n", "? FunctionDef(? Return)", ["def f(a,:"]),
        ("def f():\n    for x in y:\n    return 1\n", "FunctionDef(? Return)", ["for x in y:"]),
        ("x = 1\nelse:\n    y = 1\n", "Assign If(? Assign)", ["else:"]),
        ("try:\n    a\nb = 1\n", "? Assign", ["try:\n    a"]),
        ("@a\n@b(\ndef f(): pass", "? FunctionDef(Pass)", ["@b("]),
        ("@a\nx = 1\n", "? Assign", ["@a"]),
        ("a\n  b\nc", "Expr ? Expr", ["b"]),
        ("def f():\n    a\n=======\n    b\n", "FunctionDef(Expr ? Expr)", ["======="]),
        ("if a:\n        b\n\tc\nd\n", "If(Expr ?) Expr", ["c"]),
        ("match a:\n  case 1 2:\n    b\n", "Match(match_case(? Expr))", ["case 1 2:"]),
        ("match a:\n  print 1\nb\n", "? Expr", ["match a:\n  print 1"]),
        ("    @staticmethod\n    def f(x):\n        return x\n", "?r FunctionDef(Return)", ["    "]),
        ("class A[T](B):\n  def f[U: int](x): pass\n", "ClassDef(FunctionDef(Pass))", []),
        ("def f(async=False):\n  async = 1\n", "? FunctionDef(? ?)", ["def f(async=False):", "async = 1"]),
        ("x = '\ud800'\ny = 1\0\n", "Assign ?", ["y = 1\0"]),
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_the_rest_of_the_file_is_read(text, expected, skipped, line_end):
    source = Source("/a.py", text.replace("\n", line_end))
    assert outline(source.tree.body) == expected
    assert [source.text[part.start : part.end].replace("\r", "") for part in source.opaque] == skipped


def test_an_opaque_statement_has_its_names_and_its_place():
    source = Source("/a.py", "größe = 1\nprint 'no name', f'{größe}', b.c  # nor this\n")
    statement = source.tree.body[1]
    assert statement.names == {"print", "größe", "b", "c"}
    assert (
        source.range_of(statement) == (source.opaque[0].start, source.opaque[0].end) == (10, source.text.index("  #"))
    )
    assert source.opaque[0].reason == "it is a Python 2 print statement"


def test_a_skipped_test_is_unknown_and_a_skipped_function_is_not_defined():
    branch, binding, function = Source("/a.py", "if a b:\n  c\ndef f(x y):\n  d\n").tree.body
    assert (branch.test.id, binding.names, function.name) == (UNKNOWN, {"f"}, "_")


def test_async_as_a_keyword_argument_leaves_its_statement_readable():
    source = Source("/a.py", "async def f():\n    for x in y.cuda(async = True): g('async=1', async=x)\n")
    assert outline(source.tree.body) == "AsyncFunctionDef(For(Expr))"
    assert [source.text[start : end + 2] for start, end in source.async_keywords] == ["async =", "async=x"]
    assert source.opaque == []


@pytest.mark.parametrize(
    ("cells", "expected", "reported"),
    [
        (["%matplotlib inline\n!echo don't (\nx = 1", "x?", "pip install torch"], "?r ?r Assign ?r ?r", 0),
        (["%%time\nfor x in y:\n    !ls\n    z = 1"], "?r For(?r Assign)", 0),
        (["%%bash\nx = 1", "y = 2"], "?r Assign", 0),
        (["%time y = f()", "files = !ls"], "? ?", 2),
        (["#@title Set up\n%%capture\nx = 1", ">>> for x in y:\n...     f(x)"], "?r Assign ?", 1),
        (["x = (1,", "2)"], "? ?", 2),
        (["if a:\n    b", "    c = 1\n    d = 2"], "If(Expr) Assign Assign", 0),
    ],
)
def test_notebook_cells(cells, expected, reported):
    source = Source.of_cells("/a.ipynb", enumerate(cells, 1))
    assert (outline(source.tree.body), len(source.opaque)) == (expected, reported)


def reported(cell):
    project = Project.of_texts({}, "/")
    project.overlay(Source.of_cells("/a.ipynb", [(1, cell)]))
    return [finding.code for finding in Checker(project, {"/a.ipynb": frozenset({"GM000"})}).findings()]


@pytest.mark.parametrize(
    "cell",
    [
        *("files = !ls (", "a.b, c = %pwd", "d['k'] = !echo it's", "(a, b) = !ls", "x = !!ls", "!a \\\n  b"),
        *("%time y = f()", "%timeit -n 3 f()", "%run other.py", "%store x", "%pylab inline", "%reset -f"),
        *("np.*load*?", "x[0].y??", "%time?", "%%time?", "?x", ",f a b", ";f a b", "/f 1 2", "await f()"),
        *("for x in y:\n    %time f(x)\n    z = !ls", "%%capture out\n%%time\nx = !ls", "  %cd ..\n  x = 1"),
        *(">>> if x:\n...     y = 1", "In [1]: x = 1\n   ...: y = 2"),
    ],
)
def test_what_ipython_accepts_is_quiet(cell):
    from IPython.core.inputtransformer2 import TransformerManager

    ast.parse(TransformerManager().transform_cell(cell))
    assert reported(cell) == []


@pytest.mark.parametrize("cell", ["load_ext autoreload", "timeit f(x)", "run train.py --fast", "pip install -e ."])
def test_a_magic_without_its_percent_sign_is_quiet(cell):
    assert reported(cell) == []


@pytest.mark.parametrize("cell", ["x = 1\n%%time\ny = 2", "x y", "x = $y", "f()?"])
def test_what_ipython_refuses_is_reported(cell):
    assert reported(cell) == ["GM000"]


def test_the_names_in_an_f_string_that_reuses_its_quotes():
    assert {"options", "Variable"} <= identifiers('print(f"{options["#"]}: {isinstance(x, Variable)}")')


def test_a_statement_too_deep_for_the_parser_costs_only_itself():
    source = Source("/a.py", f"x = {'(' * 300}1{')' * 300}\ny = {'-' * 30_000}1\nz = 1\n")
    assert outline(source.tree.body) == "? ? Assign"


PROGRAM = (Path(__file__).parents[3] / "codemods/source/edits.py").read_text()
DAMAGE = st.sampled_from(
    [*"()[]:;'\"\\\n\r\t\f @%!é", "", '"""', "else:", "try:", "def ", "async=", "match x:", "lambda"]
)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.integers(0, len(PROGRAM)), st.integers(0, 20), DAMAGE), min_size=1, max_size=4), st.booleans()
)
def test_any_damage_gives_a_tree_at_the_same_offsets(damage, is_notebook):
    text = PROGRAM
    for start, length, replacement in damage:
        text = text[:start] + replacement + text[start + length :]
    source = Source.of_cells("/a.ipynb", [(1, text), (2, "x")]) if is_notebook else Source("/a.py", text)
    assert len(source.masked) == len(source.text)
    assert line_starts(source.masked) == line_starts(source.text)
    nodes = list(ast.walk(source.tree))
    placed = {source.range_of(node) for node in nodes if isinstance(node, OpaqueStatement)}
    assert {(part.start, part.end) for part in source.skipped} <= placed
    for name in (node for node in nodes if isinstance(node, ast.Name) and node.id != UNKNOWN):
        assert source.text[slice(*source.range_of(name))] == name.id
