"""A program that was right stays right. It is right when it runs and agrees with its twin."""

from functools import cache

import pytest

from codemods import api
from tests.codemods.generated_programs import agree, run, sketch, versions

SEEDS = range(150)


@cache
def sample(seed):
    """The program, what it prints, and whether that is right."""
    program, twin = versions(sketch(seed))
    printed = run(program)
    return program, printed, agree(printed, run(twin, snapshots=True))


def test_the_seeds_give_right_programs_and_both_kinds_of_wrong_one():
    kinds = ["right" if right else "differs" if printed else "raises" for _, printed, right in map(sample, SEEDS)]
    assert kinds.count("right") > len(SEEDS) / 4
    assert kinds.count("raises") > len(SEEDS) / 4
    assert "differs" in kinds


@pytest.mark.parametrize("seed", SEEDS)
def test_a_fix_harms_no_right_program_and_leaves_nothing_to_fix(seed):
    program, printed, right = sample(seed)
    fixed = api.fix(program).text
    if right:
        assert agree(printed, run(fixed)), f"{program}\nbecame\n\n{fixed}"
    assert api.fix(fixed).text == fixed
