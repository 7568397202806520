"""Which branches were taken, as a bit set: two bits a condition, one for each outcome.

Both arms of an `if` land in one trace. Two events can happen in the same run only if their guards agree.
"""

from __future__ import annotations

Guard = int

ALWAYS: Guard = 0
MOST_CONDITIONS = 8192
_TRUE_BITS = int("01" * MOST_CONDITIONS, 2)


def outcomes(condition: int) -> tuple[Guard, Guard]:
    """The guards for "true" and "false". Past the limit a condition constrains nothing."""
    if condition >= MOST_CONDITIONS:
        return ALWAYS, ALWAYS
    return 1 << 2 * condition, 2 << 2 * condition


def opposite(outcome: Guard) -> Guard:
    """The other outcome of the same condition."""
    return outcome << 1 if outcome.bit_length() % 2 else outcome >> 1


def possible(guard: Guard) -> bool:
    return not guard & (guard >> 1) & _TRUE_BITS


def both_outcomes(guard: Guard) -> Guard:
    """The bits of every condition that it says anything of."""
    return ((guard | guard >> 1) & _TRUE_BITS) * 3


def implies(guard: Guard, other: Guard) -> bool:
    return guard & other == other


TRAINING, EVALUATING = outcomes(0)
