"""Interprets a file's entry points and gives each trace to the rules, unless an earlier run still holds."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import replace

from codemods.analysis.facts.trace import Trace
from codemods.analysis.modules import Modules
from codemods.analysis.queries import likely
from codemods.analysis.run import Entries, Entry
from codemods.project import MOST_IMPORTERS
from codemods.rules import all_rules
from codemods.rules.base import FunctionKey, Rule
from codemods.runs import Kept, Run
from codemods.syntax.scopes import Scope


def runs_of(modules: Modules, scope: Scope, select: Container[str], kept: Kept | None) -> tuple[Run, ...]:
    earlier = [run for run in kept.runs if run.in_full or not modules.in_full] if kept else []
    modules.files_read.update(kept.files if kept else ())
    if kept and kept.is_whole and len(earlier) == len(kept.runs):
        return kept.runs
    # The default rules always share the same traces, and any other gets its own: no selection changes a finding.
    tracing = [rule for rule in all_rules().values() if rule.overrides("check")]
    groups = [[rule for rule in tracing if rule.default], *([rule] for rule in tracing if not rule.default)]
    wanted = (group for group in groups if any(rule.code in select for rule in group))
    return tuple(run for group in wanted for run in _Tracer(modules, scope, group, earlier).runs())


class _Tracer:
    def __init__(self, modules: Modules, scope: Scope, rules: list[type[Rule]], earlier: Iterable[Run]) -> None:
        self._modules, self._scope, self._rules = modules, scope, [rule() for rule in rules]
        self._has_strays = "Variable" in scope.words
        self._earlier: dict[tuple[FunctionKey, str], list[Run]] = defaultdict(list)
        for run in () if self._has_strays else earlier:  # to find strays takes every trace
            self._earlier[run.entry, run.kind].append(run)
        self._visited: set[ast.AST] = set()

    def runs(self) -> list[Run]:
        """A caller can prove or withdraw what was found in a function on its own, so its callers run too."""
        modules, triggers = self._modules, tuple(one for rule in self._rules for one in rule.triggers)
        entries, covered, runs = Entries(modules, self._scope, triggers), set[FunctionKey](), []
        for entry in entries.regular(covered):
            runs += (made := self._run(entry))
            covered.update(*(run.covered for run in made))
        runs += self._run(entries.strays(self._visited)) if self._has_strays else []
        suspects = {run.own for run in runs if run.own and any(claim.finding for claim in run.claims)}
        assumed = {claim.assumes for run in runs for claim in run.claims if claim.assumes and not claim.public}
        runs += [run for entry in (entries.callers(suspects) if suspects else ()) for run in self._run(entry)]
        for importer in modules.project.importers(self._scope.source.path)[:MOST_IMPORTERS] if assumed else ():
            if other := modules.scope(importer):
                runs += [
                    run for entry in Entries(modules, other, triggers).callers(assumed) for run in self._run(entry)
                ]
        return runs

    def _run(self, entry: Entry) -> list[Run]:
        kind, modules = f"{self._rules[0].code} {entry.kind}", self._modules
        if kept := self._earlier.get((entry.key, kind)):
            return kept
        modules.functions_read, modules.has_searched, modules.shortcuts = set(), False, 0
        runs = [self._checked(entry.key, kind, trace) for trace in entry.traces()]
        return [replace(run, read=None) for run in runs] if runs[1:] else runs  # an edit must not leave only some

    def _checked(self, entry: FunctionKey, kind: str, trace: Trace) -> Run:
        modules = self._modules
        claims = tuple(claim for rule in self._rules if trace.ops or trace.backwards for claim in rule.check(trace))
        shortcuts, modules.shortcuts = modules.shortcuts, 0
        self._visited |= trace.visited if self._has_strays else set()
        # Of a training loop the rules ask what the rest of its files does.
        is_training = bool(trace.steps or trace.clearings) or any(not event.assumed for event in trace.backwards)
        return Run(
            entry,
            kind,
            modules.in_full,
            claims,
            has_shortcuts=shortcuts > 0,
            is_program=not (trace.entry or trace.speculative),
            trains=likely.trains(trace),
            called=tuple(trace.called - {trace.key}) if self._rules[0].default else (),
            covered=tuple(trace.covered),
            read=None if modules.has_searched or is_training else tuple(modules.functions_read),
            own=trace.key,
        )
