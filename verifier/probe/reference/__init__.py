"""The reference run: the unmodified program under lenient semantics. Each leniency that takes effect is a fault.

Some leniencies must act before the fault shows (an expansion is copied when it is made, not when it is written), and
some faults have two readings. For those, a run only reports the fault with its `choices`: the plan entries that each
reading needs. The verifier picks the readings and runs the program again with that plan.
"""
