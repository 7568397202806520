"""Keeps imports inside the version that is being run, and acts when a given module has been imported."""

from __future__ import annotations

import contextlib
import gc
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any

from ..config import Config, is_installed, is_under
from ..failures import own_work
from ..log import Log

_PROBE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_HEAVY = ("torch", "torch._dynamo")


class Importer:
    """An editable install or a PYTHONPATH that names the real tree would make "after" run the old code."""

    def __init__(self, config: Config, log: Log) -> None:
        self._config = config
        self._log = log
        self._waiting: dict[str, Callable[[], None]] = {}

    def install(self) -> None:
        sys.meta_path.insert(0, self)
        if self._config.originals != [self._config.root]:
            sys.path[:] = [self._in_shadow(entry) or entry for entry in sys.path]
            sys.addaudithook(self._audit)

    def when_imported(self, name: str, action: Callable[[], None]) -> None:
        if name in sys.modules:
            own_work(action)()
        else:
            self._waiting[name] = own_work(action)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        finders = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        if spec is None:
            return None
        shadow = self._in_shadow(spec.origin) if spec.origin and spec.origin.endswith(".py") else None
        if shadow is not None:
            if not os.path.exists(shadow):
                raise ModuleNotFoundError(f"No module named {name!r} in this version of the project", name=name)
            return importlib.util.spec_from_file_location(name, shadow)
        if (name in self._waiting or name in _HEAVY) and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _NotifyingLoader(name, spec.loader.path, self._waiting)
        return spec

    def _in_shadow(self, path: str) -> str | None:
        if not os.path.isabs(path) or is_installed(path) or is_under(path, self._config.area):
            return None
        real = os.path.realpath(path)
        if is_under(real, _PROBE):
            return None
        for original in self._config.originals:
            # An interpreter may live in the project; its library is not the project's code.
            if is_under(real, original) and not (
                is_under(real, sys.base_prefix) and is_under(sys.base_prefix, original)
            ):
                own = original == self._config.root  # an overlay shows this version at the real path
                return (
                    None if own else os.path.normpath(os.path.join(self._config.root, os.path.relpath(real, original)))
                )
        return None

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec":
            filename = getattr(arguments[0], "co_filename", "")
            if filename.endswith(".py") and self._in_shadow(filename):
                self._log.write("escaped", path=filename)


class _NotifyingLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, waiting: dict[str, Callable[[], None]]) -> None:
        super().__init__(name, path)
        self._waiting = waiting

    def exec_module(self, module: ModuleType) -> None:
        with _at_full_speed() if self.name in _HEAVY else contextlib.nullcontext():
            super().exec_module(module)
        action = self._waiting.pop(self.name, None)
        if action is not None:
            action()


@contextlib.contextmanager
def _at_full_speed() -> Iterator[None]:
    """These imports run none of the project's code and leave no garbage, so neither tracer nor collector is of use."""
    tracer, collects = sys.gettrace(), gc.isenabled()
    sys.settrace(None)
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if collects:
            gc.enable()
        sys.settrace(tracer)
