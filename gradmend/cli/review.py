"""`gradmend fix --interactive`."""

from __future__ import annotations

import sys

from codemods.fixing import Proposal, merged_edits
from gradmend.reports.diff import diff_lines
from gradmend.reports.text import framed
from gradmend.terminal.output import print_lines
from gradmend.terminal.places import Sources

_ANSWERS = ("yes", "no", "all", "quit")


class Review:
    """Shows each fix with its reason. After `quit`, or the end of the input, the fixes accepted so far are kept."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._accepted_rules: set[str] = set()
        self._has_quit = False

    def approve(self, proposal: Proposal) -> bool:
        code = proposal.finding.code
        if self._has_quit or code in self._accepted_rules:
            return code in self._accepted_rules
        reason = framed(proposal.finding, proposal.fix, self._sources)
        print_lines(
            [*reason, *diff_lines(proposal.source, proposal.source.edited(merged_edits([proposal])))], sys.stderr
        )
        answer = _ask(f"Apply this fix? [y]es, [n]o, [a]ll of {code}, [q]uit: ")
        self._has_quit = answer == "quit"
        if answer == "all":
            self._accepted_rules.add(code)
        return answer in ("yes", "all")


def _ask(question: str) -> str:
    while True:
        print(question, end="", file=sys.stderr, flush=True)
        typed = sys.stdin.readline() or "quit"
        word = typed.strip().lower()
        if answer := next((answer for answer in _ANSWERS if word and answer.startswith(word)), None):
            print(file=sys.stderr)
            return answer
