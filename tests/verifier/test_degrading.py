"""What the probe cannot do, or does wrong, is said to be gradmend's."""

import shlex
import sys
from pathlib import Path

import pytest

from tests.verifier.harness import TRAINING, Lab, edited, program, write_tree
from verifier import Cause, Session, Verdict, Version

# Stands for a later torch: each name is gone by the time that the probe asks for it.
WITHOUT_PRIVATE_NAMES = """
import torch, torch.utils.checkpoint
del torch._C._autograd._pop_saved_tensors_default_hooks, torch._C._DisableAutocast, torch._C._has_storage
del torch._C._set_deterministic_algorithms
for name in [name for name in vars(torch.utils.checkpoint) if name.startswith("_checkpoint_without")]:
    delattr(torch.utils.checkpoint, name)
"""


def test_a_private_name_that_is_gone_turns_off_its_own_feature_alone(tmp_path: Path) -> None:
    text = program("torch.ones(3, requires_grad=True).gather(0, torch.ones(1)).sum().backward()")
    write_tree(tmp_path, {"main.py": text, "later/sitecustomize.py": WITHOUT_PRIVATE_NAMES})
    after = Version(tmp_path, {"main.py": edited(text, "ones(1)", "ones(1).long()").encode()})
    with Session(f"PYTHONPATH=later {shlex.quote(sys.executable)} main.py;", [tmp_path]) as session:
        report = session.verify(Version(tmp_path), after, explore=False)
    assert report.verdict is Verdict.REPAIRED, report.reason
    assert {note.partition(": ")[2].partition(" (")[0] for note in report.notes} == {
        "snapshots of saved tensors",
        "the leniencies inside a checkpoint",
        "recording under autocast at full precision",
        "passing over tensors without storage",
        "asking for deterministic kernels",
    }


def test_every_feature_works_on_this_torch(lab: Lab) -> None:
    assert [
        note for note in lab.inspect("import torch.utils.checkpoint\n" + TRAINING).notes if "turned off" in note
    ] == []


@pytest.mark.parametrize(
    "broken", ["observe.recorder'].sketch", "reference.views'].Views.after", "reference.dtypes'].Dtypes.before"]
)
def test_an_exception_in_the_probe_is_gradmend_s_own(lab: Lab, broken: str) -> None:
    inspection = lab.inspect(f"import sys, torch\nsys.modules['_gradmend_probe.{broken} = None\n{TRAINING}")
    assert (inspection.outcome.ran, inspection.problem.cause) == (True, Cause.PROBE_FAILED)
    assert "no fault of your program" in inspection.problem.reason
    assert "Traceback" in inspection.problem.advice


def test_a_crash_that_only_the_reference_run_has_is_gradmend_s_own(lab: Lab) -> None:
    inspection = lab.inspect(TRAINING + "assert not torch.overrides.has_torch_function((x,))\n")
    assert inspection.problem.cause is Cause.PROBE_FAILED


def test_arguments_that_trip_a_leniency_are_still_the_program_s_error(lab: Lab) -> None:
    inspection = lab.inspect(program("x = torch.ones(3, 2)\nx[7] = x[0]\n"))
    assert (inspection.problem, inspection.outcome.error.partition(":")[0]) == (None, "IndexError")
