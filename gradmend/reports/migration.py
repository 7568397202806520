"""How the summary of an old project ends: what is left before it trains, and what was not checked."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterable, Iterator, Sequence

from codemods.analysis.modules import Modules
from codemods.analysis.table.removed import Release
from codemods.checking import UNREADABLE
from codemods.findings import Finding, Severity
from codemods.fixing import Applied
from codemods.repairs.migration.devices import hard_coded
from codemods.syntax import tree
from codemods.syntax.scopes import IMPORTS, Scope
from gradmend.engine import Engine
from gradmend.terminal.output import Line, counted

CUDA = "GM650"
MOST_FILES = 400  # in a larger project a few old spellings do not call for a second reading of all of it
_MOST_NAMED = 8
_MIGRATING = ("GM403", "GM404", "GM60", "GM61", "GM62")
_CHECKED = frozenset({"torch", "torchvision", "numpy", *sys.stdlib_module_names})
_OLD_BUILTINS = frozenset({"xrange", "unicode", "basestring", "raw_input", "unichr"})
_OLD_METHODS = frozenset({"iteritems/0", "itervalues/0", "iterkeys/0", "has_key/1"})
_OLD_MODULES = frozenset({"cPickle", "cStringIO", "StringIO", "Queue", "ConfigParser", "urllib2", "Tkinter"})


def outlook(
    engine: Engine,
    remaining: Sequence[Finding],
    applied: Sequence[Applied] = (),
    *,
    was_run: bool = False,
    on_cpu: bool = False,
) -> Iterator[Line]:
    """Of a project that shows no age, only a run with `--cpu` has anything to say."""
    seen = [*remaining, *(entry.finding for entry in applied)]
    is_old = any(finding.code.startswith(_MIGRATING) and finding.severity is not Severity.HINT for finding in seen)
    if engine.stdin_path or not (is_old or on_cpu):
        return
    modules = Modules(engine.project)
    files = [scope for path in engine.paths if len(engine.paths) <= MOST_FILES and (scope := modules.scope(path))]
    cuda = list(_cuda(engine, modules, files))
    if not is_old:
        yield from ([f"{text}."] for text in cuda)
        return
    packages = sorted({name for file in files for name in _packages(engine, file)})
    left = [*_errors(remaining), *_python_2(remaining, files, packages), *cuda]
    yield [("Before it trains:", "bold"), "" if left else " nothing more is known to stop it."]
    yield from ([f"  {text}."] for text in left)
    yield [("Not checked:", "bold")]
    unchecked = [*_third_party(packages), _silent_changes(engine), "Its data, and what its checkpoints hold"]
    unchecked += (
        [] if was_run else ['Whether it runs: `gradmend fix --run "python train.py"` tries it, and verifies each fix']
    )
    yield from ([f"  {text}."] for text in unchecked)


def _listed(names: Iterable[str]) -> str:
    ordered = sorted(names)
    more = f" and {len(ordered) - _MOST_NAMED} more" if len(ordered) > _MOST_NAMED else ""
    return ", ".join(ordered[:_MOST_NAMED]) + more


def _errors(remaining: Sequence[Finding]) -> Iterator[str]:
    errors = [found for found in remaining if found.severity is Severity.ERROR and found.code != UNREADABLE]
    if errors:
        yield f"{counted(len(errors), 'error')} will raise if reached ({_listed({found.code for found in errors})})"
    doubtful = [f for f in remaining if f.severity is Severity.HINT and f.code.startswith(_MIGRATING[1:3])]
    if doubtful:
        yield f"{counted(len(doubtful), 'hint')} may raise too ({_listed({found.code for found in doubtful})})"


def _python_2(remaining: Sequence[Finding], files: Sequence[Scope], packages: Sequence[str]) -> Iterator[str]:
    skipped = sum(finding.code == UNREADABLE for finding in remaining)
    scopes = [scope for file in files for scope in file.descendants()]
    names = {name for s in scopes for name in s.own_words.reads & _OLD_BUILTINS if not s.binder_of(name).binds(name)}
    names |= {word.partition("/")[0] for file in files for word in file.words & _OLD_METHODS}
    names |= _OLD_MODULES.intersection(packages)
    parts = [f"{counted(skipped, 'statement')} that Python 3 cannot read"] * bool(skipped)
    parts += [f"names of Python 2 ({_listed(names)})"] * bool(names)
    if parts:
        yield f"It has {' and '.join(parts)}. `python -m fissix -w .` ports Python 2; then run gradmend again"


def _cuda(engine: Engine, modules: Modules, files: Sequence[Scope]) -> Iterator[str]:
    unchecked = (file for file in files if CUDA not in engine.checker.selected[file.source.path])
    found = (use for file in unchecked if "torch" in file.packages for use in hard_coded(modules, file))
    if count := sum(not use.is_switch for use in found):
        places = counted(count, "place")
        yield f"CUDA is hard-coded in {places}: `gradmend fix --extend-select {CUDA}` lets it run without a GPU"


def _packages(engine: Engine, file: Scope) -> Iterator[str]:
    """A folder of the project's is none, whether or not it has an `__init__.py`."""
    for statement in (s for scope in file.descendants() for s in scope.statements if isinstance(s, IMPORTS)):
        if isinstance(tree.parent_of(file.source, statement), ast.Try | ast.ExceptHandler):  # it has a fallback
            continue
        module = statement.module if isinstance(statement, ast.ImportFrom) else None
        for alias in () if getattr(statement, "level", 0) else statement.names:
            spellings = [module, f"{module}.{alias.name}"] if module else [alias.name]
            name = spellings[0].partition(".")[0]
            if name not in _CHECKED and not any(engine.project.resolve(file.source.path, one) for one in spellings):
                yield name


def _third_party(packages: Sequence[str]) -> Iterator[str]:
    if names := [name for name in packages if name not in _OLD_MODULES]:
        yield f"Other packages, which may have changed too: {_listed(names)}. `pyright` finds the names that are gone"


def _silent_changes(engine: Engine) -> str:
    dating = engine.checker.dating
    stated = dating.stated(engine.paths[0])
    known = [release for release in (stated and stated.release, dating.limit and _before(dating.limit)) if release]
    if not known:
        return "What has silently changed in torch: name the release that it was written for with --from-torch"
    shown = ".".join(map(str, known[0][: 3 if known[0][2] else 2]))
    if stated:
        return (
            f"What silently changed up to torch {shown}, which it is {'pinned to' if stated.is_pin else 'written for'}"
        )
    return (
        f"What silently changed up to torch {shown}, the latest that its idioms fit. Fixes remove them, "
        f"so pass --from-torch {shown} from now on"
    )


def _before(release: Release) -> Release:
    major, minor, patch = release
    return (major, minor, 0) if patch else (major, minor - 1, 0)
