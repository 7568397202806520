"""What must not change a finding: the layout of the code, the filter of entry points, and the selection of rules."""

import ast
import contextlib
import os
from collections import Counter
from functools import cache
from itertools import pairwise
from pathlib import Path

import pytest
import torch

from codemods.analysis.reach import Reach
from codemods.checking import Checker
from codemods.project import Project
from codemods.rules import all_rules
from tests.codemods.disguises import reimported, respaced
from tests.codemods.seeding import seeded
from tests.samples import RULE_FIXTURES, cases

ALL = frozenset(all_rules())
PROGRAMS = {name: [path] for name, path in RULE_FIXTURES.items()} | {
    case.name: sorted((case.folder / "before").rglob("*.py")) for case in cases()
}
# Every rule fixture and a quarter of the cases, or with GRADMEND_ALL_CASES=1 all of them.
DISGUISED = [*RULE_FIXTURES, *(case.name for case in cases()[:: 1 if os.environ.get("GRADMEND_ALL_CASES") else 4])]
# Files of the installed torch that are written in Python with tensors, as a user's are.
REAL_FILES = """
    nn/modules/adaptive.py nn/modules/transformer.py nn/utils/spectral_norm.py nn/utils/parametrizations.py
    ao/nn/quantizable/modules/activation.py ao/nn/quantizable/modules/rnn.py ao/nn/qat/modules/conv.py
    ao/pruning/sparsifier/weight_norm_sparsifier.py distributions/multivariate_normal.py distributions/transforms.py
    distributions/wishart.py distributions/lkj_cholesky.py distributions/von_mises.py _lowrank.py optim/radam.py
""".split()


def findings(texts, codes=ALL):
    checker = Checker(Project.of_texts(texts), dict.fromkeys(texts, codes))
    found = checker.findings()
    assert not checker.failures
    return found


@cache
def as_written(name):
    texts = {str(path): path.read_text() for path in PROGRAMS[name]}
    return texts, findings(texts)


@cache
def statements(text):
    nodes = (node for node in ast.walk(ast.parse(text)) if not isinstance(node, ast.Import | ast.ImportFrom))
    return sorted((node for node in nodes if isinstance(node, ast.stmt)), key=lambda node: node.lineno)


def outline(texts, found):
    """Each finding by the ordinal of its statement, imports aside, which no disguise changes."""
    entries = []
    for finding in found:
        text = texts[finding.span.path]
        line = text.count("\n", 0, finding.span.start) + 1
        ordinal = sum(node.lineno <= line for node in statements(text))
        if "imported and not used" not in finding.message:  # respelling leaves the old import unused
            fixes = tuple((fix.effect, fix.safe) for fix in finding.fixes)
            entries.append((finding.span.path, ordinal, finding.code, finding.severity, fixes))
    return Counter(entries)


@pytest.mark.parametrize("name", DISGUISED)
def test_comments_spacing_wrapping_and_import_spelling_change_no_finding(name):
    texts, found = as_written(name)
    try:
        plain = {path: ast.unparse(ast.parse(text)) for path, text in texts.items()}
    except SyntaxError:
        pytest.skip("only Python 3 can be disguised")
    disguised = {path: respaced(reimported(text)) for path, text in texts.items()}
    if any(a.lineno == b.lineno for text in texts.values() for a, b in pairwise(statements(text))):
        texts, found = plain, findings(plain)  # an ordinal needs a line for each statement
    assert outline(disguised, findings(disguised)) == outline(texts, found)


@contextlib.contextmanager
def no_filter():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Reach, "fires", lambda *_: True)
        yield


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_filter_changes_no_finding_in_a_fixture(name):
    texts, found = as_written(name)
    with no_filter():
        assert findings(texts) == found


def test_the_filter_changes_no_finding_in_real_files_with_slips():
    root = Path(torch.__file__).parent
    texts = {f"/real/{name}": seeded((root / name).read_text(), name) for name in REAL_FILES}
    found = findings(texts)
    assert len(found) >= 5
    with no_filter():
        assert findings(texts) == found


@pytest.mark.parametrize("name", RULE_FIXTURES)
def test_a_rule_finds_the_same_alone(name):
    texts, found = as_written(name)
    for code in {name.partition("/")[0], *(finding.code for finding in found)}:
        assert findings(texts, frozenset({code})) == [finding for finding in found if finding.code == code]
