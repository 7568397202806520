import pytest

from codemods.findings import Finding, Severity, Span
from codemods.source.suppression import Suppressions
from codemods.source.text import Source


def finding_in(text):
    start = text.index("bug")
    return Finding("GM101", "expanded-write", Severity.WARNING, Span("/a.py", start, start + 3), "")


@pytest.mark.parametrize(
    ("text", "covered"),
    [
        ("bug()  # gradmend: ignore[GM101]", True),
        ("bug()  # gradmend: ignore[GM104, expanded-write] since it is meant", True),
        ("bug()  # why  # gradmend:ignore", True),
        ("bug()  # noqa: E501, GM101", True),
        ("x = f(  # noqa: GM101\n    bug,\n)", True),
        ("x = f(\r\n    bug,\r\n)  # gradmend: ignore[GM101]\r\n", True),
        ("print bug  # gradmend: ignore[GM101]", True),
        ("bug()  # gradmend: ignore[GM104]", False),
        ("bug()  # gradmend: ignore[GM101", False),
        ("bug()  # gradmend: ignored", False),
        ("bug()  # noqa: GM1010", False),
        ("bug()  # noqa\n# GM101", False),
        ("bug('# noqa: GM101')", False),
        ("x = 1  # noqa: GM101\nbug()\ny = 1  # noqa: GM101", False),
        ("for x in y:  # noqa: GM101\n    bug()", False),
    ],
)
def test_cover(text, covered):
    assert Suppressions(Source("/a.py", text)).cover(finding_in(text)) == covered


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("bug()  \r\n", "bug()  # gradmend: ignore[GM101]  \r\n"),
        ("bug() + \\\n  1  # why", "bug() + \\\n  1  # why  # gradmend: ignore[GM101]"),
        ('bug("""\n""")\n', 'bug("""\n""")  # gradmend: ignore[GM101]\n'),
        ("bug()  # gradmend: ignore[GM104]\n", "bug()  # gradmend: ignore[GM104, GM101]\n"),
    ],
)
def test_the_edit_that_ignores(text, expected):
    source = Source("/a.py", text)
    edited = source.edited([Suppressions(source).edit_to_ignore(finding_in(text))])
    assert edited.text == expected
    assert Suppressions(edited).cover(finding_in(text))
