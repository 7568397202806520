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


def test_a_crash_that_any_observed_run_has_is_gradmend_s_own(lab: Lab) -> None:
    text = TRAINING + "assert type(torch.Tensor.item).__name__ == 'method_descriptor'\n"
    assert lab.verify(text, text).cause is Cause.PROBE_FAILED


SCRIPTED = """
def slope(x: torch.Tensor):
    return torch.autograd.grad([x.sum()], [x])
if hasattr(torch.jit, "script"):
    torch.jit.script(slope)
"""


@pytest.mark.parametrize(
    "setup",
    [
        "limits = np.finfo(np.float32)",
        "model.append(nn.LazyBatchNorm1d()); optimizer.add_param_group({'params': nn.LazyLinear(2).parameters()})",
        "edges = torch.sparse_coo_tensor([[0], [1]], [1.0], (10**6, 10**6)); model.register_buffer('edges', edges)",
        "import pickle; pickle.dumps([torch.Tensor.tolist, torch.Tensor.to])",
        "torch.__future__.set_swap_module_params_on_conversion(True); model.double().float()",
        "model.register_buffer('unfilled', torch.tensor(float(__import__('os').getpid())))",
        "import random; torch.manual_seed(random.Random().getrandbits(30))",
        SCRIPTED,
    ],
    ids=["finfo", "lazy", "sparse", "pickle", "swap", "an unsteady buffer", "a generator", "TorchScript"],
)
def test_the_probe_leaves_a_correct_program_as_it_is(lab: Lab, setup: str) -> None:
    text = edited(TRAINING, "for step", f"{setup}\nfor step")
    report = lab.verify(text, edited(text, "pow(2)", "pow(2.0)"), explore=False)
    assert report.verdict is Verdict.MATCH, report.reason
    inspection = lab.inspect(text)
    assert (inspection.outcome.ran, inspection.problem, inspection.faults) == (True, None, ())
