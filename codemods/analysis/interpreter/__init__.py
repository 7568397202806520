"""The abstract interpreter. It knows Python, and asks `Machine.libraries` about everything else."""

from codemods.analysis.interpreter import calls, expressions, statements
from codemods.analysis.machine import Machine


class Interpreter(Machine):
    evaluate = expressions.evaluate
    run_block = statements.run_block
    assign = statements.assign
    call = calls.call
