"""Whether the changes that a local validation calls detectable are found in time. The logs are synthetic.

python -m benchmarks.detectable [RUNS]
"""

import sys

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from monitor import audit_frame

KEYS = {"time": "time", "score": "score", "label": "label", "threshold": 0.2, "window": "month", "interim": False}
KEYS |= {"reference": {"start": "2020-01-01", "end": "2020-12-31"}, "label_delay": "0d", "baseline": False}


def blurred(rng, log_odds, kept):
    """The same spread of true risks, of which the score now knows less."""
    return -2 + kept * (log_odds + 2) + np.sqrt(1 - kept**2) * rng.normal(0, 1.3, len(log_odds))


def kept_for(drop):
    def auroc(kept):
        rng = np.random.default_rng(0)
        log_odds = rng.normal(-2, 1.3, 30_000)
        return roc_auc_score(rng.random(30_000) < expit(blurred(rng, log_odds, kept)), log_odds)

    return brentq(lambda kept: auroc(1) - auroc(kept) - drop, -1, 1, xtol=0.005)


def is_found(seed, rows, months, measure, month_sd):
    rng, size = np.random.default_rng([seed, rows, months]), rows * (12 + months)
    month = np.arange(size) // rows
    time = pd.to_datetime({"year": 2020 + month // 12, "month": month % 12 + 1, "day": rng.integers(1, 29, size)})
    log_odds, noise, chance = rng.normal(-2, 1.3, size), rng.normal(0, month_sd, 24)[month], rng.random(size)
    frame = pd.DataFrame({"time": time, "score": expit(log_odds), "label": chance < expit(log_odds + noise)})
    validation = audit_frame(frame[month < 12], **KEYS).state.local_validation
    stated = getattr(next(each for each in validation.detectable if each.months == months), measure)
    truth = log_odds + np.log(stated) if measure == "odds_factor" else blurred(rng, log_odds, kept_for(stated))
    frame["label"] = frame["label"].where(month < 12, chance < expit(truth + noise))
    audits = audit_frame(frame, **KEYS).audits
    return stated, any(finding.kind == "performance" for audit in audits for finding in audit.alerts)


def main(runs):
    print("| Change | Rows a month | Month SD | Months | Stated size | Found in time |\n|---|---|---|---|---|---|")
    for measure in ("odds_factor", "auroc_drop"):
        for rows, month_sd, months in ((300, 0, 3), (1000, 0, 1), (1000, 0.1, 3), (1000, 0, 12), (5000, 0.1, 1)):
            size, found = np.mean([is_found(seed, rows, months, measure, month_sd) for seed in range(runs)], axis=0)
            print(f"| {measure} | {rows:,} | {month_sd} | {months} | {size:.2f} | {found:.0%} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 40)
