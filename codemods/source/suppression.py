"""`# gradmend: ignore[GM101]` and `# noqa: GM101`, on any line of the statement that a finding starts in."""

from __future__ import annotations

import re
from bisect import bisect_right

from codemods.findings import Edit, Finding
from codemods.source.lines import end_of_line
from codemods.source.recovery.scanner import comments, logical_lines
from codemods.source.text import Source

_IGNORE = re.compile(r"#\s*gradmend:\s*ignore(?:\s*\[(?P<rules>[^]]*)\]|(?![\w-]|\s*\[))")
# A bare noqa was written for a style checker, and must not hide a wrong gradient.
_NOQA = re.compile(r"#\s*(?i:noqa)\s*:\s*(?P<rules>[A-Z]+\d+(?:[,\s]+[A-Z]+\d+)*)")
_RULE = re.compile(r"[\w-]+")


class Suppressions:
    """The suppression comments of one source."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._statements: list[tuple[int, int]] | None = None

    def cover(self, finding: Finding) -> bool:
        text = self._source.text
        if "gradmend:" not in text and finding.code not in text:
            return False
        for comment in self._comments(finding.span.start):
            for directive in (*_IGNORE.finditer(comment[0]), *_NOQA.finditer(comment[0])):
                rules = directive["rules"]
                if rules is None or {finding.code, finding.name} & set(_RULE.findall(rules)):
                    return True
        return False

    def edit_to_ignore(self, finding: Finding) -> Edit:
        """Adds the finding's code to its statement's comment, or a comment to the statement's last line."""
        for comment in self._comments(finding.span.start):
            if (directive := _IGNORE.search(comment[0])) and directive["rules"]:
                at = comment.start() + directive.end("rules")
                return Edit(at, at, f", {finding.code}")
        start, end = self._statement(finding.span.start)
        at = start + len(self._source.text[start:end].rstrip(" \t"))
        return Edit(at, at, f"  # gradmend: ignore[{finding.code}]")

    def _comments(self, offset: int) -> list[re.Match[str]]:
        return list(comments(self._source.text, *self._statement(offset)))

    def _statement(self, offset: int) -> tuple[int, int]:
        """The logical line at `offset`, with its final comment. Of a compound statement, that is the header."""
        text = self._source.text
        if self._statements is None:
            lines = logical_lines(self._source.masked)
            self._statements = [(line.start, end_of_line(text, line.end)) for line in lines]
        index = bisect_right(self._statements, (offset, len(text))) - 1
        if index >= 0 and offset <= self._statements[index][1]:
            return self._statements[index]
        return self._source.line_start(self._source.position(offset)[0]), end_of_line(text, offset)
