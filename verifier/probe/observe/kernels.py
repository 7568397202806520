"""Which kernels torch runs, and at what precision."""

from __future__ import annotations

import functools
import os
import warnings
from typing import Any

import torch

from ..failures import optional
from ..log import Log
from .private import internals


def ask_for_repeatable_kernels() -> None:
    """An operation that has no deterministic kernel still runs."""
    warnings.filterwarnings("ignore", r"(?s).*use_deterministic_algorithms")
    with optional("asking for deterministic kernels"):
        internals.utils.deterministic.fill_uninitialized_memory = False  # it would turn `torch.empty` into NaN
        internals._C._set_deterministic_algorithms(True, warn_only=True)  # the public call imports the compiler
    with optional("keeping cuDNN from choosing kernels by their speed"):
        internals.backends.cudnn.deterministic = True
        type(internals.backends.cudnn).benchmark = property(lambda _: False, lambda _, value: None)


def note_precision(log: Log) -> None:
    """Under autocast, float32 gradients are only as exact as the half precision that they came through."""
    enter, noted = internals.autocast.__enter__, set()

    @functools.wraps(enter)
    def enter_noted(self: Any) -> Any:
        result = enter(self)
        if torch.is_autocast_enabled(self.device) and (dtype := torch.get_autocast_dtype(self.device)) not in noted:
            noted.add(dtype)
            log.write("precision", dtype=str(dtype).removeprefix("torch."))
        return result

    internals.autocast.__enter__ = enter_noted


def run_compiled_code_eagerly() -> None:
    """Compiled code hides its operations from the probe, and rounds differently."""
    compile_model = torch.compile

    @functools.wraps(compile_model)
    def compile_eagerly(*args: Any, **kwargs: Any) -> Any:
        if hasattr(torch.compiler, "set_stance"):
            torch.compiler.set_stance("force_eager")
        else:
            os.environ["TORCHDYNAMO_DISABLE"] = "1"
        return compile_model(*args, **kwargs)

    internals.compile = compile_eagerly
