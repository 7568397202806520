"""The commands and their options. Each imports its work only when it is called."""

from __future__ import annotations

from typing import Annotated, Literal

import typer

from gradmend import __version__
from gradmend.cli.file_options import FileOptions
from gradmend.cli.groups import command_with_groups
from gradmend.cli.run_options import RunOptions
from gradmend.errors import UsageError


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"gradmend {__version__}")
        raise typer.Exit


def gradmend(
    version: Annotated[
        bool,
        typer.Option("--version", "-V", metavar="", help="Print the version.", callback=_print_version, is_eager=True),
    ] = False,
) -> None:
    """Find PyTorch autograd bugs, rewrite them, and run the program to show that the gradients are right."""


def check(
    files: FileOptions,
    running: RunOptions,
    output_format: Annotated[
        Literal["text", "concise", "json", "sarif", "github"],
        typer.Option("--format", metavar="FORMAT", help="text, concise, json, sarif or github."),
    ] = "text",
) -> int:
    """Report autograd bugs. With --run or --exercise, also those that running the code shows."""
    if running.is_wanted():
        from gradmend.cli import with_exercise, with_run

        observe = with_exercise.check if running.exercise else with_run.check
        return observe(files.engine(), running, output_format)
    from gradmend.cli.check import check

    return check(files.engine(), output_format)


def fix(
    files: FileOptions,
    running: RunOptions,
    diff: Annotated[bool, typer.Option("--diff", metavar="", help="Print the changes, and write nothing.")] = False,
    interactive: Annotated[bool, typer.Option("--interactive", "-i", metavar="", help="Ask before each fix.")] = False,
    verified_only: Annotated[
        bool, typer.Option("--verified-only", metavar="", help="Write no fix that is unconfirmed.")
    ] = False,
) -> int:
    """Rewrite the bugs. With --run or --exercise, verify the gradients before anything is written."""
    if running.is_wanted():
        from gradmend.cli import with_exercise, with_run

        verified_fix = with_exercise.fix if running.exercise else with_run.fix
        return verified_fix(files.engine(), running, diff=diff, interactive=interactive, verified_only=verified_only)
    if verified_only:
        raise UsageError("--verified-only only applies with --run CMD or --exercise")
    from gradmend.cli.fix import fix

    return fix(files.engine(), diff=diff, interactive=interactive)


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
    if not (running.run or running.exercise):
        raise UsageError('verify needs the command that trains, as in --run "python train.py", or --exercise')
    running.is_wanted()
    from gradmend.cli import with_exercise, with_run

    judge = with_exercise.verify if running.exercise else with_run.verify
    return judge(before, after, running, output_format, preserve_results=preserve_results)


def explain(
    rule: Annotated[str | None, typer.Argument(help="A code or a name. Without one, all rules are listed.")] = None,
) -> int:
    """Say what a rule finds, why that is a bug, and how it is fixed."""
    from gradmend.cli.explain import explain

    return explain(rule)


def lsp(stdio: Annotated[bool, typer.Option("--stdio", hidden=True)] = True) -> int:  # some clients always pass it
    """Serve diagnostics and quick fixes to an editor, over standard input and output."""
    from gradmend.lsp.server import serve

    return serve()


def application(first_argument: str | None) -> typer.Typer:
    """Typer builds a validator for each option of each command, so only the one that is called is added."""
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(gradmend)
    commands = (check, fix, verify, explain, lsp)
    for command in [command for command in commands if command.__name__ == first_argument] or commands:
        app.command()(command_with_groups(command))
    return app
