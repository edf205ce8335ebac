"""Tables of intensive-care stays, events and measurements: synthetic ones, and the outcomes that any such hold."""

import numpy as np
import pandas as pd
from scipy.special import expit

from examples.networks import CLASSES

HOUR, DAY = pd.Timedelta(hours=1), pd.Timedelta(days=1)
# The usual value, its SD between patients, and the share of hours in which it is measured.
VARIABLES = {"HR": (85, 12, 0.9), "MAP": (82, 10, 0.9), "Temp": (37, 0.4, 0.4), "Lactate": (2, 0.4, 0.2)}
SIGNS = {"fever": "variable == 'Temp' and value >= 38", "hypotension": "variable == 'MAP' and value < 60"}
SIGNS |= {"tachycardia": "variable == 'HR' and value > 110"}


def synthetic(rng, count=8000):
    """Four years. Decline shows as a rise in heart rate and lactate, and from the third year as a fall in pressure."""
    admitted = pd.Timestamp("2021-01-01") + pd.to_timedelta(np.sort(rng.integers(0, 1461 * 24, count)), "h")
    decline = rng.normal(size=count)
    hours = 25 + np.exp(2.7 + 0.5 * decline + rng.normal(0, 0.4, count)).clip(max=48).astype(int)
    septic = rng.random(count) < expit(2 * decline - 2)
    stays = pd.DataFrame({"stay": np.arange(count), "hospital": "synthetic", "age": rng.integers(20, 90, count)})
    stays = stays.assign(admitted_at=admitted, left_at=admitted + hours * HOUR)
    events = stays.loc[septic, ["stay"]].assign(type="sepsis", time=stays["left_at"])

    usual, spread, share = np.array(list(VARIABLES.values())).T
    stay, hour, variable = np.nonzero(
        (rng.random((count, hours.max(), len(share))) < share) & (np.arange(hours.max()) < hours[:, None])[:, :, None]
    )
    slopes = np.where(admitted.year.to_numpy()[:, None] < 2023, [1, 0, 0, 1], [0, -1, 0, 0])
    course = slopes[stay, variable] * hour / 24 + (variable == list(VARIABLES).index("Temp")) * (hour >= 24) * 2
    level = rng.normal(size=slopes.shape)[stay, variable] + decline[stay] * course + rng.normal(0, 0.3, len(stay))
    measurements = {"stay": stay, "time": admitted[stay] + (hour + 1) * HOUR}
    measurements |= {"variable": np.array(list(VARIABLES))[variable]}
    return stays, events, pd.DataFrame(measurements).assign(value=(usual[variable] + spread[variable] * level).round(1))


def predictions(outcome, stays, events, measurements):
    """The rows to score, their labels, and the settings that give driftrounds the same labels."""
    onsets = events[events["type"] == "sepsis"].groupby("stay")["time"].min()
    rows = stays.assign(sepsis_at=onsets.reindex(stays["stay"]).to_numpy(), hours=24)
    if outcome == "hourly":
        rows = rows.loc[rows.index.repeat((rows["left_at"] - rows["admitted_at"]) // HOUR)]
        rows["hours"] = rows.groupby("stay").cumcount() + 1
    rows["time"] = rows["admitted_at"] + rows["hours"] * HOUR
    at_risk = (rows["time"] < rows["left_at"]) & ~(rows["sepsis_at"] <= rows["time"])
    # Cut at New Year, so that no stay is in both the training and the reference.
    rows = rows[at_risk & (rows["time"].dt.year == rows["admitted_at"].dt.year)].reset_index(drop=True)

    if outcome == "hourly":
        rows["label"] = rows["sepsis_at"] <= rows["time"] + 12 * HOUR
        return rows, "label", {"event_time": "sepsis_at", "horizon": "12h"}
    if outcome == "binary":
        return rows.assign(label=rows["sepsis_at"].notna()), "label", {"label": "label"}
    if outcome == "ordinal":
        rows["label"] = np.array(CLASSES)[np.digitize((rows["left_at"] - rows["time"]) / HOUR, [12, 24])]
        return rows, "label", {"task": "ordinal", "label": "label", "classes": CLASSES}
    ahead = measurements["time"] - rows.set_index("stay")["time"].reindex(measurements["stay"]).to_numpy()
    next_day = measurements[ahead.between(0 * HOUR, DAY, inclusive="right")]
    rows = rows.assign(**{sign: rows["stay"].isin(next_day.query(rule)["stay"]) for sign, rule in SIGNS.items()})
    return rows, list(SIGNS), {"task": "multilabel", "label": {sign: sign for sign in SIGNS}}
