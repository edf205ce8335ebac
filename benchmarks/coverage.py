"""How often each metric's 95% interval holds the truth, which is its value on four million independent rows."""

import numpy as np
from scipy.special import expit, ndtr

from benchmarks.running import main, rate
from benchmarks.synthetic import EFFECTS, INTERCEPT, WITHIN_PATIENT
from detectors import Outcomes, binary_metrics

CELLS = {
    "1,000 rows": {"patients": 1000},
    "5,000 rows": {"patients": 5000},
    "125 patients x 8": {"patients": 125, "repeats": 8},
    "625 patients x 8": {"patients": 625, "repeats": 8},
}


def sample(seed, patients, repeats=1):
    """The model is off (odds x1.35, slope 0.85), so that no true value sits on a boundary."""
    rng = np.random.default_rng(seed)
    patient = np.repeat(np.arange(patients), 1 + rng.poisson(repeats - 1, patients))
    risk, luck = (
        np.sqrt(WITHIN_PATIENT) * rng.standard_normal(patients)[patient]
        + np.sqrt(1 - WITHIN_PATIENT) * rng.standard_normal(len(patient))
        for _ in range(2)
    )
    model = INTERCEPT + risk * np.linalg.norm(EFFECTS)
    return Outcomes.of(ndtr(luck) < expit(0.85 * model + 0.05), expit(model), threshold=0.2, patients=patient)


def intervals(seed, **cell):
    return {name: metric.interval for name, metric in binary_metrics(sample(seed, **cell)).items()}


def coverage(bench):
    def row(name, truth):
        def held(runs):
            return rate([run[name][0] <= truth <= run[name][1] for run in runs])

        return [f"`{name}`", *(bench.cell(held, intervals, **cell) for cell in CELLS.values())]

    truths = binary_metrics(sample(0, bench.scaled(4_000_000)))
    bench.table(["Coverage", *CELLS], [row(name, metric.value) for name, metric in truths.items()])


if __name__ == "__main__":
    main(__doc__, 2000, coverage)
