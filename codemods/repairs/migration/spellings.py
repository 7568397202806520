"""Finds the rows of `table.spellings` in a file, and plans the fix of each."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from codemods.analysis.modules import Modules
from codemods.analysis.resolution import Resolved
from codemods.analysis.table.spellings import LINALG, PACKAGES, SPELLINGS, Call, Default, Fate, Keyword, Name, Row
from codemods.findings import Effect, Fix, Guess, Rewrite, Span
from codemods.repairs.migration import guards, imports, uses
from codemods.repairs.plan import fix
from codemods.rewrites import builders
from codemods.rewrites.kinds import Respell, SetArgument
from codemods.syntax import tree
from codemods.syntax.scopes import IMPORTS, Scope

OLD_MEANING = "old-torch"  # the reading under which a reference run gives a spelling that still runs its old meaning
_EFFECTS = {Fate.RAISES: Effect.REPAIRS, Fate.DIFFERS: Effect.CORRECTS}
_NAME = re.compile(r"""(?<![\w."])[A-Za-z_][\w.]*(?![\w."]|=[^=])""")


class Found(NamedTuple):
    row: Row
    span: Span
    what: str  # the old spelling, for a message
    fix: Fix | None


@cache
def _by_word(fates: tuple[Fate, ...]) -> dict[str, list[Row]]:
    rows: dict[str, list[Row]] = {}
    for row in (row for row in SPELLINGS if row.fate in fates):
        for name in row.names:
            rows.setdefault(name.rpartition(".")[2], []).append(row)
    return rows


def found_in(modules: Modules, module: Scope, *fates: Fate) -> Iterator[Found]:
    rows = _by_word(fates)
    yield from _imports(modules, module, rows)
    yield from _packages(modules, module) if Fate.RAISES in fates else ()
    yield from _looked_up(modules, module, rows) if Fate.RAISES in fates else ()
    words = {word for word in module.words.intersection(rows) if any(_may_occur(row, module) for row in rows[word])}
    for at in uses.nodes(modules, module, words):
        for name in uses.names(at):
            matching = (row for row in rows.get(name.rpartition(".")[2], ()) if name in row.names)
            found = next((one for row in matching for one in _match(at, row, name)), None)
            if found and not guards.allows_for_releases(at):
                yield found


def _may_occur(row: Row, module: Scope) -> bool:
    """Spares the walk of a file that only has `x.float()`, or `load` without the keyword."""
    if isinstance(row, Keyword):
        return row.new is None or f"{row.old}=" in module.words
    if not row.names[0].startswith("numpy."):
        return True
    word = row.names[0].rpartition(".")[2]
    scopes = (scope.own_words for scope in uses.scopes_with(module, {word}))
    roots = {chain.partition(".")[0] for own in scopes for chain in own.reads if f".{word}." in f"{chain}."}
    return any(root not in module.variables and (root in module.bindings or root == "np") for root in roots)


def _fix(at: Resolved, row: Row, title: str, *rewrites: Rewrite | None) -> Fix | None:
    reading = OLD_MEANING if row.fate is Fate.DIFFERS else None
    guess = Guess.FACT if row.unsure else None
    effect = _EFFECTS.get(row.fate, Effect.KEEPS)
    return fix(title, effect, at.source, *rewrites, guess=guess, reading=reading, respells=_is_read_alike(row))


def _is_read_alike(row: Row) -> bool:
    """Whether the interpreter makes the same of both spellings. It knows no call that is gone, and no old solver."""
    if isinstance(row, Call):
        return row.fate is not Fate.RAISES and not row.unsure and not any(LINALG in form for form in row.new)
    return row.fate is not Fate.DIFFERS


def _imports(modules: Modules, module: Scope, rows: dict[str, list[Row]]) -> Iterator[Found]:
    for scope in module.descendants():
        for statement in scope.statements:
            if not isinstance(statement, ast.ImportFrom) or statement.level:
                continue
            gone = {
                alias: row
                for alias in statement.names
                for row in rows.get(alias.name, ())
                if isinstance(row, Name) and f"{statement.module}.{alias.name}" == row.old
            }
            at = Resolved(module.source, statement, modules=modules, around=scope)
            if gone and not guards.allows_for_releases(at):
                moves = {alias: row.new for alias, row in gone.items() if row.new}
                row = gone[next(iter(moves or gone))]
                title = "use " + " and ".join(f"`{new.removeprefix('builtins.')}`" for new in moves.values())
                rewrite = imports.reimported(at.source, statement, moves) if moves else None
                yield Found(row, at.span, f"`{row.old}`", _fix(at, row, title, rewrite))


def _packages(modules: Modules, module: Scope) -> Iterator[Found]:
    for statement in (statement for statement in module.statements if isinstance(statement, IMPORTS)):
        prefix = f"{statement.module}." if isinstance(statement, ast.ImportFrom) else ""
        for package, (since, advice) in PACKAGES.items():
            if any(f"{prefix}{alias.name}.".startswith(f"{package}.") for alias in statement.names):
                at = Resolved(module.source, statement, modules=modules, around=module)
                if not guards.allows_for_releases(at):
                    yield Found(Name(package, since=since, advice=advice), at.span, f"`{package}`", None)


def _looked_up(modules: Modules, module: Scope, rows: dict[str, list[Row]]) -> Iterator[Found]:
    """`getattr(transforms, name)`, in a file that spells a removed name of that module as a string."""
    for at, call in uses.calls(modules, module, {"getattr"}) if _may_look_up(module) else ():
        holders = uses.names(at, call.args[0]) if len(call.args) == 2 else []
        if not any(holder.startswith("torchvision.") for holder in holders) or guards.allows_for_releases(at):
            continue
        texts = (node for node in ast.walk(module.node) if isinstance(node, ast.Constant) and type(node.value) is str)
        gone = {
            node: row
            for node in texts
            for row in rows.get(str(node.value), ())
            if isinstance(row, Name) and all(str(name).rpartition(".")[0] in holders for name in (row.old, row.new))
        }
        rewrites = [_requoted(at, node, str(row.new).rpartition(".")[2]) for node, row in gone.items()]
        for row in list(gone.values())[:1]:
            mend = fix("use today's names", Effect.REPAIRS, at.source, *rewrites, guess=Guess.FACT)
            advice = f"Use `{row.new}`, wherever this file has the name as a string."
            yield Found(replace(row, advice=advice), at.span, f"looking up `{row.old}`", mend)


def _may_look_up(module: Scope) -> bool:
    return "getattr" in module.words and "torchvision" in module.packages


def _requoted(at: Resolved, text: ast.Constant, new: str) -> Respell:
    return Respell(at.source.range_of(text), tree.text_of(at.source, text).replace(str(text.value), new))


def _match(at: Resolved, row: Row, name: str) -> Iterator[Found]:
    node, call = at.node, uses.parent(at)
    if isinstance(row, Name):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load) and not _is_own_name(at, name):
            title = f"use `{(row.new or '').removeprefix('builtins.')}`"
            mend = _undecorated(at) if row.optional else _fix(at, row, title, *_renamed(at, node, row.new))
            yield Found(row, at.span, f"`{name}`", mend)
    elif not isinstance(call, ast.Call) or call.func is not node:
        return
    elif isinstance(row, Call):
        yield from _recast(uses.moved(at, call), call, row, name)
    elif isinstance(row, Keyword):
        for word in (word for word in call.keywords if word.arg == row.old):
            start = at.source.range_of(word)[0]
            dropping = SetArgument(at.source.range_of(call), row.old, None)
            rewrite = Respell((start, start + len(row.old)), row.new) if row.new else dropping
            title = f"use `{row.new}`" if row.new else "drop the argument"
            if not _is_own(at, name):
                yield Found(row, at.source.span_of(word), f"`{row.old}=`", _fix(at, row, title, rewrite))
    elif _takes_default(call, row) and not _is_own(at, name):
        rewrite = SetArgument(at.source.range_of(call), row.keyword, row.value)
        what = f"`{name.rpartition('.')[2]}` without `{row.keyword}`"
        yield Found(row, at.source.span_of(call), what, _fix(at, row, f"pass `{row.keyword}={row.value}`", rewrite))


def _undecorated(at: Resolved) -> Fix | None:
    """It is slower afterwards, and cannot be saved as TorchScript."""
    source, line = at.source, tree.start_of(at.node)[0]
    is_whole_line = source.line_text(line).strip() == f"@{tree.text_of(source, at.node)}"
    rewrite = Respell((source.line_start(line), source.line_end(line)), "") if is_whole_line else None
    return fix("run it as plain Python", Effect.KEEPS, source, rewrite, guess=Guess.INTENT)


def _is_own(at: Resolved, name: str) -> bool:
    return name.startswith(".") and (
        "torch" not in uses.file_of(at.around).packages or any(uses.methods_named(at, name[1:]))
    )


def _is_own_name(at: Resolved, name: str) -> bool:
    """The project defines it, or puts it back, as by `np.float = float`."""
    others = uses.nodes(at.modules, uses.file_of(at.around), {name.rpartition(".")[2]})
    return _is_own(at, name) or any(
        isinstance(getattr(other.node, "ctx", None), ast.Store) and name in uses.names(other) for other in others
    )


def _renamed(at: Resolved, node: ast.Attribute, new: str | None) -> Sequence[Rewrite | None]:
    if new is None:
        return [None]
    if new.startswith("."):
        return [builders.template(at.source, node, f"__0{new}", node.value)]
    text, needed = imports.spelled(at, new, node)
    return [builders.template(at.source, node, text), *needed]


def _takes_default(call: ast.Call, row: Default) -> bool:
    if uses.is_open(call) or uses.argument(call, row.position, row.keyword):
        return False
    return row.mode is None or "linear" in str(getattr(uses.argument(call, row.mode, "mode"), "value", ""))


def _recast(at: Resolved, call: ast.Call, row: Call, name: str) -> Iterator[Found]:
    bound = _bind(call, row.parameters, is_method=name.startswith("."))
    if (bound is None and (row.overloaded or name.startswith("."))) or _is_own(at, name):
        return
    what = f"`{name.lstrip('.')}`" + " with these arguments" * row.overloaded
    forms = ((form, _substituted(at, call, form, bound)) for form in row.new if bound is not None)
    form, rewrites = next((pair for pair in forms if pair[1] is not None), ("", None))
    new = re.findall(r"([\w.]+)\(", form.rpartition(" -> ")[2]) or [""]
    title = "pass the factors by keyword" if row.overloaded and row.fate is Fate.WARNS else f"use `{new[-1]}`"
    yield Found(row, at.span, what, _fix(at, row, title, *(rewrites or [None])))


def _bind(call: ast.Call, parameters: str, *, is_method: bool) -> dict[str, ast.expr | str] | None:
    """Each parameter's argument, or the text of its default. None if the call does not fit."""
    declared = dict(parameter.partition("=")[::2] for parameter in parameters.split())
    given = [call.func.value, *call.args] if is_method and isinstance(call.func, ast.Attribute) else call.args
    bound: dict[str, ast.expr | str] = dict(zip(declared, given, strict=False))
    if (
        uses.is_open(call)
        or len(given) > len(declared)
        or any(w.arg in bound or w.arg not in declared for w in call.keywords)
    ):
        return None
    bound |= {word.arg: word.value for word in call.keywords if word.arg}
    return None if any(not default and name not in bound for name, default in declared.items()) else declared | bound


def _substituted(
    at: Resolved, call: ast.Call, form: str, bound: dict[str, ast.expr | str]
) -> list[Rewrite | None] | None:
    """None if the arguments do not meet the form's conditions."""
    conditions, _, template = form.rpartition(" -> ")
    for name, _, wanted in (condition.partition("=") for condition in conditions.split()):
        if (value if isinstance(value := bound[name], str) else ast.unparse(value)) != wanted:
            return None
    template, target, rewrites = _first_result(at, call, template)
    parts: list[ast.expr] = []

    def fill(match: re.Match[str]) -> str:
        name, dot, rest = match[0].partition(".")
        if name == "torch":
            text, needed = imports.spelled(at, match[0], call.func)
            rewrites.extend(needed)
            return text
        if isinstance(value := bound.get(name, name), str):
            return value + dot + rest
        parts.append(value)
        return f"__{len(parts) - 1}{dot}{rest}"

    text = _NAME.sub(fill, template)
    dropped = (value for value in bound.values() if not isinstance(value, str) and value not in parts)
    if any(isinstance(node, ast.Call) for value in dropped for node in ast.walk(value)):
        return [None]
    return [builders.template(at.source, target, text, *parts), *dict.fromkeys(rewrites)]


def _first_result(at: Resolved, call: ast.Call, template: str) -> tuple[str, ast.AST, list[Rewrite | None]]:
    """A template that ends in ", _" gives only the first of the old pair, so the second must not be used."""
    if not template.endswith(", _"):
        return template, call, []
    template = template.removesuffix(", _")
    match outer := uses.parent(at):
        case ast.Subscript(slice=ast.Constant(0)) | ast.Attribute(attr="solution" | "eigenvalues"):
            return template, outer, []
        case ast.Assign([ast.Tuple([first, ast.Name(second)]) as pair]) if not tree.reads([at.around.node], [second]):
            return template, call, [Respell(at.source.range_of(pair), tree.text_of(at.source, first))]
    return template, call, [None]
