"""Findings as diagnostics and hovers."""

from __future__ import annotations

import re

from lsprotocol import types
from pygls.capabilities import get_capability

from codemods.findings import Finding, Severity
from codemods.rules import all_rules
from gradmend.lsp.documents import Buffer
from gradmend.lsp.view import View

_SEVERITIES = {
    Severity.ERROR: types.DiagnosticSeverity.Error,
    Severity.WARNING: types.DiagnosticSeverity.Warning,
    Severity.HINT: types.DiagnosticSeverity.Hint,
}
_CODE_SPAN_OR_MARKUP = re.compile(r"(?<!`)(`[^`\r\n]+`)(?!`)|([\\`*_\[\]<>&#!|~])")


def diagnostics(view: View, buffer: Buffer) -> list[types.Diagnostic]:
    return [diagnostic(view, finding) for finding in view.findings_in(buffer)]


def diagnostic(view: View, finding: Finding) -> types.Diagnostic:
    places = ((view.location(related.span), related.message) for related in finding.related)
    return types.Diagnostic(
        range=_range(view, finding),
        message=f"{finding.message}\n{finding.advice}" if finding.advice else finding.message,
        severity=_SEVERITIES[finding.severity],
        code=finding.code,
        source="gradmend",
        related_information=[types.DiagnosticRelatedInformation(at, message) for at, message in places if at],
    )


def hover(view: View, buffer: Buffer, position: types.Position) -> types.Hover | None:
    findings = view.findings_between(buffer, position, position)
    if not findings:
        return None
    formats = get_capability(view.capabilities, "text_document.hover.content_format") or ()
    is_markdown = types.MarkupKind.Markdown in formats
    pages = [
        f"{_as_markdown(finding.message) if is_markdown else finding.message}\n\n{all_rules()[finding.code].page()}"
        for finding in findings
    ]
    kind = types.MarkupKind.Markdown if is_markdown else types.MarkupKind.PlainText
    return types.Hover(types.MarkupContent(kind, "\n\n---\n\n".join(pages)), _range(view, findings[0]))


def _range(view: View, finding: Finding) -> types.Range:
    location = view.location(finding.span)
    assert location is not None  # a finding lies in the document that was analysed
    return location.range


def _as_markdown(message: str) -> str:
    """A message quotes the user's code, which must not turn into a link or an image."""
    return _CODE_SPAN_OR_MARKUP.sub(lambda match: match[1] or f"\\{match[2]}", message)
