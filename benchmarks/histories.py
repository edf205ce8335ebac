"""What following the advice wins on real histories, against simple policies chosen in hindsight.

The histories are public data that the project does not hold: DRIFTROUNDS_TEST_DATA names their folder.
"""

import os
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline

from benchmarks.running import main
from detectors.core.logistic import logit
from detectors.performance.calibration import fit_intercept, fit_slope
from monitor.jobs.backtest import run_backtest
from monitor.jobs.loading import load_config
from monitor.updates.learners import preprocessor

MOST_ROWS = 60_000
FOLDERS = ("histories", "more_histories")
# A history has drifted if some simple policy saves this much.
DRIFTED = 3


def _recalibrated(fit, version, past, rows):
    shift = fit(logit(past["score"].to_numpy()), past["label"].to_numpy(), np.ones(len(past))).mean
    return expit(shift[0] + (1 + shift[1:].sum()) * logit(rows["score"].to_numpy()))


def _refitted(version, past, rows):
    past = past.sample(min(len(past), MOST_ROWS), random_state=0)
    model = make_pipeline(preprocessor(version.inputs), LogisticRegression(max_iter=300))
    return model.fit(past, past["label"]).predict_proba(rows)[:, 1]


# Each with the days of mature rows that it learns from; None for those of one window.
POLICIES = {
    "Intercept, last window": (partial(_recalibrated, fit_intercept), None),
    "Intercept and slope, last year": (partial(_recalibrated, fit_slope), 365),
    "Refit, last two years": (_refitted, 730),
    "Refit, all rows": (_refitted, 36_500),
}


def _simple(version, frame, windows, update, days):
    """A policy's log loss and its number of updates. It sees only labels that were mature when a window opened."""
    risks, updates = [], 0
    for span in windows:
        rows, known = (
            frame[span.holds(frame["time"].to_numpy())],
            frame[frame["time"] < span.opens - version.outcome.label_delay],
        )
        known = known[known["time"] > known["time"].max() - pd.Timedelta(days=days or span.days)]
        usable = known["label"].nunique() == 2 and known["label"].value_counts().min() >= 20
        risks.append(pd.Series(update(version, known, rows) if usable else rows["score"], rows.index))
        updates += usable
    risks = pd.concat(risks)
    return log_loss(frame.loc[risks.index, "label"], risks), updates


@cache
def _configs():
    """Each history's configuration, by its name."""
    files = [Path(os.environ["DRIFTROUNDS_TEST_DATA"]) / folder / "driftrounds.toml" for folder in FOLDERS]
    return {name: config for config in map(load_config, files) for name in config.models}


@cache
def replay(name):
    """Each policy's log loss saved against never updating, in thousandths, and its updates. The advice is last."""
    version = _configs()[name].model(name).versions[0]
    result = run_backtest(name, version, datetime.now(UTC).replace(tzinfo=None), lambda *_: None)
    frame = pd.read_csv(_configs()[name].folder / version.source.source, parse_dates=[version.source.time])
    frame = frame.assign(
        time=frame[version.source.time], score=frame[version.scoring.score], label=frame[version.outcome.label]
    )
    frame = frame[frame["time"] >= version.periods.reference.opens].dropna(subset=["label", "score"])
    windows = [audited.window for audited in result.windows]
    losses = [_simple(version, frame, windows, *policy) for policy in POLICIES.values()]
    losses.append((result.losses["advice"], result.updates["advice"]))
    return [(1000 * (result.losses["never"] - loss), updates) for loss, updates in losses]


def histories(bench):
    def row(name):
        return [f"{saved:.1f} ({updates})" for saved, updates in replay(name)]

    def shares():
        gains = np.array([replay(name) for name in _configs()])
        best = gains[:, :-1, 0].max(axis=1)
        means = (gains[best >= DRIFTED, :, 0] / best[best >= DRIFTED, None]).mean(axis=0)
        return [f"{mean:.0%} ({updates:.0f})" for mean, updates in zip(means, gains[..., 1].sum(axis=0), strict=True)]

    rows = [*([name, partial(row, name)] for name in _configs()), ["Mean share of the best, where it drifted", shares]]
    bench.table(["Log loss saved x 1,000 (updates)", *POLICIES, "Follow the advice"], rows, counted=False)


if __name__ == "__main__":
    main(__doc__, 1, histories)
