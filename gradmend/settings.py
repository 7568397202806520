"""`[tool.gradmend]`, from the nearest pyproject.toml, under the command line's options."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from codemods.analysis.queries.age import Stated
from codemods.analysis.table.removed import release
from codemods.selection import UnknownRuleError, codes_of, default_codes, did_you_mean, select_codes
from gradmend.errors import UsageError
from gradmend.patterns import Patterns
from gradmend.pins import pinned_in

_LISTS = ("select", "extend-select", "ignore", "exclude")
_SWITCHES = ("force-exclude", "respect-gitignore", "unsafe-fixes", "preserve-results")
_AT_THE_TOP = (".git", "README.md", "LICENSE")  # of a repository, which may have been unpacked from an archive
_KEYS = (*_LISTS, *_SWITCHES, "per-file-ignores", "from-torch")


@dataclass(frozen=True)
class Overrides:
    """What the command line says. None leaves the matter to the settings."""

    select: Sequence[str] | None = None
    extend_select: Sequence[str] = ()
    ignore: Sequence[str] = ()
    exclude: Sequence[str] = ()
    force_exclude: bool | None = None
    unsafe_fixes: bool | None = None
    preserve_results: bool | None = None
    config: str | None = None
    from_torch: str | None = None


@dataclass(frozen=True)
class Settings:
    codes: frozenset[str]
    excludes: tuple[Patterns, ...]
    per_file_ignores: tuple[tuple[Patterns, frozenset[str]], ...]
    force_exclude: bool
    respect_gitignore: bool
    unsafe_fixes: bool
    preserve_results: bool
    from_torch: Stated | None = None

    def codes_for(self, path: str) -> frozenset[str]:
        return self.codes.difference(*(codes for patterns, codes in self.per_file_ignores if patterns.match(path)))

    def is_excluded(self, path: str, *, is_folder: bool = False) -> bool:
        return any(patterns.match(path, is_folder=is_folder) for patterns in self.excludes)


@dataclass
class SettingsFinder:
    overrides: Overrides = field(default_factory=Overrides)
    _by_folder: dict[str, Settings] = field(default_factory=dict)
    _pins: dict[str, Stated | None] = field(default_factory=dict)

    def written_for(self, path: str) -> Stated | None:
        """The torch that the settings name, or else the nearest requirements within the repository."""
        return self.for_file(path).from_torch or self._pin(os.path.dirname(path))

    def _pin(self, folder: str) -> Stated | None:
        if folder not in self._pins:
            pinned, parent = pinned_in(folder), os.path.dirname(folder)
            is_top = parent == folder or any(os.path.exists(os.path.join(folder, name)) for name in _AT_THE_TOP)
            self._pins[folder] = Stated(pinned, is_pin=True) if pinned else None if is_top else self._pin(parent)
        return self._pins[folder]

    def for_file(self, path: str) -> Settings:
        return self.for_folder(os.path.dirname(path))

    def for_folder(self, folder: str) -> Settings:
        if self.overrides.config:
            folder = ""
        if folder not in self._by_folder:
            self._by_folder[folder] = self._find(folder)
        return self._by_folder[folder]

    def _find(self, folder: str) -> Settings:
        if file := self.overrides.config:
            table = _read_table(file, bare=os.path.basename(file) != "pyproject.toml")
            return _build(table or {}, os.path.realpath(file), self.overrides)
        file = os.path.join(folder, "pyproject.toml")
        if os.path.isfile(file) and (table := _read_table(file, bare=False)) is not None:
            return _build(table, file, self.overrides)
        parent = os.path.dirname(folder)
        return _build({}, file, self.overrides) if parent == folder else self.for_folder(parent)


def default_settings() -> Settings:
    return _build({}, "", Overrides())


def _read_table(file: str, *, bare: bool) -> dict[str, Any] | None:
    """The file's `[tool.gradmend]`. A `bare` file may have the keys at its top instead."""
    try:
        with open(file, encoding="utf-8-sig") as stream:
            text = stream.read()
        if not bare and "gradmend" not in text:  # another tool's mistake is not ours to report
            return None
        import tomllib

        document = tomllib.loads(text)
    except OSError as error:
        raise UsageError(f"{file}: cannot read the settings: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"{file}: not valid TOML: {error}") from None
    tools = document.get("tool")
    table = tools.get("gradmend") if isinstance(tools, dict) else document if bare else None
    if table is not None and not isinstance(table, dict):
        raise UsageError(f"{file}: `tool.gradmend` must be a table")
    return table


def _validate(table: Mapping[str, Any]) -> None:
    for key, value in table.items():
        if key not in _KEYS:
            raise UsageError(f"unknown setting `{key}`{did_you_mean(key, _KEYS) or '; known: ' + ', '.join(_KEYS)}")
        if key in _SWITCHES and not isinstance(value, bool):
            raise UsageError(f"`{key}` must be true or false")
        if key in _LISTS and not _is_strings(value):
            raise UsageError(f"`{key}` must be a list of strings")
        if key == "per-file-ignores" and not (isinstance(value, dict) and all(map(_is_strings, value.values()))):
            raise UsageError('`per-file-ignores` must map patterns to lists of rules, as in "old/*" = ["GM402"]')


def _stated(name: str, version: object) -> Stated | None:
    if version is None:
        return None
    if not isinstance(version, str) or not re.fullmatch(r"[0-9]{1,3}(\.[0-9]{1,3}){1,2}", version):
        raise UsageError(f'`{name}` takes a release of torch, such as "0.4" or "1.0.1"')
    return Stated(release(version))


def _is_strings(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _build(table: Mapping[str, Any], file: str, overrides: Overrides) -> Settings:
    folder = os.path.dirname(file)
    try:
        _validate(table)
        codes = select_codes(
            default_codes(), table.get("select"), table.get("extend-select", ()), table.get("ignore", ())
        )
        from_torch = _stated("from-torch", table.get("from-torch"))
        exclude = Patterns(folder, table.get("exclude", ()))
        per_file_ignores = tuple(
            (Patterns(folder, [pattern]), frozenset[str]().union(*map(codes_of, selectors)))
            for pattern, selectors in table.get("per-file-ignores", {}).items()
        )
    except (UsageError, UnknownRuleError) as error:
        raise UsageError(f"{file}: {error}") from None
    try:
        codes = select_codes(codes, overrides.select, overrides.extend_select, overrides.ignore)
    except UnknownRuleError as error:
        raise UsageError(str(error)) from None

    def switch(key: str, override: bool | None) -> bool:
        return bool(table.get(key, False)) if override is None else override

    return Settings(
        codes=codes,
        excludes=(exclude, Patterns(os.getcwd(), overrides.exclude)) if overrides.exclude else (exclude,),
        per_file_ignores=per_file_ignores,
        force_exclude=switch("force-exclude", overrides.force_exclude),
        respect_gitignore=table.get("respect-gitignore", True),
        unsafe_fixes=switch("unsafe-fixes", overrides.unsafe_fixes),
        preserve_results=switch("preserve-results", overrides.preserve_results),
        from_torch=_stated("--from-torch", overrides.from_torch) or from_torch,
    )
