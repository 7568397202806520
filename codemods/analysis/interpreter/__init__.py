"""The abstract interpreter. It knows Python, and asks `Machine.libraries` about everything else."""
