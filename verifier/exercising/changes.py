"""`verify --exercise`: one verdict from the drivers of the units that changed."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from verifier.diffs.change import Change
from verifier.exercising.exerciser import Exercised, Exerciser, Project
from verifier.exercising.unit_session import UnitSession
from verifier.report import Cause, Problem, Report, Verdict
from verifier.verdict.judge import qualified
from verifier.verdict.merging import merged
from verifier.versions import Version

_BY_HAND = "give a command with --run, or write its inputs by hand in a test that --save-tests makes"


def verify_units(exerciser: Exerciser, before: Version, after: Version) -> tuple[dict[str, Report], list[Exercised]]:
    """By the call that each is for. The inputs are found on the original, which says what has to keep working."""
    old, new = exerciser.read(before), exerciser.read(after)
    entries = _exercise_changed(exerciser, old, new)
    reports = _reports(exerciser, entries, old, new)
    if not reports or merged(reports).cause is Cause.LINES_NOT_RUN:  # a branch that only the new version has
        calls = {session.driver.call for entry in entries for session in entry.sessions}
        more = [
            replace(entry, sessions=tuple(s for s in entry.sessions if s.driver.call not in calls))
            for entry in _exercise_changed(exerciser, new, old)
        ]
        further = _reports(exerciser, more, old, new)
        reports |= {call: report for call, report in further.items() if report.before and report.before.passes}
        known = {(entry.unit.path, entry.unit.name) for entry in entries}
        entries += [entry for entry in more if (entry.unit.path, entry.unit.name) not in known]
    exerciser.save(old, entries)
    return reports, entries


def one_verdict(reports: dict[str, Report]) -> Report:
    if not reports:
        return Report(Verdict.INCONCLUSIVE, "no unit that changed could be driven", _BY_HAND, Cause.NO_GRADIENT)
    report = merged(reports)
    return replace(report, advice=_BY_HAND) if report.cause is Cause.LINES_NOT_RUN else report


def _exercise_changed(exerciser: Exerciser, project: Project, other: Project) -> list[Exercised]:
    wanted: dict[str, set[int]] = defaultdict(set)
    for path, piece in Change(other.version, project.version, [*other.sources.files, *project.sources.files]).pieces:
        if path not in project.version.twins[:-1] and path not in project.saved.paths:
            wanted[path].add(piece.line)
    layers = [unit for path in wanted for unit in project.units.layers(path)]
    # A changed import or constant counts for every layer of its file.
    outside = {path for path in wanted for line in wanted[path] if not project.units.around(path, line)}
    changed = [u for u in layers if u.path in outside or any(u.holds(u.path, line) for line in wanted[u.path])]
    return exerciser.exercise(project, changed, wanted)


def _reports(exerciser: Exerciser, entries: list[Exercised], old: Project, new: Project) -> dict[str, Report]:
    sessions = [session for entry in entries for session in entry.sessions]
    reports = exerciser.each(lambda session: _verdict(session, old.version, new.version), sessions)
    return {session.driver.call: report for session, report in zip(sessions, reports, strict=True)}


def _verdict(session: UnitSession, before: Version, after: Version) -> Report:
    report, name = session.verify_whole(before, after), session.driver.unit.name
    if not (report.verified or report.cause is Cause.LINES_NOT_RUN):
        return report
    missing, differences = {*session.stand_ins(before), *session.stand_ins(after)}, session.differences(after)
    if missing:
        reason = f"the numbers of {name} depend on a stand-in for {', '.join(sorted(missing))}"
        return qualified(report, Problem(Cause.STAND_IN, reason, "install it, or name a Python that has it"))
    if change := session.unseen_change(before, after, has_mended=report.agreement is not Verdict.MATCH):
        return qualified(report, Problem(Cause.OTHER_RESULTS, f"with {name}, {change}", "check what its callers need"))
    if report.agreement is not Verdict.MATCH and not session.inspect(before).faults:
        reason = f"the made-up inputs of {name} may be the cause of its fault"
        return qualified(report, Problem(Cause.NO_REFERENCE, reason, _BY_HAND))
    if differences.agree is None:
        return report
    note = f"finite differences {'agree' if differences.agree else 'disagree'} with the gradient of {name}"
    return replace(
        report, notes=(*report.notes, note + " (perhaps by design)" * (not differences.agree and differences.by_design))
    )
