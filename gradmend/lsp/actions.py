"""Quick fixes, "ignore on this line", and the fix-all that editors run on save."""

from __future__ import annotations

from collections.abc import Iterator

from lsprotocol import types

from codemods.checking import UNREADABLE, Failure
from codemods.findings import Effect, Finding, Fix
from codemods.fixing import Fixer, FixError, Proposal, apply_checked, merged_edits, propose
from codemods.source.suppression import Suppressions
from gradmend.lsp.diagnostics import diagnostic
from gradmend.lsp.documents import Buffer
from gradmend.lsp.verifying import verify_action
from gradmend.lsp.view import View
from gradmend.reports.text import cautions

QUICK_FIX = types.CodeActionKind.QuickFix.value
FIX_ALL = "source.fixAll.gradmend"
NOTEBOOK_FIX_ALL = f"notebook.{FIX_ALL}"
KINDS = (QUICK_FIX, FIX_ALL, NOTEBOOK_FIX_ALL)


def code_actions(view: View, buffer: Buffer, params: types.CodeActionParams) -> list[types.CodeAction]:
    only = params.context.only

    def is_asked(kind: str) -> bool:
        return any(kind == asked or kind.startswith(f"{asked}.") for asked in only or ())

    # Whole lines, since the cursor is seldom on the very expression.
    start, end = types.Position(params.range.start.line, 0), types.Position(params.range.end.line, 2**31 - 1)
    findings = view.findings_between(buffer, start, end)
    actions: list[types.CodeAction] = []
    if not only or is_asked(QUICK_FIX):
        actions += [action for finding in findings for action in _quick_fixes(view, finding)]
        actions += [action for finding in findings for action in _verify(view, finding)]
        actions += [action for finding in findings for action in _ignore(view, finding)]
    is_menu = not only and params.context.trigger_kind != types.CodeActionTriggerKind.Automatic  # not a cursor's move
    if is_asked(FIX_ALL) or (is_menu and findings):
        actions += _fix_all(view, FIX_ALL, buffer)
    if is_asked(NOTEBOOK_FIX_ALL) and view.analysis.document.is_notebook:
        actions += _fix_all(view, NOTEBOOK_FIX_ALL, None)
    return actions


def _quick_fixes(view: View, finding: Finding) -> Iterator[types.CodeAction]:
    settings, checker = view.analysis.settings, view.analysis.checker
    preserve_results = bool(settings and settings.preserve_results)
    best = finding.choose_fix(unsafe=bool(settings and settings.unsafe_fixes), preserve_results=preserve_results)
    for fix in finding.fixes:
        source = checker.project.source(fix.path)
        if source is None or (preserve_results and fix.effect is Effect.CORRECTS):
            continue
        try:
            edit = view.workspace_edit(apply_checked(source, merged_edits([propose(finding, fix, source)])))
        except FixError:
            continue
        except Exception as error:
            checker.failures[fix.path] = Failure.of(error)
            continue
        if edit:
            title = f"{finding.code}: {fix.title}{cautions(fix)}"
            yield types.CodeAction(title, QUICK_FIX, [diagnostic(view, finding)], fix is best, edit=edit)


def _verify(view: View, finding: Finding) -> Iterator[types.CodeAction]:
    preserve_results = bool(view.analysis.settings and view.analysis.settings.preserve_results)
    fix = finding.choose_fix(preserve_results=preserve_results)
    fix = fix or finding.choose_fix(unsafe=True, preserve_results=preserve_results)
    for command in verify_action(view, finding, fix) if fix else ():
        yield types.CodeAction(command.title, QUICK_FIX, [diagnostic(view, finding)], command=command)


def _ignore(view: View, finding: Finding) -> Iterator[types.CodeAction]:
    source = view.analysis.document.source
    if finding.code == UNREADABLE and finding.span.start == finding.span.end:
        return  # it is about the whole file
    edited = source.edited([Suppressions(source).edit_to_ignore(finding)])
    if Suppressions(edited).cover(finding):  # not so inside an unclosed string
        title = f"{finding.code}: ignore on this line"
        yield types.CodeAction(title, QUICK_FIX, [diagnostic(view, finding)], edit=view.workspace_edit(edited))


def _fix_all(view: View, kind: str, buffer: Buffer | None) -> Iterator[types.CodeAction]:
    """Clients ask once for each cell of a notebook, so each answer keeps to its own `buffer`."""
    document, checker = view.analysis.document, view.analysis.checker
    if view.analysis.settings is None or not any(map(_unattended_fix, view.analysis.findings)):
        return

    def stays_in_buffer(proposal: Proposal) -> bool:
        cells = (proposal.source.cell_at(edit.start) for edit in proposal.edits)
        return all(cell and document.buffers[cell.number - 1] is buffer for cell in cells)

    try:
        outcome = Fixer(checker, _unattended_fix, stays_in_buffer if buffer and document.is_notebook else None).run()
    finally:
        checker.overlay(document.source)
    if history := outcome.histories.get(document.path):
        yield types.CodeAction(
            "gradmend: apply all fixes that change no result", kind, edit=view.workspace_edit(history.current)
        )


def _unattended_fix(finding: Finding) -> Fix | None:
    """Nobody sees these being made, on code that may be unfinished. A lesser alternative would hide the best one."""
    best = next(iter(finding.fixes), None)
    return best if best and best.safe and not best.structural and best.effect is not Effect.CORRECTS else None
