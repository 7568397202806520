"""Process-wide settings, which only a door may change."""

import gc
import sys

from codemods.source.limits import RECURSION_LIMIT


def tune_interpreter() -> None:
    # Trees are many small objects without cycles: at the default threshold, collecting costs more than parsing.
    gc.set_threshold(200_000, 20, 20)
    sys.setrecursionlimit(RECURSION_LIMIT)
