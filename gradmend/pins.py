"""The release of torch that a project's requirements hold it to."""

from __future__ import annotations

import os
import re

from codemods.analysis.table.removed import Release, release

_FILES = ("requirements.txt", "environment.yml", "environment.yaml", "setup.py", "setup.cfg", "pyproject.toml")
# pip's `torch==0.4.1` or `torch>=0.3,<=0.4`, and conda's `- pytorch=0.4.1=py36`. A lower bound alone says nothing.
_PIN = re.compile(
    r"""^(?:[^#\n]*["']|[ \t-]*(?:\w+::)?)(?:py)?torch[ \t]*(?:>=?[ \t]*[\d.]+[ \t]*,[ \t]*)?(?:={1,3}|~=|<=)[ \t]*"""
    r"(\d+\.\d+(?:\.\d+)?)",
    re.MULTILINE,
)


def pinned_in(folder: str) -> Release | None:
    for name in _FILES:
        try:
            with open(os.path.join(folder, name), "rb") as file:
                data = file.read(1_000_000)
        except OSError:
            continue
        # PowerShell saves the output of `pip freeze` as UTF-16.
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
        if pins := _PIN.findall(text):
            return max(map(release, pins))
    return None
