"""What each side of the verifier may import."""

import ast
import subprocess
import sys
from pathlib import Path

import verifier

PROBE = Path(verifier.__file__).parent / "probe"


def test_the_verifier_imports_neither_torch_nor_the_rest_of_gradmend() -> None:
    code = "import sys, verifier; print([name for name in ('torch', 'codemods', 'gradmend') if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=PROBE.parents[1], text=True) == "[]\n"


def test_the_probe_is_python_3_9_with_the_standard_library_and_torch() -> None:
    imported = set()
    for file in PROBE.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(), feature_version=(3, 9))):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module)
    assert {name.partition(".")[0] for name in imported} - sys.stdlib_module_names == {"torch"}
