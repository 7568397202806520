"""Runs a fixture under torch, in this process."""

import contextlib
import io
import runpy
import sys
import warnings

import torch


def run(path):
    """The program's RESULT, or the exception that it ended with."""
    known, folder = set(sys.modules), str(path.parent)
    sys.path.insert(0, folder)
    arguments, sys.argv = sys.argv, [path.name]
    try:
        with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            found = runpy.run_path(str(path), run_name="__main__")["RESULT"]
        return {name: value if value is None else torch.as_tensor(value).detach() for name, value in found.items()}
    except Exception as error:
        return error
    finally:
        sys.argv = arguments
        sys.path.remove(folder)
        torch.set_grad_enabled(True)
        for name in set(sys.modules) - known:
            if (getattr(sys.modules[name], "__file__", None) or "").startswith(folder):
                del sys.modules[name]


def same(first, second):
    if isinstance(first, Exception) or isinstance(second, Exception) or first.keys() != second.keys():
        return False
    return all(_close(first[name], second[name]) for name in first)


def _close(first, second):
    if first is None or second is None:
        return first is second
    return first.shape == second.shape and torch.allclose(first.double(), second.double(), rtol=1e-4, atol=1e-6)
