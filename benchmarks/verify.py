"""Time and memory of `gradmend verify`, as ratios to a plain run of the same script: `python -m benchmarks.verify`."""

from __future__ import annotations

import argparse
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

TRAINING = """\
import sys

import torch
from torch import nn

width, depth, steps = map(int, sys.argv[1:])
layers = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
optimizer = torch.optim.SGD(layers.parameters(), lr=0.01)
{before_loop}
for step in range(steps):
    x = torch.randn(16, width)
    for layer in layers:
        y = layer(x).tanh()
        {residual}
        x = y
    loss = (x * {scale}).pow(2).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""
NO_OPTIMIZER = """\
import torch

w = torch.randn(8, requires_grad=True)
y = w.exp()
{write}
y.pow(2).sum().backward()
"""
RIGHT = TRAINING.format(before_loop="", residual="y = y + x", scale="layers[0].bias.exp()")
SAVED_WRITE = TRAINING.format(before_loop="", residual="y += x", scale="layers[0].bias.exp()")
STALE_FORWARD = TRAINING.format(before_loop="scale = layers[0].bias.exp()", residual="y = y + x", scale="scale")
SMALL = ("32", "3", "10")
LARGE = ("2048", "24")  # 100.7 million parameters


@dataclass(frozen=True)
class Cost:
    seconds: float  # on the clock
    megabytes: float  # the peak of its largest process


def cost(command: list[str], folder: Path) -> Cost:
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        if process.returncode:
            sys.exit(f"{shlex.join(command)} failed:\n{output.read().decode(errors='replace')}")
    return Cost(seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


def measure(before: str, after: str, arguments: tuple[str, ...], *options: str) -> tuple[Cost, Cost]:
    """A plain run of the right version, and its verification."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, text in (("before", before), ("after", after)):
            (folder / name).mkdir()
            (folder / name / "train.py").write_text(text)
        train = [sys.executable, "train.py", *arguments]
        verify = [sys.executable, "-m", "gradmend", "verify", "before", "after", "--run", shlex.join(train), *options]
        return cost(train, folder / "after"), cost(verify, folder)


def time_small_scripts(rounds: int) -> None:
    no_optimizer = [NO_OPTIMIZER.format(write=write) for write in ("y += 1", "y = y + 1")]
    scripts = [
        ("unchanged", RIGHT, RIGHT, SMALL),
        ("saved write", SAVED_WRITE, RIGHT, SMALL),
        ("stale forward", STALE_FORWARD, RIGHT, SMALL),
        ("no optimizer", no_optimizer[0], no_optimizer[1], ()),
    ]
    print(f"Small scripts, medians of {rounds} (at most 2.5 times a plain run)")
    for name, before, after, arguments in scripts:
        pairs = [measure(before, after, arguments) for _ in range(rounds)]
        plain, verified = (statistics.median(pair[side].seconds for pair in pairs) for side in (0, 1))
        print(f"  {name:14} plain {plain:5.2f} s  verify {verified:5.2f} s  ratio {verified / plain:.2f}")


def weigh_large_model(step_counts: list[int]) -> None:
    print("100 million parameters, the largest process (under 3 times a plain run)")
    for name, before in (("saved write", SAVED_WRITE), ("stale forward", STALE_FORWARD)):
        for steps in step_counts:
            plain, verified = measure(before, RIGHT, (*LARGE, str(steps)), "--steps", str(steps))
            print(
                f"  {name:14} {steps:3} steps  plain {plain.megabytes:5.0f} MB  verify {verified.megabytes:5.0f} MB  "
                f"ratio {verified.megabytes / plain.megabytes:.2f}  ({plain.seconds:.0f} s, {verified.seconds:.0f} s)"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="of each timing; 0 skips them")
    parser.add_argument("--steps", type=int, nargs="*", default=[4, 16], help="for the large model; none skips it")
    arguments = parser.parse_args()
    if arguments.rounds:
        time_small_scripts(arguments.rounds)
    if arguments.steps:
        weigh_large_model(arguments.steps)


if __name__ == "__main__":
    main()
