"""Synthetic logs of a binary model with known truth: AUROC 0.8 and 12% events, before any change.

A `Site` says what is always so at a hospital, and a `Change` what happens after the reference:

    frame, settings = hospital(seed, rows=5000, repeats=1.3, site=Site(month_sd=0.1), change=Change(odds=1.5))
    audit_frame(frame, **settings)
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtr, ndtri

NUMERIC = [f"x{index}" for index in range(14)]
LEVELS = {"c0": 2, "c1": 2, "c2": 3, "c3": 5, "c4": 10, "c5": 40}
GROUPS = {"A": 0.55, "B": 0.2, "C": 0.12, "D": 0.08, "E": 0.05}
THRESHOLD = 0.2
FIRST_WINDOW = pd.Timestamp("2021-01-01")
# Eight features carry the risk.
EFFECTS = np.array([0.7, -0.6, 0.5, -0.4, 0.4, 0.3, -0.3, 0.2])
INTERCEPT = -2.5
# The log-odds at which the score carries most information; a change of slope pivots here.
PIVOT = -1.6
WITHIN_PATIENT = 0.7
_DAYS_A_PATIENT = 60
# Added to the features, this raises the score's log-odds by 1.
_SICKER = EFFECTS / (EFFECTS @ EFFECTS)


@dataclass(frozen=True)
class Site:
    """A hospital's ordinary life, in the reference as afterwards. The model is right on the year's average."""

    winter_odds: float = 1.0
    """Of December to February against the other months, for the same score."""
    winter_case_mix: float = 0.0
    """How much higher the mean log-odds of the score is in winter."""
    month_sd: float = 0.0
    """Of each month's own shift in the true log-odds."""
    weekend_volume: float = 1.0
    weekend_case_mix: float = 0.0
    unlabelled: float = 0.0
    """The share of rows whose outcome is never recorded."""
    alike: float = WITHIN_PATIENT
    """The correlation of a patient's rows, in the features and in the outcome's luck."""
    panel: bool = False
    """The same patients are scored once in every month."""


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
    creep: float = 0.0
    """How far x4 moves each year, in SD. The model stays right."""
    lost: int = 0
    """How many of its strongest inputs the model loses. It gives the right risk for those that are left."""
    uptake: float = 0.0
    """The share of flagged patients who are treated; 3% of the others always are. The settings declare it."""
    risk_ratio: float = 0.6
    """Of the treated."""
    group: str | None = None
    """The one group that changes, if not all do."""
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


def _panel(rng, patients, start, months):
    """Each patient has a day and an hour of their own, in every month."""
    into_month = pd.to_timedelta(np.sort(rng.random(patients)) * 28, "D")
    firsts = pd.date_range(start, periods=months, freq="MS")
    return np.tile(np.arange(patients), months), firsts.repeat(patients) + np.tile(into_month, months)


def _without_inputs(model, latent, lost):
    """The log-odds of the mean risk over all that the lost inputs might have been."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(15)
    rest = model - latent[:, :lost] @ EFFECTS[:lost]
    return logit(expit(rest[:, None] + np.linalg.norm(EFFECTS[:lost]) * nodes) @ weights / weights.sum())


def true_log_odds(latent, changed, change, *, miscalibrated=False, curved=False):
    model = INTERCEPT + latent[:, :8] @ EFFECTS
    truth = 0.9 * model - 0.05 if miscalibrated else model  # O/E 1.09, slope 0.9.
    if curved:
        truth = truth + 0.06 * ((model - PIVOT) ** 2 - 1.3)
    after = PIVOT + change.slope * (truth - PIVOT) + np.log(change.odds)
    after += change.coefficients * (latent[:, :4] @ [-1, -1, 1, 1]) + change.interaction * latent[:, 0] * latent[:, 2]
    return model, np.where(changed, after, truth)


def _recorded(latent, normal):
    """The features as a hospital records them: skewed, rounded, with gaps, or as levels."""
    columns = dict(zip(NUMERIC, latent.T, strict=False))
    columns["x10"] = np.exp(latent[:, 10]).round(2)
    columns["x11"] = np.exp(0.5 + 0.6 * latent[:, 11]).round()
    columns["x12"] = np.where(normal(1)[:, 0] < ndtri(0.2), np.nan, latent[:, 12])
    columns["x13"] = np.where(normal(1)[:, 0] < ndtri(0.02), np.nan, (70 + 12 * latent[:, 13]).round())
    for (name, count), values in zip(LEVELS.items(), latent[:, len(NUMERIC) :].T, strict=True):
        shares = 1 / np.arange(1, count + 1)
        codes = np.searchsorted(ndtri(np.cumsum(shares)[:-1] / shares.sum()), values)
        columns[name] = pd.Categorical.from_codes(codes, [f"L{level}" for level in range(count)])
    return columns


def hospital(seed, rows=1000, months=12, reference_months=12, repeats=1, change=Change(), site=Site(), **calibration):
    """A log with `rows` a month, and the settings that describe it. `truth` is each row's true risk.

    A patient has `repeats` rows on average, spread over 60 days.
    """
    rng, all_months = np.random.default_rng(seed), reference_months + months
    start, end = FIRST_WINDOW - pd.DateOffset(months=reference_months), FIRST_WINDOW + pd.DateOffset(months=months)
    if site.panel:
        patient, time = _panel(rng, rows, start, all_months)
    else:
        size = round(rows * all_months * 7 / (5 + 2 * site.weekend_volume))
        patient, time = patients_and_times(rng, size, start, end, repeats)
        seen = (time.day_of_week < 5) | (rng.random(len(time)) < site.weekend_volume)
        patient, time = patient[seen], time[seen]
    returning = site.panel or repeats > 1
    shared = site.alike if returning else 0.0

    def normal(width):
        row_noise = rng.standard_normal((len(patient), width))
        lasting = rng.standard_normal((patient.max() + 1, width))[patient] if shared else 0.0
        return np.sqrt(shared) * lasting + np.sqrt(1 - shared) * row_noise

    def level(shares):
        codes = rng.choice(len(shares), patient.max() + 1, p=list(shares.values()))[patient]
        return pd.Categorical.from_codes(codes, list(shares))

    columns = {"time": time, "patient": patient, "sex": level({"F": 0.5, "M": 0.5}), "group": level(GROUPS)}
    years = np.asarray((time - FIRST_WINDOW - (end - FIRST_WINDOW) * change.after) / pd.Timedelta(days=365))
    changed = (years >= 0) & (change.group is None or columns["group"] == change.group)
    winter, weekend = np.isin(time.month, (12, 1, 2)) - 0.25, time.day_of_week >= 5

    latent = normal(len(NUMERIC) + len(LEVELS))
    latent[:, 9] = 0.6 * latent[:, 8] + 0.8 * latent[:, 9]
    sicker = change.case_mix * changed + site.winter_case_mix * winter + site.weekend_case_mix * weekend
    latent[:, :8] += np.outer(sicker, _SICKER)
    latent[:, 0] += change.feature * changed
    latent[:, 4] += change.creep * years * changed
    model, truth = true_log_odds(latent, changed, change, **calibration)
    month = (time.year - start.year) * 12 + time.month - start.month
    risk = expit(truth + np.log(site.winter_odds) * winter + rng.normal(0, site.month_sd, all_months)[month])
    columns |= _recorded(latent, normal)
    if change.lost:
        model = np.where(changed, _without_inputs(model, latent, change.lost), model)
        columns |= {name: np.where(changed, np.nan, columns[name]) for name in NUMERIC[: change.lost]}

    settings = {
        "time": "time",
        "label": "label",
        "score": "score",
        "threshold": THRESHOLD,
        "numeric": NUMERIC,
        "categorical": list(LEVELS),
        "subgroups": ["sex", "group"],
        "reference": {"start": start.date(), "end": (FIRST_WINDOW - pd.Timedelta(days=1)).date()},
        "window": "month",
        "label_delay": "0d",
    }
    if change.uptake:
        treated = rng.random(len(time)) < np.where(changed & (expit(model) >= THRESHOLD), change.uptake, 0.03)
        risk = np.where(treated, change.risk_ratio * risk, risk)
        columns["treated"], settings["treatment"] = treated.astype(int), "treated"
    label = pd.Series(ndtr(normal(1)[:, 0]) < risk, dtype=int).mask(rng.random(len(time)) < site.unlabelled)
    frame = pd.DataFrame(columns | {"score": expit(model), "label": label, "truth": risk})
    return frame, settings | ({"patient": "patient"} if returning else {})


def without(settings, *keys):
    return {key: value for key, value in settings.items() if key not in keys}
