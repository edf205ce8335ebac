"""A synthetic registry for a five-year model, with losses to follow-up and competing events."""

import numpy as np
import pandas as pd

from monitor import audit_frame

HORIZON = 1826
START, CHANGE = pd.Timestamp("2010-01-01"), pd.Timestamp("2017-01-01")


def registry(seed, end="2019-01-01", rows=300, hazard=1.0, since=CHANGE, lost=0.08, competing=0.0, **changes):
    """A log and its settings. The mean risk is about 20%; `hazard` multiplies it for patients who enter from `since`.

    `rows` enter a month. `lost` and `competing` are yearly rates, and the sick are lost sooner.
    """
    rng, span = np.random.default_rng(seed), (pd.Timestamp(end) - START).days
    size = round(rows * span / 30.44)
    time = START + pd.to_timedelta(np.sort(rng.integers(0, span, size)), "D")
    x = rng.normal(size=size)
    rate, other = 0.17 * np.exp(0.9 * x) / HORIZON, competing / 365
    rates = rate * np.where(time >= since, hazard, 1), np.full(size, other), lost / 365 * np.exp(0.3 * x)
    times = np.stack([rng.exponential(size=size) / np.maximum(rate, 1e-9) for rate in rates])
    frame = pd.DataFrame(
        {
            "time": time,
            "patient": np.arange(size),
            "x": x.round(3),
            "risk": (rate / (rate + other) * -np.expm1(-(rate + other) * HORIZON)).round(5),
            "days": np.ceil(np.minimum(times.min(axis=0), 4000)),
            "status": np.where(times.min(axis=0) < 4000, np.array([1, 2, 0])[times.argmin(axis=0)], 0),
        }
    )
    settings = {
        "task": "survival",
        "time": "time",
        "patient": "patient",
        "score": "risk",
        "threshold": 0.3,
        "label": "status",
        "duration": "days",
        "competing": [2],
        "horizon": f"{HORIZON}d",
        "label_delay": "30d",
        "reference": {"start": "2010-01-01", "end": "2011-12-31"},
        "window": "quarter",
    }
    return frame, settings | changes


def pages(seed, months, **scenario):
    """Whether the model's state pages at any of these months after the change. Each time, follow-up has grown."""
    frame, settings = registry(seed, **scenario)
    days = (CHANGE + pd.DateOffset(months=month) for month in months)
    return any(audit_frame(frame, as_of=day.date(), **settings).state.pages for day in days)
