"""False alerts for the other kinds of model, through the whole audit at default settings. Nothing drifts."""

import importlib
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, softmax

from benchmarks.alarms import causes_in
from benchmarks.running import main, rate
from benchmarks.synthetic import FIRST_WINDOW, WITHIN_PATIENT, patients_and_times
from examples.icu import COMMON
from monitor import audit_frame
from monitor.audit.history.run import audit_model
from monitor.config import parse_model

FEATURES = [f"x{index}" for index in range(6)]


def _named(prefix, matrix):
    return {f"{prefix}{index}": column for index, column in enumerate(matrix.T)}


def _classes(task, risks, luck):
    scores = _named("c", risks)
    labels = np.array(list(scores))[(risks.cumsum(axis=1)[:, :-1] < ndtr(luck)).sum(axis=1)]
    return scores | {"label": labels}, {"task": task, "label": "label", "score": {name: name for name in scores}}


def ordinal(inputs, effects, normal):
    cuts = np.linspace(-2, 2.5, 9) - inputs @ effects[:, :1]
    return _classes("ordinal", np.diff(expit(cuts), prepend=0, append=1), normal(1))


def multiclass(inputs, effects, normal):
    return _classes("multiclass", softmax(inputs @ effects - 1.5 * np.log(np.arange(1, 51)), axis=1), normal(1))


def multilabel(inputs, effects, normal):
    risks = expit(inputs @ effects[:, :25] + np.linspace(-1.2, -3.2, 25))
    labels, scores = _named("has", ndtr(normal(25)) < risks), _named("p", risks)
    names = {"label": {name: name for name in labels}, "score": dict(zip(labels, scores, strict=True))}
    return labels | scores, {"task": "multilabel", **names}


def regression(inputs, effects, normal):
    days = np.exp(1 + inputs @ effects[:, 0] / 2)
    columns = {"score": days, "label": days * np.exp(0.6 * normal(1)[:, 0] - 0.18)}
    return columns, {"task": "regression", "label": "label", "score": "score"}


TASKS = {"Ordinal, 10 classes": ordinal, "Multiclass, 50": multiclass, "Multilabel, 25": multilabel}
TASKS["Regression"] = regression


def log(seed, task, repeats, rows=500):
    """A year of reference and a year of months."""
    rng, year = np.random.default_rng(seed), pd.DateOffset(years=1)
    patient, time = patients_and_times(rng, 24 * rows, FIRST_WINDOW - year, FIRST_WINDOW + year, repeats)
    shared = WITHIN_PATIENT if repeats > 1 else 0.0

    def normal(width):
        lasting, row_noise = (
            rng.normal(size=(patient.max() + 1, width))[patient],
            rng.normal(size=(len(patient), width)),
        )
        return np.sqrt(shared) * lasting + np.sqrt(1 - shared) * row_noise

    inputs = normal(len(FEATURES))
    columns, settings = TASKS[task](inputs, rng.normal(0, 0.5, (len(FEATURES), 50)), normal)
    sex = rng.choice(["F", "M"], patient.max() + 1)[patient]
    settings |= {"time": "time", "patient": "patient", "numeric": FEATURES, "subgroups": ["sex"], "window": "month"}
    settings |= {"reference": {"start": "2020-01-01", "end": "2020-12-31"}, "label_delay": "0d"}
    return pd.DataFrame({"time": time, "patient": patient, "sex": sex, **_named("x", inputs), **columns}), settings


def task_year(seed, **scenario):
    frame, settings = log(seed, **scenario)
    return causes_in(audit_frame(frame, **settings).audits)


def example_year(seed, example):
    build = importlib.import_module(f"examples.{example}").build
    with tempfile.TemporaryDirectory() as folder:
        settings = build(np.random.default_rng(seed), Path(folder), "stable", False)["stable"]
        return causes_in(audit_model(parse_model("m", settings | COMMON, Path(folder)), datetime.now(UTC)).audits)


def false_alerts(bench):
    rows = [[name, *(bench.cell(rate, task_year, task=name, repeats=repeats) for repeats in (1, 8))] for name in TASKS]
    rows.append(["Hourly scores", "", bench.cell(rate, example_year, example="decompensation")])
    rows.append(["Embeddings", bench.cell(rate, example_year, example="embeddings"), ""])
    bench.table(["Years with an alert", "One row a patient", "Repeated rows"], rows)


if __name__ == "__main__":
    main(__doc__, 100, false_alerts)
