"""gradmend as a LibCST codemod: `python -m libcst.tool codemod -x codemods.command.GradmendCommand PATHS`."""

from __future__ import annotations

import argparse
from collections.abc import Iterable

import libcst
from libcst.codemod import CodemodCommand, CodemodContext

from codemods.api import fix
from codemods.source.text import Source


class GradmendCommand(CodemodCommand):
    """Public. Fixes one module at a time, with no other file in view. What is left becomes LibCST's warnings."""

    DESCRIPTION = "Fixes PyTorch autograd bugs."

    @staticmethod
    def add_args(arg_parser: argparse.ArgumentParser) -> None:
        arg_parser.add_argument("--select", metavar="RULES", help="only these rules, with commas")
        arg_parser.add_argument("--ignore", metavar="RULES", default=(), help="not these rules")
        arg_parser.add_argument("--unsafe-fixes", action="store_true", help="allow fixes that rest on a guess")
        arg_parser.add_argument("--preserve-results", action="store_true", help="leave out fixes that change numbers")

    def __init__(
        self,
        context: CodemodContext,
        select: Iterable[str] | None = None,
        ignore: Iterable[str] = (),
        unsafe_fixes: bool = False,
        preserve_results: bool = False,
    ) -> None:
        super().__init__(context)
        self.select = select
        self.ignore = ignore
        self.unsafe_fixes = unsafe_fixes
        self.preserve_results = preserve_results

    def transform_module_impl(self, tree: libcst.Module) -> libcst.Module:
        fixed = fix(
            tree.code,
            path=self.context.filename or "main.py",
            select=self.select,
            ignore=self.ignore,
            unsafe_fixes=self.unsafe_fixes,
            preserve_results=self.preserve_results,
        )
        source = Source("", fixed.text)
        for finding in fixed.remaining:
            self.warn(f"line {source.position(finding.span.start)[0]}: {finding.code} {finding.message}")
        return libcst.parse_module(fixed.text).with_changes(encoding=tree.encoding) if fixed.applied else tree
