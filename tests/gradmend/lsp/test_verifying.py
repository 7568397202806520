"""The action "Verify this fix"."""

import asyncio

import pytest
from lsprotocol import types

from tests.gradmend.lsp.editor import editing, until
from tests.samples import EXPANDED

pytestmark = pytest.mark.asyncio

BUGGY = """\
import torch


def gate(x: torch.Tensor):
    y = x.sigmoid()
    y += 1
    return y
"""


async def start(editor, file, text):
    """The file on disk is empty, since it is the buffer that counts."""
    file.write_text("")
    await editor.actions(editor.open(file, text))
    (command,) = editor.commands
    assert command["title"].startswith("Verify this fix")
    params = types.ExecuteCommandParams(command["command"], command["arguments"])
    return asyncio.ensure_future(editor.client.workspace_execute_command_async(params))


async def test_it_shows_progress_can_be_cancelled_and_ends_with_the_verdict(tmp_path):
    async with editing(tmp_path) as editor:
        progress = editor.client.progress_reports
        request = await start(editor, tmp_path / "a.py", EXPANDED)
        await until(lambda: any(len(reports) > 1 for reports in progress.values()))
        (token,) = progress
        editor.client.window_work_done_progress_cancel(types.WorkDoneProgressCancelParams(token))
        assert (await asyncio.wait_for(request, 60))["status"] == "cancelled"
        assert [report.kind for report in progress.pop(token)] == ["begin", "report", "end"]

        verdict = await asyncio.wait_for(await start(editor, tmp_path / "b.py", BUGGY), 300)
        assert verdict["status"] == "verified", verdict
        assert "verified on made-up inputs: gate(torch.randn(" in editor.client.messages[-1].message
        assert (tmp_path / "b.py").read_text() == ""
