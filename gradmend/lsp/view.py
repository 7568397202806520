"""An analysis in the editor's terms: buffers, ranges and workspace edits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lsprotocol import types
from pygls.capabilities import get_capability

from codemods.findings import Finding, Span
from codemods.source.edits import edits_between
from codemods.source.text import Source
from gradmend.lsp.documents import Buffer, Document
from gradmend.lsp.positions import Positions
from gradmend.lsp.workspace import Analysis


@dataclass(frozen=True)
class View:
    analysis: Analysis
    documents: Sequence[Document]
    positions: Positions
    capabilities: types.ClientCapabilities

    def findings_in(self, buffer: Buffer) -> list[Finding]:
        document = self.analysis.document
        return [finding for finding in self.analysis.findings if document.buffer_at(finding.span.start) is buffer]

    def findings_between(self, buffer: Buffer, start: types.Position, end: types.Position) -> list[Finding]:
        base = self.analysis.document.start_of(buffer)
        first, last = (base + self.positions.offset(buffer.text, position) for position in (start, end))
        return [found for found in self.findings_in(buffer) if found.span.start <= last and first <= found.span.end]

    def location(self, span: Span) -> types.Location | None:
        document = self._document(span.path)
        if document is None or not document.buffers:
            return None
        buffer = document.buffer_at(span.start)
        base = document.start_of(buffer)
        return types.Location(buffer.uri, self.positions.range(buffer.text, span.start - base, span.end - base))

    def workspace_edit(self, edited: Source) -> types.WorkspaceEdit | None:
        """Small edits that turn the present text into `edited`, each tied to its buffer's version."""
        document = self._document(edited.path)
        if document is None:
            return None
        changes = {
            buffer: [
                types.TextEdit(self.positions.range(buffer.text, edit.start, edit.end), edit.text)
                for edit in edits_between(buffer.text.text, text)
            ]
            for buffer, text in zip(document.buffers, document.texts_of(edited), strict=True)
            if text != buffer.text.text
        }
        support = get_capability(self.capabilities, "workspace.workspace_edit")
        if not (support and (support.document_changes or support.resource_operations)):
            return types.WorkspaceEdit(changes={buffer.uri: edits for buffer, edits in changes.items()})
        return types.WorkspaceEdit(
            document_changes=[
                types.TextDocumentEdit(types.OptionalVersionedTextDocumentIdentifier(buffer.uri, buffer.version), edits)
                for buffer, edits in changes.items()
            ]
        )

    def _document(self, path: str) -> Document | None:
        for document in (self.analysis.document, *self.documents):
            if document.path == path:
                return document
        source = self.analysis.checker.project.source(path)
        # The cells of a closed notebook have no URI.
        return Document.of_file(source, Path(path).as_uri()) if source and not source.is_notebook else None
