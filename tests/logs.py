"""Small synthetic logs. 2020 is the reference, and quarters are the windows."""

import numpy as np
import pandas as pd
from scipy.special import expit

from monitor import audit_frame
from monitor.config.values import toml_key, toml_value

SETTINGS = {
    "time": "time",
    "label": "label",
    "score": "score",
    "threshold": 0.2,
    "numeric": ["age", "lab"],
    "categorical": ["ward"],
    "subgroups": ["sex"],
    "reference": {"start": "2020-01-01", "end": "2020-12-31"},
    "window": "quarter",
    "label_delay": "0d",
}


def log(quarters=2, rows=1000, seed=0, change=None, since="2021-01-01"):
    """`change` takes the true log-odds and the two standardised inputs, and gives the log-odds from `since` on."""
    rng, size = np.random.default_rng(seed), rows * (4 + quarters)
    start, end = pd.Timestamp("2020-01-01"), pd.Timestamp("2021-01-01") + pd.DateOffset(months=3 * quarters)
    time = start + pd.to_timedelta(np.sort(rng.integers(0, (end - start).days * 1440, size)), "min")
    a, b = rng.normal(size=(2, size)).round(2)
    log_odds = a - 0.8 * b - 2
    truth = np.where(time >= since, change(log_odds, a, b), log_odds) if change else log_odds
    return pd.DataFrame(
        {
            "time": time,
            "mrn": [f"MRN{number:06}" for number in rng.permutation(size)],
            "age": (60 + 10 * a).round(1),
            "lab": (5 + b).round(2),
            "ward": rng.choice(["Medicine", "Surgery", "Rééducation"], size, p=[0.5, 0.3, 0.2]),
            "sex": rng.choice(["F", "M"], size),
            "score": expit(log_odds).round(4),
            "label": (rng.random(size) < expit(truth)).astype(int),
        }
    )


def sicker(log_odds, a, b):
    return log_odds + 0.8


def reweighted(log_odds, a, b):
    return a + 0.6 * b - 2


def interacting(log_odds, a, b):
    return 1.8 * a * b + 0.3 * a - 2


def after(frame, day="2021-01-01"):
    return frame["time"] >= day


def settings(**changes):
    return {key: value for key, value in (SETTINGS | changes).items() if value is not None}


def audits(frame, **changes):
    return audit_frame(frame, **settings(**changes)).audits


def actions(records):
    return [audit.recommendation.action for audit in records]


def finding(audit, kind, subject):
    (found,) = [finding for finding in audit.findings if (finding.kind, finding.subject) == (kind, subject)]
    return found


def model_table(name="m", **changes):
    keys = settings(**{"source": "log.csv", **changes})
    return "\n".join([f"[models.{toml_key(name)}]", *(f"{k} = {toml_value(v)}" for k, v in keys.items()), ""])


def project(folder, frame=None, extra="", **changes):
    """A configuration with one model, m, on log.csv."""
    if frame is not None:
        frame.to_csv(folder / "log.csv", index=False)
    (folder / "driftrounds.toml").write_text(model_table(**changes) + extra, encoding="utf-8")
    return folder / "driftrounds.toml"
