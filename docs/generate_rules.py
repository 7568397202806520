"""Prints docs/rules.md: `python -m docs.generate_rules`."""

from __future__ import annotations

from codemods.rules import all_rules

_HEAD = """# Rules

Generated from the rules by `make rules`. `gradmend explain CODE` prints one page.

An `error` will raise, a `warning` runs and is wrong or wasteful, and a `hint` is not proven or only outdated.
A fix `keeps` the numbers, `repairs` a program that raised, or `corrects` one that ran, so that its numbers change.
A fix that rests on a guess is unsafe. `--run` can settle a guess about a fact, but only `--unsafe-fixes` applies one
about intent.

| code | name | finds |
|---|---|---|
"""


def reference() -> str:
    rules = all_rules().values()
    rows = "".join(f"| [{r.code}](#{r.code.lower()}-{r.name}) | {r.name} | {r.summary} |\n" for r in rules)
    return "\n".join([_HEAD + rows, *(rule.page() for rule in rules)])


if __name__ == "__main__":
    print(reference(), end="")
