"""Finds what can be driven: modules and autograd functions, and the functions and methods around given lines."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from verifier.exercising.sources import Sources

_ROOTS = {"Module", "ScriptModule", "Function", "InplaceFunction", "LightningModule"}
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)

Definition = ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True, order=True)
class Unit:
    path: str
    line: int
    last: int
    name: str  # of a class or a function, or `Class.method`
    is_layer: bool  # an nn.Module or an autograd.Function, as far as reading tells
    obstacle: str | None = None  # why it cannot be loaded
    node: Definition | None = field(default=None, compare=False, repr=False)
    owner: ast.ClassDef | None = field(default=None, compare=False, repr=False)  # of a method

    def holds(self, path: str, line: int) -> bool:
        return path == self.path and self.line <= line <= self.last


class Units:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._by_name: dict[str, bool] = {}

    def layers(self, path: str) -> list[Unit]:
        tree = self._sources.tree(path)
        found = list(_definitions(tree)) if tree else []
        last = {node.name: node for node, outer in found if not outer}
        units = []
        for node, outer in found:
            if isinstance(node, ast.ClassDef) and self._is_layer(node, path):
                obstacle = f"it is defined inside {outer[-1].name}" if outer else None
                if not outer and last[node.name] is not node and node in vars(tree)["body"]:
                    obstacle = f"the definition at line {last[node.name].lineno} takes its name"
                units.append(Unit(path, node.lineno, node.end_lineno or 0, node.name, True, obstacle, node))
        return units

    def around(self, path: str, line: int) -> Unit | None:
        """The function or method that holds this line. None for a script's own statements."""
        tree = self._sources.tree(path)
        for node, outer in _definitions(tree) if tree else ():
            if isinstance(node, _FUNCTIONS) and node.lineno <= line <= (node.end_lineno or 0) and not outer[1:]:
                owner = outer[0] if outer and isinstance(outer[0], ast.ClassDef) else None
                name = f"{owner.name}.{node.name}" if owner else node.name
                return Unit(path, node.lineno, node.end_lineno or 0, name, False, None, node, owner)
        return None

    def is_outermost(self, unit: Unit) -> bool:
        """Whether no other class names it, as one does that builds it or derives from it."""
        trees = self._sources.mentioning(unit.name, unit.path)
        classes = (node for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
        named = (part for node in classes if node.name != unit.name for part in ast.walk(node))
        return not any(unit.name in (getattr(part, "id", None), getattr(part, "attr", None)) for part in named)

    def import_of(self, path: str) -> tuple[str, list[str]]:
        """The module's name, and the folders that it and its own imports are looked for in."""
        file, files = PurePosixPath(path), set(self._sources.files)
        nodes = vars(self._sources.tree(path) or ast.Module([], []))["body"]
        levels = max((node.level for node in nodes if isinstance(node, ast.ImportFrom)), default=0)
        top, parts = file.parent, [] if file.stem == "__init__" else [file.stem]
        while top.name and (f"{top}/__init__.py" in files or levels > 0) and "." not in top.name:
            top, parts, levels = top.parent, [top.name, *parts], levels - 1
        if not top.name and (levels > 0 or not parts):  # the project's folder is itself the package
            return ".".join([self._sources.version.root.name, *parts]), ["..", "."]
        folders = [top, *top.parents, *file.parents, *([PurePosixPath("src")] if "src" in self._top_folders() else [])]
        return ".".join(parts), list(dict.fromkeys(map(str, folders)))

    def _top_folders(self) -> set[str]:
        return {path.partition("/")[0] for path in self._sources.files if "/" in path}

    def _is_layer(self, node: ast.ClassDef, path: str) -> bool:
        bases = [ast.unparse(base).partition("[")[0].split(".") for base in node.bases]
        if any(parts[-1] in _ROOTS or "nn" in parts[:-1] for parts in bases):
            return True
        has_forward = any(isinstance(item, _FUNCTIONS) and item.name == "forward" for item in node.body)
        others = [parts[-1] for parts in bases if parts[-1] not in ("object", "ABC", "Generic", "Protocol")]
        return any(has_forward or self._names_a_layer(name, path) for name in others)

    def _names_a_layer(self, name: str, path: str) -> bool:
        if name not in self._by_name:
            self._by_name[name] = False  # a class may have the name of its base
            trees = list(self._sources.mentioning(f"class {name}", path))
            imports = (node for node in trees[0].body if isinstance(node, ast.ImportFrom))
            of_torch = (a.asname or a.name for node in imports if "torch.nn" in str(node.module) for a in node.names)
            classes = (node for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
            self._by_name[name] = name in of_torch or any(c.name == name and self._is_layer(c, path) for c in classes)
        return self._by_name[name]


def _definitions(
    node: ast.AST, outer: tuple[Definition, ...] = ()
) -> Iterator[tuple[Definition, tuple[Definition, ...]]]:
    """Each with those that it lies in."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, Definition):
            yield child, outer
            yield from _definitions(child, (*outer, child))
        elif isinstance(child, ast.stmt | ast.ExceptHandler):
            yield from _definitions(child, outer)
