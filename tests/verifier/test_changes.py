"""Which pieces of a new version count as changed."""

import pytest

from verifier.diffs.async_keyword import respell
from verifier.diffs.changed_code import changed_pieces


@pytest.mark.parametrize(
    ("old", "new", "lines"),
    [
        ("a = f(1, 2)\n", "# why\na = f(\n    1, 2,\n)\n", []),
        ("def f():\n    'Old.'\n    return 1\n", "def f():\n    'New.'\n    return 1\n", []),
        ("a = 1\nb = 2\n", "a = 1\nb = 3\n", [2]),
        ("a = 1\nfor i in r:\n    use(a)\n", "for i in r:\n    a = 1\n    use(a)\n", [1, 2]),
        ("def f():\n    a()\n    b()\nc()\n", "def f():\n    a()\nc()\n", [2]),
        ("def f():\n    a()\n    b()\n", "def f():\n    b()\n", [2]),
        ("@a\ndef f():\n    b()\n", "@c\ndef f():\n    b()\n", [1, 3]),
        ("def f(n=1):\n    b()\n", "def f(n=2):\n    b()\n", [1, 2]),
        ("def f(n=1):\n    b()\n", "def f(n: int = 1):\n    b()\n", [1]),
        ("def f():\n    a()\n    b()\nc(1)\n", "def f():\n    a()\nc(2)\n", [2, 3]),
        ("x.cuda(async=True)\ny = 1\n", "x.cuda(non_blocking=True)\ny = 1\n", [1]),
        ("print 1\na = 1\n", "print 1\n# why\na = 2\n", [3]),
    ],
)
def test_changed_lines(old: str, new: str, lines: list[int]) -> None:
    assert [piece.line for piece in changed_pieces(old.encode(), new.encode())] == lines


def test_only_the_changed_arm_must_run() -> None:
    new = "a = b.long() if flag else c\n"
    arms = [piece for piece in changed_pieces(b"a = b if flag else c\n", new.encode()) if piece.exact]
    assert [new[arm.column : arm.end_column] for arm in arms] == ["b.long()"]


def test_a_program_that_compiles_is_not_respelled() -> None:
    source = b"text = 'call(async=True)'\n"
    assert respell(source) == source
