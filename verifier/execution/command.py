"""The user's command, pointed at one version."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import mslex

from verifier.errors import VerifierError

BOOT_VARIABLE = "GRADMEND_BOOT"  # holds the entry that PYTHONPATH must keep for the probe to be loaded
_SHELL_SYNTAX = re.compile(r"[|&;<>()$`*?~\n]")
_QUOTED = re.compile(r"'[^']*'|\"[^\"$`]*\"")
_CMD_SYNTAX = re.compile(r"[|&<>()%^\n]|^\s*\S+\.(?:bat|cmd)\b")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_PYTHON = re.compile(r"python[\d.]*(\.exe)?")
_LAUNCHERS = ("torchrun", "pytest", "accelerate")  # scripts in Python that import torch


@dataclass(frozen=True)
class Command:
    text: str
    words: tuple[str, ...]
    variables: Mapping[str, str] = field(default_factory=dict)  # those set before its first word
    files: Mapping[str, bytes] = field(default_factory=dict)  # of its own, which are laid over every version
    steps: int | None = None  # in place of the options'
    unit_path: str | None = None  # of the file that it exercises

    @staticmethod
    def parse(command: str | Sequence[str], *, windows: bool = os.name == "nt") -> Command:
        text = command if isinstance(command, str) else shlex.join(command)
        try:
            words = list(command) if not isinstance(command, str) else _split(command, windows)
        except ValueError as error:
            raise VerifierError(f"cannot read the command {command!r}: {str(error).lower()}") from error
        variables = {}
        while isinstance(command, str) and words and not windows and (found := _ASSIGNMENT.fullmatch(words[0])):
            variables[found[1]] = found[2]
            del words[0]
        if not words:
            raise VerifierError("the command to run is empty")
        if len(words) == 1 and words[0].endswith(".ipynb"):
            words = ["python" if shutil.which("python") else "python3", "-m", "_gradmend_probe.notebook", *words]
        elif len(words) == 2 and words[1].endswith(".ipynb") and _PYTHON.fullmatch(os.path.basename(words[0])):
            words[1:1] = ["-m", "_gradmend_probe.notebook"]
        return Command(text, tuple(words), variables)

    def within(self, cwd: Path, originals: Sequence[Path], root: Path, boot: Path) -> list[str]:
        """The words to run in `cwd`, with absolute paths into the real trees turned into those of this version."""
        program = self.words[0]
        if os.sep in program and not (cwd / program).exists() and os.path.exists(program):
            program = os.path.abspath(program)  # an environment beside the two trees
        elif os.sep in program and _PYTHON.fullmatch(os.path.basename(program)):
            program = os.path.join(os.path.realpath(cwd / os.path.dirname(program)), os.path.basename(program))
        else:
            program = redirect(program, originals, root)
        rest = [redirect(word, originals, root) for word in self.words[1:]]
        if os.path.basename(program) == "env":
            rest = [re.sub("^PYTHONPATH=", lambda start: f"{start[0]}{boot}{os.pathsep}", word) for word in rest]
        return [program, *rest]


def _split(command: str, windows: bool) -> list[str]:
    if windows:
        needs_shell = _CMD_SYNTAX.search(re.sub(r'"[^"%]*"', "", command))
        return ["cmd.exe", "/d", "/s", "/c", command] if needs_shell else mslex.split(command, like_cmd=False)
    if _SHELL_SYNTAX.search(_QUOTED.sub("", command)):
        return ["/bin/sh", "-c", re.sub(r"(?<!\S)PYTHONPATH=", rf'\g<0>"${BOOT_VARIABLE}":', command)]
    return shlex.split(command)


def redirect(text: str, originals: Sequence[Path], root: Path) -> str:
    spellings = "|".join(re.escape(str(original)) for original in originals if original != original.parent)
    if not spellings:
        return text
    return re.sub(rf"(?<![\w./-])(?:{spellings})(?![\w.-])", lambda _: str(root), text)


def forkable(words: Sequence[str], search_path: str | None) -> tuple[str, list[str]] | None:
    """The interpreter and its arguments, if the command is a plain `python script.py`, `python -m` or a launcher."""
    program, name = shutil.which(words[0], path=search_path), os.path.basename(words[0])
    if program is None:
        return None
    if name in _LAUNCHERS:
        with open(program, "rb") as script:
            interpreter = os.fsdecode(script.readline(4096)).removeprefix("#!").strip()
        is_python = _PYTHON.fullmatch(os.path.basename(interpreter)) and os.path.isfile(interpreter)
        return (interpreter, [program, *words[1:]]) if is_python else None
    arguments = list(words[2:] if words[1:2] in (["-u"], ("-u",)) else words[1:])
    if not _PYTHON.fullmatch(name) or not arguments:
        return None
    return (program, arguments) if arguments[0].endswith(".py") or (arguments[0] == "-m" and arguments[1:]) else None


def is_python(program: str) -> bool:
    """An interpreter, or a launcher in Python. Either keeps the PYTHONPATH that it is given."""
    return bool(_PYTHON.fullmatch(os.path.basename(program))) or os.path.basename(program) in _LAUNCHERS


def write_shims(folder: Path) -> None:
    """For a script that sets PYTHONPATH: stand-ins for the programs on PATH, which put the probe's entry back."""
    folder.mkdir()
    own = shlex.quote(f"{folder}:")
    script = (
        "#!/bin/sh\n"
        f'case ":$PYTHONPATH:" in *":${BOOT_VARIABLE}:"*) ;;\n'
        f'  *) export PYTHONPATH="${BOOT_VARIABLE}${{PYTHONPATH:+:$PYTHONPATH}}" ;; esac\n'
        f'own={own}; rest="${{PATH##*"$own"}}"\n'
        'exec "$(PATH=$rest; command -v "${0##*/}")" "$@"\n'
    )
    names = ("python", "python3", *(f"python3.{minor}" for minor in range(9, 20)), *_LAUNCHERS, "jupyter", "deepspeed")
    for name in filter(shutil.which, names):
        (folder / name).write_bytes(os.fsencode(script))
        (folder / name).chmod(0o755)
