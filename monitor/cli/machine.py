"""Settings that suit the libraries to an audit. They are read on import, so they come first. The user's own stand."""

import ctypes
import gc
import os
import re
import sys
import warnings
from contextlib import suppress
from pathlib import Path

_M_ARENA_MAX = -8
# The steps between windows are taken in order, so more processes would only wait.
_MOST_PROCESSES = 3
# As NumPy names them, before and since its version 2.4.
_UP_TO_AVX2 = "SSSE3 SSE41 POPCNT SSE42 AVX F16C FMA3 AVX2 X86_V3"


def _is_zen_4() -> bool:
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        return bool(re.search(r"(?s)AuthenticAMD\s+cpu family\s*: 25\n.* avx512f ", lines.read(4000)))
    return False


def avoid_slow_sorts() -> None:
    """On AMD's Zen 4, NumPy's AVX-512 sort takes seven times as long as its AVX2 sort."""
    if _is_zen_4() and "NPY_DISABLE_CPU_FEATURES" not in os.environ:
        os.environ.setdefault("NPY_ENABLE_CPU_FEATURES", _UP_TO_AVX2)
        warnings.filterwarnings("ignore", "During parsing", ImportWarning)  # Of the other version's names.


def tune() -> None:
    # Our matrices are small: threads inside them only cost time, and would make sums depend on the machine.
    for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    # Arrow and each thread would keep what they have freed for themselves, which adds a third to the peak.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    gc.set_threshold(50_000)  # By default, a fifth of the time spent on imports and records goes on seeking cycles.
    if sys.platform != "linux":
        return
    os.environ.setdefault("DRIFTROUNDS_PROCESSES", str(min(len(os.sched_getaffinity(0)), _MOST_PROCESSES)))
    if hasattr(libc := ctypes.CDLL(None), "mallopt"):
        libc.mallopt(_M_ARENA_MAX, 1)
    avoid_slow_sorts()
