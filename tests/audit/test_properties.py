"""Properties of the whole audit, on seeded synthetic logs."""

import tempfile
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st

from monitor.audit.history.run import audit_model
from monitor.jobs.loading import load_config
from monitor.jobs.recording import run_and_store
from monitor.store import Store
from tests.logs import after, log, project, sicker

QUICK = examples(max_examples=6, derandomize=True, deadline=None, database=None)
END = datetime(2022, 3, 1, tzinfo=UTC)
SCORES_ONLY = {"numeric": None, "categorical": None}
seeds = st.integers(0, 2**16)
days = st.dates(datetime(2020, 6, 1).date(), datetime(2022, 2, 1).date())


def hospital(seed, since="2021-05-01"):
    """Patients who return, gaps in an input and in the labels, and a level in two spellings."""
    frame, rng = log(4, rows=400, seed=seed, change=sicker, since=since), np.random.default_rng(seed)
    return frame.assign(
        mrn=(frame.index // 40 * 100 + rng.integers(0, 30, len(frame))).astype(str),
        lab=frame["lab"].mask(rng.random(len(frame)) < 0.1),
        sex=frame["sex"].mask(after(frame, "2021-08-01"), frame["sex"].str.lower()),
        label=frame["label"].map({0: "alive", 1: "died"}).mask(rng.random(len(frame)) < 0.03),
    )


def stored(folder, frame, moment, **keys):
    store = Store("sqlite:///store.db", folder)
    model = load_config(project(folder, frame, patient="mrn", positive="died", **keys)).model("m")
    result = run_and_store(store, model, clock=lambda: moment)
    store.close()
    return result


@QUICK
@given(seeds, st.lists(days, min_size=1, max_size=3, unique=True), st.sampled_from(["0d", "45d"]))
def test_step_by_step_equals_all_at_once(seed, visits, delay):
    frame, keys = hospital(seed), {"label_delay": delay, **SCORES_ONLY}
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        for day in sorted(visits):
            stored(Path(first), frame[~after(frame, str(day))], datetime.combine(day, END.timetz()), **keys)
        stepwise, at_once = (stored(Path(folder), frame, END, **keys).audits for folder in (first, second))
    assert [audit.model_copy(update={"revision": 1}) for audit in stepwise] == at_once


@pytest.mark.slow
@QUICK
@given(seeds, st.integers(40, 2000))
def test_every_file_format_gives_the_same_audit(seed, batch):
    frame = hospital(seed, since="2030-01-01").sample(frac=1, random_state=seed)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        frame.to_csv(folder / "log.csv", index=False)
        frame.to_csv(folder / "log.tsv.gz", index=False, sep="\t", decimal=",", date_format="%d.%m.%Y %H:%M")
        frame.sort_values("time").to_parquet(folder / "log.parquet", row_group_size=batch)
        frame.to_excel(folder / "log.xlsx", index=False)
        results = [
            audit_model(load_config(project(folder, source=source, patient="mrn", positive="died")).model("m"), END)
            for source in ("log.csv", "log.tsv.gz", "log.parquet", "log.xlsx")
        ]
    assert [result.audits for result in results[1:]] == [results[0].audits] * 3


@pytest.mark.slow
@examples(QUICK, max_examples=15)
@given(seeds, days, st.integers(1, 700), st.floats(0.001, 1), st.booleans())
def test_taking_rows_away_never_clears_a_page(seed, start, length, share, only_events):
    frame = hospital(seed % 3)
    inside = after(frame, str(start)) & ~after(frame, pd.Timestamp(start) + pd.Timedelta(days=length))
    gone = (
        inside
        & (np.random.default_rng(seed).random(len(frame)) < share)
        & (frame["label"].eq("died") | (not only_events))
    )
    with tempfile.TemporaryDirectory() as name:
        before, now = (stored(Path(name), df, END, **SCORES_ONLY) for df in (frame, frame[~gone]))
    assert before.audits[-1].pages
    assert (now.audits, now.state.action, now.state.alerts) == (before.audits, before.state.action, before.state.alerts)
