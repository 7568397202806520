"""Loads the probe when the interpreter starts, after the `sitecustomize` that this one hides."""

import os
import sys


def load_probe():  # type: ignore[no-untyped-def]  # any Python must get as far as the version check
    import importlib
    import importlib.util

    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    this = sys.modules.pop("sitecustomize")
    try:
        if importlib.util.find_spec("sitecustomize") is not None:
            importlib.import_module("sitecustomize")
    finally:
        sys.modules.setdefault("sitecustomize", this)
        package = os.path.dirname(here)
        spec = importlib.util.spec_from_file_location("_gradmend_probe", os.path.join(package, "__init__.py"))
        assert spec is not None
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        importlib.import_module("_gradmend_probe.start").start()


if __name__ == "sitecustomize" and sys.version_info >= (3, 9):
    load_probe()  # type: ignore[no-untyped-call]
