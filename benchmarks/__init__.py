"""Seeded benchmarks on synthetic data. Run one with `python -m benchmarks.NAME`."""

import os

for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
