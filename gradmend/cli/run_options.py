"""`gradmend verify`, and the options that come with `--run`. The verifier is imported only when it is used."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from gradmend.errors import UsageError

if TYPE_CHECKING:
    from gradmend.cli.check import Format
    from gradmend.engine import Engine


def _option(*names: str, help: str, **details: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Running the program", show_default=False, **details)


@dataclass(frozen=True)
class RunOptions:
    """Each field is an option of `check`, `fix` and `verify`. None leaves the verifier's default."""

    run: Annotated[str | None, _option(metavar="CMD", help="The command that trains. It is really executed.")] = None
    steps: Annotated[int | None, _option(metavar="N", min=1, help="Stop after this many steps.")] = None
    timeout: Annotated[float | None, _option(metavar="SECONDS", min=0, help="The longest that one run may take.")] = (
        None
    )
    seed: Annotated[int | None, _option(metavar="N", help="The seed for Python, NumPy and torch.")] = None
    rtol: Annotated[float | None, _option(metavar="X", min=0, help="The relative tolerance.")] = None
    atol: Annotated[float | None, _option(metavar="X", min=0, help="The absolute tolerance.")] = None
    assume: Annotated[list[str] | None, _option(metavar="READING", help="Accept this reading of a fault.")] = None
    cpu: Annotated[bool, _option("--cpu", metavar="", help="Run code that hard-codes CUDA on the CPU.")] = False

    def is_wanted(self) -> bool:
        """Whether `--run` was given. The other options are an error without it."""
        for field in fields(self) if self.run is None else ():
            value = getattr(self, field.name)
            if value is not field.default and value != []:
                raise UsageError(f"--{field.name} only applies with --run CMD")
        return self.run is not None


def check_with_run(engine: Engine, running: RunOptions, output_format: Format) -> int:
    from gradmend.cli import with_run

    return with_run.check(engine, running, output_format)


def fix_with_run(engine: Engine, running: RunOptions, *, diff: bool, interactive: bool) -> int:
    from gradmend.cli import with_run

    return with_run.fix(engine, running, diff=diff, interactive=interactive)


def verify(
    before: Annotated[str, typer.Argument(help="The original: a folder, a file or a git revision.")],
    after: Annotated[str, typer.Argument(help="The changed version.")],
    running: RunOptions,
    output_format: Annotated[Literal["text", "json"], typer.Option("--format", help="How to print.")] = "text",
    preserve_results: Annotated[
        bool, typer.Option("--preserve-results", metavar="", help="Fail if the numbers change.")
    ] = False,
) -> int:
    """Run two versions of a program and compare their gradients."""
    if running.run is None:
        raise UsageError('verify needs the command that trains, as in --run "python train.py"')
    from gradmend.cli import with_run

    return with_run.verify(before, after, running, output_format, preserve_results=preserve_results)
