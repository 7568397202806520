"""CPU time and memory of `gradmend check`, as ratios within one run: `python -m benchmarks.check CORPUS`.

CORPUS is a folder that holds the timm and transformers packages. `make benchmark` installs them.
"""

from __future__ import annotations

import argparse
import compileall
import os
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

GRADMEND = str(Path(sysconfig.get_path("scripts")) / "gradmend")

SMALL_FILE = """\
import torch

model = torch.nn.Linear(4, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(10):
    weights = torch.ones(8, 1).expand(8, 2)
    weights[:, -1] = 2
    loss = (model(torch.randn(8, 4)) * weights).sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""

# Ten lines, each block built on the one before, with views, writes, a branch and a loop.
BLOCK = """\
    a{n} = torch.tanh(state @ weight)
    b{n} = a{n}.view(-1, 4)
    c{n} = b{n}.clone()
    c{n}[:, 0] = {n}
    if flag > {n}:
        c{n} = c{n} * 2
    for _ in range(2):
        c{n} = c{n} + b{n}
    d{n} = c{n}.gather(1, c{n}.argmax(1, keepdim=True))
    state = state + d{n}
"""


@dataclass(frozen=True)
class Cost:
    seconds: float  # of CPU, in all of the command's processes
    megabytes: float  # the peak of its largest process


def cost(command: Sequence[str | Path]) -> Cost:
    with tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        errors.seek(0)
        said = errors.read().decode()
    if process.returncode not in (0, 1) or "Traceback" in said:
        sys.exit(f"{command} ended with {process.returncode}:\n{said}")
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024))


def in_turn(rounds: int, *commands: Sequence[str | Path]) -> list[Cost]:
    """Each command's median time and largest peak. They take turns, so that a busy spell hits all alike."""
    runs = zip(*([cost(command) for command in commands] for _ in range(rounds)), strict=True)
    return [Cost(statistics.median(one.seconds for one in run), max(one.megabytes for one in run)) for run in runs]


def line_count(folder: Path) -> int:
    return sum(file.read_bytes().count(b"\n") for file in folder.rglob("*.py"))


def libraries(corpus: Path, rounds: int) -> None:
    timm, transformers = corpus / "timm", corpus / "transformers"
    commands = [GRADMEND, "check", timm], [sys.executable, "-m", "pyflakes", timm], [GRADMEND, "check", transformers]
    small, pyflakes, large = in_turn(rounds, *commands)
    few, many = line_count(timm), line_count(transformers)
    print(f"timm, {few:,} lines: {small.seconds:.2f} s, pyflakes {pyflakes.seconds:.2f} s", end="")
    print(f", ratio {small.seconds / pyflakes.seconds:.2f}; largest process {small.megabytes:.0f} MB")
    print(f"transformers, {many:,} lines: {large.seconds:.2f} s", end="")
    print(f", {large.seconds / many / (small.seconds / few):.2f} times timm's cost a line", end="")
    print(f"; largest process {large.megabytes:.0f} MB")


def long_function(rounds: int) -> None:
    """In this process, as start-up would flatter the ratio."""
    from codemods.api import check
    from gradmend.workers.gc_tuning import tune_interpreter

    def seconds(lines: int) -> float:
        head = "import torch\ndef train(flag):\n    weight = torch.randn(4, 4, requires_grad=True)\n"
        body = "".join(BLOCK.format(n=n) for n in range(lines // 10))
        bug = "    wide = torch.ones(1).expand(3)\n    wide += 1\n"
        text = f"{head}    state = torch.randn(4, 4)\n{body}    state.sum().backward()\n{bug}"
        start = time.process_time()
        findings = check(text)
        elapsed = time.process_time() - start
        if "GM101" not in [finding.code for finding in findings]:
            sys.exit(f"the analysis did not reach the end of {lines} lines, so its time says nothing")
        return elapsed

    tune_interpreter()
    seconds(10)
    short, long = map(statistics.median, zip(*((seconds(500), seconds(5000)) for _ in range(rounds)), strict=True))
    print(f"one function: 500 lines {short:.3f} s, 5,000 lines {long:.3f} s, ratio {long / short:.1f}")


def start_up(rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "train.py"
        file.write_text(SMALL_FILE)
        commands = [sys.executable, "-c", "import typer, rich.console"], [GRADMEND, "check", file, "--format=concise"]
        imports, check = in_turn(rounds * 7, *commands)
    print(f"importing typer and rich.console: {imports.seconds:.3f} s")
    print(f"one small file: {check.seconds:.3f} s, ratio {check.seconds / imports.seconds:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=["start-up", "libraries", "long-function"])
    options = parser.parse_args()
    for package in ("codemods", "gradmend"):  # as pip does when it installs them
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)
    if options.only in (None, "start-up"):
        start_up(options.rounds)
    if options.only in (None, "libraries"):
        libraries(options.corpus, options.rounds)
    if options.only in (None, "long-function"):
        long_function(options.rounds)


if __name__ == "__main__":
    main()
