"""The files that an analysis reads: the project's own, and the stubs that stand in for libraries."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any

from codemods.analysis.facts.program import Module
from codemods.analysis.facts.values import External
from codemods.project import Project
from codemods.source.text import Source
from codemods.syntax.scopes import Scope

STUBS = Path(__file__).parent / "libraries" / "stubs"
_NEVER_READ = ("torch", "numpy", "mindspore")  # they are modelled, even where the project holds a copy

# What a name means in pasted code that lacks its imports, or in a name that Python 2 had.
CUSTOMARY = {
    "torch": "torch",
    **{name: f"torch.{name}" for name in ("nn", "optim", "autograd", "Tensor")},
    **{name: f"torch.autograd.{name}" for name in ("Variable", "Function")},
    "F": "torch.nn.functional",
    "Parameter": "torch.nn.Parameter",
    "np": "numpy",
    "plt": "matplotlib.pyplot",
    "xrange": "builtins.range",
}


class Modules:
    def __init__(self, project: Project, *, in_full: bool = False) -> None:
        self.project = project
        self.in_full = in_full  # every call and every pass of a loop is run, even if it repeats an earlier one
        self.shortcuts = 0  # how many were not
        self.explored: dict[tuple[str, int], Any] = {}  # what this file adds to `Project.explored`
        self.files_read: set[str] = set()
        self.functions_read: set[tuple[str, int]] = set()  # by file and line
        self.has_searched = False  # the bodies of other functions were read too

    def scope(self, path: str) -> Scope | None:
        source = self.project.source(path)
        if source is None:
            return None
        self.files_read.add(path)
        return Scope.of(source, source.tree)

    def find(self, importer: Source, name: str | None, level: int = 0) -> Module | External:
        """What `from <level dots><name> import ...` reads."""
        is_read = not importer.is_stub and (level or (name or "").partition(".")[0] not in _NEVER_READ)
        path = self.project.resolve(importer.path, name, level) if is_read else None
        return External("." * level + (name or "")) if path is None else Module(path)


def stub_defining(dotted: str) -> Scope | None:
    """A package's stub serves all its submodules, since libraries offer one name in several places."""
    stub = _stub(STUBS, dotted.partition(".")[0])
    return stub if stub and any(child.name == dotted.rpartition(".")[2] for child in stub.children) else None


@cache
def _stub(folder: Path, package: str) -> Scope | None:
    if not (path := folder / f"{package}.py").is_file():
        return None
    source = Source(str(path), path.read_text("utf-8"))
    source.is_stub = True
    return Scope.of(source, source.tree)
