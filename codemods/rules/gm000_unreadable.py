from __future__ import annotations

from collections.abc import Iterator

from codemods.analysis.modules import Modules
from codemods.findings import Severity, Span
from codemods.rules.base import Claim, Rule
from codemods.syntax.scopes import Scope


class Unreadable(Rule):
    """A statement that does not parse is skipped, and the rest of the file is still checked. Python 2 statements,
    syntax newer than the interpreter that runs gradmend and half-typed lines all count. The names in a skipped
    statement become unknown, and no fix in its scope relies on a value never being read again.

    Withheld: Always. Port the statement, or run gradmend on a newer Python.
    """

    summary = "A file or statement could not be read."
    before = """
        print "epoch", epoch
    """

    def check_file(self, modules: Modules, scope: Scope) -> Iterator[Claim]:
        source = scope.source
        for part in (part for part in source.opaque if not part.is_magic):
            message = f"this statement was skipped: {part.reason}"
            yield self.claim(Severity.WARNING, Span(source.path, part.start, part.end), message)
