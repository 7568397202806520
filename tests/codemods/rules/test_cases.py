"""A default fix of each runnable case, judged by running what it wrote."""

from pathlib import Path

import pytest

from codemods.checking import Checker
from codemods.fixing import Fixer
from codemods.project import Project
from codemods.selection import default_codes
from tests.codemods.rules.running import run, same
from tests.samples import cases, write_case

# Bugs within reach of reading that a default fix leaves, and whether each gets an error or a warning.
LEFT = {
    "equilibrium-warm-start-global": True,  # no expression in the loop reaches the state
    "learned-schedule-registered-as-buffers": True,  # a property would drop keys from the state dict
    "stem-stepped-before-deep-supervision": True,  # the second head may be meant to train the stem, or to probe it
    "decoder-stepped-before-coverage-loss": True,  # the second loss may be meant for the decoder too
    "explainer-edge-mask-installed-once": True,  # a call that is made for its effect is not moved
    "loss-normaliser-in-nonlocal": True,  # no expression reaches the state, which starts as a number
    "pose-regressor-minimised-by-helper": True,  # one helper makes both steps
    "ssm-kernel-kept-by-length": True,  # the cache's key is not known
    "volatile-noise-for-critic": False,  # a frozen first model, or a flag that was never needed
    "alignment-plot-rescales-through-numpy": False,  # memory shared with NumPy is not followed
    "censored-patients-tilde-on-bytes": False,  # the array is not known to hold only zeros and ones
    "deep-sdf-codes-cast-by-factory": False,  # the dtype is not known
    "exits-retain-flag-off-by-one": False,  # the flag is not known
    "hop-frames-windowed-in-place": False,  # no rule covers overlapping windows
    "residue-pair-ids-wrap-at-256": False,  # values are not tracked, so neither is overflow
}
HINTED = {"centre-crop-flattened-for-head"}  # fixed, though some sizes would work


def fix_folder(folder):
    """The findings before the fix, and whether it changed anything."""
    texts = {str(path): path.read_text() for path in folder.rglob("*.py")}
    checker = Checker(Project.of_texts(texts), dict.fromkeys(texts, default_codes()))
    findings = checker.findings()
    outcome = Fixer(checker, lambda finding: finding.choose_fix()).run()
    assert not checker.failures
    for path, history in outcome.histories.items():
        Path(path).write_text(history.current.text)
    return findings, bool(outcome.histories)


@pytest.mark.parametrize("case", cases(), ids=lambda case: case.name)
def test_case(case, tmp_path):
    tree = write_case(case, "before", tmp_path / "tree")
    findings, changed = fix_folder(tree)
    loud = {finding.code for finding in findings if finding.severity != "hint"} - {"GM206"}
    if case.before == "fine":
        assert not loud
    elif case.name in LEFT:
        assert bool(loud) == LEFT[case.name]
    elif case.reach == "static":
        assert bool(loud) == (case.name not in HINTED)
        assert changed
    if changed:
        meant = "before" if case.before == "fine" or case.name in LEFT else "right"
        right = write_case(case, meant, tmp_path / "right")
        assert same(run(tree / "main.py"), run(right / "main.py"))
        assert not fix_folder(tree)[1]
