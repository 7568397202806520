from collections.abc import Iterator

import pytest

from tests.verifier.harness import COMMAND, PRELUDE, Lab, write_tree
from verifier import Options, Session


@pytest.fixture(scope="session")
def lab(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Lab]:
    root = write_tree(tmp_path_factory.mktemp("lab") / "project", {"main.py": PRELUDE})
    with Session(COMMAND, [root], Options(timeout=120)) as session:
        yield Lab(session, root)
