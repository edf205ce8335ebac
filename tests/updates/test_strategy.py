"""The smallest fix that works, and what follows from it."""

import re
import stat
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.linear_model import LogisticRegression

from monitor.core.periods import Span
from monitor.jobs.loading import load_config
from monitor.prepare.reader import Reader
from monitor.tasks import task_of
from monitor.updates.folds import forward_folds, forward_split
from tests.logs import after, audits, interacting, log, project, reweighted, sicker

INPUTS = ["age", "lab"]
PAST = log(1, seed=9)
MODEL = LogisticRegression().fit(PAST[INPUTS], PAST["label"])
FILE = {"score": None, "categorical": None}


def flatter(log_odds, a, b):
    return 0.5 * log_odds - 0.9


@pytest.mark.parametrize(
    ("change", "candidate"),
    [
        (None, None),
        (sicker, "recalibrate_intercept"),
        (flatter, "recalibrate_slope"),
        (reweighted, "refit_recent"),
        (interacting, "retrain_recent"),
    ],
)
def test_each_change_gets_its_complexity(change, candidate):
    *_, audit = audits(log(2, rows=2500, change=change), estimator=MODEL, **FILE)
    assert audit.recommendation.candidate == candidate
    for comparison in audit.comparisons:
        assert set(comparison.differences) == {"recall", "specificity", "auroc", "log_loss", "brier", "net_benefit"}
        assert comparison.recall.p <= comparison.recall.p_adjusted
        assert len(comparison.subgroups) == (2 if change else 0)


def test_logged_scores_get_a_revision_and_scores_alone_go_to_the_maker():
    frame = log(1, rows=2000, change=lambda log_odds, a, b: -log_odds - 4)
    with_features, alone = (
        audits(frame, **keys)[0].recommendation for keys in ({}, {"numeric": None, "categorical": None})
    )
    assert (with_features.action, with_features.candidate) == ("refit", "refit_revision")
    assert (alone.action, "maker" in alone.reason) == ("investigate", True)


def test_a_better_model_is_no_reason_without_harm():
    frame = log(1, rows=3000, change=lambda log_odds, a, b: log_odds + 0.4 * a * b + 0.1, since="2020-01-01")
    assert audits(frame, harm={"slope": [0.6, 1.6]})[0].recommendation.action == "keep"


def test_training_rows_allow_augmented_refits():
    spans = {
        "training": {"start": "2020-01-01", "end": "2020-06-30"},
        "reference": {"start": "2020-07-01", "end": "2020-12-31"},
    }
    (audit,) = audits(log(1, rows=2000, change=reweighted), estimator=MODEL, **FILE, **spans)
    losses = {trial.candidate: trial.loss for trial in audit.study.trials}
    assert losses["refit_recent"] < losses["refit_augmented"] < losses["deployed"]


def test_the_users_estimators_and_training_function_take_part(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("monitor.cli.terminal._SECONDS_BETWEEN_LINES", 0)
    (tmp_path / "own.py").write_text(
        "from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as Model\n"
        "def train(features, labels):\n    return Model().fit(features, labels)\n"
    )
    grid = {"estimator": "sklearn.tree.DecisionTreeClassifier", "grid": {"max_depth": [2, 3]}}
    updates = {"train": "own.py:train", "estimators": [grid], "max_rows": 1500}
    ran = cli("audit", project(tmp_path, log(1, rows=2000, change=reweighted), categorical=None, updates=updates))
    assert "DecisionTreeClassifier(max_depth=3)" in ran.err
    assert "Refit." in ran.text and "The same model fitted on recent rows" in ran.text
    assert "a sample of 1,500" in ran.text


def test_folds_run_forward_with_no_patient_on_both_sides(tmp_path):
    frame = log(1).assign(mrn=lambda df: np.random.default_rng(0).integers(0, 900, len(df)))
    (spec,) = load_config(project(tmp_path, frame, patient="mrn")).model("m").versions
    final = forward_split(
        Reader.open(spec, task_of(spec), datetime(2022, 1, 1)).read(Span(start="2020-01-01", end="2021-12-31")).rows,
        0.75,
    )
    for fold in [final, *forward_folds(final.earlier)]:
        assert fold.earlier.time.max() <= fold.later.time.min()
        assert not set(fold.earlier.patient) & set(fold.later.patient)


@pytest.mark.slow
@pytest.mark.parametrize("change", [sicker, reweighted, interacting])
def test_an_exported_update_becomes_a_healthy_version(cli, tmp_path, change):
    skops.io.dump(MODEL, tmp_path / "m.skops")
    frame, keys, out = log(3, rows=2000, change=change), {"artifact": "m.skops", **FILE}, tmp_path / "update"
    config = project(tmp_path, frame[~after(frame, "2021-07-01")], **keys)
    assert cli("export", config, "--model=m", "--out", out).status == 0
    assert {stat.S_IMODE(path.stat().st_mode) for path in out.iterdir()} == {0o600}
    assert (out / "model.skops").exists() == (change is not sicker)
    version = re.sub(r"since = .*", "since = 2021-07-01", (out / "version.toml").read_text())
    *old, new = cli("audit", project(tmp_path, frame, version, **keys), "--json").json["audits"]
    assert [audit["recommendation"]["action"] != "keep" for audit in old] == [True, True]
    assert (new["version"], new["onset"], [f for f in new["findings"] if f["status"] == "alert"]) == (2, None, [])
    assert 0.85 < new["metrics"]["oe_ratio"]["value"] < 1.15
    assert cli("export", config, "--model=m", "--out", out).status == 2


def test_a_backtest_gains_on_never_updating_with_fewer_updates_than_always(cli, tmp_path):
    config = project(tmp_path, log(6, rows=1500, change=reweighted, since="2021-04-01"))
    result = cli("backtest", config, "--model=m", "--json").json
    assert result["advice_less"]["never"]["log_loss"]["high"] < 0
    assert result["updates"] == {"never": 0, "advice": 1, "always": 5}
    assert result["windows"][1]["losses"]["never"] == result["windows"][1]["losses"]["advice"]


def test_a_stratified_review_is_joined_back_with_its_weights(cli, tmp_path):
    frame = log(1, rows=20_000).assign(note="=HYPERLINK(1)", mrn=lambda df: df.index.map("{:07}".format))
    truth = frame.set_index(frame["mrn"].astype(int))["label"]
    keys = {"id": "mrn", "reviews": "reviews/*.csv", "text": ["note"], "numeric": None}
    config, sheet = (
        project(tmp_path, frame.assign(label=frame["label"].mask(after(frame))), **keys),
        tmp_path / "reviews/q1.csv",
    )
    sheet.parent.mkdir()
    options = "--model=m", "--size=1500", "--window=2021-02-01", "--stratified", "--out", sheet
    assert cli("review", "sample", config, *options).status == 0
    assert stat.S_IMODE(sheet.stat().st_mode) == 0o600
    rows = pd.read_csv(sheet)  # As a spreadsheet would, this drops the identifiers' zeros.
    assert set(rows["note"]) == {"'=HYPERLINK(1)"} and "score" not in rows
    rows["label"] = truth[rows["mrn"]].to_numpy()
    rows["label_second"] = rows["label"].mask(rows.index % 20 == 0, 1 - rows["label"])
    rows.to_csv(sheet, index=False)
    (audit,) = cli("audit", config, "--json").json["audits"]
    rate = audit["metrics"]["event_rate"]
    assert (audit["labelled"], rate["value"]) == (
        1500,
        pytest.approx(np.average(rows["label"], weights=rows["review_weight"]), rel=1e-3),  # Weights are rounded.
    )
    assert rate["low"] < frame["label"][after(frame)].mean() < rate["high"]
    agreement = cli("review", "agreement", sheet, "--first=label", "--second=label_second", "--json").json
    assert (agreement["agreed"], 0.75 < agreement["kappa"]["low"] < 0.9) == (1425, True)
    assert cli("review", "sample", config, *options).status == 2


def test_the_planner_divides_by_the_event_rate(cli):
    assert "2,760 random rows, to hold 276 events" in cli("review", "plan", "--baseline=0.82", "--rate=0.1").text


def test_several_worksheets_for_one_window_stand_for_it_once(cli, tmp_path):
    frame = log(1, rows=2000)
    config = project(tmp_path, frame.assign(label=frame["label"].mask(after(frame))), id="mrn", reviews="reviews/*.csv")
    for name in "abc":
        sheet = tmp_path / f"reviews/{name}.csv"
        cli(
            "review", "sample", config, "--model=m", "--size=550", "--window=2021-02-01", "--stratified", "--out", sheet
        )
        rows = pd.read_csv(sheet)
        rows.assign(label=frame.set_index("mrn")["label"][rows["mrn"]].to_numpy()).to_csv(sheet, index=False)
    (audit,) = cli("audit", config, "--json").json["audits"]
    assert audit["metrics"]["flag_rate"]["value"] == pytest.approx((frame["score"][after(frame)] >= 0.2).mean())
    assert audit["recommendation"]["action"] == "keep"


def test_a_new_fit_stands_while_further_signs_of_one_change_show():
    keys = {"window": "month", "categorical": None, "updates": {"max_rows": 2000, "max_fits": 6}}
    frame = log(2, rows=9000, change=lambda log_odds, a, b: 0.5 * a - 1.3 * b - 2.1)
    advised = [audit for audit in audits(frame, **keys) if audit.recommendation.candidate]
    signs = [{alert.subject for alert in audit.alerts if alert.kind == "performance"} for audit in advised[:3]]
    assert signs[0] <= signs[1] <= signs[2] and signs[0] != signs[2], signs
    assert advised[0].study == advised[2].study != advised[3].study
