"""What every rule is."""

from __future__ import annotations

import ast
import inspect
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol, get_type_hints

from codemods.analysis.facts.trace import Trace
from codemods.analysis.modules import Modules
from codemods.analysis.queries import graph, likely
from codemods.analysis.queries.paths import Doubt
from codemods.analysis.resolution import Resolved
from codemods.analysis.table.removed import Release, release
from codemods.analysis.triggers import Triggers
from codemods.faults import ObservedFault
from codemods.findings import Finding, Fix, Guess, Related, Severity, Span
from codemods.syntax.scopes import Scope

FunctionKey = tuple[str, int]

_WEIGHT = {Severity.HINT: 0, Severity.WARNING: 1, Severity.ERROR: 2}
_SETTLE = "`gradmend fix --run` can tell whether the fix is right."


class Located(Protocol):
    @property
    def span(self) -> Span: ...


@dataclass(frozen=True)
class Claim:
    """What one trace says of one place. The highest rank wins, and one with no finding withdraws the others."""

    key: tuple[str, Span]
    finding: Finding | None
    rank: int
    assumes: FunctionKey | None = None  # it holds unless a caller of this function is in view
    public: bool = False  # only a whole program counts as such a caller
    settled: bool = False  # reading showed the intent, which no run can overrule
    objection: str | None = None  # why a fix at this place would harm what this trace does there
    since: Release | None = None  # it holds only for code that was written before this release
    dates: Release | None = None  # it shows that the code was
    trained: bool = False  # training code names the function, so a test or a constructor is no such caller


class Rule:
    """A subclass's docstring is its page: what it finds and why, then after "Withheld:" when it offers no fix."""

    code: ClassVar[str]  # this and the name are those of its file, such as gm101_expanded_write.py
    name: ClassVar[str]
    summary: ClassVar[str]
    before: ClassVar[str]
    after: ClassVar[str] = ""  # what `fix --unsafe-fixes` makes of `before`, which a test checks
    default: ClassVar[bool] = True
    dating: ClassVar[bool] = False  # `check_file` may show a file's age, so it runs whatever is selected
    may_be_meant: ClassVar[bool] = True  # someone may want what the code has come to mean
    triggers: ClassVar[Triggers] = ()  # what code must hold for `check`, `check_call` or `check_class` to see it

    def __init_subclass__(cls) -> None:
        code, _, name = cls.__module__.rpartition(".")[2].partition("_")
        cls.code, cls.name = code.upper(), name.replace("_", "-")

    def check(self, trace: Trace) -> Iterable[Claim]:
        return ()

    def check_call(self, call: Resolved, node: ast.Call, name: str) -> Iterable[Claim]:
        """Is given each call of a library, by its dotted name, and each call of a method, as ".name"."""
        return ()

    def check_class(self, cls: Resolved, node: ast.ClassDef, bases: list[str]) -> Iterable[Claim]:
        return ()

    def check_file(self, modules: Modules, scope: Scope) -> Iterable[Claim]:
        return ()

    def observed(self, fault: Any) -> Iterable[Claim]:
        """Is given the records of the type that `fault` is annotated with."""
        return ()

    @classmethod
    def overrides(cls, *methods: str) -> bool:
        return any(getattr(cls, name) is not getattr(Rule, name) for name in methods)

    def observes(self, fault: ObservedFault) -> bool:
        return self.overrides("observed") and isinstance(fault, get_type_hints(self.observed)["fault"])

    def claim(
        self,
        severity: Severity,
        span: Span,
        message: str,
        *,
        related: Iterable[tuple[Located | None, str]] = (),
        fixes: Iterable[Fix | None] = (),
        advice: str | None = None,
        rank: int | None = None,
        assuming: Trace | None = None,
        observed: bool = False,
        settled: bool = False,
        doubt: Doubt | None = None,
        since: str | None = None,
        dates: str | None = None,
    ) -> Claim:
        """`assuming` marks a claim that rests on how the function at the start of that trace is called.

        With a `doubt` the finding is a hint, and no fix of it is safe.
        """
        offered = tuple(dict.fromkeys(found for found in fixes if found is not None))
        if doubt is not None:
            severity, message, rank = Severity.HINT, f"{message}, {doubt.reason}", -1
            related = [*related, *((test, "it depends on this test") for test in doubt.tests)]
            offered, advice = _unsafe(offered), advice or _SETTLE
        places = {place.span: Related(place.span, text) for place, text in related if place and place.span != span}
        advice = None if offered and offered[0].safe else advice
        finding = Finding(
            self.code, self.name, severity, span, message, tuple(places.values()), offered, advice, observed
        )
        rank = _WEIGHT[severity] if rank is None else rank
        entry = None if assuming is None else assuming.key
        return Claim(
            (self.code, span),
            finding,
            rank,
            entry,
            bool(entry and assuming and graph.records_gradients(assuming)),
            settled,
            since=release(since) if since else None,
            dates=release(dates) if dates else None,
            trained=assuming is not None and severity is Severity.WARNING and likely.is_named_in_training(assuming),
        )

    def withdraw(self, span: Span, rank: int = 9, *, settled: bool = False) -> Claim:
        return Claim((self.code, span), None, rank, settled=settled)

    def object_to(self, span: Span, objection: str) -> Claim:
        """Makes the fixes unsafe that any trace plans for this place, and leaves the finding as it is."""
        return Claim((self.code, span), None, -2, objection=objection)

    @classmethod
    def page(cls) -> str:
        reason, _, withheld = inspect.cleandoc(cls.__doc__ or "").partition("Withheld:")
        parts = [f"## {cls.code} {cls.name}", cls.summary + ("" if cls.default else " Off by default.")]
        parts += ["### Why", reason.strip(), "### Before", _code(cls.before)]
        parts += ["### After", _code(cls.after)] if cls.after else []
        return "\n\n".join([*parts, "### When the fix is withheld", withheld.strip()]) + "\n"


def overruled(finding: Finding, objection: str) -> Finding:
    return replace(finding, fixes=_unsafe(finding.fixes), advice=f"{objection} {finding.advice or _SETTLE}")


def _unsafe(fixes: tuple[Fix, ...]) -> tuple[Fix, ...]:
    return tuple(replace(fix, guess=fix.guess or Guess.FACT) for fix in fixes)


def _code(example: str) -> str:
    return f"```python\n{textwrap.dedent(example).strip()}\n```"
