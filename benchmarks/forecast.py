"""Updates month by month, where the odds are x1.6 for a winter or for good. The audit is given no inputs."""

import numpy as np
import pandas as pd

from benchmarks.evidence import BARE, SITE, relabelled
from benchmarks.running import main, rate
from benchmarks.synthetic import FIRST_WINDOW, hospital, without
from monitor import audit_frame

SIZES = (500, 2000)


def advice(seed, rows, lasts):
    """That of the six months from the change, which begins in the third month and lasts this many."""
    frame, settings = hospital(seed, rows, 8, site=SITE)
    start, end = (FIRST_WINDOW + pd.DateOffset(months=months) for months in (2, 2 + lasts))
    frame = relabelled(seed, frame, np.log(1.6) * frame["time"].between(start, end, inclusive="left"))
    audits = audit_frame(frame, **without(settings, *BARE) | {"interim": False}).audits
    return [audit.recommendation for audit in audits[2:]]


def updated(seed, rows, lasts):
    return any(each.candidate for each in advice(seed, rows, lasts))


def waves(bench):
    cases = [("For three months", "at most 10%", 3), ("For good", "90%", 12)]
    bench.table(
        ["An update within six months of odds x1.6", "Target", *(f"{size:,} rows" for size in SIZES)],
        [
            [name, target, *(bench.cell(rate, updated, rows=size, lasts=lasts) for size in SIZES)]
            for name, target, lasts in cases
        ],
    )


if __name__ == "__main__":
    main(__doc__, 100, waves)
