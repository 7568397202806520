"""The options that come with `--run`."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Annotated, Any

import typer

from gradmend.errors import UsageError


def _option(*names: str, help: str, **details: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Running the program", show_default=False, **details)


@dataclass(frozen=True)
class RunOptions:
    """Each field is an option of `check`, `fix` and `verify`. None leaves the verifier's default."""

    run: Annotated[
        list[str] | None,
        _option(metavar="CMD", help="A command that trains, or a notebook. It is really executed. May be repeated."),
    ] = None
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
        for field in fields(self) if not self.run else ():
            value = getattr(self, field.name)
            if value is not field.default and value != []:
                raise UsageError(f"--{field.name} only applies with --run CMD")
        return bool(self.run)
