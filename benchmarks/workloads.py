"""Synthetic projects to time. Each function writes a log in one way, or for one kind of model, and gives its keys."""

import os
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import sqlalchemy as sa
from scipy.special import expit, softmax

from benchmarks.logs import NUMERIC, tables, write_config

OUTCOMES = [f"k{index}" for index in range(20)]
VITALS = [f"v{index}" for index in range(20)]
_WORDS = np.array([f"{first}{second}ine" for first in "bcdfghjklmnprstvw" for second in ("a", "el", "ir", "os", "ut")])


def frame_of(size, windows=12, **scenario):
    """A log of about this size, a quarter of it in the reference."""
    return pa.concat_tables(tables(windows, 3 * size // 4 // windows, reference=size // 4, **scenario)).to_pandas()


def project(folder, name, frame, kind=None, **keys):
    """The configuration of a log that `kind` has changed or written. Otherwise it is written as Parquet."""
    (folder := folder / name).mkdir(exist_ok=True)
    keys = (kind(frame := frame.copy(), folder, np.random.default_rng(0)) if kind else {}) | keys
    if "source" not in keys:
        frame.to_parquet(folder / "log.parquet")
    return write_config(folder, **({"source": "log.parquet"} | keys))


def notes(rng, count, words):
    """Drawn from a stock of 20,000, which is quick."""
    stock = [" ".join(chosen) for chosen in rng.choice(_WORDS, (min(count, 20_000), words))]
    return pa.array(stock).take(rng.integers(0, len(stock), count)).to_pandas()


def as_csv(frame, folder, rng):
    pyarrow.csv.write_csv(pa.Table.from_pandas(frame.round(dict.fromkeys(NUMERIC, 4))), folder / "log.csv")
    return {"source": "log.csv"}


def with_unused_notes(frame, folder, rng):
    return as_csv(frame.assign(note=notes(rng, len(frame), 230) + ",\nsigned"), folder, rng)


def as_workbook(frame, folder, rng):
    frame.to_excel(folder / "log.xlsx", index=False)
    return {"source": "log.xlsx"}


def as_sqlite(frame, folder, rng):
    with closing(sqlite3.connect(folder / "log.sqlite")) as connection:
        frame.to_sql("log", connection, index=False, if_exists="replace")
        connection.execute("create index by_time on log (time)")
    os.environ["BENCHMARK_URL"] = f"sqlite:///{folder / 'log.sqlite'}"
    return {"source": {"url_env": "BENCHMARK_URL", "query": "select * from log"}}


def in_postgresql(url, frame, folder, rng):
    engine = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sa.NullPool)
    with engine.begin() as connection:
        frame.head(0).to_sql("log", connection, index=False, if_exists="replace")
        with connection.connection.cursor().copy("copy log from stdin (format csv, header)") as copy:
            pyarrow.csv.write_csv(pa.Table.from_pandas(frame), text := pa.BufferOutputStream())
            copy.write(memoryview(text.getvalue()))
        connection.exec_driver_sql("create index on log (time); analyze log")
    os.environ["BENCHMARK_URL"] = url
    return {"source": {"url_env": "BENCHMARK_URL", "query": "select * from log"}}


def _linear(frame, rng, width):
    return frame[NUMERIC[:8]].to_numpy() @ rng.normal(0, 0.4, (8, width))


def _classes(task, risks, frame, rng):
    names = OUTCOMES[: risks.shape[1]]
    frame[names] = risks
    frame["label"] = np.array(names)[(risks.cumsum(axis=1)[:, :-1] < rng.random((len(frame), 1))).sum(axis=1)]
    return {"task": task, "score": {name: name for name in names}, "threshold": None}


def multiclass(frame, folder, rng):
    return _classes("multiclass", softmax(_linear(frame, rng, 20) - np.log(np.arange(1, 21)), axis=1), frame, rng)


def ordinal(frame, folder, rng):
    risks = np.diff(expit(np.linspace(-2, 2, 4) - _linear(frame, rng, 1)), prepend=0, append=1)
    return _classes("ordinal", risks, frame, rng)


def multilabel(frame, folder, rng):
    frame[OUTCOMES] = risks = expit(_linear(frame, rng, 20) + np.linspace(-1.2, -3.2, 20))
    frame[[f"has_{name}" for name in OUTCOMES]] = (rng.random(risks.shape) < risks).astype(int)
    return {"task": "multilabel", "score": {k: k for k in OUTCOMES}, "label": {k: f"has_{k}" for k in OUTCOMES}}


def regression(frame, folder, rng):
    frame["score"] = np.exp(1 + _linear(frame, rng, 1)[:, 0] / 2)
    frame["label"] = frame["score"] * rng.lognormal(-0.18, 0.6, len(frame))
    return {"task": "regression", "threshold": None}


def survival(frame, folder, rng):
    event, lost = rng.exponential(365 / -np.log1p(-frame["score"])), rng.exponential(3000, len(frame))
    frame["days"], frame["label"] = np.ceil(np.minimum(event, lost)), (event < lost).astype(int)
    return {"task": "survival", "duration": "days", "horizon": "365d"}


def text(frame, folder, rng):
    frame["note"] = notes(rng, len(frame), 40)
    return {"text": ["note"]}


def sites(frame, folder, rng):
    frame["hospital"] = rng.choice(list("ABCDE"), len(frame), p=[0.45, 0.25, 0.15, 0.1, 0.05])
    return {"site": "hospital"}


def events(frame, folder, rng):
    """The outcome comes from a table of events, and a subgroup from a table of stays."""
    frame["stay"], septic = np.arange(len(frame)), frame.pop("label") == 1
    ends = frame["time"] + pd.to_timedelta(np.where(septic, 6, 30), "h")
    table = pd.DataFrame({"stay": frame["stay"], "type": np.where(septic, "sepsis", "discharge"), "time": ends})
    table.to_parquet(folder / "events.parquet")
    pd.DataFrame({"stay": frame["stay"], "sex": frame.pop("sex")}).to_parquet(folder / "stays.parquet")
    keys = {"stay": "stay", "label": None, "event_time": "sepsis", "horizon": "12h", "label_delay": "1d"}
    keys["events"] = {"source": "events.parquet", "type": "type", "time": "time"}
    return keys | {"outcomes": {"source": "stays.parquet", "on": ["stay"]}}


def measurements(frame, folder, rng, each=100):
    """`each` measurements of 20 variables in the two days before every row."""
    frame["stay"] = "S" + pd.Series(np.arange(len(frame))).astype(str)
    owner = np.repeat(np.arange(len(frame)), each)
    chart = {
        "stay": pa.array(frame["stay"]).take(owner),
        "time": frame["time"].to_numpy()[owner] - rng.integers(0, 48 * 60, len(owner)).astype("timedelta64[m]"),
        "item": pa.array(VITALS).take(rng.integers(0, len(VITALS), len(owner))),
        "value": rng.normal(100, 15, len(owner)).round(1),
    }
    pyarrow.parquet.write_table(pa.table(chart), folder / "chart.parquet")
    table = {"source": "chart.parquet", "time": "time", "variable": "item", "value": "value", "variables": VITALS}
    return {"stay": "stay", "numeric": NUMERIC[:5], "measurements": table | {"look_back": "48h"}}


def wide(frame, folder, rng, inputs=1500):
    """So many numeric inputs, in families of ten that move together."""
    families = rng.normal(size=(len(frame), inputs // 10)).repeat(10, axis=1)
    table = pd.DataFrame((families + rng.normal(size=families.shape)).round(3)).add_prefix("w")
    pd.concat([frame.drop(columns=NUMERIC), table], axis=1).to_parquet(folder / "log.parquet")
    return {"source": "log.parquet", "numeric": list(table), "categorical": None}
