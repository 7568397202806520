"""Runs the rules over one file, and merges what several files' runs found."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from codemods import faults
from codemods.analysis.modules import STUBS, Modules
from codemods.analysis.queries.age import Age, Dating
from codemods.analysis.resolution import calls_and_classes
from codemods.analysis.triggers import fire
from codemods.findings import Effect, Finding, Fix, Severity, Span
from codemods.observations import Observation
from codemods.project import Project
from codemods.rules import all_rules
from codemods.rules.base import Claim, Rule, overruled
from codemods.runs import Kept, Run
from codemods.syntax.scopes import Scope
from codemods.tracing import runs_of

_UNDATED = "Its old idioms still ran in that release. If it was written for an earlier one, pass `--from-torch`."


@dataclass(frozen=True)
class Options:
    select: frozenset[str]
    in_full: bool = False  # see `Modules`
    kept: Mapping[str, Kept] = field(default_factory=dict)  # by path, from before an edit


@dataclass(frozen=True)
class FileResult:
    path: str
    files: frozenset[str]  # all that it read
    claims: tuple[Claim, ...] = ()
    runs: tuple[Run, ...] = ()
    age: Age = Age()  # noqa: RUF009  (it is a tuple)

    @property
    def unconfirmed(self) -> set[tuple[str, Span]]:
        """The claims that a survey in full should decide."""
        claims = (claim for run in self.runs if run.has_shortcuts for claim in run.claims)
        return {claim.key for claim in claims if _needs_whole_graph(claim.finding)}


def survey(project: Project, path: str, options: Options, observations: Iterable[Observation] = ()) -> FileResult:
    modules = Modules(project, in_full=options.in_full)
    scope = modules.scope(path)
    if scope is None:
        return FileResult(path, frozenset({path}))
    rules = [rule() for code, rule in all_rules().items() if code in options.select or rule.dating]
    claims = [claim for rule in rules for claim in rule.check_file(modules, scope)]
    claims += _check_tree(modules, scope, rules)
    runs = runs_of(modules, scope, options.select, options.kept.get(path))
    claims += (claim for run in runs for claim in run.claims)
    if not any(_blames(claim.finding, path) for claim in claims):  # or else another script may have the same fault
        for function, explored in modules.explored.items():
            project.explored.setdefault(function, explored).add(explored)
    for observation in observations:
        home = next((stack[0].path for stack in observation.places.values() if stack), None)
        if home == path and (fault := faults.record_of(project, observation)):
            claims += [claim for rule in rules if rule.observes(fault) for claim in rule.observed(fault)]
    age = Age.of(scope.words, (claim.dates for claim in claims if claim.dates))
    selected = (claim for claim in dict.fromkeys(claims) if claim.key[0] in options.select)
    unique = tuple(claim for claim in selected if not claim.key[1].path.startswith(str(STUBS)))
    return FileResult(path, frozenset(modules.files_read), unique, runs, age)


def _blames(finding: Finding | None, path: str) -> bool:
    """Whether a fault of gradients lies in the file, or is mended there."""
    if finding is None or not finding.code.startswith(("GM1", "GM2", "GM3", "GM7")):
        return False
    return path in (finding.span.path, *(fix.path for fix in finding.fixes))


def _needs_whole_graph(finding: Finding | None) -> bool:
    """These families, and their fixes, weigh the operations of several passes, which a repeated call does not show."""
    if finding is None or not finding.code.startswith(("GM2", "GM7")):
        return False
    return finding.severity is not Severity.HINT or finding.choose_fix() is not None


def to_confirm(surveys: Iterable[FileResult], findings: Iterable[Finding]) -> list[str]:
    """The files to survey in full: for each finding that rests on shortcuts, the first that gave it."""
    pending, paths = {(finding.code, finding.span): finding.message for finding in findings}, []
    for found in surveys:
        given = {c.key for c in found.claims if c.finding and pending.get(c.key) == c.finding.message}
        paths += [found.path] if given and given & found.unconfirmed else []
        for key in given:
            del pending[key]
    return paths


def _check_tree(modules: Modules, scope: Scope, rules: list[Rule]) -> Iterator[Claim]:
    """One walk feeds all the rules that need no trace."""
    rules = [rule for rule in rules if rule.overrides("check_call", "check_class") and fire(rule.triggers, scope.words)]
    for found in calls_and_classes(modules, scope) if rules else ():
        if isinstance(node := found.node, ast.Call):
            names = found.names_of(node.func)
            yield from (claim for name in names for rule in rules for claim in rule.check_call(found, node, name))
        elif isinstance(node, ast.ClassDef):
            bases = [name for base in node.bases for name in found.names_of(base)]
            yield from (claim for rule in rules for claim in rule.check_class(found, node, bases))


def conclude(surveys: Iterable[FileResult], dating: Dating) -> list[Finding]:
    """One finding a place and rule. What a caller shows replaces what was assumed of a function on its own."""
    surveys = list(surveys)
    dating.learn({found.path: found.age for found in surveys})
    runs = [run for found in surveys for run in found.runs]
    by_program = set().union(*(run.called for run in runs if run.is_program))
    by_function = set().union(*(run.called for run in runs if not run.is_program))
    in_training = set().union(*(run.called for run in runs if run.trains))
    best: dict[tuple[str, Span], Claim] = {}
    observed: dict[tuple[str, Span], list[Finding]] = {}
    objections: dict[tuple[str, Span], str] = {}
    for claim in (claim for found in surveys for claim in found.claims):
        callers = in_training if claim.trained else by_function
        if claim.assumes in by_program or (claim.assumes in callers and not claim.public):
            continue
        if claim.since and not dating.predates(claim.key[1].path, claim.since):
            continue
        if claim.since and _needs_sure_date(claim) and not dating.predates(claim.key[1].path, claim.since, surely=True):
            objections[claim.key] = _UNDATED
        if claim.objection is not None:
            objections[claim.key] = claim.objection
        elif claim.finding is not None and claim.finding.observed:
            observed.setdefault(claim.key, []).append(claim.finding)
        elif claim.key not in best or claim.rank > best[claim.key].rank:
            best[claim.key] = claim
    findings = {key: claim.finding for key, claim in best.items() if claim.finding is not None}
    findings |= {key: overruled(findings[key], objections[key]) for key in objections.keys() & findings.keys()}
    for key, found in observed.items():
        if key in best and best[key].settled:
            continue
        findings[key] = _confirmed(findings.get(key), found)
    return sorted(findings.values(), key=lambda finding: (finding.span, finding.code))


def _needs_sure_date(claim: Claim) -> bool:
    fixes = claim.finding.fixes if claim.finding and all_rules()[claim.key[0]].may_be_meant else ()
    return any(fix.effect is Effect.CORRECTS for fix in fixes)


def _confirmed(read: Finding | None, observed: list[Finding]) -> Finding:
    """Reading knows more of the program than a position does, so its fixes come first if it proved the fault."""
    seen = observed[0]
    proven = read is not None and read.severity == seen.severity != Severity.HINT
    ordered = [read, *observed] if proven else [*observed, read]
    fixes: dict[object, Fix] = {}
    for fix in (fix for finding in ordered if finding is not None for fix in finding.fixes):
        fixes.setdefault(fix.rewrites, fix)
    return replace(read if read and proven else seen, fixes=tuple(fixes.values()), observed=True)
