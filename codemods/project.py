"""The files of a program, and which of them an import names. It reads only through the functions it is handed."""

from __future__ import annotations

import ast
import os.path
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import PurePath
from typing import Any
from weakref import WeakSet

from codemods.source.cache import SourceCache
from codemods.source.encoding import UnreadableError
from codemods.source.text import Source

_LIBRARIES = frozenset({"torch", "numpy", "mindspore", *sys.stdlib_module_names})
_GAP = r"(?:[ \t\f]|\\\r?\n)"
_IMPORT = re.compile(rf"import\b({_GAP}*\((?:#[^\r\n]*|[^()#])*\)|(?:[\w.,*]|{_GAP})*)")
_BEFORE_IMPORT = re.compile(rf"(?:^|[\r\n;:])[ \t]*(?:from((?:[\w.]|{_GAP})+))?\Z")
_DOTTED_NAME = re.compile(r"[\w.]+")
MOST_IMPORTERS = 16


class Project:
    """Sources by absolute path. Buffers and fixed texts overlay what `read` gives.

    `read` raises `UnreadableError` or returns None for a file that cannot be read, `list_folder` gives the names in a
    folder (none if it is missing), `list_files` gives the files among which importers are sought, and `real_path`
    follows symbolic links.
    """

    def __init__(
        self,
        root: str,
        read: Callable[[str], Source | None],
        list_folder: Callable[[str], Iterable[str]],
        list_files: Callable[[], Iterable[str]],
        real_path: Callable[[str], str] = str,
    ) -> None:
        self.root = root
        self.cache = SourceCache()
        self.explored: dict[tuple[str, int], Any] = {}  # by function: what the scripts so far have called it with
        # Those that spend their whole budget and give back what they were given, as one that writes a docstring does.
        self.idle_decorators: WeakSet[ast.AST] = WeakSet()
        self._read = read
        self._list_folder = list_folder
        self._list_files = list_files
        self._real_path = real_path
        self._overlays: dict[str, Source] = {}
        self._unreadable: dict[str, str] = {}
        self._import_statements: dict[str, list[tuple[int, str, str]]] = {}
        self._folders: dict[str, frozenset[str]] = {}
        self._resolved: dict[tuple[str, str, int], str | None] = {}
        self._importers: dict[str, list[str]] = {}
        self._files: list[str] | None = None

    @classmethod
    def of_texts(cls, texts: Mapping[str, str], root: str | None = None) -> Project:
        """A project that is only in memory, from the text of each absolute path."""
        project = cls(root or os.path.commonpath(map(os.path.dirname, texts)), lambda _: None, lambda _: (), tuple)
        for path, text in texts.items():
            project.overlay(Source(path, text))
        return project

    @property
    def overlays(self) -> Mapping[str, Source]:
        return self._overlays

    def source(self, path: str) -> Source | None:
        if path in self._overlays:
            return self._overlays[path]
        source = self.cache.get(path)
        if source is None and (source := self._load(path)):
            self.cache.add(source)
        return source

    def why_unreadable(self, path: str) -> str:
        """The cause, for a path whose `source` is None."""
        return self._unreadable.get(path, "it cannot be read")

    def overlay(self, source: Source) -> None:
        """Lets `source` stand for its file from now on."""
        is_new = source.path not in self._overlays and not self._is_file(source.path)
        self._overlays[source.path] = source
        if is_new:
            self.forget_layout()
        self.forget(source.path)

    def drop_overlay(self, path: str) -> None:
        if self._overlays.pop(path, None) is None:
            return
        if os.path.basename(path) not in self._list_folder(os.path.dirname(path)):
            self.forget_layout()
        self.forget(path)

    def forget(self, path: str) -> None:
        """To be called when a file's content changed."""
        self.cache.drop(path)
        self.explored.clear()
        self._unreadable.pop(path, None)
        self._import_statements.pop(path, None)
        for target, importers in self._importers.items():
            others = [importer for importer in importers if importer != path]
            self._importers[target] = _nearest_first(target, [*others, path] if self._imports(path, target) else others)

    def forget_layout(self) -> None:
        """To be called when files were created, renamed or deleted."""
        self._folders.clear()
        self._resolved.clear()
        self._importers.clear()
        self._files = None

    def resolve(self, importer_path: str, module_name: str | None, level: int = 0) -> str | None:
        """The project's file that `from <level dots><module_name> import ...` reads. A bare folder gives None."""
        folder = os.path.dirname(importer_path)
        key = (folder, module_name or "", level)
        if key not in self._resolved:
            parts = module_name.split(".") if module_name else []
            modules = (self._module_in(base, parts) for base in self._search_path(folder, parts, level))
            self._resolved[key] = next(map(self._real_path, filter(None, modules)), None)
        found = self._resolved[key]
        # `import deepspeed` in a package's own deepspeed.py means the library.
        return None if found == importer_path and not level and "." not in key[1] and not _is_init(found) else found

    def importers(self, path: str) -> list[str]:
        """The project's files that may import `path` directly, nearest first."""
        if path not in self._importers:
            if self._files is None:
                self._files = list(dict.fromkeys([*self._list_files(), *self._overlays]))
            files = self._files if path.endswith(".py") else ()
            self._importers[path] = _nearest_first(path, [file for file in files if self._imports(file, path)])
        return self._importers[path]

    def _load(self, path: str) -> Source | None:
        if path in self._unreadable:
            return None
        try:
            return self._read(path)
        except UnreadableError as error:
            self._unreadable[path] = str(error)
            return None

    def _imports(self, importer: str, target: str) -> bool:
        if importer == target:
            return False
        if importer not in self._import_statements:
            source = self._overlays.get(importer) or self.cache.peek(importer) or self._load(importer)
            self._import_statements[importer] = list(_import_statements(source.text)) if source else []
        is_package = _is_init(target)
        stem = os.path.basename(os.path.dirname(target) if is_package else target).removesuffix(".py")
        for level, module, names in self._import_statements[importer]:
            if stem in module or stem in names or (level and is_package):
                members = [f"{module}.{name}".lstrip(".") for name in _DOTTED_NAME.findall(names)]
                if any(self.resolve(importer, name, level) == target for name in (module, *members)):
                    return True
        return False

    def _search_path(self, folder: str, parts: list[str], level: int) -> Iterator[str]:
        if level:
            yield os.path.normpath(os.path.join(folder, *[os.pardir] * (level - 1)))
            return
        if not parts:
            return
        top = None
        above = folder
        while "__init__.py" in self._names(above) and os.path.dirname(above) != above:
            top, above = above, os.path.dirname(above)
        if top is not None and os.path.basename(top) == parts[0]:
            yield above
        if parts[0] in _LIBRARIES:
            if top is None and f"{parts[0]}.py" in self._names(folder):
                yield folder
            return
        yield folder
        yield above
        while folder.startswith(os.path.join(self.root, "")) and folder != self.root:
            folder = os.path.dirname(folder)
            yield folder
            yield os.path.join(folder, "src")
        if folder == self.root:
            yield os.path.join(folder, "src")

    def _module_in(self, folder: str, parts: list[str]) -> str | None:
        for part in parts[:-1]:
            if part not in self._names(folder):
                return None
            folder = os.path.join(folder, part)
        if not parts or parts[-1] in self._names(folder):
            package = os.path.join(folder, *parts[-1:], "__init__.py")
            if self._is_file(package):
                return package
        module = os.path.join(folder, f"{parts[-1]}.py") if parts else None
        return module if module and self._is_file(module) else None

    def _is_file(self, path: str) -> bool:
        folder, name = os.path.split(path)
        return name in self._names(folder)

    def _names(self, folder: str) -> Collection[str]:
        if folder not in self._folders:
            prefix = os.path.join(folder, "")
            overlaid = (path[len(prefix) :].partition(os.sep)[0] for path in self._overlays if path.startswith(prefix))
            self._folders[folder] = frozenset({*self._list_folder(folder), *overlaid})
        return self._folders[folder]


def _import_statements(text: str) -> Iterator[tuple[int, str, str]]:
    """Each import's level, module and names. It only picks the files worth parsing, so it may give too many."""
    for names in _IMPORT.finditer(text):
        if head := _BEFORE_IMPORT.search(text[max(names.start() - 300, 0) : names.start()]):
            module = "".join((head[1] or "").replace("\\", " ").split())
            yield len(module) - len(module.lstrip(".")), module.lstrip("."), re.sub(r"\s*\.\s*", ".", names[1])


def _is_init(path: str) -> bool:
    return os.path.basename(path) == "__init__.py"


def _nearest_first(target: str, paths: list[str]) -> list[str]:
    folders = set(PurePath(target).parents)
    return sorted(paths, key=lambda path: (len(folders.symmetric_difference(PurePath(path).parents)), path))
