"""Imports the project's modules without running them. A definition runs when its name is first read.

A function finds a global that its module lacks in the builtins, so each module gets builtins that load it.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from ..cells import python_text
from ..sites import Sites
from .definitions import Definitions, definitions_in, names_read_at_once
from .stand_ins import StandIn

_UNSET = object()


class UndefinedError(NameError):
    """A global that only the script's own work would give a value."""

    def __init__(self, module: str, variable: str) -> None:
        super().__init__(f"name {variable!r} is not defined")
        self.module, self.variable = module, variable


class Project:
    """The finder of the project's modules."""

    def __init__(self, sites: Sites) -> None:
        self.sites = sites
        self.modules: dict[str, Contents] = {}  # by file name
        self.depth = 0  # of the definitions that are running
        self.unfinished: list[tuple[Contents, str]] = []

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) or self._elsewhere(name, path)
        if spec is None or not spec.origin or not spec.origin.endswith((".py", ".ipynb")):
            return None
        if not self.sites.path_of(spec.origin):
            return None
        spec.loader = _Loader(self, name, spec.origin)
        return spec

    def owns(self, name: str) -> bool:
        module = sys.modules.get(name.partition(".")[0])
        folders = getattr(module, "__path__", ())
        return isinstance(module, _Module) or any(not os.path.relpath(folder).startswith("..") for folder in folders)

    def _elsewhere(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        """A notebook, or a package that an editable install maps to the project."""
        for folder in path or sys.path[:1]:
            if os.path.isfile(file := os.path.join(folder, f"{name.rpartition('.')[2]}.ipynb")):
                return importlib.util.spec_from_file_location(name, file, loader=SourceFileLoader(name, file))
        others = [one for one in sys.meta_path if "editable" in str(getattr(one, "__module__", "")).lower()]
        return next(filter(None, (one.find_spec(name, path) for one in others)), None)


class _Loader(SourceFileLoader):
    def __init__(self, project: Project, name: str, path: str) -> None:
        super().__init__(name, path)
        self._project = project

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Module(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        try:
            definitions = definitions_in(python_text(self.path, self.get_data(self.path)))
        except SyntaxError as error:
            error.filename = self.path
            raise
        contents = Contents(self._project, module, self.path, definitions)
        self._project.modules[self.path] = vars(module)["__builtins__"] = contents
        for index in contents.definitions.search_path_changes():
            contents.run(index)


class _Module(ModuleType):
    def __getattr__(self, name: str) -> Any:
        contents = vars(self).get("__builtins__")
        if contents is not None and (value := contents.load(name)) is not _UNSET:
            return value
        is_package = "__path__" in vars(self) and not name.startswith("__")
        if is_package and importlib.util.find_spec(f"{self.__name__}.{name}"):
            return importlib.import_module(f"{self.__name__}.{name}")
        if contents is not None and not name.startswith("__") and (hook := contents.load("__getattr__")) is not _UNSET:
            return hook(name)
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        """Importing `package.name` would hide the function that `from .name import name` is yet to bind."""
        contents = vars(self).get("__builtins__")
        is_submodule = isinstance(value, ModuleType) and value.__name__ == f"{self.__name__}.{name}"
        if not (is_submodule and contents is not None and contents.definitions.binders(name)):
            super().__setattr__(name, value)


class Contents(dict):  # type: ignore[type-arg]
    """One module's builtins, and the state of its definitions."""

    def __init__(self, project: Project, module: ModuleType, filename: str, definitions: Definitions) -> None:
        super().__init__({name: value for name, value in vars(builtins).items() if not definitions.binders(name)})
        self.update(__import__=self._import, globals=self._globals)
        self.definitions = definitions
        self.namespace = vars(module)
        self._project = project
        self._filename = filename
        self._started: set[int] = set()
        self._running: list[int] = []
        self._errors: dict[int, BaseException] = {}
        self._history: dict[tuple[str, int], Any] = {}  # of each name that is bound more than once
        self._seeking: set[str] = set()

    def __missing__(self, name: str) -> Any:
        value = self.load(name)
        if value is not _UNSET:
            return value
        if hasattr(builtins, name):
            return getattr(builtins, name)
        raise UndefinedError(self.namespace["__name__"], name)

    def load(self, name: str) -> Any:
        needed = self.definitions.needed_for(name)
        now = self._running[-1] if self._running else len(self.definitions.all)
        earlier = [index for index in needed if index < now] or needed
        if earlier != needed:
            self._project.unfinished.append((self, name))
        for index in earlier:
            self.run(index)
        while not self._project.depth and self._project.unfinished:
            contents, other = self._project.unfinished.pop()
            for index in contents.definitions.needed_for(other):
                contents.run(index)
        if name in self.namespace:
            return self.namespace[name]
        for index in (index for index in reversed(self.definitions.binders(name)) if index in self._errors):
            error = self._errors[index]
            if self.definitions.all[index].is_value and not isinstance(error, UndefinedError):
                raise UndefinedError(self.namespace["__name__"], name) from error
            raise error
        return self._from_stars(name)

    def values_run(self) -> list[str]:
        """How each statement begins that was run, and is neither an import nor a `def` or `class`."""
        run = (self.definitions.all[index] for index in sorted(self._started - self._errors.keys()))
        texts = (ast.unparse(definition.statement) for definition in run if definition.is_value)
        return list(dict.fromkeys(re.split(r"(?<=[=(\n])", text, maxsplit=1)[0] for text in texts))

    def forget_values(self) -> None:
        """So that they are computed anew, from other made-up globals."""
        for name in self.definitions.names:
            if all(self.definitions.all[index].is_value for index in self.definitions.binders(name)):
                self.namespace.pop(name, None)
                self._history = {key: value for key, value in self._history.items() if key[0] != name}
                self._started -= {i for i in self.definitions.needed_for(name) if self.definitions.all[i].is_value}
        for index in self._errors:
            self._started.discard(index)
        self._errors.clear()

    def run(self, index: int) -> None:
        if index in self._started:
            return
        self._started.add(index)
        definition = self.definitions.all[index]
        self._running.append(index)
        self._project.depth += 1
        try:
            if all(bool(self._evaluate(ast.Expression(test))) is wanted for test, wanted in definition.tests):
                with self._as_it_was_before(index):
                    self._evaluate(ast.Module([definition.statement], []))
        except (Exception, SystemExit) as error:
            self._errors[index] = error
        finally:
            self._running.pop()
            self._project.depth -= 1

    def _evaluate(self, tree: ast.Module | ast.Expression) -> Any:
        mode = "exec" if isinstance(tree, ast.Module) else "eval"
        return eval(compile(tree, self._filename, mode, self.definitions.flags, dont_inherit=True), self.namespace)

    @contextlib.contextmanager
    def _as_it_was_before(self, index: int) -> Iterator[None]:
        """A name that is bound again later may already have its last value."""
        later = {}
        for name in set(names_read_at_once(self.definitions.all[index].statement)):
            binders = self.definitions.binders(name)
            known = [self._history[name, i] for i in binders if i < index and (name, i) in self._history]
            if known and any((name, i) in self._history for i in binders if i > index):
                later[name], self.namespace[name] = self.namespace[name], known[-1]
        try:
            yield
        finally:
            for name in self.definitions.rebound_by(index):
                if name in self.namespace:
                    self._history[name, index] = self.namespace[name]
            self.namespace.update(later)

    def _from_stars(self, name: str) -> Any:
        if name.startswith("__") or name in self._seeking:
            return _UNSET
        self._seeking.add(name)
        try:
            found = []
            for index in reversed(self.definitions.stars):
                statement = self.definitions.all[index].statement
                if not isinstance(statement, ast.ImportFrom):
                    self.run(index)  # within a `try`
                    found.append(self.namespace.get(name, _UNSET))
                    continue
                module = self._import(statement.module or "", self.namespace, None, ("__name__",), statement.level)
                is_hidden = isinstance(module, ModuleType) and name not in vars(module).get("__all__", (name,))
                found.append(_UNSET if is_hidden else getattr(module, name, _UNSET))
                if found[-1] is not _UNSET and not isinstance(module, StandIn):
                    break
            value = next((value for value in reversed(found) if value is not _UNSET), _UNSET)
            if value is not _UNSET:
                self.namespace[name] = value
            return value
        finally:
            self._seeking.discard(name)

    def _globals(self) -> dict[str, Any]:
        """Code that looks a class up by its name needs them all."""
        for name in self.definitions.names:
            if not self.assigns(name):
                with contextlib.suppress(Exception):
                    self.load(name)
        return self.namespace

    def _import(self, name: str, scope: Any = None, local: Any = None, names: Any = (), level: int = 0) -> Any:
        """Stands in for a package that is not installed. A name that an installed one has lost is still an error."""
        line = sys._getframe(1).f_lineno
        try:
            module = builtins.__import__(name, scope, local, names, level)
        except ModuleNotFoundError as error:
            package = (error.name or name).partition(".")[0]
            is_lost = package in sys.modules and not self._project.owns(package)
            if is_lost or line in self.definitions.optional_imports:
                raise
            top = name.partition(".")[0]
            return StandIn(name) if names else sys.modules.get(top) or StandIn(top)
        if isinstance(module, _Module) and "__path__" in vars(module):
            for part in (part for part in names or () if part != "*" and not module.__builtins__.defines(part)):
                if not hasattr(module, part) and line not in self.definitions.optional_imports:
                    setattr(module, part, StandIn(f"{module.__name__}.{part}"))  # an extension that was not built
        return module

    def assigns(self, name: str) -> bool:
        return any(self.definitions.all[index].is_value for index in self.definitions.binders(name))

    def defines(self, name: str) -> bool:
        return bool(self.definitions.binders(name))
