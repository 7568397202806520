import pytest
from lsprotocol import types

from tests.gradmend.lsp.editor import until
from tests.samples import (
    ANOMALY,
    EXPANDED,
    EXPANDED_FIXED,
    RULE_FIXTURES,
    SCATTER,
    SCATTER_FIXED,
    SHARED_FORWARD,
    VARIABLE_CLONE,
)

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest.mark.parametrize("fixture", RULE_FIXTURES.values(), ids=RULE_FIXTURES)
async def test_quick_fixes_give_the_same_text_as_the_command_line(editor, folder, fixture):
    settings = f'[tool.gradmend]\nextend-select = ["{fixture.parent.name}"]'
    folder.write({"pyproject.toml": settings, "main.py": fixture.read_bytes()})
    uri = editor.open(folder.path / "main.py", folder.read("main.py"))
    for _ in range(50):
        preferred = [action for action in await editor.actions(uri) if action.is_preferred]
        if not preferred:
            break
        editor.apply(preferred[0])
    editor.close(uri)
    assert folder.run("fix").status != 2
    assert editor.texts[uri] == folder.read("main.py")


async def test_a_quick_fix_is_minimal_and_says_that_results_change(editor, tmp_path):
    uri = editor.open(tmp_path / "a.py", EXPANDED)
    line = types.Range(types.Position(5, 0), types.Position(5, 0))
    fix, *_, ignore = await editor.actions(uri, where=line)
    assert fix.title.endswith("(changes results)")
    assert [edit.new_text for edit in fix.edit.document_changes[0].edits] == [".clone()"]
    assert await editor.actions(uri, where=types.Range(types.Position(0, 0), types.Position(2, 0))) == []

    editor.apply(ignore)
    assert "    weights[:, -1] = 1  # gradmend: ignore[GM101]\n" in editor.texts[uri]
    assert await editor.codes(uri) == []


async def test_both_alternatives_are_offered(editor, tmp_path):
    lines = []
    for choice in (0, 1):
        uri = editor.open(tmp_path / f"{choice}.py", VARIABLE_CLONE)
        editor.apply([action for action in await editor.actions(uri) if action.title.startswith("GM401")][choice])
        lines += [line.strip() for line in editor.texts[uri].splitlines() if ".clone()" in line]
    assert lines == ["scores = scores.clone()", "scores = scores.detach().clone()"]


async def test_an_unsafe_fix_is_offered_but_not_preferred(editor, tmp_path):
    fix, _ = await editor.actions(editor.open(tmp_path / "a.py", ANOMALY))
    assert "unsafe" in fix.title
    assert not fix.is_preferred


@pytest.mark.parametrize("kind", ["source.fixAll", "source.fixAll.gradmend"])
async def test_fix_all_changes_no_result_and_moves_or_removes_nothing(editor, tmp_path, kind):
    left_alone = "\n".join([EXPANDED, ANOMALY, VARIABLE_CLONE, *SHARED_FORWARD])
    uri = editor.open(tmp_path / "a.py", SCATTER + left_alone)
    before = await editor.codes(uri)
    assert {"GM101", "GM201", "GM208", "GM302", "GM401"} <= set(before)
    [action] = await editor.actions(uri, only=kind)
    assert await editor.codes(uri) == before  # asking for it changed nothing
    editor.apply(action)
    assert editor.texts[uri] == SCATTER_FIXED + left_alone
    assert await editor.actions(uri, only=kind) == []


async def test_a_forward_moves_between_cells(editor, tmp_path):
    cells = editor.open_notebook(tmp_path / "a.ipynb", SHARED_FORWARD)
    actions = [action for cell in cells for action in await editor.actions(cell) if action.is_preferred]
    editor.apply(*actions)
    _, forward, loop = SHARED_FORWARD
    assert [editor.texts[cell] for cell in cells[1:]] == ["", loop.replace("    loss =", f"    {forward}\n    loss =")]


async def test_fix_all_keeps_to_the_cell_that_asks(editor, tmp_path):
    cells = editor.open_notebook(tmp_path / "a.ipynb", [SCATTER, SCATTER.replace("one_hot", "other"), EXPANDED])
    [whole] = await editor.actions(cells[0], only="notebook.source.fixAll")
    assert [change.text_document.uri for change in whole.edit.document_changes] == cells[:2]
    for action in [action for cell in cells for action in await editor.actions(cell, only="source.fixAll")]:
        editor.apply(action)  # all were asked for first, as VS Code does; a second edit of a cell would be stale
    assert [editor.texts[cell] for cell in cells] == [
        SCATTER_FIXED,
        SCATTER_FIXED.replace("one_hot", "other"),
        EXPANDED,
    ]
    await until(lambda: [editor.pushed_codes(cell) for cell in cells] == [[], [], ["GM101"]])


async def test_an_untitled_buffer_with_a_bom(editor):
    uri = editor.open("untitled:Untitled-1", "\ufeff" + EXPANDED)
    editor.apply((await editor.actions(uri))[0])
    assert editor.texts[uri] == "\ufeff" + EXPANDED_FIXED
