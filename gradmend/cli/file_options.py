"""The options that say which files and rules `check` and `fix` take."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from gradmend.engine import Engine


def _option(*names: str, panel: str, help: str, metavar: str = "", **details: Any) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel=panel, show_default=False, **details)


@dataclass(frozen=True)
class FileOptions:
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="PATHS",
            help="Files and folders, or - for standard input. The default is this folder.",
            show_default=False,
        ),
    ] = None
    unsafe_fixes: Annotated[
        bool | None,
        _option("--unsafe-fixes/--no-unsafe-fixes", panel="Fixes", help="Allow fixes that rest on a guess."),
    ] = None
    preserve_results: Annotated[
        bool | None,
        _option(
            "--preserve-results/--no-preserve-results", panel="Fixes", help="Leave out fixes that change the numbers."
        ),
    ] = None
    select: Annotated[
        list[str] | None,
        _option(panel="Rules", metavar="RULES", help="Only these: codes, prefixes or names, with commas."),
    ] = None
    extend_select: Annotated[list[str] | None, _option(panel="Rules", metavar="RULES", help="These as well.")] = None
    ignore: Annotated[list[str] | None, _option(panel="Rules", metavar="RULES", help="Not these.")] = None
    from_torch: Annotated[
        str | None,
        _option(panel="Rules", metavar="VERSION", help="The torch that the code was written for, such as 0.4."),
    ] = None
    exclude: Annotated[
        list[str] | None, _option(panel="Files", metavar="PATTERNS", help="Pass over these, written as in .gitignore.")
    ] = None
    force_exclude: Annotated[
        bool | None,
        _option("--force-exclude/--no-force-exclude", panel="Files", help="Exclude files even when they are named."),
    ] = None
    stdin_filename: Annotated[
        str | None, _option(panel="Files", metavar="PATH", help="The file that standard input stands for.")
    ] = None
    config: Annotated[
        str | None,
        _option(panel="Files", metavar="FILE", help="Settings to use in place of the nearest pyproject.toml."),
    ] = None
    jobs: Annotated[
        int | None, _option("--jobs", "-j", panel="Files", metavar="N", min=1, help="The most processes to use.")
    ] = None

    def engine(self) -> Engine:
        from gradmend.engine import Engine
        from gradmend.settings import Overrides

        overrides = Overrides(
            from_torch=self.from_torch,
            select=_items(self.select) if self.select else None,
            extend_select=_items(self.extend_select),
            ignore=_items(self.ignore),
            exclude=_items(self.exclude),
            force_exclude=self.force_exclude,
            unsafe_fixes=self.unsafe_fixes,
            preserve_results=self.preserve_results,
            config=self.config,
        )
        return Engine(self.paths or (), overrides, jobs=self.jobs, stdin_filename=self.stdin_filename)


def _items(values: list[str] | None) -> list[str]:
    return [item.strip() for value in values or () for item in value.split(",") if item.strip()]
