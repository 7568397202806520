"""Runs the rules over one file, and merges what several files' runs found."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from codemods import faults
from codemods.analysis.modules import STUBS, Modules
from codemods.analysis.run import traces_of
from codemods.findings import Finding, Fix, Severity, Span
from codemods.observations import Observation
from codemods.project import Project
from codemods.rules import all_rules
from codemods.rules.base import Claim, FunctionKey


@dataclass(frozen=True)
class Options:
    select: frozenset[str]


@dataclass(frozen=True)
class Survey:
    path: str
    files: frozenset[str]  # all that it read
    claims: tuple[Claim, ...] = ()
    run_by_program: frozenset[FunctionKey] = frozenset()
    run_by_function: frozenset[FunctionKey] = frozenset()


def survey(project: Project, path: str, options: Options, observations: Iterable[Observation] = ()) -> Survey:
    modules = Modules(project)
    scope = modules.scope(path)
    if scope is None:
        return Survey(path, frozenset({path}))
    rules = [rule() for code, rule in all_rules().items() if code in options.select]
    claims = [claim for rule in rules for claim in rule.check_file(modules, scope)]
    by_program: set[FunctionKey] = set()
    by_function: set[FunctionKey] = set()
    for trace in traces_of(modules, scope, every_write=any(rule.every_write for rule in rules)):
        entry = None if trace.entry is None else (path, trace.entry.node.lineno)
        (by_function if entry or trace.speculative else by_program).update(trace.called - {entry})
        if trace.ops or trace.backwards:
            claims += [claim for rule in rules for claim in rule.check(trace)]
    for observation in observations:
        home = next((stack[0].path for stack in observation.places.values() if stack), None)
        if home == path and (fault := faults.record_of(project, observation)):
            claims += [claim for rule in rules if rule.observes(fault) for claim in rule.observed(fault)]
    unique = tuple(claim for claim in dict.fromkeys(claims) if not claim.key[1].path.startswith(str(STUBS)))
    return Survey(path, frozenset(modules.files_read), unique, frozenset(by_program), frozenset(by_function))


def conclude(surveys: Iterable[Survey]) -> list[Finding]:
    """One finding a place and rule. What a caller shows replaces what was assumed of a function on its own."""
    surveys = list(surveys)
    by_program = set().union(*(found.run_by_program for found in surveys))
    by_function = set().union(*(found.run_by_function for found in surveys))
    best: dict[tuple[str, Span], Claim] = {}
    observed: dict[tuple[str, Span], list[Finding]] = {}
    for claim in (claim for found in surveys for claim in found.claims):
        if claim.assumes in by_program or (claim.assumes in by_function and not claim.public):
            continue
        if claim.finding is not None and claim.finding.observed:
            observed.setdefault(claim.key, []).append(claim.finding)
        elif claim.key not in best or claim.rank > best[claim.key].rank:
            best[claim.key] = claim
    findings = {key: claim.finding for key, claim in best.items() if claim.finding is not None}
    for key, found in observed.items():
        if key in best and best[key].settled:
            continue
        findings[key] = _confirmed(findings.get(key), found)
    return sorted(findings.values(), key=lambda finding: (finding.span, finding.code))


def _confirmed(read: Finding | None, observed: list[Finding]) -> Finding:
    """Reading knows more of the program than a position does, so its fixes come first if it proved the fault."""
    seen = observed[0]
    proven = read is not None and read.severity == seen.severity != Severity.HINT
    ordered = [read, *observed] if proven else [*observed, read]
    fixes: dict[object, Fix] = {}
    for fix in (fix for finding in ordered if finding is not None for fix in finding.fixes):
        fixes.setdefault(fix.rewrites, fix)
    return replace(read if read and proven else seen, fixes=tuple(fixes.values()), observed=True)
