"""Rewrites keep the text around them, whatever its layout."""

import pytest

from codemods import api

LEAF = "import torch\nw = torch.ones(3, requires_grad=True)\n"
LOOP = "for _ in range(9):\n    (y * y).sum().backward()\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("a = -Variable(torch.ones(1) + 1)\n", "a = -(torch.ones(1) + 1)\n"),
        ("a = (Variable(torch.ones(1) + 1)) * 2\n", "a = (torch.ones(1) + 1) * 2\n"),
        ("a = f(Variable(torch.ones(1) + 1))\n", "a = f(torch.ones(1) + 1)\n"),
        ("a = Variable(torch.ones(1) +\n  1)\n", "a = (torch.ones(1) +\n  1)\n"),
        ("a = Variable(b if c else d)\n", "a = (b if c else d).detach()\n"),
        ("é = '🙂'; a = Variable(data=é2)\n", "é = '🙂'; a = é2.detach()\n"),
        ("a = Variable(b.cuda(async=True))\n", "a = b.cuda(non_blocking=True).detach()\n"),
        ("a = torch.ones(1)\na = Variable(a)  # wrap\nprint(a)\n", "a = torch.ones(1)\n# wrap\nprint(a)\n"),
    ],
)
def test_expressions_get_only_the_parentheses_that_they_need(before, after):
    assert api.fix(before).text == after


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("from torch.autograd import Variable, grad\n", "from torch.autograd import grad\n"),
        ("from torch.autograd import (\n  grad,\n  Variable,\n)\n", "from torch.autograd import (\n  grad,\n)\n"),
        ("import os; from torch.autograd import Variable\n", "import os\n"),
        ("def f():\n\tfrom torch.autograd import Variable\n", "def f():\n\tpass\n"),
        ("from torch.autograd import Variable\n__all__ = ['Variable']\n", None),
    ],
)
def test_unused_import_goes(before, after):
    assert api.fix(before).text == (before if after is None else after)


def test_enclosing_leaves_a_long_string_as_it_is():
    fixed = api.fix(LEAF + 'w -= len("""a\nb""")').text
    assert fixed == LEAF + 'with torch.no_grad():\n    w -= len("""a\nb""")'


def test_enclosing_splits_a_row_of_statements():
    fixed = api.fix(LEAF + "a = 1; w -= 1; b = 2  # all\n").text
    assert fixed == LEAF + "a = 1\nwith torch.no_grad():\n    w -= 1\nb = 2  # all\n"


def test_torch_is_called_what_the_file_calls_it():
    assert "with th.no_grad():" in api.fix("import torch as th\nw = th.ones(3, requires_grad=True)\nw -= 1\n").text


def test_a_statement_moves_out_of_a_row_and_into_a_one_line_loop():
    fixed = api.fix(LEAF + "y = w.exp(); n = 9\nfor _ in range(9): (y * y).sum().backward()\n").text
    assert fixed == LEAF + "n = 9\nfor _ in range(9): y = w.exp(); (y * y).sum().backward()\n"


def test_a_value_stays_available_when_the_loop_may_not_run():
    loop = LOOP.replace("range(9)", "batches")
    fixed = api.fix(LEAF + "y = w.exp()\n" + loop + "print(y)\n").text
    assert fixed == LEAF + "y = w.exp()\n" + loop.replace(":\n", ":\n    y = w.exp()\n") + "print(y)\n"


def test_nothing_is_taken_away_in_a_scope_with_a_skipped_statement():
    fixed = api.fix(LEAF + "y = w.exp()\nprint 'start'\n" + LOOP).text
    assert fixed.count("y = w.exp()") == 2
