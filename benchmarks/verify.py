"""Time and memory of `gradmend verify`, as ratios to a plain run of the same script: `python -m benchmarks.verify`."""

from __future__ import annotations

import argparse
import os
import shlex
import socket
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
DISTRIBUTED = """\
import torch
from torch import nn

torch.distributed.init_process_group("gloo")
model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 4)))
optimizer = torch.optim.Adam(model.parameters())
for step in range(10):
    y = model(torch.randn(16, 8)).sigmoid()
    {write}
    optimizer.zero_grad()
    y.pow(2).mean().backward()
    optimizer.step()
torch.distributed.destroy_process_group()
"""
LIGHTNING = """\
import lightning
import torch
from torch import nn


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 4))

    def training_step(self, batch, index):
        y = self.layers(batch).sigmoid()
        {write}
        labels = y.argmax(1, keepdim=True).{cast}()
        return y.gather(1, labels).pow(2).mean()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


loader = torch.utils.data.DataLoader(torch.randn(80, 8), batch_size=16, shuffle=True)
lightning.Trainer(max_epochs=2, accelerator="cpu").fit(Model(), loader)
"""
TRAIN = [sys.executable, "train.py"]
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


def measure(before: str, after: str, train: list[str], *options: str, fixes: bool = False) -> tuple[Cost, Cost]:
    """A plain run of the right version; and its verification, or with `fixes` the `fix --run` of the wrong one."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, text in (("before", before), ("after", after)):
            (folder / name).mkdir()
            (folder / name / "train.py").write_text(text)
        question = ["fix"] if fixes else ["verify", "before", "after"]
        command = [sys.executable, "-m", "gradmend", *question, "--run", shlex.join(train), *options]
        return cost(train, folder / "after"), cost(command, folder / "before" if fixes else folder)


def print_times(name: str, pairs: list[tuple[Cost, Cost]]) -> None:
    plain, verified = (statistics.median(pair[side].seconds for pair in pairs) for side in (0, 1))
    print(f"  {name:20} plain {plain:5.2f} s  gradmend {verified:5.2f} s  ratio {verified / plain:.2f}")


def time_frameworks(rounds: int) -> None:
    print(f"Frameworks, medians of {rounds} (at most 4 times a plain run)")
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    torchrun = [str(Path(sys.executable).with_name("torchrun")), "--nproc-per-node=2", *meeting, "train.py"]
    ranks = [DISTRIBUTED.format(write=write) for write in ("y *= 2", "y = y * 2")]
    print_times("torchrun, two ranks", [measure(*ranks, torchrun) for _ in range(rounds)])
    wrong, right = LIGHTNING.format(write="y *= 2", cast="short"), LIGHTNING.format(write="y = y * 2", cast="long")
    print_times("Lightning, fix --run", [measure(wrong, right, TRAIN, fixes=True) for _ in range(rounds)])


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
        print_times(name, [measure(before, after, [*TRAIN, *arguments]) for _ in range(rounds)])


def weigh_large_model(step_counts: list[int]) -> None:
    print("100 million parameters, the largest process (under 3 times a plain run)")
    for name, before in (("saved write", SAVED_WRITE), ("stale forward", STALE_FORWARD)):
        for steps in step_counts:
            plain, verified = measure(before, RIGHT, [*TRAIN, *LARGE, str(steps)], "--steps", str(steps))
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
        time_frameworks(arguments.rounds)
    if arguments.steps:
        weigh_large_model(arguments.steps)


if __name__ == "__main__":
    main()
