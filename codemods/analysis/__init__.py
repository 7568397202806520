"""An abstract interpreter for torch programs. It leaves a `Trace`, which the rules question."""
