"""The verdicts on the right and the wrong repairs of fixtures/cases: `python -m benchmarks.accuracy`."""

from __future__ import annotations

import argparse
import random
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from tests.codemods.rules.running import run, same
from tests.samples import Case, cases, write_case
from verifier import Report, Session, Verdict, Version


def repairs(variant: str, sample: int | None = None) -> list[Case]:
    """The cases that have this variant, or a seeded sample of them."""
    found = [case for case in cases() if variant in case.variants]
    return found if sample is None else random.Random(0).sample(found, sample)


def verdicts(chosen: Sequence[Case], variant: str) -> Iterator[tuple[Case, Report]]:
    """What `gradmend verify` says of each. One session serves all, so that torch is imported once."""
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "project").resolve()
        root.mkdir()
        (root / "main.py").write_text("import torch.optim\n")  # what the session imports once, for all
        with Session([sys.executable, "main.py"], [root]) as session:
            for case in chosen:
                before, after = (Version(root, _files(case, name)) for name in ("before", variant))
                yield case, session.verify(before, after)


def is_accepted(case: Case, variant: str, report: Report) -> bool:
    """Some wrong repairs change no number. A `match` says only that, so for them it is the right verdict."""
    if report.verdict is not Verdict.MATCH or variant == "right" or case.before == "crash":
        return report.verified
    with tempfile.TemporaryDirectory() as scratch:
        before, after = (run(write_case(case, name, Path(scratch, name)) / "main.py") for name in ("before", variant))
    return not same(before, after)


def _files(case: Case, variant: str) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as scratch:
        paths = (path for path in write_case(case, variant, scratch).rglob("*") if path.is_file())
        return {path.relative_to(scratch).as_posix(): path.read_bytes() for path in paths}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int, help="only so many of each variant")
    parser.add_argument("--variants", nargs="+", choices=["right", "wrong"], default=["right", "wrong"])
    arguments = parser.parse_args()
    for variant in arguments.variants:
        counts: Counter[str] = Counter()
        for case, report in verdicts(repairs(variant, arguments.sample), variant):
            counts[report.verdict] += 1
            if is_accepted(case, variant, report) != (variant == "right"):
                print(f"  {case.family}/{case.name}: {report.verdict}: {report.reason}", flush=True)
        print(f"{counts.total()} {variant} repairs:", ", ".join(f"{n} {name}" for name, n in counts.most_common()))


if __name__ == "__main__":
    main()
