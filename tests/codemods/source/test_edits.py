import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from codemods.findings import Edit
from codemods.source.edits import EditError, Shifts, apply_edits, edits_between, inverse, overlap

TEXTS = st.text("ab😀\r\n\f", max_size=25)


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(TEXTS, TEXTS)
def test_edits_lead_there_and_back_without_parting_a_crlf(old, new):
    edits = edits_between(old, new)
    assert apply_edits(old, edits) == new
    assert apply_edits(new, inverse(old, edits)) == old
    assert all(old[at - 1 : at + 1] != "\r\n" for edit in edits for at in (edit.start, edit.end))


def test_edits_are_small():
    assert edits_between("a = f(x)\nb\nc = g(y)\n", "a = f(x).t()\nb\nc = y\n") == [
        Edit(8, 8, ".t()"),
        Edit(15, 19, "y"),
    ]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ((1, 1), (1, 1), True),
        ((1, 3), (2, 4), True),
        ((1, 3), (3, 3), True),
        ((1, 3), (3, 4), False),
        ((1, 1), (2, 2), False),
    ],
)
def test_overlap(first, second, expected):
    assert overlap(Edit(*first, "a"), Edit(*second, "b")) == overlap(Edit(*second, "b"), Edit(*first, "a")) == expected


def test_overlapping_edits_are_refused():
    with pytest.raises(EditError):
        apply_edits("abcdef", [Edit(0, 3, ""), Edit(2, 4, "")])


def test_an_offset_follows_its_character():
    edits = [Edit(1, 1, "++"), Edit(3, 5, "")]
    assert [Shifts(edits).of(offset) for offset in range(6)] == [0, 3, 4, 5, 5, 5]
