"""Faults that raise nothing, watched for in the reference run.

Each is only reported, and the run's numbers stay those of the program, unless the plan asks for its leniency.
"""
