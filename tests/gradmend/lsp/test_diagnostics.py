import pytest
from lsprotocol import types

from tests.gradmend.lsp.editor import editing, until
from tests.samples import EXPANDED, EXPANDED_FIXED, SCATTER

pytestmark = pytest.mark.asyncio(loop_scope="module")

CALLER = "import torch\nfrom lib import spread\n\nwide = spread(torch.ones(1))\nwide += 1\n"
LIBRARY = "def spread(row):\n    return row.expand(3)\n"


async def test_a_diagnostic_is_pulled_and_never_also_pushed(editor, tmp_path):
    uri = editor.open(tmp_path / "my a.py", EXPANDED)
    [diagnostic] = await editor.diagnostics(uri)
    assert (diagnostic.code, diagnostic.source) == ("GM101", "gradmend")
    assert diagnostic.severity == types.DiagnosticSeverity.Warning
    assert "expand_as" in editor.text_at(uri, diagnostic.related_information[0].location.range)
    editor.replace(uri, "(heatmaps)  #", "(heatmaps).clone()  #")
    assert await editor.codes(uri) == []
    assert editor.pushed_codes(uri) is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
async def test_positions_in_each_encoding(tmp_path, encoding):
    def awkward(text):
        return "\f# \u2028\r\n" + text.replace("    weights", "    _ = 'é損😀'; weights").replace("\n", "\r\n")

    async with editing(tmp_path, encoding=encoding) as editor:
        assert editor.server.position_encoding == encoding
        uri = editor.open(tmp_path / "a.py", awkward(EXPANDED).replace("-1]", "😀]"))
        editor.replace(uri, "😀]", "-1]")
        [diagnostic] = await editor.diagnostics(uri)
        assert editor.text_at(uri, diagnostic.range).startswith("weights[:, -1]")
        editor.apply((await editor.actions(uri))[0])
        assert editor.texts[uri] == awkward(EXPANDED_FIXED)


@pytest.mark.parametrize("typed", ["y = torch.", "def g(a,", "for i in", "    z = f(1, '", "class"])
async def test_half_typed_code_keeps_the_other_findings(editor, tmp_path, typed):
    uri = editor.open(tmp_path / "a.py", f"{EXPANDED}\n{typed}\n\n{SCATTER.removeprefix('import torch')}")
    assert [code for code in await editor.codes(uri) if code != "GM000"] == ["GM101", "GM302"]


async def test_other_files_are_in_view_as_saved_and_as_edited(editor, tmp_path):
    library = tmp_path / "lib.py"
    uri = editor.open(tmp_path / "main.py", CALLER)

    async def places():
        found = [*await editor.diagnostics(uri)]
        return {related.location.uri for diagnostic in found for related in diagnostic.related_information}

    assert await places() == set()
    library.write_text(LIBRARY)
    assert library.as_uri() in await places()
    unsaved = editor.open(library, LIBRARY.replace("expand", "repeat"))
    assert await places() == set()
    editor.close(unsaved)
    assert library.as_uri() in await places()
    library.write_text(LIBRARY.replace("(3)", "(3).clone()"))
    assert await places() == set()


async def test_hover_explains_a_finding(editor, tmp_path):
    uri = editor.open(tmp_path / "a.py", EXPANDED)

    async def hover(line):
        params = types.HoverParams(types.TextDocumentIdentifier(uri), types.Position(line, 6))
        return await editor.client.text_document_hover_async(params)

    assert "clone()" in (await hover(5)).contents.value
    assert await hover(0) is None


async def test_cells_are_analysed_together_and_may_come_and_go(editor, tmp_path):
    cells = editor.open_notebook(
        tmp_path / "a.ipynb", ["!ls\nimport torch", "wide = torch.ones(1).expand(3)", "\nwide += 1"]
    )
    await until(lambda: editor.pushed_codes(cells[2]) == ["GM101"])
    [diagnostic] = editor.client.diagnostics[cells[2]]
    assert (diagnostic.range.start.line, diagnostic.related_information[0].location.uri) == (1, cells[1])
    assert await editor.diagnostics(cells[2]) == []  # never both

    editor.replace(cells[1], "expand", "repeat")
    await until(lambda: editor.pushed_codes(cells[2]) == [])
    editor.replace(cells[1], "repeat", "expand")
    await until(lambda: editor.pushed_codes(cells[2]) == ["GM101"])
    removal = types.NotebookDocumentCellChangeStructure(
        types.NotebookCellArrayChange(1, 1), did_close=[types.TextDocumentIdentifier(cells[1])]
    )
    editor.change_cells(cells[1], structure=removal)
    await until(lambda: editor.pushed_codes(cells[2]) == [])


async def test_each_folder_has_its_own_settings_and_they_are_reloaded(tmp_path):
    folders = [tmp_path / "one", tmp_path / "two"]
    for folder in folders:
        folder.mkdir()
    settings = folders[0] / "pyproject.toml"
    settings.write_text('[tool.gradmend]\nignore = ["GM101"]')
    async with editing(*folders, pulls=False) as editor:
        assert editor.server.diagnostic_provider is None
        uris = [editor.open(folder / "a.py", EXPANDED + SCATTER) for folder in folders]
        await until(lambda: list(map(editor.pushed_codes, uris)) == [["GM302"], ["GM101", "GM302"]])
        assert "pyproject.toml" in editor.registrations[0].register_options["watchers"][0]["globPattern"]

        settings.write_text('[tool.gradmend]\nexclude = ["a.py"]')
        event = types.FileEvent(settings.as_uri(), types.FileChangeType.Changed)
        editor.client.workspace_did_change_watched_files(types.DidChangeWatchedFilesParams([event]))
        await until(lambda: editor.pushed_codes(uris[0]) == [])
        editor.close(uris[1])
        await until(lambda: editor.pushed_codes(uris[1]) == [])


async def test_a_burst_of_edits_is_analysed_once(tmp_path):
    async with editing(tmp_path, pulls=False, debounce=10_000) as editor:
        published = []

        class Recorded(dict):
            def __setitem__(self, uri, diagnostics):
                published.append(len(diagnostics))

        editor.client.diagnostics = Recorded()
        uri = editor.open(tmp_path / "a.py", EXPANDED)
        await until(lambda: published)
        for _ in range(5):
            editor.replace(uri, "one mask", "one mask!")
            await editor.actions(uri)  # long enough for an analysis, had one been started
        editor.replace(uri, "(heatmaps)  #", "(heatmaps).clone()  #")
        editor.client.text_document_did_save(types.DidSaveTextDocumentParams(types.TextDocumentIdentifier(uri)))
        await until(lambda: published[-1] == 0)
        assert published == [1, 0]
