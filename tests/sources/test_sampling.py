"""A window over max_window_rows is audited on a fair sample, even if most of its rows are identical."""

from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from monitor.config import parse_model
from monitor.core.periods import Span
from monitor.prepare.reader import Reader, Supplied
from monitor.tasks import task_of
from tests.logs import actions, after, audits, finding, log, settings

YES_NO = {"numeric": None, "categorical": ["diabetes", "smoker"], "subgroups": None}
QUARTER = Span(start="2021-01-01", end="2021-03-31")


def yes_no_log(rows_a_day=200, seed=0, shift=0.0):
    """Dates without times, and two yes/no inputs: four kinds of row a day. `shift` raises the log-odds in 2021."""
    rng, days = np.random.default_rng(seed), pd.date_range("2020-01-01", "2021-06-30")
    time = days.repeat(rng.poisson(rows_a_day, len(days)))
    diabetes, smoker = rng.random((2, len(time))) < 0.3
    log_odds = 1.5 * diabetes + smoker - 2.5
    label = rng.random(len(time)) < expit(log_odds + shift * (time.year > 2020))
    inputs = {"diabetes": np.where(diabetes, "yes", "no"), "smoker": np.where(smoker, "yes", "no")}
    return pd.DataFrame({"time": time, **inputs, "score": expit(log_odds).round(4), "label": label.astype(int)})


def window(frame, folder, *, stored=False, **keys):
    if stored:
        frame.to_parquet(folder / "log.parquet", row_group_size=5000)
    (version,) = parse_model("m", settings(source="log.parquet", **keys), folder).versions
    supplied = Supplied(None if stored else frame)
    return Reader.open(version, task_of(version), datetime(2022, 1, 1), supplied=supplied).read(QUARTER)


@pytest.mark.parametrize(
    ("rows_a_day", "limit"),
    [(200, 20_000), (200, 5000), (1000, 2000), (75, 3000)],
    ids=["only the reference", "every window", "a small share", "about nine in ten are copies"],
)
def test_identical_rows_are_audited_without_a_false_alert(rows_a_day, limit):
    records = audits(yes_no_log(rows_a_day), max_window_rows=limit, **YES_NO)
    assert ("keep" in actions(records), any(audit.pages for audit in records)) == (True, False)
    assert {finding(audit, "quality", "duplicates").status for audit in records} == {"ok"}


def test_degradation_is_found_in_the_sample():
    assert actions(audits(yes_no_log(shift=0.8), max_window_rows=5000, **YES_NO))[-1] == "recalibrate"


def test_an_export_loaded_twice_is_found_in_the_sample():
    frame = yes_no_log()
    records = audits(pd.concat([frame, frame[after(frame, "2021-04-01")]]), max_window_rows=5000, **YES_NO)
    assert [finding(audit, "quality", "duplicates").status == "ok" for audit in records] == [True, False]


def test_each_kind_of_row_keeps_its_share_and_its_outcomes(tmp_path):
    frame = yes_no_log()
    sample, frame = window(frame, tmp_path, max_window_rows=5000, **YES_NO), frame[QUARTER.holds(frame["time"].values)]
    kept = pd.DataFrame({"time": sample.rows.time, "score": sample.rows.scores, "label": sample.rows.labels})
    assert (sample.size, sample.share) == (len(frame), 0.25)
    for kind in (["time", "score"], ["time", "score", "label"]):
        assert kept.value_counts(kind).sub(frame.value_counts(kind) / 4, fill_value=0).abs().max() < 1
    assert kept["label"].mean() == pytest.approx(frame["label"].mean(), abs=0.005)


def test_the_sample_owes_nothing_to_the_order_or_the_batches(tmp_path):
    frame = yes_no_log()
    frame["smoker"] = frame["smoker"].mask(frame.index % 3 == 0, frame["smoker"].str.upper())
    whole = window(frame, tmp_path, max_window_rows=5000, **YES_NO)
    batched = window(frame.sample(frac=1, random_state=0), tmp_path, stored=True, max_window_rows=5000, **YES_NO)
    assert (batched.digest, batched.tally) == (whole.digest, whole.tally)


def test_labels_do_not_decide_which_inputs_are_sampled(tmp_path):
    frame = yes_no_log()
    first, second = (
        window(rows, tmp_path, max_window_rows=5000, **YES_NO).rows
        for rows in (frame, frame.assign(label=frame["label"].to_numpy()[::-1]))
    )
    assert np.array_equal(np.sort(first.content), np.sort(second.content))


def test_rows_of_a_few_kinds_are_all_in_the_sample(tmp_path):
    frame = yes_no_log().assign(time=lambda rows: rows["time"].dt.to_period("Q").dt.start_time)
    sample = window(frame, tmp_path, max_window_rows=1000, **YES_NO)
    assert (len(set(sample.rows.scores)), len(sample.rows)) == (4, pytest.approx(sample.size * sample.share, abs=4))


def test_rows_that_differ_keep_the_sample_that_stores_hold(tmp_path):
    """The digest and the checksum are those of release 0.2."""
    frame = log(1, rows=3000).assign(score=lambda rows: rows["score"].round(2))
    sample = window(pd.concat([frame] * 3), tmp_path, max_window_rows=5000)
    assert (sample.digest[:16], sample.tally.checksum) == ("cb85a0bd0ef59562", "60a06fbc3898a9af")
