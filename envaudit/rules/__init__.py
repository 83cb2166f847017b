"""Pure functions from a snapshot and the matrices to hits. The rule `gpu/no-kernels` is in `gpu/no_kernels.py`."""
