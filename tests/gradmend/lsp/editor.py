"""An editor in miniature, on pytest-lsp's client. It counts positions itself, so that it can catch the server out."""

import ast
import asyncio
import re
import sys
from contextlib import asynccontextmanager

from lsprotocol import types
from pytest_lsp import ClientServerConfig, client_capabilities

CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}
PATIENCE = 20  # seconds, so that a server that hangs fails a test
EVERYWHERE = types.Range(types.Position(0, 0), types.Position(10**6, 0))


@asynccontextmanager
async def editing(*folders, pulls=True, encoding="utf-16", debounce=0, patch=""):
    """A session with the real server process. `patch` is Python code that runs in it first."""
    program = ["-c", f"{patch}\nfrom gradmend.__main__ import main; main()"] if patch else ["-m", "gradmend"]
    client = await ClientServerConfig(server_command=[sys.executable, *program, "lsp"]).start()
    capabilities = client_capabilities("visual-studio-code")
    capabilities.general.position_encodings = [encoding]
    capabilities.text_document.diagnostic = types.DiagnosticClientCapabilities() if pulls else None
    capabilities.workspace.diagnostics = types.DiagnosticWorkspaceClientCapabilities(refresh_support=True)
    capabilities.notebook_document = types.NotebookDocumentClientCapabilities(
        types.NotebookDocumentSyncClientCapabilities()
    )
    editor = Editor(client, encoding)
    client.feature(types.CLIENT_REGISTER_CAPABILITY)(lambda params: editor.registrations.extend(params.registrations))
    workspace = [types.WorkspaceFolder(folder.as_uri(), folder.name) for folder in folders]
    try:
        params = types.InitializeParams(
            capabilities, workspace_folders=workspace, initialization_options={"debounceMs": debounce}
        )
        editor.server = (await answer(client.initialize_session(params))).capabilities
        yield editor
    finally:
        await answer(client.shutdown_session())
        await client.stop()


async def answer(request):
    return await asyncio.wait_for(request, PATIENCE)


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(0.01)


class Editor:
    def __init__(self, client, encoding):
        self.client = client
        self.codec, self.unit = CODECS[encoding]
        self.texts = {}
        self.versions = {}
        self.registrations = []
        self.commands = []  # of the actions that were last asked for
        self._notebook_of = {}

    def open(self, uri, text):
        uri = uri if isinstance(uri, str) else uri.as_uri()
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(self._item(uri, text)))
        return uri

    def open_notebook(self, path, cells):
        uris = [f"vscode-notebook-cell:{path.as_posix()}#{number}" for number in range(len(cells))]
        self._notebook_of |= dict.fromkeys(uris, path.as_uri())
        listed = [types.NotebookCell(types.NotebookCellKind.Code, uri) for uri in uris]
        notebook = types.NotebookDocument(path.as_uri(), "jupyter-notebook", 1, listed)
        items = [self._item(uri, text) for uri, text in zip(uris, cells, strict=True)]
        self.client.notebook_document_did_open(types.DidOpenNotebookDocumentParams(notebook, items))
        return uris

    def change_cells(self, cell, **changes):
        notebook = types.VersionedNotebookDocumentIdentifier(2, self._notebook_of[cell])
        event = types.NotebookDocumentChangeEvent(cells=types.NotebookDocumentCellChanges(**changes))
        self.client.notebook_document_did_change(types.DidChangeNotebookDocumentParams(notebook, event))

    def close(self, uri):
        self.client.text_document_did_close(types.DidCloseTextDocumentParams(types.TextDocumentIdentifier(uri)))

    def replace(self, uri, old, new):
        start = self.texts[uri].index(old)
        self._edit(
            uri, [types.TextEdit(types.Range(*(self.position(uri, at) for at in (start, start + len(old)))), new)]
        )

    def apply(self, action):
        for change in action.edit.document_changes:
            assert change.text_document.version == self.versions[change.text_document.uri]
            self._edit(change.text_document.uri, change.edits)

    async def diagnostics(self, uri):
        params = types.DocumentDiagnosticParams(types.TextDocumentIdentifier(uri))
        return list((await answer(self.client.text_document_diagnostic_async(params))).items)

    async def codes(self, uri):
        return [diagnostic.code for diagnostic in await self.diagnostics(uri)]

    def pushed_codes(self, uri):
        return (
            [diagnostic.code for diagnostic in self.client.diagnostics[uri]] if uri in self.client.diagnostics else None
        )

    async def actions(self, uri, only="quickfix", where=EVERYWHERE):
        context = types.CodeActionContext([], only=only and [only])
        params = types.CodeActionParams(types.TextDocumentIdentifier(uri), where, context)
        found = await answer(self.client.text_document_code_action_async(params))
        # lsprotocol takes an action that has a command for a bare command, and turns the real one into text.
        self.commands = [ast.literal_eval(action.command) for action in found if isinstance(action, types.Command)]
        return [action for action in found if not isinstance(action, types.Command)]

    def text_at(self, uri, where):
        return self.texts[uri][self._offset(uri, where.start) : self._offset(uri, where.end)]

    def position(self, uri, offset):
        lines = re.split(r"\r\n|\n|\r", self.texts[uri][:offset])
        return types.Position(len(lines) - 1, len(lines[-1].encode(self.codec)) // self.unit)

    def _offset(self, uri, position):
        text = self.texts[uri]
        start = [0, *(end.end() for end in re.finditer(r"\r\n|\n|\r", text))][position.line]
        return start + len(text[start:].encode(self.codec)[: position.character * self.unit].decode(self.codec))

    def _item(self, uri, text):
        self.texts[uri], self.versions[uri] = text, 1
        return types.TextDocumentItem(uri, "python", 1, text)

    def _edit(self, uri, edits):
        changes = [types.TextDocumentContentChangePartial(edit.range, edit.new_text) for edit in reversed(edits)]
        for change in changes:
            start, end = self._offset(uri, change.range.start), self._offset(uri, change.range.end)
            self.texts[uri] = self.texts[uri][:start] + change.text + self.texts[uri][end:]
        self.versions[uri] += 1
        target = types.VersionedTextDocumentIdentifier(self.versions[uri], uri)
        if uri in self._notebook_of:
            self.change_cells(uri, text_content=[types.NotebookDocumentCellContentChanges(target, changes)])
        else:
            self.client.text_document_did_change(types.DidChangeTextDocumentParams(target, changes))
