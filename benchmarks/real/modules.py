#!/usr/bin/env python3
"""Score gradmend on real nn.Modules, with torch itself as the judge.

FOLDER is `generated/` of jansel/pytorch-jit-paritybench: the modules of 2,000 GitHub projects, one file a project,
each with arguments that it accepts. Every module is run forward and backward in training mode.

    label   which modules run, and which torch refuses for an autograd fault      (slow; once, into LABELS)
    seed    write copies of the projects to --to, each with one ordinary slip (a dropped clone, `+=`, inplace=True)
            that torch refuses; that folder and its labels.jsonl then serve as FOLDER and LABELS
    fix     rewrite each file; a refused module must then give the gradients that it gave before the slip (or, with
            no slip, when saved tensors are snapshots), and a module that ran must give the numbers that it gave
    drive   how many direct subclasses of nn.Module `gradmend check --exercise` runs without those arguments

Missing packages are mocked. The code runs in a child that may open no socket and start no process; with a --tool that
executes it too, run this script under `unshare -n`.
Run this with a Python that has torch and numpy.
"""

from __future__ import annotations

import argparse
import ast
import contextlib
import importlib.abc
import importlib.machinery
import json
import os
import random
import re
import resource
import shlex
import signal
import subprocess
import sys
import tempfile
import types
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

import numpy
import torch

Outcome = dict[str, Any]  # "fault" or "error" where it raised; "numbers" where there are any to compare

FAULTS = {
    "modified by an inplace operation": "saved-write",
    "is a view and is being modified inplace": "view-write",
    "is a view and its base or another view": "view-write",
    "refers to a single memory location": "view-write",
    "refer to a single memory location": "view-write",
    "used in an in-place operation": "leaf-write",
    "backward through the graph a second time": "second-backward",
}
SLIPS = (
    (r"\.clone\(\)", ""),
    (r"\.contiguous\(\)(?=\.view)", ""),
    (r"\.long\(\)", ""),
    (r"^( +)(\w+) = \2 ([-+*/]) (?=[\w.]+(\([^()]*\))?$)", r"\1\2 \3= "),
    (r"^( +)(\w+) = ([\w.]+(?:\([^()]*\))?) ([+*]) \2$", r"\1\2 \4= \3"),
    (r"(?<!torch)(?<!F)\.(masked_fill|clamp|mul|div|add|scatter|sigmoid|tanh|exp)\(", r".\1_("),
    (r"(nn\.(?:ReLU|ELU|SiLU))\(\)", r"\1(inplace=True)"),
    (r"(nn\.Dropout(?:2d)?\([\w.=]+)\)", r"\1, inplace=True)"),
)
TYPE_FAULTS = {"view size is not": "view-stride", "dtype int": "index-dtype", "used as indices": "index-dtype"}
FORBIDDEN = ("socket.", "subprocess.", "os.system", "os.exec", "os.spawn", "os.posix_spawn", "shutil.rmtree")
MISFED = {"test_kuprel_min_dalle.py"}  # its recorded arguments contradict its own callers: a float for a bool mask
MODULE = {"Module", "nn.Module", "torch.nn.Module"}
CPU_SECONDS_A_MODULE = 0.5
LARGEST_LAYER = 1_000_000


class Absent(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Stands in for any package that is not installed, once a project's file is being read."""

    def find_spec(self, name: str, path: object, target: object = None) -> importlib.machinery.ModuleSpec | None:
        return None if name.startswith("torch.") else importlib.machinery.ModuleSpec(name, self, is_package=True)

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> Any:
        return MagicMock(__path__=[], __spec__=spec, __name__=spec.name)

    def exec_module(self, module: object) -> None:
        pass


class Settings(dict[str, Any]):
    __getattr__ = dict.__getitem__


class Block(torch.nn.Identity):
    expansion = 1

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return input.clone()


def any_layer(inputs: int | None = None, outputs: int | None = None, *_: object, **__: object) -> torch.nn.Module:
    return torch.nn.Linear(inputs, outputs) if inputs and outputs else Block()


class TooBig(BaseException):
    pass


def give_up(*_: object) -> None:
    raise TooBig


def confine() -> None:
    def refuse(event: str, _: object) -> None:
        if event.startswith(FORBIDDEN):
            raise PermissionError(event)

    helpers = types.SimpleNamespace(
        _mock_config=Settings, _mock_layer=any_layer, _paritybench_base=object,
        _fails_compile=lambda: lambda test: test, patch_functional=lambda: None,
    )  # fmt: skip
    sys.modules["_paritybench_helpers"] = helpers  # type: ignore[assignment]
    sys.meta_path.append(Absent())
    for stream in (0, 1, 2):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
    resource.setrlimit(resource.RLIMIT_DATA, (6 << 30, 6 << 30))
    signal.signal(signal.SIGPROF, give_up)
    signal.alarm(300)
    torch.set_num_threads(1)
    torch.nn.modules.module.register_module_parameter_registration_hook(
        lambda _, __, p: give_up() if p is not None and p.numel() > LARGEST_LAYER else None
    )
    sys.addaudithook(refuse)


def floats_in(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor) and value.is_floating_point():
        yield value
    elif isinstance(value, list | tuple | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from floats_in(part)


def train_once(case: tuple[Any, ...]) -> list[float]:
    """The loss, and each gradient projected on a fixed direction. Only the first input carries a graph."""
    torch.manual_seed(0), random.seed(0), numpy.random.seed(0)
    arguments, keywords = case[1]()
    module = case[0](*arguments, **keywords)
    module.train()
    inputs, keywords = case[2]()
    leaves = list(module.parameters())
    if inputs and isinstance(inputs[0], torch.Tensor) and inputs[0].is_floating_point():
        leaves.append(inputs[0].requires_grad_())
        inputs[0] = inputs[0].clone()

    def projected(tensor: torch.Tensor) -> torch.Tensor:
        return (tensor * torch.linspace(1, 2, tensor.numel()).view(tensor.shape)).sum()

    loss = sum(map(projected, floats_in(module(*inputs, **keywords))))
    loss.backward()
    return [loss.item(), *(0.0 if p.grad is None else projected(p.grad.to_dense()).item() for p in leaves)]


def outcome_of(case: tuple[Any, ...]) -> Outcome:
    try:
        numbers = train_once(case)
        return {"numbers": numbers} if numpy.isfinite(numbers).all() else {"error": "not finite"}
    except Exception as error:
        fault = next((name for words, name in FAULTS.items() if words in str(error)), None)
        if fault is None:
            return {"error": f"{type(error).__name__}: {error}"[:100]}
    with contextlib.suppress(Exception), torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda kept: kept):
        return {"fault": fault, "numbers": train_once(case)}
    return {"fault": fault}


def execute(file: Path, only: set[str] | None, patience: float) -> Iterator[tuple[str, Outcome]]:
    project = sys.modules[file.stem] = types.ModuleType(file.stem)
    exec(compile(file.read_bytes(), file.name, "exec"), vars(project))
    for case in project.TESTCASES:
        if only is None or case[0].__name__ in only:
            with contextlib.suppress(TooBig):
                signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS_A_MODULE * patience)
                outcome = outcome_of(case)
                signal.setitimer(signal.ITIMER_PROF, 0)
                yield case[0].__name__, outcome


def run(file: Path, only: set[str] | None = None, patience: float = 1) -> dict[str, Outcome]:
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "outcomes")
        log.touch()
        if (child := os.fork()) == 0:
            try:
                os.chdir(scratch)
                confine()
                with log.open("w", buffering=1) as out:
                    for row in execute(file, only, patience):
                        print(json.dumps(row), file=out)
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        return dict(map(json.loads, log.read_text().splitlines()))


def agree(a: Outcome, b: Outcome) -> bool:
    x, y = (torch.tensor(one.get("numbers", [])) for one in (a, b))
    scale = float(x.nan_to_num(0, 0, 0).abs().max()) if len(x) else 0
    return x.shape == y.shape and torch.allclose(x, y, rtol=1e-3, atol=1e-5 * scale, equal_nan=True)


def label(files: list[Path], labels: Path) -> Counter[str]:
    with labels.open("a+", buffering=1) as out:
        out.seek(0)
        done = {json.loads(line)[0] for line in out}
        for file in files:
            if file.name not in done:
                print(json.dumps([file.name, run(file)]), file=out)
    rows = map(json.loads, labels.read_text().splitlines())
    return Counter(o.get("fault") or ("other error" if "error" in o else "runs") for _, r in rows for o in r.values())


def slips(text: str, classes: set[str]) -> Iterator[tuple[str, str]]:
    """A class, and the text with one slip in that class: at most one of each kind, in a fixed shuffled order."""
    lines, choice = text.split("\n"), random.Random(zlib.crc32(text.encode()))
    nodes = {node.name: node for node in ast.parse(text).body if isinstance(node, ast.ClassDef)}
    rows = [
        (n, row) for n in sorted(classes & nodes.keys()) for row in range(nodes[n].lineno, nodes[n].end_lineno or 0)
    ]
    for pattern, replacement in choice.sample(SLIPS, len(SLIPS)):
        if places := [(name, row) for name, row in rows if re.search(pattern, lines[row])]:
            name, row = choice.choice(places)
            yield name, "\n".join([*lines[:row], re.sub(pattern, replacement, lines[row], count=1), *lines[row + 1 :]])


def seed(files: list[Path], labels: Path, target: Path) -> Counter[str]:
    known, count = dict(map(json.loads, labels.read_text().splitlines())), Counter[str]()
    target.mkdir(parents=True, exist_ok=True)
    with (target / "labels.jsonl").open("w", buffering=1) as out:
        for file in files:
            sound = {name: o for name, o in known.get(file.name, {}).items() if o.keys() == {"numbers"}}
            copy = target / file.name
            for name, text in slips(file.read_text(), set(sound)) if sound else ():
                copy.write_text(text)
                new = run(copy, {name}).get(name, {})
                fault = new.get("fault") or next((f for w, f in TYPE_FAULTS.items() if w in new.get("error", "")), None)
                if fault and ("numbers" not in new or agree(sound[name], new)):  # or the slip changes the forward pass
                    print(json.dumps([file.name, {name: {**sound[name], "fault": fault}}]), file=out)
                    count[fault] += 1
                    break
                copy.unlink()
    return count


def fix(files: list[Path], labels: Path, command: list[str], refused_only: bool) -> Counter[str]:
    known, count = dict(map(json.loads, labels.read_text().splitlines())), Counter[str]()
    for file in files:
        before = {name: o for name, o in known.get(file.name, {}).items() if "error" not in o}
        refused = {name for name, outcome in before.items() if "fault" in outcome}
        if file.name in MISFED or not (refused if refused_only else before):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            copy, (code, mark, arguments) = Path(scratch, file.name), file.read_bytes().partition(b"\nTESTCASES")
            copy.write_bytes(code)  # the tool does not get to see the arguments
            subprocess.run([*command, copy.name], cwd=scratch, capture_output=True, stdin=subprocess.DEVNULL)
            copy.write_bytes(copy.read_bytes() + mark + arguments)
            after = before if copy.read_bytes() == file.read_bytes() else run(copy, set(before), patience=8)
        mended = set()
        for name, old in before.items():
            new = after.get(name, {"error": "no result"})
            runs = "fault" not in new and "error" not in new
            right = runs and ("numbers" not in old or agree(old, new))
            count["refused" if name in refused else "ran"] += 1
            if name in refused and right:
                mended.add(name)
            elif name in refused and not runs:
                print(f"{file.name} {name}: still refused: {old['fault']}", flush=True)
            elif not right:
                count["changed"] += 1
                print(f"{file.name} {name}: CHANGED: {new.get('error', new.get('fault', 'other numbers'))}", flush=True)
        count.update(
            {"mended": len(mended), "projects": bool(refused), "projects mended": bool(refused) and mended == refused}
        )
    return count


def drive(files: list[Path]) -> Counter[str]:
    count = Counter[str]()
    for file in files:
        code = file.read_bytes().partition(b"\nTESTCASES")[0]
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, file.name).write_bytes(code)
            command = ["gradmend", "check", "--exercise", "--format", "json"]
            report = json.loads(subprocess.run(command, cwd=scratch, capture_output=True).stdout)
        driven = {unit["line"] for unit in report["exercised"] if unit["ran"]}
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.ClassDef) and not MODULE.isdisjoint(map(ast.unparse, node.bases)):
                count["driven" if node.lineno in driven else "not driven"] += 1
    return count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mode", choices=("label", "seed", "fix", "drive"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--to", type=Path, default=Path("seeded"), help="where seed writes")
    parser.add_argument(
        "--half", type=int, choices=(0, 1), default=0, help="gradmend is developed on 0, so 1 shows how it generalises"
    )
    parser.add_argument("--first", type=int, help="only so many projects, in a fixed shuffled order")
    parser.add_argument("--largest", type=int, help="only projects with at most so many `forward` methods")
    parser.add_argument("--tool", default="gradmend fix", help="the command that rewrites a file")
    parser.add_argument("--refused-only", action="store_true", help="skip projects in which nothing is refused")
    parser.add_argument("--floor", type=float, default=0, help="share of projects that must be wholly mended")
    args = parser.parse_args()
    torch.use_deterministic_algorithms(True, warn_only=True)  # fills fresh memory with NaN, so that runs repeat
    files = sorted(args.folder.resolve().glob("test_*.py"), key=lambda file: zlib.crc32(file.name.encode()))
    files = [f for f in files if zlib.crc32(f.name.encode()) % 2 == args.half and b"TESTCASES" in f.read_bytes()]
    files = [f for f in files if args.largest is None or f.read_bytes().count(b"def forward") <= args.largest]
    if args.mode == "drive":
        print(dict(drive(files[: args.first])))
        return
    if args.mode == "label":
        print(dict(label(files[: args.first], args.labels)))
        return
    if args.mode == "seed":
        print(dict(seed(files[: args.first], args.labels, args.to.resolve())))
        return
    count = fix(files[: args.first], args.labels, shlex.split(args.tool), args.refused_only)
    print(
        f"projects mended {count['projects mended']}/{count['projects']}; modules mended {count['mended']}/"
        f"{count['refused']}; changed {count['changed']} of {count['ran'] + count['refused']}"
    )
    sys.exit(
        bool(count["changed"]) or not count["projects"] or count["projects mended"] < args.floor * count["projects"]
    )


if __name__ == "__main__":
    main()
