"""Runs the old and the new spelling of every row. The new one must give what old torch gave."""

import json
import warnings
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name

import pytest
import torch

from codemods import api
from codemods.analysis.modules import Modules
from codemods.analysis.run import Entries
from codemods.analysis.table.spellings import PACKAGES, SPELLINGS, Fate, Name
from codemods.analysis.triggers import when
from codemods.checking import Checker
from codemods.fixing import Fixer
from codemods.project import Project
from codemods.repairs.migration import spellings
from codemods.rules import all_rules
from fixtures.spellings import samples
from fixtures.spellings.samples import DOCUMENTED, SAMPLES, VISION, is_close, program, result_of

RECORDED = json.loads(Path(samples.__file__).with_name("results.json").read_text())
NOT_RUN = {".cuda": "it needs a GPU", "torchvision.datasets.LSUN": "it needs the data set"}


def outcome(text):
    """Its result or its error, and whether it warned."""
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            return result_of(text), bool(warned)
        except Exception as error:
            return error, bool(warned)


def rows_in(sample):
    modules = Modules(Project.of_texts({"/main.py": program(sample)}))
    return {found.row for found in spellings.found_in(modules, modules.scope("/main.py"), *Fate) if found.fix}


@pytest.mark.parametrize("sample", [*SAMPLES, *DOCUMENTED, *VISION], ids=lambda sample: sample[:40])
def test_the_new_spelling_gives_the_old_result(sample):
    if sample in VISION and not find_spec("torchvision"):
        pytest.skip("torchvision is not installed")
    expected = RECORDED[sample] if sample in SAMPLES else result_of(program((DOCUMENTED | VISION)[sample]))
    fixed = api.fix(program(sample), select="GM6", unsafe_fixes=True, from_torch="0.1")
    assert fixed.applied
    assert not fixed.remaining
    assert is_close(outcome(fixed.text)[0], expected), outcome(fixed.text)
    today, effects = outcome(program(sample))[0], {applied.fix.effect for applied in fixed.applied}
    if "repairs" in effects:
        assert isinstance(today, Exception)
    elif not (torch.__version__ >= "2.14" and any(row.fate is Fate.GOING for row in rows_in(sample))):
        assert is_close(today, expected) == (effects == {"keeps"})


def operations_in(text):
    modules = Modules(Project.of_texts({"/main.py": text}))
    trace = next(next(Entries(modules, modules.scope("/main.py"), when()).regular()).traces())
    results = [op.result and (op.result.dtype, op.result.rank) for op in trace.ops]
    return [(op.traits.shape, op.graph, op.in_place, len(op.operands), len(op.saved)) for op in trace.ops], results


@pytest.mark.parametrize("sample", [*SAMPLES, *DOCUMENTED, *VISION], ids=lambda sample: sample[:40])
def test_a_respelling_leaves_the_trace_as_it_was(sample):
    checker = Checker(Project.of_texts({"/main.py": program(sample)}), {"/main.py": frozenset(all_rules())})
    Fixer(checker, lambda finding: next((fix for fix in finding.fixes if fix.respells), None)).run()
    assert operations_in(checker.project.source("/main.py").text) == operations_in(program(sample))


def test_every_row_has_a_sample():
    tried = set().union(*map(rows_in, [*SAMPLES, *DOCUMENTED, *VISION]))
    mendable = [row for row in SPELLINGS if getattr(row, "new", True) or not isinstance(row, Name)]
    untried = [row.where for row in mendable if row not in tried and getattr(row, "new", None) != ()]
    assert sorted(untried) == sorted(NOT_RUN)


@pytest.mark.parametrize(
    "row", [row for row in SPELLINGS if isinstance(row, Name) and row.old[0] != "."], ids=lambda row: row.old
)
@pytest.mark.filterwarnings("ignore")
def test_a_name_is_gone_as_its_row_says(row):
    if not find_spec(row.old.partition(".")[0]):
        pytest.skip("torchvision is not installed")
    try:
        exists = resolve_name(row.old) is not None
    except (ImportError, AttributeError):
        exists = False
    assert exists == (row.fate is Fate.WARNS or (row.fate is Fate.GOING and torch.__version__ < row.since))


@pytest.mark.parametrize("package", PACKAGES)
def test_a_package_is_gone(package):
    assert find_spec(package) is None
    assert [found.code for found in api.check(f"from {package}.thnn import thing\n")] == ["GM602"]


def test_a_scripted_function_runs_without_torchscript():
    text = "import torch\n@torch.jit.script\ndef double(x):\n    return x * 2\ntraced = torch.jit.script(double)\n"
    assert api.fix(text).text == text
    assert api.fix(text, unsafe_fixes=True).text == text.replace("@torch.jit.script\n", "")


def test_a_removed_name_is_found_where_getattr_looks_it_up():
    text = "from torchvision import transforms\nsteps = [getattr(transforms, n) for n in ('Scale', 'Pad')]\n"
    assert api.fix(text).text == text
    assert api.fix(text, unsafe_fixes=True).text == text.replace("Scale", "Resize")
    assert not api.check(text.replace("transforms, n", "transforms, n, None"))


def test_a_quotient_that_is_cast_back_is_only_a_hint():
    text = "import torch\ndef rows(x):\n    best = torch.argmax(x.cuda(async=True), 1)\n    return (best / 5).{}()\n"
    found = [api.check(text.format(cast), select=["GM624"]) for cast in ("int", "float")]
    assert [[one.severity for one in each] for each in found] == [["hint"], ["warning"]]
    small, large = torch.tensor([2**24 - 1]), torch.tensor([2**25 + 1])
    assert (small / 1).int() == small and (large / 1).int() != large
