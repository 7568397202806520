"""Which rules a user's selectors stand for."""

from __future__ import annotations

from collections.abc import Iterable

from codemods.checking import UNREADABLE
from codemods.rules import all_rules


class UnknownRuleError(ValueError):
    """A selector names no rule."""


def default_codes() -> frozenset[str]:
    return frozenset(code for code, rule in all_rules().items() if rule.default)


def codes_of(selector: str) -> frozenset[str]:
    """The rules that a code, the start of a code, a name or `ALL` stands for."""
    rules = all_rules()
    word = selector.strip()
    prefix = "GM" if word.upper() == "ALL" else word.upper()
    codes = frozenset(
        code for code, rule in rules.items() if rule.name == word or (len(prefix) > 1 and code.startswith(prefix))
    )
    if not codes:
        suggestion = did_you_mean(word, [*rules, *(rule.name for rule in rules.values())])
        raise UnknownRuleError(f"unknown rule `{word}`{suggestion or '; `gradmend explain` lists the rules'}")
    return codes


def select_codes(
    codes: frozenset[str], select: Iterable[str] | None, extend: Iterable[str], ignore: Iterable[str]
) -> frozenset[str]:
    """`codes` under these selectors. The narrower selector wins, and `ignore` wins a tie."""
    steps = [(codes_of(selector), False) for selector in (*(select or ()), *extend)]
    steps += [(codes_of(selector), True) for selector in ignore]
    if select is not None:
        codes &= {UNREADABLE}  # silence about skipped code would read as a clean result
    for named, ignored in sorted(steps, key=lambda step: (-len(step[0]), step[1])):
        codes = codes - named if ignored else codes | named
    return codes


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """The end of a sentence that suggests the nearest known word, if one is near."""
    from difflib import SequenceMatcher

    likeness = {option: SequenceMatcher(None, option.lower(), word.lower()).ratio() for option in known}
    nearest = max(likeness, key=likeness.__getitem__)  # the first of equals
    return f"; did you mean `{nearest}`?" if likeness[nearest] >= 0.6 else ""
