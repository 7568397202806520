"""The reference run's own table of old spellings, against what old torch gave."""

import json
from importlib.util import find_spec
from inspect import getsource
from pathlib import Path
from textwrap import indent

from fixtures.spellings import samples
from tests.verifier.harness import TRAINING, edited, line_of, program
from verifier import Assumption, Verdict

RECORDED = json.loads(Path(samples.__file__).with_name("results.json").read_text())
# torch knows its built-in functions by identity, so the reference run leaves them unwrapped.
LACKING = ("torch.linspace", "torch.normal")


def test_each_old_spelling_gives_its_old_result(lab):
    documented = samples.DOCUMENTED | (samples.VISION if find_spec("torchvision") else {})
    expected = RECORDED | {old: samples.result_of(samples.program(new)) for old, new in documented.items()}
    text = getsource(samples.plain) + getsource(samples.is_close) + "wrong = []\n"
    for sample, result in expected.items():
        if not any(word in sample for word in LACKING):
            text += f"def sample():\n{indent(samples.program(sample), '    ')}    return plain(RESULT)\n"
            text += f"wrong += [] if is_close(sample(), {result!r}) else [{sample!r}]\n"
    text += "assert not wrong, wrong\n"
    reference = lab.session._caches[0].reference(lab.version(text), [Assumption("old-torch")])
    assert reference.run.outcome.error is None
    assert reference.run.outcome.ending == "finished"


def test_a_program_that_probes_for_old_names_gets_todays_answers(lab):
    text = program("""
        try:
            from torch._six import inf
        except ImportError:
            inf = None
        assert inf is None and not hasattr(np, "float") and getattr(torch, "rfft", None) is None
        assert (torch.tensor([3]) / 2).item() == 1.5
    """)
    inspection = lab.inspect(text + TRAINING)
    assert inspection.outcome.ran
    assert not inspection.faults


def test_a_wrong_port_is_refused(lab):
    before = edited(TRAINING, "loss.backward()", "loss.backward(torch.FloatTensor([-1]))")
    report = lab.verify(before, edited(before, "torch.FloatTensor([-1])", "torch.tensor(-1.0)"))
    assert report.verdict is Verdict.REPAIRED
    assert [fault.place.line for fault in report.faults] == [line_of(before, "loss.backward")]
    assert lab.verify(before, TRAINING, explore=False).verdict is Verdict.MISMATCH


def test_a_pickle_is_loaded_only_when_it_is_trusted(lab):
    before = program("""
        torch.save(nn.Linear(1, 1), "layer.pt")
        torch.load("layer.pt")
    """)
    before += TRAINING
    after = edited(before, 'load("layer.pt")', 'load("layer.pt", weights_only=False)')
    assert "UnpicklingError" in lab.inspect(before).outcome.error
    assert lab.verify(before, after, ["trusted"], explore=False).verdict is Verdict.REPAIRED
