"""The action "Verify this fix". It is the server's only way of running code, and runs only when it is chosen."""

from __future__ import annotations

import ast
import asyncio
import contextlib
import io
import json
import os
import sys
import tokenize
import uuid
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from lsprotocol import types
from pygls.capabilities import get_capability
from pygls.lsp.server import LanguageServer

from codemods.findings import Finding, Fix
from gradmend.files.discovery import project_root
from gradmend.lsp.documents import Document
from gradmend.lsp.view import View

COMMAND = "gradmend.verifyFix"
_HOME = str(Path(__file__).resolve().parents[2])
_MAIN = f"import sys; sys.path.insert(0, {_HOME!r}); from gradmend.running.one_fix import main; main()"
_WORDS = {
    "verified": ("verified on made-up inputs", types.MessageType.Info),
    "unconfirmed": ("unconfirmed", types.MessageType.Warning),
    "rejected": ("rejected", types.MessageType.Error),
    "cancelled": ("cancelled", types.MessageType.Info),
}


def verify_action(view: View, finding: Finding, fix: Fix) -> Iterator[types.Command]:
    """None for a script's own statements, which are no unit, or for a text that is not a file of a project."""
    document = view.analysis.document
    line, _ = document.source.position(finding.span.start)
    units = (node for node in ast.walk(document.source.tree) if isinstance(node, ast.FunctionDef))
    is_file = not document.is_notebook and fix.path == document.path and os.path.isfile(document.path)
    if is_file and any(node.lineno <= line <= (node.end_lineno or 0) for node in units):
        request = {"path": document.path, "code": finding.code, "start": finding.span.start, "title": fix.title}
        yield types.Command(f"Verify this fix by running the code: {fix.title}", command=COMMAND, arguments=[request])


async def verify_fix(
    server: LanguageServer, params: types.ExecuteCommandParams, documents: Sequence[Document], python: str | None
) -> dict[str, str]:
    request = dict(params.arguments[0] or {}) if params.arguments else {}
    root = project_root([request["path"]])
    request["python"] = python or _own_environment(root)
    files = (one for one in documents if not one.is_notebook and Path(one.path).is_relative_to(root))
    request["buffers"] = {one.path: _encoded(one.source.text).hex() for one in files if os.path.isfile(one.path)}
    verdict = {"status": "cancelled", "message": ""}
    async with _progress(server, params.work_done_token, f"Verifying the fix for {request['code']}", verdict) as token:
        steps = asyncio.ensure_future(_run(request, root, lambda step: _report(server, token, step)))
        if cancel := server.work_done_progress.tokens.get(token or ""):
            cancel.add_done_callback(lambda _: steps.cancel())
        try:
            verdict |= await steps
        except asyncio.CancelledError:
            if not (cancel and cancel.cancelled()):  # it is the request that was cancelled
                raise
    server.window_show_message(types.ShowMessageParams(_WORDS[verdict["status"]][1], f"gradmend: {_said(verdict)}"))
    return verdict


async def _run(request: dict[str, Any], root: str, on_step: Callable[[str], None]) -> dict[str, str]:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(sys.executable, "-P", "-c", _MAIN, cwd=root, stdin=pipe, stdout=pipe)
    assert process.stdin and process.stdout
    verdict = {"status": "unconfirmed", "message": "internal error; the server's log says where"}
    try:
        process.stdin.write(json.dumps(request).encode())
        process.stdin.close()
        async for line in process.stdout:
            if "step" in (answer := json.loads(line)):
                on_step(answer["step"])
            else:
                verdict = answer
    except asyncio.CancelledError:
        with contextlib.suppress(ProcessLookupError):
            process.terminate()
        raise
    finally:
        await process.wait()
    return verdict


@contextlib.asynccontextmanager
async def _progress(
    server: LanguageServer, token: types.ProgressToken | None, title: str, verdict: dict[str, str]
) -> AsyncIterator[types.ProgressToken | None]:
    progress = server.work_done_progress
    if token is None and get_capability(server.client_capabilities, "window.work_done_progress"):
        await progress.create_async(token := str(uuid.uuid4()))
    if token is not None:
        progress.begin(token, types.WorkDoneProgressBegin(title=title, cancellable=True))
    try:
        yield token
    finally:
        if token is not None:
            progress.end(token, types.WorkDoneProgressEnd(message=_said(verdict)))


def _report(server: LanguageServer, token: types.ProgressToken | None, step: str) -> None:
    if token is not None:
        server.work_done_progress.report(token, types.WorkDoneProgressReport(cancellable=True, message=step))


def _said(verdict: dict[str, str]) -> str:
    return ": ".join(filter(None, (_WORDS[verdict["status"]][0], verdict["message"])))


def _own_environment(root: str) -> str | None:
    """An editor is seldom started with the project's environment active."""
    folders = (Path(root, name) for name in (".venv", "venv"))
    patterns = ("lib/*/site-packages/torch", "Lib/site-packages/torch")
    return next((str(folder) for folder in folders for pattern in patterns if any(folder.glob(pattern))), None)


def _encoded(text: str) -> bytes:
    """As the file's own coding line says, which is how it will be read."""
    with contextlib.suppress(SyntaxError, UnicodeError):
        return text.encode(tokenize.detect_encoding(io.BytesIO(text.encode()).readline)[0])
    return text.encode(errors="replace")
