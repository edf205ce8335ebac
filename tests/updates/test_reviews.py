"""A model whose log has no outcomes: planning and drawing its first reviews."""

import math
import re

import pandas as pd
import pytest

from tests.logs import log, project

LOG = log(1).drop(columns="label")
REFERENCE = LOG[LOG["time"] < "2021-01-01"]


def unreviewed(folder, frame=LOG, **changes):
    return project(folder, frame, id="mrn", reviews="reviews/*.csv", **changes)


def reference_size(ran):
    assert ran.status == 0, ran.err
    return int(re.search(r"--size (\d+)", ran.text)[1])


@pytest.mark.parametrize("kind", ["probability", "flag", "points"])
def test_before_any_review_the_plan_sizes_the_reference_from_the_scores(cli, tmp_path, kind):
    flags = LOG["score"] >= 0.2
    scores = {"probability": LOG["score"], "flag": flags.astype(int), "points": 100 * LOG["score"] - 50}[kind]
    keys = {"flag": {"threshold": None}, "points": {"score_type": "points", "threshold": -30}}.get(kind, {})
    ran = cli("review", "plan", unreviewed(tmp_path, LOG.assign(score=scores), **keys), "--model=m")
    rate = (LOG["score"] if kind == "probability" else flags)[REFERENCE.index].mean()
    assert reference_size(ran) == pytest.approx(100 / rate, abs=2)


@pytest.mark.parametrize(("rate", "size"), [(0.1, 1000), (0.9, 1000), (0.001, len(REFERENCE))])
def test_a_given_rate_sizes_the_reference_by_its_rarer_outcome(cli, tmp_path, rate, size):
    ran = cli("review", "plan", unreviewed(tmp_path), "--model=m", f"--rate={rate}")
    assert math.isclose(reference_size(ran), size, abs_tol=1)
    assert ("longer reference" in ran.text) == (size == len(REFERENCE))


def test_before_any_review_the_plan_takes_the_users_figures(cli, tmp_path):
    ran = cli("review", "plan", unreviewed(tmp_path), "--model=m", "--baseline=0.82", "--rate=0.1")
    assert "2,760 random rows, to hold 276 events" in ran.text


def test_the_plan_still_refuses_a_reference_without_rows(cli, tmp_path):
    ran = cli("review", "plan", unreviewed(tmp_path, LOG.drop(REFERENCE.index)), "--model=m")
    assert ran.status == 2 and "has no rows" in ran.err


def drawn(cli, config, day):
    out = config.parent / f"reviews/{day}.csv"
    assert cli("review", "sample", config, "--model=m", "--window", day, "--out", out).status == 0
    return pd.read_csv(out, parse_dates=["time"])


def test_a_sample_of_the_reference_covers_all_of_it_and_nothing_else(cli, tmp_path):
    config = unreviewed(tmp_path, reference={"start": "2020-02-15", "end": "2020-11-15"})
    first, second, later = (drawn(cli, config, day) for day in ("2020-02-15", "2020-07-01", "2020-12-01"))
    assert first["time"].between("2020-02-15", "2020-11-16").all()
    assert set(first["time"].dt.quarter) == {1, 2, 3, 4}
    assert first["mrn"].isin(second["mrn"]).mean() < 0.2
    assert later["time"].between("2020-11-16", "2021-01-01").all()


def test_a_new_versions_reference_is_drawn_from_though_it_lies_before_the_version(cli, tmp_path):
    version = "[[models.m.versions]]\nsince = 2021-04-01\nreference = { start = 2021-03-01, end = 2021-03-31 }\n"
    assert set(drawn(cli, unreviewed(tmp_path, extra=version), "2021-03-01")["time"].dt.month) == {3}


def test_reviews_that_match_no_row_are_noted_and_not_counted(cli, tmp_path):
    frame = log(1)
    (tmp_path / "reviews").mkdir()
    (tmp_path / "reviews/1.csv").write_text(f"mrn,label\n{frame['mrn'][0]},1\nnobody,1\n")
    assert "Some reviewed rows match no 'mrn'" in cli("check", unreviewed(tmp_path, frame)).text


def test_rows_that_a_comparison_leaves_out_are_not_counted(cli, tmp_path):
    frame = log(0)
    frame.assign(label=frame["label"].mask(frame.index < 3), new=frame["score"] ** 2).to_csv(tmp_path / "both.csv")
    ran = cli("compare", tmp_path / "both.csv", "--label=label", "--baseline=score", "--candidate=new")
    assert "Some rows lack a label" in ran.err
