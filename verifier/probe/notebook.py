"""Gives the code of a notebook's cells the notebook's path and lines. As a module, it runs a notebook."""

from __future__ import annotations

import ast
import importlib.util
import linecache
import os
import sys
from typing import Any

from .cells import as_python, code_cells
from .config import Config
from .failures import ProgramErrors, optional


def locate_cells(config: Config, errors: ProgramErrors) -> None:
    """IPython compiles each cell, and the body of each `%%time`, under a name of its own making."""
    with optional("finding the cells of a notebook"):
        shell = sys.modules["IPython.core.interactiveshell"].InteractiveShell
        compiler = sys.modules["IPython.core.compilerop"].CachingCompiler
        transform, show, parse, build = shell.transform_cell, shell.showtraceback, compiler.ast_parse, compiler.__call__
        finder = _CellFinder(config)
        origins: dict[str, tuple[str, int] | None] = {}  # by the text that IPython makes of a cell
        current: list[str | None] = [None]

        def transform_cell(self: Any, raw: str) -> Any:
            code = transform(self, raw)
            origins[code] = finder.find(raw)
            return code

        def ast_parse(self: Any, source: str, *args: Any, **kwargs: Any) -> Any:
            tree, origin = parse(self, source, *args, **kwargs), origins.get(source)
            current[0] = origin and origin[0]
            if origin is not None:
                finder.advance(origin)
                for statement in ast.increment_lineno(tree, origin[1] - 1).body:
                    statement.notebook = origin[0]
            return tree

        def compile_tree(self: Any, tree: Any, filename: str, *args: Any, **kwargs: Any) -> Any:
            body = getattr(tree, "body", None)
            path = getattr(body[0], "notebook", None) if isinstance(body, list) and body else body and current[0]
            return build(self, tree, path or filename, *args, **kwargs)

        def showtraceback(self: Any, *args: Any, **kwargs: Any) -> Any:
            if (error := sys.exc_info()[1]) is not None:
                errors.report(error)
            return show(self, *args, **kwargs)

        shell.transform_cell, shell.showtraceback = transform_cell, showtraceback
        compiler.ast_parse, compiler.__call__ = ast_parse, compile_tree


class _CellFinder:
    """A kernel is sent the text of a cell, and is not told where it stands."""

    def __init__(self, config: Config) -> None:
        paths = [os.path.join(config.root, path) for path in config.notebooks]
        self._cells = [(path, line, text) for path in paths for line, text in _read(path)]
        self._last: tuple[str, int] | None = None

    def find(self, raw: str) -> tuple[str, int] | None:
        """The notebook, and the line of the first code in `raw`. Of equal cells, it is the next one."""
        code = raw.replace("\r\n", "\n").strip()
        whole = [cell for cell in self._cells if cell[2].strip() == code]
        last = self._last
        near = [cell for cell in self._cells if last and cell[0] == last[0] and cell[1] <= last[1]][-1:]
        inside = [cell for cell in near if code in cell[2] and cell[2].strip() != code and "%" in cell[2]]
        found = [(path, line + text[: text.index(code)].count("\n")) for path, line, text in inside or whole]
        later = [origin for origin in found if last and origin[0] == last[0] and origin[1] > last[1]]
        return next(iter(later or found), None) if code else None

    def advance(self, origin: tuple[str, int]) -> None:
        self._last = origin


def _read(path: str) -> list[tuple[int, str]]:
    """Also lets tracebacks and `inspect` show the cells' lines, not those of the JSON."""
    try:
        with open(path, "rb") as file:
            cells = code_cells(file.read())
    except (OSError, ValueError):
        return []
    lines = [line + "\n" for _, text in cells for line in text.split("\n")]
    linecache.cache[path] = (sum(map(len, lines)), None, lines, path)
    return cells


def run(path: str) -> None:
    """Runs the cells in order, in the notebook's folder. Without IPython, its own syntax is passed over."""
    path = os.path.abspath(path)
    cells = _read(path)
    if not cells:
        sys.exit(f"{path} is missing, has no code, or is no notebook of format 4")
    os.chdir(os.path.dirname(path))
    sys.path[0], sys.argv[:] = os.getcwd(), [path]
    if importlib.util.find_spec("IPython") is None:
        main = sys.modules["__main__"] = type(sys)("__main__")
        for line, text in cells:
            exec(compile("\n" * (line - 1) + as_python(text), path, "exec", dont_inherit=True), vars(main))
        return
    settings = importlib.import_module("traitlets.config").Config(HistoryManager={"enabled": False})
    shell = importlib.import_module("IPython.core.interactiveshell").InteractiveShell.instance(
        config=settings, colors="nocolor", xmode="Plain"
    )
    shell.enable_gui = lambda *_: None  # `%matplotlib` asks for an event loop
    if not all(shell.run_cell(text).success for _, text in cells):
        sys.exit(1)


if __name__ == "__main__":
    importlib.import_module("_gradmend_probe.notebook").run(sys.argv[1])  # `__main__` is about to be the notebook's
