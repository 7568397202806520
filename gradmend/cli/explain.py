"""`gradmend explain`."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable

from codemods.rules import all_rules
from codemods.selection import UnknownRuleError, codes_of
from gradmend.errors import UsageError
from gradmend.terminal.output import Line, print_lines


def explain(selector: str | None) -> int:
    rules = all_rules()
    if selector is None:
        widest = max(len(rule.name) for rule in rules.values())
        rows: Iterable[Line] = (
            [
                (code, "bold"),
                f"  {rule.name:<{widest}}  {rule.summary}",
                ("" if rule.default else " (off by default)", "dim"),
            ]
            for code, rule in sorted(rules.items())
        )
        print_lines(rows, sys.stdout)
        return 0
    try:
        pages = "\n\n".join(rules[code].page().rstrip() for code in sorted(codes_of(selector)))
    except UnknownRuleError as error:
        raise UsageError(str(error)) from None
    if sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        from rich.console import Console
        from rich.markdown import Markdown

        console = Console()
        console.print(Markdown(pages, code_theme="ansi_dark"), width=min(console.width, 100))
    else:
        print(pages)
    return 0
