"""The options that come with `--run` and `--exercise`."""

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
    exercise: Annotated[
        bool, _option("--exercise", metavar="", help="Run each module on made-up inputs. It executes your code.")
    ] = False
    python: Annotated[str | None, _option(metavar="PATH", help="With --exercise, the interpreter to use.")] = None
    save_tests: Annotated[
        str | None, _option(metavar="FOLDER", help="With --exercise, keep each driver as a pytest file.")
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
        """Whether `--run` or `--exercise` was given. The other options are an error without the one they are for."""
        for field in fields(self):
            value, flag = getattr(self, field.name), f"--{field.name.replace('_', '-')}"
            if value is field.default or value == []:
                continue
            if field.name in ("python", "save_tests") and not self.exercise:
                raise UsageError(f"{flag} only applies with --exercise")
            if not self.run and (field.name == "steps" or not self.exercise):
                raise UsageError(f"{flag} only applies with --run CMD{' or --exercise' * (field.name != 'steps')}")
        return bool(self.run) or self.exercise
