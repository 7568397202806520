import json
import re
import subprocess
import sys

from lsprotocol import types

from tests.gradmend.lsp.editor import editing, until
from tests.samples import EXPANDED, SCATTER

FAULTY_RULE = """
import codemods.checking as checking
real = checking.survey
def survey(project, path, *rest):
    print("noise on standard output")
    return 1 / 0 if path.endswith("bad.py") else real(project, path, *rest)
checking.survey = survey
"""


async def test_the_server_outlives_bad_settings_a_faulty_rule_and_an_unknown_document(tmp_path):
    async with editing(tmp_path, patch=FAULTY_RULE) as editor:
        client = editor.client
        unknown = types.VersionedTextDocumentIdentifier(2, (tmp_path / "unknown.py").as_uri())
        client.text_document_did_change(
            types.DidChangeTextDocumentParams(unknown, [types.TextDocumentContentChangeWholeDocument("")])
        )
        assert await editor.actions(unknown.uri) == await editor.diagnostics(unknown.uri) == []
        assert "unknown.py was changed, but is not open" in client.log_messages[0].message

        bad, good = editor.open(tmp_path / "bad.py", EXPANDED), editor.open(tmp_path / "good.py", SCATTER)
        assert (await editor.codes(bad), await editor.codes(bad), await editor.codes(good)) == ([], [], ["GM302"])

        (tmp_path / "pyproject.toml").write_text("[tool.gradmend]\nignroe = ['GM302']")
        assert await editor.codes(good) == ["GM302"]
        assert await editor.actions(good, only="source.fixAll") == []  # the user may have meant to rule it out
        await until(lambda: len(client.messages) >= 2)
        fault, settings = (shown.message for shown in client.messages)
        assert "bad.py: ZeroDivisionError" in fault
        assert "did you mean `ignore`" in settings


def test_malformed_messages_are_answered_and_only_protocol_is_printed(tmp_path):
    def framed(body):
        data = body if isinstance(body, bytes) else json.dumps({"jsonrpc": "2.0", **body}).encode()
        return b"Content-Length: %d\r\n\r\n%s" % (len(data), data)

    hover = {"textDocument": {"uri": "file:///a.py"}, "position": {"line": 0, "character": 0}}
    opened = {"textDocument": {"uri": "file:///a.py", "languageId": "python", "version": 1, "text": EXPANDED}}
    messages = [
        {"id": "early", "method": "textDocument/hover", "params": hover},
        {"method": "textDocument/didOpen", "params": opened},
        {"id": 1, "method": "initialize", "params": {"capabilities": {}, "initializationOptions": {"debounceMs": "x"}}},
        b"{not json",
        b"[1, 2]",
        {"id": 2, "method": "textDocument/hover", "params": {"position": "nowhere"}},
        {"id": 3, "method": "no/such/method", "params": {}},
        {"id": "again", "method": "initialize", "params": {"capabilities": {}}},
        {"id": 4, "method": "shutdown"},
        {"id": "late", "method": "textDocument/hover", "params": hover},
        {"method": "exit"},
    ]
    command = [sys.executable, "-m", "gradmend", "lsp"]
    done = subprocess.run(command, input=b"".join(map(framed, messages)), capture_output=True, cwd=tmp_path, timeout=60)
    nothing, *bodies = re.split(rb"Content-Length: \d+\r\n[^\r]*\r\n\r\n", done.stdout)
    replies = {reply["id"]: reply.get("error", {}).get("code") for reply in map(json.loads, bodies) if "id" in reply}
    assert (nothing, done.returncode) == (b"", 0)
    assert replies == {"early": -32002, 1: None, 2: -32602, 3: -32601, "again": -32600, 4: None, "late": -32600}
    assert b"publishDiagnostics" not in done.stdout
    assert b"`debounceMs` must be a number" in done.stdout


async def test_changes_in_an_environment_are_ignored(tmp_path):
    (tmp_path / "env").mkdir()
    (tmp_path / "env/pyvenv.cfg").touch()
    async with editing(tmp_path) as editor:
        refreshes = []
        editor.client.protocol.fm.features[types.WORKSPACE_DIAGNOSTIC_REFRESH] = refreshes.append
        uri = editor.open(tmp_path / "a.py", EXPANDED)
        for name, expected in (("env/bin/tool.py", 0), ("other/site-packages/a.py", 0), ("b.py", 1)):
            event = types.FileEvent((tmp_path / name).as_uri(), types.FileChangeType.Created)
            editor.client.workspace_did_change_watched_files(types.DidChangeWatchedFilesParams([event]))
            assert (await editor.codes(uri), len(refreshes)) == (["GM101"], expected)
