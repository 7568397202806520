"""The programs that tests share: the fixtures, and small ones with one finding whose fix the rule's page promises."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

FIXTURES = Path(__file__).parents[1] / "fixtures"
RULE_FIXTURES = {f"{path.parent.name}/{path.stem}": path for path in sorted(FIXTURES.glob("rules/*/*.py"))}


@dataclass(frozen=True)
class Case:
    """A runnable program of fixtures/cases. fixtures/README.md explains the fields."""

    folder: Path
    name: str
    family: str
    variants: tuple[str, ...]  # "before", and those of "right" and "wrong" that it has
    before: str
    reach: str
    batch: int
    about: str


def cases():
    found = []
    for folder in sorted(path.parent for path in FIXTURES.glob("cases/*/*/case.json")):
        variants = ("before", *sorted(patch.stem for patch in folder.glob("*.patch")))
        fields = json.loads((folder / "case.json").read_text())
        found.append(Case(folder, folder.name, folder.parent.name, variants, **fields))
    return found


def write_case(case, variant, folder):
    """Writes one of the case's `variants` into a folder, and returns the folder. Its program is `main.py`."""
    shutil.copytree(case.folder / "before", folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    if variant != "before":
        outside_any_repository = os.environ | {"GIT_DIR": os.devnull}  # inside one, paths count from its root
        command = ["git", "apply", "--whitespace=nowarn", case.folder / f"{variant}.patch"]
        subprocess.run(command, cwd=folder, env=outside_any_repository, check=True)
    return Path(folder)


# GM101, a warning. Its fix is safe and changes results.
EXPANDED = """\
import torch


def weigh(mask, heatmaps):
    weights = mask.expand_as(heatmaps)  # one mask for all channels
    weights[:, -1] = 1
    return weights
"""
EXPANDED_FIXED = EXPANDED.replace("(heatmaps)  #", "(heatmaps).clone()  #")

# GM302, a hint. Its fix is safe and changes no result.
SCATTER = """\
import torch


def one_hot(labels, classes):
    table = torch.zeros(4, classes)
    return table.scatter_(1, labels, 1.0)
"""
SCATTER_FIXED = SCATTER.replace("(1, labels,", "(1, labels.long(),")

# GM208, a hint. Its only fix is unsafe.
ANOMALY = """\
import torch

torch.autograd.set_detect_anomaly(True)
weight = torch.ones(2)
"""

# GM401, with two alternatives.
VARIABLE_CLONE = """\
from torch.autograd import Variable


def fill(scores, index, values):
    scores = Variable(scores).clone()
    scores.scatter_(1, index.long(), values)
    return scores
"""

# GM201, in three parts that can be a notebook's cells. Its fix moves the second into the third.
SHARED_FORWARD = (
    "import torch\n\nweight = torch.ones(3, requires_grad=True)\noptimizer = torch.optim.SGD([weight], lr=0.1)",
    "scaled = weight * weight",
    "for step in range(3):\n    loss = scaled.sum()\n    loss.backward()\n"
    "    optimizer.step()\n    optimizer.zero_grad()",
)

CLEAN = "import torch\n\nweight = torch.ones(2)\n"


def notebook(*cells, indent=1, ensure_ascii=False):
    """A notebook as Jupyter saves it, with a Markdown cell first and an output under each code cell."""
    output = {"name": "stdout", "output_type": "stream", "text": ["損失 1.50\n"]}
    code = [
        {
            "cell_type": "code",
            "execution_count": number,
            "metadata": {"source": "not code"},
            "outputs": [output],
            "source": cell.splitlines(keepends=True),
        }
        for number, cell in enumerate(cells, 1)
    ]
    document = {
        "cells": [{"cell_type": "markdown", "metadata": {}, "source": ["# Title"]}, *code],
        "metadata": {"kernelspec": {"language": "python", "name": "python3"}},
        "nbformat": 4,
        "nbformat_minor": 4,
    }
    return json.dumps(document, indent=indent, ensure_ascii=ensure_ascii) + "\n"


def code_cells(text):
    return ["".join(cell["source"]) for cell in json.loads(text)["cells"] if cell["cell_type"] == "code"]
