"""The change-point model alone, on simulated weekly statistics: what its threshold buys. It sets `THRESHOLD`."""

import numpy as np
from scipy.special import expit

from benchmarks.running import main, rate
from detectors.concept.cases import RISK_STEPS
from detectors.concept.change_point import WEIGHTS, ChangeModel
from detectors.concept.monthly import Statistics

THRESHOLDS = (2, 2.5, 3, 4)
SIZES = (300, 1000, 5000)
SITES = {
    "Month SD 0.05": {},
    "Winter odds x1.3": {"winter": 1.3},
    "Correlated months, SD 0.1": {"sd": 0.1, "memory": 0.7},
    "Month SD 0.15": {"sd": 0.15},
}


def statistics(seed, rows, sd=0.05, memory=0.0, winter=1.0, odds=1.0, months=12):
    """The largest weighted Bayes factor at each month's end. A change begins at a random moment of the fourth month.

    The model has AUROC 0.8 and 12% events, and the reference is a year.
    """
    rng, month = np.random.default_rng(seed), np.arange(12 + months)
    nodes, weights = np.polynomial.hermite_e.hermegauss(7)
    log_odds, size = -2.5 + 1.27 * nodes, rows / 4 * weights / weights.sum()
    risk = expit(log_odds)
    centred = log_odds - np.average(log_odds, weights=size * risk * (1 - risk))
    effects = sd * np.linalg.cholesky(memory ** np.abs(np.subtract.outer(month, month))) @ rng.normal(size=len(month))
    effects += np.log(winter) * (np.isin(month % 12, [0, 1, 11]) - 0.25)
    changed = np.clip(np.arange(4 * len(month)) + 1 - 4 * (15 + rng.random()), 0, 1)
    truth = expit(log_odds + (effects.repeat(4) + np.log(odds) * changed)[:, None])
    residuals = rng.poisson(size * truth) * (1 - risk) - rng.poisson(size * (1 - truth)) * risk
    scores, design = residuals @ (terms := np.stack([np.ones(7), centred], 1)), terms**2
    first = ((600 + month).astype("M8[M]").astype("M8[D]").astype(int)[:, None] + [0, 7, 15, 23]).ravel()
    information = np.tile(size * risk * (1 - risk) @ design, (len(first), 1))
    off = scores[:48].sum(axis=0) / information[:48].sum(axis=0)
    weeks = Statistics(first, first + 6, scores - off * information, information)
    model = ChangeModel(weeks[:48], RISK_STEPS, tuple(off))
    factors = []
    for end in range(52, len(weeks) + 1, 4):
        factors.append(max(weight * model.evidence(weeks[48:end], k).change for k, weight in enumerate(WEIGHTS)))
        if odds != 1 and end > 60 and factors[-1] > max(THRESHOLDS):
            break
    return np.array(factors)


def _false_alerts(runs):
    return [rate([run.max() >= threshold for run in runs]) for threshold in THRESHOLDS]


def _delays(runs):
    def delay(threshold):
        crossed = [run[3:] >= threshold for run in runs if run[:3].max() < threshold]
        return f"{np.mean([months.argmax() + 0.5 if months.any() else 12.5 for months in crossed]):.2f}"

    return [delay(threshold) for threshold in THRESHOLDS]


def thresholds(bench):
    columns = [f"Threshold {threshold}" for threshold in THRESHOLDS]
    rows = [
        [name, size, bench.cell(_false_alerts, statistics, rows=size, **site)]
        for name, site in SITES.items()
        for size in SIZES
    ]
    bench.table(["Healthy years that cross", "Rows a month", *columns], rows)
    rows = [["Odds x1.5", size, bench.cell(_delays, statistics, rows=size, odds=1.5, months=15)] for size in SIZES]
    bench.table(["Mean months to cross", "Rows a month", *columns], rows)


if __name__ == "__main__":
    main(__doc__, 300, thresholds)
