#!/usr/bin/env python3
"""Score gradmend on bugs that the maintainers of public repositories fixed.

    python fixes.py fixes.tsv --mirror FOLDER

FOLDER holds each repository's git directory as OWNER+NAME/repo. Nothing in them is run. A row's lines are those of the
parent commit, as FIRST-LAST, or CELL:FIRST-LAST in a notebook. A finding counts when it, or a place that it names as
related, lies in those lines, and its rule fits the row's family. A row marked as having no fault should get none.
A finding that outlasts the maintainer's fix may be about something else, so only one that goes with it is a hit.
"""

import argparse
import csv
import io
import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

Finding = dict[str, Any]

NO_FAULT = "[no fault in 2.13]"
WRITES, GRAPHS = "GM1", "GM(20[1-4]|7)"
RULES = {
    **dict.fromkeys(["view-write", "saved-write", "leaf-write"], WRITES),
    **dict.fromkeys(["shared-forward", "second-backward", "carried-state", "early-step"], GRAPHS),
    "index-dtype": "GM30[125]",
    "mask-dtype": "GM303",
    "view-stride": "GM304",
    "legacy": "GM(40[134]|6)",
    "other": "GM(?!000|402)",
}


@dataclass(frozen=True)
class Span:
    path: str
    cell: int | None
    first: int
    last: int

    def holds(self, place: Finding) -> bool:
        same = (place["path"], place.get("cell")) == (self.path, self.cell)
        return same and self.first <= place["start"]["line"] <= self.last


def git(repo: Path, *arguments: str, stdin: bytes = b"") -> bytes:
    return subprocess.run(["git", "-C", repo, *arguments], input=stdin, capture_output=True, check=True).stdout


def export(repo: Path, commit: str, root: Path) -> None:
    """Write the commit's Python files and notebooks, less links and those that the mirror lacks."""
    entries = re.findall(rb"100\d+ blob (\w+)\t([^\0]+\.(?:py|ipynb))\0", git(repo, "ls-tree", "-rz", commit))
    blobs = io.BytesIO(git(repo, "cat-file", "--batch", stdin=b"".join(blob + b"\n" for blob, _ in entries)))
    for _, name in entries:
        size = blobs.readline().split()[-1]
        if size != b"missing":
            content, target = blobs.read(int(size) + 1)[:-1], (root / name.decode()).resolve()
            if target.is_relative_to(root.resolve()):
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(content)


def findings(repo: Path, commit: str, span: Span, family: str, whole: bool) -> list[Finding]:
    with tempfile.TemporaryDirectory() as root:
        export(repo, commit, Path(root))
        Path(root, ".git").mkdir()  # as in a clone, where it marks the project's root
        command = ["gradmend", "check", "." if whole else span.path, "--format", "json", "--jobs", "1"]
        done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    if not done.stdout:
        raise SystemExit(f"gradmend failed on {span.path} at {commit}:\n{done.stderr}")
    if done.returncode > 1:
        print(f"gradmend skipped a file at {commit}:", done.stderr.splitlines()[-1], file=sys.stderr)
    return [
        found
        for found in json.loads(done.stdout)["findings"]
        if re.match(RULES[family], found["code"]) and any(map(span.holds, [found, *found["related"]]))
    ]


def after(repo: Path, commit: str, span: Span) -> Span:
    """Where the span lies once the commit is made. In a notebook, that is taken to be its whole cell."""
    if span.cell is not None:
        return replace(span, first=1, last=10**6)
    first, last = span.first, span.last
    patch = git(repo, "diff", "-U0", f"{commit}^", commit, "--", span.path)
    for start, old, new in re.findall(rb"^@@ -(\d+),?(\d*) \+\d+,?(\d*)", patch, re.MULTILINE):
        growth = int(new or 1) - int(old or 1)
        first += growth * (int(start) + max(int(old or 1), 1) <= span.first)
        last += growth * (int(start) <= span.last)
    return replace(span, first=first, last=last)


def score(repo: Path, row: dict[str, str], whole: bool) -> list[str]:
    """The row's outcome, and then what else holds for it."""
    cell, _, lines = row["lines"].rpartition(":")
    span = Span(row["path"], int(cell) if cell else None, *map(int, lines.split("-")))
    found = findings(repo, row["commit"] + "^", span, row["family"], whole)
    loud = [one for one in found if one["severity"] != "hint"]
    if row["mechanism"].startswith(NO_FAULT):
        return ["false alarm" if loud else "rightly silent"]
    if not found:
        return ["missed"]
    best = loud or found
    left = findings(repo, row["commit"], after(repo, row["commit"], span), row["family"], whole)
    facts = {
        "found" if loud else "hint only": True,
        "safe fix": any(one["fix"] and one["fix"]["applicability"] == "safe" for one in best),
        "gone after": not {one["code"] for one in best} & {one["code"] for one in left},
    }
    return [fact for fact, holds in facts.items() if holds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", type=Path)
    parser.add_argument("--mirror", type=Path, required=True)
    parser.add_argument("--whole", action="store_true", help="check the whole project, not only the row's file")
    parser.add_argument("--verbose", action="store_true", help="print every row, not only the misses")
    parser.add_argument("--floor", type=float, default=0, help="share of the bugs that must be hits")
    options = parser.parse_args()
    totals: Counter[str] = Counter()
    absent: set[str] = set()
    with options.table.open(encoding="utf-8", newline="") as table:
        rows = list(csv.DictReader(table, delimiter="\t", quoting=csv.QUOTE_NONE))
    for row in rows:
        repo = options.mirror / row["repo"].replace("/", "+") / "repo"
        if not repo.is_dir():
            absent.add(row["repo"])
            continue
        facts = score(repo, row, options.whole)
        hit = {"found", "gone after"} <= set(facts)
        totals.update({"bugs": not row["mechanism"].startswith(NO_FAULT), "hits": hit})
        totals.update({"hits with a safe fix": hit and "safe fix" in facts, **dict.fromkeys(facts, 1)})
        if options.verbose or not (hit or facts == ["rightly silent"]):
            place = f"{row['repo']} {row['commit'][:10]} {row['path']}:{row['lines']}"
            print(", ".join(facts), place, row["family"], row["evidence"], sep="\t", flush=True)
    if absent:
        print("not in the mirror:", *sorted(absent))
    names = ["bugs", "hits", "hits with a safe fix", "hint only", "missed", "false alarm"]
    print(
        ", ".join(f"{name} {totals[name]:d}" for name in names), f"({len(absent)} repositories absent)" * bool(absent)
    )
    sys.exit(bool(absent or totals["false alarm"]) or totals["hits"] < options.floor * totals["bugs"])


if __name__ == "__main__":
    main()
