"""The user's command, pointed at a shadow tree."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from verifier.errors import VerifierError

_SHELL_SYNTAX = re.compile(r"[|&;<>()$`*?~\n]|^\s*\w+=")
_QUOTED = re.compile(r"'[^']*'|\"[^\"$`]*\"")
_PYTHON = re.compile(r"python[\d.]*(\.exe)?")


@dataclass(frozen=True)
class Command:
    text: str
    words: tuple[str, ...]

    @staticmethod
    def parse(command: str | Sequence[str]) -> Command:
        if not isinstance(command, str):
            text, words = shlex.join(command), list(command)
        elif _SHELL_SYNTAX.search(_QUOTED.sub("", command)):
            text, words = command, ["/bin/sh", "-c", command]
        else:
            try:
                text, words = command, shlex.split(command)
            except ValueError as error:
                raise VerifierError(f"cannot read the command {command!r}: {str(error).lower()}") from error
        if not words:
            raise VerifierError("the command to run is empty")
        return Command(text, tuple(words))

    def within(self, cwd: Path, originals: Sequence[Path], root: Path) -> list[str]:
        """The words to run in `cwd`, with absolute paths into the real trees turned into the shadow's."""
        program = self.words[0]
        if os.sep in program and not (cwd / program).exists() and os.path.exists(program):
            program = os.path.abspath(program)  # an environment beside the two trees
        elif os.sep in program and _PYTHON.fullmatch(os.path.basename(program)):
            program = os.path.join(os.path.realpath(cwd / os.path.dirname(program)), os.path.basename(program))
        else:
            program = redirect(program, originals, root)
        return [program, *(redirect(word, originals, root) for word in self.words[1:])]


def redirect(text: str, originals: Sequence[Path], root: Path) -> str:
    spellings = "|".join(re.escape(str(original)) for original in originals if original != original.parent)
    if not spellings:
        return text
    return re.sub(rf"(?<![\w./-])(?:{spellings})(?![\w.-])", lambda _: str(root), text)


def forkable(words: Sequence[str], cwd: Path) -> tuple[str, list[str]] | None:
    """The interpreter and its arguments, if the command is a plain `python script.py` or `python -m module`."""
    interpreter = shutil.which(words[0]) if _PYTHON.fullmatch(os.path.basename(words[0])) else None
    arguments = list(words[2:] if words[1:2] in (["-u"], ("-u",)) else words[1:])
    if interpreter is None or not arguments:
        return None
    is_script = arguments[0].endswith(".py") and (cwd / arguments[0]).is_file()
    return (interpreter, arguments) if is_script or (arguments[0] == "-m" and len(arguments) > 1) else None
