"""The public Python API: text in, text and findings out. It reads and writes no file.

Public are the names in `__all__`, and `codemods.command.GradmendCommand`. All other modules may change.
"""

from __future__ import annotations

import os.path
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from codemods.analysis.queries.age import Dating, Stated
from codemods.analysis.table.removed import release
from codemods.checking import Checker
from codemods.findings import Effect, Finding, Fix, Related, Severity, Span
from codemods.fixing import Applied, Fixer
from codemods.project import Project
from codemods.selection import UnknownRuleError, default_codes, select_codes

__all__ = [
    "Applied",
    "Effect",
    "Finding",
    "Fix",
    "Fixed",
    "InternalError",
    "Related",
    "Severity",
    "Span",
    "UnknownRuleError",
    "check",
    "fix",
]

_BOM = "\ufeff"


class InternalError(RuntimeError):
    """A rule or a rewrite failed. This is a bug in gradmend."""


@dataclass(frozen=True)
class Fixed:
    text: str
    applied: tuple[Applied, ...]  # each fix, with its finding at its place in the text that was given
    remaining: tuple[Finding, ...]  # at their places in `text`


def check(
    text: str,
    *,
    path: str = "main.py",
    modules: Mapping[str, str] | None = None,
    select: Iterable[str] | None = None,
    ignore: Iterable[str] = (),
    from_torch: str | None = None,
) -> list[Finding]:
    """The findings in `text`. Their spans count its characters from 0, a BOM aside, and have absolute paths.

    `modules` maps the paths of the program's other files to their texts, so that calls can be followed into them.
    `select` and `ignore` take rule codes, prefixes and names. `from_torch` is the release that it was written for.
    """
    checker = _checker(text, path, modules, select, ignore)
    checker.dating = _dating(from_torch)
    findings = checker.findings()
    _raise_failure(checker)
    return findings


def fix(
    text: str,
    *,
    path: str = "main.py",
    modules: Mapping[str, str] | None = None,
    select: Iterable[str] | None = None,
    ignore: Iterable[str] = (),
    unsafe_fixes: bool = False,
    preserve_results: bool = False,
    from_torch: str | None = None,
) -> Fixed:
    """Fixes `text` as `gradmend fix` would. The other arguments are those of `check`; `modules` are not changed."""
    checker = _checker(text, path, modules, select, ignore)
    checker.dating = _dating(from_torch)
    outcome = Fixer(
        checker, lambda found: found.choose_fix(unsafe=unsafe_fixes, preserve_results=preserve_results)
    ).run()
    _raise_failure(checker)
    fixed = Fixed(text, tuple(outcome.applied), tuple(outcome.remaining))
    if history := outcome.histories.get(os.path.abspath(path)):
        return replace(fixed, text=_BOM * text.startswith(_BOM) + history.current.text)
    return fixed


def _checker(
    text: str, path: str, modules: Mapping[str, str] | None, select: Iterable[str] | None, ignore: Iterable[str]
) -> Checker:
    if not isinstance(text, str):
        raise TypeError(f"the code must be a str, not {type(text).__name__}")
    files = {**(modules or {}), path: text}
    project = Project.of_texts({os.path.abspath(name): code.removeprefix(_BOM) for name, code in files.items()})
    codes = select_codes(default_codes(), None if select is None else _listed(select), (), _listed(ignore))
    return Checker(project, {os.path.abspath(path): codes})


def _dating(from_torch: str | None) -> Dating:
    stated = None if from_torch is None else Stated(release(from_torch))
    return Dating(lambda _: stated)


def _listed(selectors: Iterable[str]) -> Iterable[str]:
    return selectors.split(",") if isinstance(selectors, str) else selectors


def _raise_failure(checker: Checker) -> None:
    for path, failure in checker.failures.items():
        raise InternalError(f"{path}: {failure.reason}\n{failure.trace}")
