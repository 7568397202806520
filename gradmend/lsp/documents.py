"""The editor's open buffers.

pygls keeps its own, but splits lines with `str.splitlines`, so its copy of a file with a form feed goes wrong.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from urllib.parse import quote, unquote

from lsprotocol import types
from pygls.uris import to_fs_path

from codemods.source.text import Source
from gradmend.lsp.positions import Positions

_BOM = "\ufeff"


class UnknownDocumentError(Exception):
    def __init__(self, uri: str) -> None:
        super().__init__(f"{uri} was changed, but is not open")


@dataclass(frozen=True)
class Buffer:
    """One version of a file or a notebook cell, as the editor has it."""

    uri: str
    version: int | None
    text: Source  # for its lines; it is never parsed
    language: str = "python"


@dataclass(frozen=True, eq=False)
class Document:
    """One version of a file, or of a notebook with a buffer for each Python cell."""

    uri: str
    path: str
    buffers: tuple[Buffer, ...]
    is_notebook: bool = False

    @classmethod
    def of_file(cls, source: Source, uri: str) -> Document:
        """A file that the editor has not opened."""
        return cls(uri, source.path, (Buffer(uri, None, source),))

    @cached_property
    def source(self) -> Source:
        if self.is_notebook:
            return Source.of_cells(self.path, enumerate((buffer.text.text for buffer in self.buffers), 1))
        return Source(self.path, self.buffers[0].text.text.removeprefix(_BOM))

    def start_of(self, buffer: Buffer) -> int:
        """The offset in `source` of the buffer's first character."""
        if self.is_notebook:
            return self.source.cells[self.buffers.index(buffer)].start
        return -buffer.text.text.startswith(_BOM)

    def buffer_at(self, offset: int) -> Buffer:
        cell = self.source.cell_at(offset)
        return self.buffers[cell.number - 1 if cell else 0]

    def buffer(self, uri: str) -> Buffer | None:
        return next((buffer for buffer in self.buffers if _key(buffer.uri) == _key(uri)), None)

    def texts_of(self, edited: Source) -> list[str]:
        """What each buffer holds in an edited version of `source`."""
        if self.is_notebook:
            return [edited.cell_text(cell) for cell in edited.cells]
        return [_BOM * self.buffers[0].text.text.startswith(_BOM) + edited.text]


@dataclass
class _Notebook:
    uri: str
    cells: list[types.NotebookCell]


@dataclass
class Documents:
    positions: Positions = field(default_factory=Positions)
    home: str = field(default_factory=os.getcwd)  # the folder in which a buffer with no file is taken to be
    _buffers: dict[str, Buffer] = field(default_factory=dict)
    _notebooks: dict[str, _Notebook] = field(default_factory=dict)
    _documents: dict[str, Document] = field(default_factory=dict)

    def all(self) -> tuple[Document, ...]:
        return tuple(self._documents.values())

    def find(self, uri: str) -> Document | None:
        """The document that has this URI, or a cell with it."""
        notebooks = (document for document in self._documents.values() if document.is_notebook)
        return self._documents.get(_key(uri)) or next(
            (notebook for notebook in notebooks if notebook.buffer(uri)), None
        )

    def open(self, item: types.TextDocumentItem) -> None:
        self._open_buffers([item])
        self._documents[_key(item.uri)] = Document(item.uri, self._path(item.uri), (self._buffers[_key(item.uri)],))

    def change(self, params: types.DidChangeTextDocumentParams) -> None:
        buffer = self._change_buffer(params.text_document, params.content_changes)
        if (document := self.find(buffer.uri)) and document.is_notebook:
            self._assemble(self._notebooks[_key(document.uri)])
        elif document:
            self._documents[_key(buffer.uri)] = replace(document, buffers=(buffer,))

    def close(self, uri: str) -> None:
        self._documents.pop(_key(uri), None)
        self._buffers.pop(_key(uri), None)
        if notebook := self._notebooks.pop(_key(uri), None):
            for cell in notebook.cells:
                self._buffers.pop(_key(cell.document), None)

    def open_notebook(self, params: types.DidOpenNotebookDocumentParams) -> None:
        self._open_buffers(params.cell_text_documents)
        notebook = _Notebook(params.notebook_document.uri, list(params.notebook_document.cells))
        self._notebooks[_key(notebook.uri)] = notebook
        self._assemble(notebook)

    def change_notebook(self, params: types.DidChangeNotebookDocumentParams) -> None:
        notebook = self._notebooks.get(_key(params.notebook_document.uri))
        if notebook is None:
            raise UnknownDocumentError(params.notebook_document.uri)
        if (changes := params.change.cells) is None:
            return
        if structure := changes.structure:
            array = structure.array
            notebook.cells[array.start : array.start + array.delete_count] = array.cells or []
            for closed in structure.did_close or ():
                self._buffers.pop(_key(closed.uri), None)
            self._open_buffers(structure.did_open or ())
        updated = {cell.document: cell for cell in changes.data or ()}
        notebook.cells = [updated.get(cell.document, cell) for cell in notebook.cells]
        try:
            for content in changes.text_content or ():
                self._change_buffer(content.document, content.changes)
        finally:
            self._assemble(notebook)

    def _open_buffers(self, items: Iterable[types.TextDocumentItem]) -> None:
        for item in items:
            self._buffers[_key(item.uri)] = Buffer(
                item.uri, item.version, Source(item.uri, item.text), item.language_id
            )

    def _change_buffer(
        self, target: types.VersionedTextDocumentIdentifier, changes: Iterable[types.TextDocumentContentChangeEvent]
    ) -> Buffer:
        buffer = self._buffers.get(_key(target.uri))
        if buffer is None:
            raise UnknownDocumentError(target.uri)
        text = buffer.text
        for change in changes:
            start, end = 0, len(text.text)
            if isinstance(change, types.TextDocumentContentChangePartial):
                start, end = sorted(self.positions.offset(text, at) for at in (change.range.start, change.range.end))
            text = Source(buffer.uri, text.text[:start] + change.text + text.text[end:])
        buffer = self._buffers[_key(target.uri)] = replace(buffer, version=target.version, text=text)
        return buffer

    def _assemble(self, notebook: _Notebook) -> None:
        cells = (
            self._buffers.get(_key(cell.document))
            for cell in notebook.cells
            if cell.kind == types.NotebookCellKind.Code
        )
        buffers = tuple(buffer for buffer in cells if buffer and buffer.language == "python")
        self._documents[_key(notebook.uri)] = Document(
            notebook.uri, self._path(notebook.uri), buffers, is_notebook=True
        )

    def _path(self, uri: str) -> str:
        return file_path(uri) or os.path.join(self.home, quote(uri, safe=""))


def file_path(uri: str) -> str | None:
    path = to_fs_path(uri)
    return os.path.realpath(path) if path and os.path.basename(os.path.normpath(path)) else None


def _key(uri: str) -> str:
    """Clients do not always escape one URI the same way."""
    return unquote(uri)
