"""The probe and the rules each keep their own knowledge of torch. Every difference between the two is named here."""

import pytest

from codemods.analysis.table.operations import OPERATIONS
from codemods.analysis.table.schema import Memory
from verifier.probe.reference import operations as probe

OPERATORS = {"__radd__": "add", "__rsub__": "sub", "__rmul__": "mul", "__truediv__": "div"}


def plain(names):
    return {OPERATORS.get(name, name).strip("_") for name in names}


def rows(test):
    return {row.spelling for row in OPERATIONS.values() if test(row) and not row.name.startswith("nn.")}


# Each is the probe's list, the table's, and the differences by their reason.
PAIRS = {
    "index": (
        probe.INDEX,
        rows(lambda row: row.index),
        {"its counts are no positions, and the table follows only positions": "repeat_interleave"},
    ),
    "mask": (probe.MASK, rows(lambda row: row.mask), {}),
    "pieces": (probe.SPLITS, rows(lambda row: row.memory is Memory.PIECE), {}),
    "writes to an expansion": (
        probe.FILLS,
        rows(lambda row: not row.checks_overlap),
        {"the probe does not ask whether it covers whole axes, and so copies the expansion": "index_put"},
    ),
    "adding": (
        probe.ADDING,
        rows(lambda row: row.additive),
        {"the probe takes a list of scalars for the terms of a sum": "stack cat"},
    ),
    "scaling": (probe.SCALING, rows(lambda row: row.scales), {}),
    "divisions": (probe.DIVISIONS, rows(lambda row: row.scales and row.dtype == "divide"), {}),
    "products": (
        probe.PRODUCTS,
        rows(lambda row: row.scales and row.dtype == "promote"),
        {"it weighs a logarithm, as a cross entropy that is written out does": "xlogy"},
    ),
    "comparisons": (
        probe.COMPARISONS,
        rows(lambda row: row.compares and row.shape != "loss"),
        {"the probe knows a loss by its name; this is the undocumented function behind `1 - x`": "rsub"},
    ),
    "detaching": (
        probe.DETACHING,
        rows(lambda row: row.memory in (Memory.DETACHED, Memory.UNTRACKED)),
        {"a constructor, which the analysis models outside the table": "tensor"},
    ),
}


@pytest.mark.parametrize("kind", PAIRS)
def test_the_lists_differ_only_as_intended(kind):
    listed, tabled, differences = PAIRS[kind]
    assert plain(listed) ^ tabled == {name for names in differences.values() for name in names.split()}


@pytest.mark.parametrize("column", ["index", "mask"])
def test_both_look_for_an_index_or_a_mask_in_the_same_place(column):
    for name, (position, keyword) in getattr(probe, column.upper()).items():
        row = OPERATIONS[name.strip("_")]
        if own := getattr(row, column):
            assert row.parameters.index(own) == position, name
            assert own == keyword or name in probe.SUBSCRIPTS, name


def test_the_probe_keeps_the_draws_of_every_random_row():
    assert all(probe.DRAWS.search(name) for name in rows(lambda row: row.random))


def test_what_the_probe_takes_for_linear_is_so():
    only_move_values = rows(lambda row: row.selects or row.memory in (Memory.VIEW, Memory.EXPANDED))
    assert plain(probe.LINEAR) <= rows(lambda row: row.linear) | only_move_values
