"""`gradmend lsp`. The event loop keeps the buffers; one other thread analyses snapshots of them."""

from __future__ import annotations

import asyncio
import inspect
import logging
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from lsprotocol import types
from pygls.capabilities import get_capability
from pygls.exceptions import JsonRpcInvalidParams
from pygls.lsp.server import LanguageServer

from codemods.checking import Failure
from gradmend import __version__
from gradmend.files.discovery import is_installed
from gradmend.lsp import actions, verifying
from gradmend.lsp.diagnostics import diagnostics, hover
from gradmend.lsp.documents import Document, Documents, file_path
from gradmend.lsp.positions import Positions
from gradmend.lsp.protocol import Protocol
from gradmend.lsp.view import View
from gradmend.lsp.workspace import Workspace

DEBOUNCE_MS = 150
_STACK_BYTES = 64 * 2**20  # a thread's default is as little as 512 KiB, too small for deeply nested code
_WATCHED = "**/{*.py,*.ipynb,pyproject.toml}"
_REMEMBERED_COMPLAINTS = 100

Result = TypeVar("Result")


def serve() -> int:
    # Whatever else is printed goes to standard error, even from C.
    protocol_output = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    logging.getLogger("pygls").setLevel(logging.ERROR)  # it warns of every cancellation that comes too late
    threading.stack_size(_STACK_BYTES)
    server = Server()
    server.start_io(sys.stdin.buffer, protocol_output)
    return 0 if server.was_shut_down else 1


class Server(LanguageServer):
    def __init__(self) -> None:
        cells = types.NotebookDocumentFilterWithNotebook("*", cells=[types.NotebookCellLanguage("python")])
        notebooks = types.NotebookDocumentSyncOptions([cells])
        super().__init__("gradmend", __version__, notebook_document_sync=notebooks, protocol_cls=Protocol)
        self.was_shut_down = False
        self._documents = Documents()
        self._workspace = Workspace(self._complain_from_thread)
        self._analyst = ThreadPoolExecutor(1)
        self._debounce = DEBOUNCE_MS / 1000
        self._quiet_at = 0.0  # the loop's time from which the last edit counts as finished
        self._python: str | None = None  # that the client names, to verify fixes with
        self._client_pulls = False
        self._publishing: asyncio.Task[None] | None = None
        self._published: dict[str, tuple[int | None, list[types.Diagnostic]]] = {}
        self._complaints: list[str] = []

        documents = self._documents
        self._on(types.INITIALIZE, self._initialize)
        self._on(types.INITIALIZED, self._watch_files)
        self._on(types.SHUTDOWN, self._shut_down)
        self._on_change(types.TEXT_DOCUMENT_DID_OPEN, lambda params: documents.open(params.text_document))
        self._on_change(types.TEXT_DOCUMENT_DID_CHANGE, documents.change, is_typing=True)
        self._on_change(types.TEXT_DOCUMENT_DID_CLOSE, lambda params: documents.close(params.text_document.uri))
        self._on_change(types.NOTEBOOK_DOCUMENT_DID_OPEN, documents.open_notebook)
        self._on_change(types.NOTEBOOK_DOCUMENT_DID_CHANGE, documents.change_notebook, is_typing=True)
        self._on_change(types.NOTEBOOK_DOCUMENT_DID_CLOSE, lambda params: documents.close(params.notebook_document.uri))
        self._on(types.TEXT_DOCUMENT_DID_SAVE, self._refresh)
        self._on(types.WORKSPACE_DID_CHANGE_WATCHED_FILES, self._files_changed)
        self._on(types.WORKSPACE_DID_CHANGE_WORKSPACE_FOLDERS, self._refresh)
        self._on(types.WORKSPACE_DID_CHANGE_CONFIGURATION, self._refresh)
        self._on(types.TEXT_DOCUMENT_HOVER, self._hover)
        self._on(types.TEXT_DOCUMENT_CODE_ACTION, self._code_actions, types.CodeActionOptions(list(actions.KINDS)))
        self.command(verifying.COMMAND)(lambda: None)  # announces it; `Protocol` hands the whole request to `_execute`
        self._on(types.WORKSPACE_EXECUTE_COMMAND, self._execute)

    def report_server_error(self, error: Exception, source: Any) -> None:
        """A client's mistake is logged. It is not worth interrupting the user for."""
        self._log(types.MessageType.Error, str(error))

    def _on(self, method: str, handler: Callable[[Any], Any], options: object = None) -> None:
        """pygls sets attributes on a handler, which a bound method cannot take."""

        async def wait_for(params: Any) -> Any:
            return await handler(params)

        self.feature(method, options)(
            wait_for if inspect.iscoroutinefunction(handler) else lambda params: handler(params)
        )

    def _on_change(self, method: str, update: Callable[[Any], None], *, is_typing: bool = False) -> None:
        def handle(params: Any) -> None:
            update(params)
            if is_typing:
                self._quiet_at = self._loop.time() + self._debounce
            uri = (getattr(params, "text_document", None) or params.notebook_document).uri
            self._schedule_publishing(first=self._documents.find(uri))

        self._on(method, handle)

    def _initialize(self, params: types.InitializeParams) -> None:
        self._loop = asyncio.get_running_loop()
        self._documents.positions = Positions(self.workspace.position_encoding or "utf-16")
        self._documents.home = next(iter(self._folders()), self._documents.home)
        options = params.initialization_options
        debounce = options.get("debounceMs", DEBOUNCE_MS) if isinstance(options, dict) else DEBOUNCE_MS
        if isinstance(debounce, int | float) and 0 <= debounce <= 10_000:
            self._debounce = debounce / 1000
        else:
            self._complain("`debounceMs` must be a number from 0 to 10000", "")
        python = options.get("python") if isinstance(options, dict) else None
        self._python = python if isinstance(python, str) else None
        self._client_pulls = get_capability(params.capabilities, "text_document.diagnostic") is not None
        if self._client_pulls:
            pulling = types.DiagnosticOptions(
                inter_file_dependencies=True, workspace_diagnostics=False, identifier="gradmend"
            )
            self._on(types.TEXT_DOCUMENT_DIAGNOSTIC, self._pull, pulling)

    def _watch_files(self, _: types.InitializedParams) -> None:
        if get_capability(self.client_capabilities, "workspace.did_change_watched_files.dynamic_registration"):
            watchers = types.DidChangeWatchedFilesRegistrationOptions([types.FileSystemWatcher(_WATCHED)])
            registration = types.Registration("files", types.WORKSPACE_DID_CHANGE_WATCHED_FILES, watchers)
            self.client_register_capability(types.RegistrationParams([registration]))

    def _shut_down(self, _: None) -> None:
        self.was_shut_down = True
        if self._publishing:
            self._publishing.cancel()

    def _files_changed(self, params: types.DidChangeWatchedFilesParams) -> None:
        """Installing a package changes thousands of files, none of which is read."""
        paths = (file_path(change.uri) for change in params.changes)
        if not all(path and is_installed(path) for path in paths):
            self._refresh(None)

    def _refresh(self, _: object) -> None:
        """Something other than a buffer changed."""
        self._quiet_at = 0.0
        self._schedule_publishing(first=None)
        if self._client_pulls and get_capability(self.client_capabilities, "workspace.diagnostics.refresh_support"):
            self.workspace_diagnostic_refresh(None)

    async def _pull(self, params: types.DocumentDiagnosticParams) -> types.RelatedFullDocumentDiagnosticReport:
        uri = params.text_document.uri
        while True:
            await self._until_quiet()
            document = self._documents.find(uri)
            if document is None or self._is_pushed(document):
                return types.RelatedFullDocumentDiagnosticReport([])
            items = await self._ask(document, lambda view: diagnostics(view, view.analysis.document.buffers[0]))
            if self._documents.find(uri) is document:
                return types.RelatedFullDocumentDiagnosticReport(items)

    async def _hover(self, params: types.HoverParams) -> types.Hover | None:
        document = self._documents.find(params.text_document.uri)
        if document is None or (buffer := document.buffer(params.text_document.uri)) is None:
            return None
        return await self._ask(document, lambda view: hover(view, buffer, params.position))

    async def _code_actions(self, params: types.CodeActionParams) -> list[types.CodeAction]:
        document = self._documents.find(params.text_document.uri)
        if document is None or (buffer := document.buffer(params.text_document.uri)) is None:
            return []
        found = await self._ask(document, lambda view: actions.code_actions(view, buffer, params))
        return found if self._documents.find(buffer.uri) is document else []  # not every client checks versions

    async def _execute(self, params: types.ExecuteCommandParams) -> dict[str, str]:
        request = params.arguments[0] if params.command == verifying.COMMAND and params.arguments else None
        if not isinstance(request, dict) or not request.keys() >= {"path", "code", "start", "title"}:
            raise JsonRpcInvalidParams(f"{params.command} is no command that a code action of this server gave")
        return await verifying.verify_fix(self, params, self._documents.all(), self._python)

    def _is_pushed(self, document: Document) -> bool:
        """Clients that pull do not all pull for cells, and none for the other cells that an edit affects."""
        return document.is_notebook or not self._client_pulls

    def _schedule_publishing(self, first: Document | None) -> None:
        """Any change may alter any document's findings. Work for an older state is dropped."""
        if self._publishing:
            self._publishing.cancel()
        open_uris = {buffer.uri for document in self._documents.all() for buffer in document.buffers}
        for uri in set(self._published) - open_uris:
            del self._published[uri]
            self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, []))
        self._publishing = self._loop.create_task(self._publish(first))

    async def _publish(self, first: Document | None) -> None:
        await self._until_quiet()
        for document in sorted(filter(self._is_pushed, self._documents.all()), key=lambda other: other is not first):
            try:
                reports = await self._ask(
                    document, lambda view: [diagnostics(view, buffer) for buffer in view.analysis.document.buffers]
                )
            except Exception as error:
                self._workspace.report_failure(document.path, Failure.of(error))
                continue
            for buffer, items in zip(document.buffers, reports, strict=True):
                if first is None or document is first or self._published.get(buffer.uri) != (buffer.version, items):
                    self._published[buffer.uri] = buffer.version, items
                    self.text_document_publish_diagnostics(
                        types.PublishDiagnosticsParams(buffer.uri, items, buffer.version)
                    )

    async def _until_quiet(self) -> None:
        while (left := self._quiet_at - self._loop.time()) > 0:
            await asyncio.sleep(left)

    async def _ask(self, document: Document, question: Callable[[View], Result]) -> Result:
        documents, folders, positions = self._documents.all(), self._folders(), self._documents.positions

        def answer() -> Result:
            analysis = self._workspace.analyse(document, documents, folders)
            try:
                return question(View(analysis, documents, positions, self.client_capabilities))
            finally:
                self._workspace.report_failures(analysis.checker)

        return await self._loop.run_in_executor(self._analyst, answer)

    def _folders(self) -> list[str]:
        uris = [folder.uri for folder in self.workspace.folders.values()] or [self.workspace.root_uri or ""]
        return [path for path in map(file_path, uris) if path]

    def _complain_from_thread(self, message: str, details: str) -> None:
        self._loop.call_soon_threadsafe(self._complain, message, details)

    def _complain(self, message: str, details: str) -> None:
        """Shows a problem once, not at every keystroke."""
        if message not in self._complaints:
            self._complaints = [*self._complaints[-_REMEMBERED_COMPLAINTS:], message]
            self._log(types.MessageType.Error, f"{message}\n{details}".rstrip())
            self.window_show_message(types.ShowMessageParams(types.MessageType.Error, f"gradmend: {message}"))

    def _log(self, level: types.MessageType, message: str) -> None:
        self.window_log_message(types.LogMessageParams(level, message))
