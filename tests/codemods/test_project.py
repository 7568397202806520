import gc

import pytest

import codemods.source.cache
from codemods.checking import Checker
from codemods.project import Project
from codemods.source.text import Source

FILES = [
    "train.py",
    "utils.py",
    "scripts/run.py",
    "scripts/utils.py",
    "scripts/random.py",
    "models/resnet.py",
    "src/lib/__init__.py",
    "src/lib/core.py",
    "src/lib/json.py",
    "src/lib/deepspeed.py",
    "src/lib/sub/__init__.py",
    "src/lib/sub/leaf.py",
    "torch/__init__.py",
    "torch/nn.py",
]


@pytest.mark.parametrize(
    ("importer", "module", "level", "expected"),
    [
        ("train.py", "utils", 0, "utils.py"),
        ("scripts/run.py", "utils", 0, "scripts/utils.py"),
        ("scripts/run.py", "models.resnet", 0, "models/resnet.py"),
        ("train.py", "models", 0, None),
        ("train.py", "lib.sub", 0, "src/lib/sub/__init__.py"),
        ("src/lib/sub/leaf.py", "lib.core", 0, "src/lib/core.py"),
        ("src/lib/sub/leaf.py", "core", 2, "src/lib/core.py"),
        ("src/lib/sub/leaf.py", None, 1, "src/lib/sub/__init__.py"),
        ("train.py", "missing.thing", 0, None),
        ("train.py", "torch.nn", 0, None),
        ("torch/nn.py", "torch", 0, "torch/__init__.py"),
        ("scripts/run.py", "random", 0, "scripts/random.py"),
        ("src/lib/core.py", "json", 0, None),
        ("src/lib/deepspeed.py", "deepspeed", 0, None),
    ],
)
def test_resolve(importer, module, level, expected):
    project = Project.of_texts({f"/p/{name}": "" for name in FILES})
    assert project.resolve(f"/p/{importer}", module, level) == (expected and f"/p/{expected}")


def test_importers_come_nearest_first_and_follow_edits():
    project = Project.of_texts(
        {
            "/p/lib/__init__.py": "",
            "/p/lib/loss.py": "",
            "/p/lib/near.py": "from . import (\n    other,\n    loss,\n)",
            "/p/a.py": "def f():\n    import os, lib.loss as l\n",
            "/p/b.py": "x = 1\r\nfrom lib.loss import f\r\n",
            "/p/c.py": "import loss_library  # not lib.loss",
        }
    )
    assert project.importers("/p/lib/loss.py") == ["/p/lib/near.py", "/p/a.py", "/p/b.py"]
    project.overlay(Source("/p/a.py", ""))
    project.overlay(Source("/p/c.py", "from lib import loss"))
    assert project.importers("/p/lib/loss.py") == ["/p/lib/near.py", "/p/b.py", "/p/c.py"]


def test_the_cache_is_bounded_and_an_overlay_hides_the_disk(monkeypatch):
    monkeypatch.setattr(codemods.source.cache, "CACHED_CHARACTERS", 25)
    read = []
    project = Project("/", lambda path: read.append(path) or Source(path, "#" * 10), lambda _: (), tuple)
    for name in "abacabdeb":
        project.source(f"/{name}")
    assert "".join(read) == "/a/b/c/b/d/e"  # having been read twice, b outlasts d and e
    project.overlay(Source("/a", "unsaved"))
    assert project.source("/a").text == "unsaved"
    project.drop_overlay("/a")
    assert project.source("/a").text == "#" * 10


def test_a_dropped_tree_is_freed_without_the_collector():
    text = "import torch\nclass A:\n    def f(self, x):\n        x.expand(2).add_(1)\n"
    text += "    def g(self, x):\n        return self.f(x)\n"
    project = Project("/", lambda path: Source(path, text), lambda _: (), tuple)
    assert Checker(project, {"/a.py": frozenset({"GM101"})}).findings()
    gc.collect()  # the analysis's own garbage
    gc.disable()
    try:
        project.forget("/a.py")
        assert project.cache.lingering_characters == 0
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "statement",
    [
        "from pkg \\\n    import grids",
        "from pkg import (  # (all)\n    grids,\n)",
        "import  pkg . grids",
        "from pkg . grids import a",
    ],
)
def test_an_importer_is_found_however_its_import_is_laid_out(statement):
    project = Project.of_texts({"/p/main.py": f"x = 1\n{statement}\n", "/p/pkg/__init__.py": "", "/p/pkg/grids.py": ""})
    assert project.importers("/p/pkg/grids.py") == ["/p/main.py"]
