"""Whether the changes that a local validation calls detectable are found in time. The logs are synthetic."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from benchmarks.running import main, rate
from monitor import audit_frame

KEYS = {"time": "time", "score": "score", "label": "label", "threshold": 0.2, "window": "month", "interim": False}
KEYS |= {"reference": {"start": "2020-01-01", "end": "2020-12-31"}, "label_delay": "0d", "baseline": False}


def blurred(rng, log_odds, kept):
    """The same spread of true risks, of which the score now knows less."""
    return -2 + kept * (log_odds + 2) + np.sqrt(1 - kept**2) * rng.normal(0, 1.3, len(log_odds))


@cache
def kept_for(drop):
    def auroc(kept):
        rng = np.random.default_rng(0)
        log_odds = rng.normal(-2, 1.3, 30_000)
        return roc_auc_score(rng.random(30_000) < expit(blurred(rng, log_odds, kept)), log_odds)

    return brentq(lambda kept: auroc(1) - auroc(kept) - drop, -1, 1, xtol=0.005)


def is_found(seed, rows, months, measure, month_sd):
    rng, size = np.random.default_rng(seed), rows * (12 + months)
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


def detectable(bench):
    def figures(runs):
        stated, found = zip(*runs, strict=True)
        return [f"{np.mean(stated):.2f}", rate(found)]

    rows = [
        [
            measure,
            f"{size:,}",
            str(sd),
            str(months),
            bench.cell(figures, is_found, rows=size, months=months, measure=measure, month_sd=sd),
        ]
        for measure in ("odds_factor", "auroc_drop")
        for size, sd, months in ((300, 0, 3), (1000, 0, 1), (1000, 0.1, 3), (1000, 0, 12), (5000, 0.1, 1))
    ]
    bench.table(["Change", "Rows a month", "Month SD", "Months", "Stated size", "Found in time"], rows)


if __name__ == "__main__":
    main(__doc__, 40, detectable)
