"""Synthetic logs of a binary model with known truth: AUROC 0.8 and 12% events, before any change."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, ndtri

NUMERIC = [f"x{index}" for index in range(14)]
LEVELS = {"c0": 2, "c1": 2, "c2": 3, "c3": 5, "c4": 10, "c5": 40}
FIRST_WINDOW = pd.Timestamp("2021-01-01")
# Eight features carry the risk.
EFFECTS = np.array([0.7, -0.6, 0.5, -0.4, 0.4, 0.3, -0.3, 0.2])
INTERCEPT = -2.5
# The log-odds at which the score carries most information; a change of slope pivots here.
PIVOT = -1.6
WITHIN_PATIENT = 0.7
_DAYS_A_PATIENT = 60


@dataclass(frozen=True)
class Change:
    odds: float = 1.0
    slope: float = 1.0
    case_mix: float = 0.0
    """How far the mean log-odds of the score moves."""
    feature: float = 0.0
    """How far x0 moves, in SD."""
    coefficients: float = 0.0
    interaction: float = 0.0
    after: float = 0.0
    """The share of the monitored time that passes first."""


def patients_and_times(rng, size, start, end, repeats):
    days = (end - start).days
    if repeats == 1:
        return np.arange(size), start + pd.to_timedelta(np.sort(rng.random(size)) * days, "D")
    count = round(size / repeats * (days + _DAYS_A_PATIENT) / days)
    patient = np.repeat(np.arange(count), 1 + rng.poisson(repeats - 1, count))
    day = (rng.random(count) * (days + _DAYS_A_PATIENT))[patient] - rng.random(len(patient)) * _DAYS_A_PATIENT
    order = np.argsort(day)
    order = order[(day[order] >= 0) & (day[order] < days)]
    return patient[order], start + pd.to_timedelta(day[order], "D")


def true_log_odds(latent, changed, change, *, miscalibrated=False, curved=False):
    model = INTERCEPT + latent[:, :8] @ EFFECTS
    truth = 0.9 * model - 0.05 if miscalibrated else model  # O/E 1.09, slope 0.9.
    if curved:
        truth = truth + 0.06 * ((model - PIVOT) ** 2 - 1.3)
    after = PIVOT + change.slope * (truth - PIVOT) + np.log(change.odds)
    after += change.coefficients * (latent[:, :4] @ [-1, -1, 1, 1]) + change.interaction * latent[:, 0] * latent[:, 2]
    return model, np.where(changed, after, truth)


def hospital(seed, rows=1000, months=12, reference_months=12, repeats=1, change=Change(), **calibration):
    """A log with `rows` a month, and the settings that describe it. A patient's rows spread over 60 days."""
    rng = np.random.default_rng(seed)
    start, end = FIRST_WINDOW - pd.DateOffset(months=reference_months), FIRST_WINDOW + pd.DateOffset(months=months)
    patient, time = patients_and_times(rng, rows * (months + reference_months), start, end, repeats)
    shared = WITHIN_PATIENT if repeats > 1 else 0.0

    def normal(width):
        own = rng.standard_normal((len(patient), width))
        lasting = rng.standard_normal((patient.max() + 1, width))[patient] if shared else 0.0
        return np.sqrt(shared) * lasting + np.sqrt(1 - shared) * own

    changed = np.asarray(time >= FIRST_WINDOW + (end - FIRST_WINDOW) * change.after)
    latent = normal(len(NUMERIC) + len(LEVELS))
    latent[:, 9] = 0.6 * latent[:, 8] + 0.8 * latent[:, 9]
    latent[changed, :8] += change.case_mix * EFFECTS / (EFFECTS @ EFFECTS)
    latent[changed, 0] += change.feature
    model, truth = true_log_odds(latent, changed, change, **calibration)
    columns = dict(zip(NUMERIC, latent.T, strict=False))
    columns["x10"] = np.exp(latent[:, 10]).round(2)
    columns["x11"] = np.exp(0.5 + 0.6 * latent[:, 11]).round()
    columns["x12"] = np.where(normal(1)[:, 0] < ndtri(0.2), np.nan, latent[:, 12])
    columns["x13"] = np.where(normal(1)[:, 0] < ndtri(0.02), np.nan, (70 + 12 * latent[:, 13]).round())
    for (name, count), values in zip(LEVELS.items(), latent[:, len(NUMERIC) :].T, strict=True):
        shares = 1 / np.arange(1, count + 1)
        codes = np.searchsorted(ndtri(np.cumsum(shares)[:-1] / shares.sum()), values)
        columns[name] = pd.Categorical.from_codes(codes, [f"L{level}" for level in range(count)])
    for name, shares in (("sex", [0.5, 0.5]), ("group", [0.6, 0.2, 0.15, 0.05])):
        codes = rng.choice(len(shares), patient.max() + 1, p=shares)[patient]
        columns[name] = pd.Categorical.from_codes(codes, list("ABCD"[: len(shares)]))
    outcome = (ndtr(normal(1)[:, 0]) < expit(truth)).astype(int)
    frame = pd.DataFrame({"time": time, "patient": patient, **columns, "score": expit(model), "label": outcome})
    settings = {
        "time": "time",
        "label": "label",
        "score": "score",
        "threshold": 0.2,
        "numeric": NUMERIC,
        "categorical": list(LEVELS),
        "subgroups": ["sex", "group"],
        "reference": {"start": start.date(), "end": (FIRST_WINDOW - pd.Timedelta(days=1)).date()},
        "window": "month",
        "label_delay": "0d",
    }
    return frame.assign(truth=expit(truth)), settings | ({"patient": "patient"} if repeats > 1 else {})
