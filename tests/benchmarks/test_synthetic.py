"""The generator makes what it says, by fits that share no code with the product."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import logit
from sklearn.metrics import roc_auc_score

from benchmarks.hospitals import CHRONIC, STEADY, WEEKENDS, WINTERS, log
from benchmarks.synthetic import FIRST_WINDOW, Change, Site, hospital


def shift(frame):
    """The calibration intercept."""
    frame = frame.dropna(subset="label")
    fit = sm.GLM(frame["label"], np.ones(len(frame)), sm.families.Binomial(), offset=logit(frame["score"])).fit()
    return fit.params.iloc[0]


def later(frame):
    return frame[frame["time"] >= FIRST_WINDOW]


def test_a_realistic_log_has_returning_patients_and_gaps():
    frame, settings = log(0, rows=2000)
    assert settings["patient"] == "patient"
    assert len(frame) / frame["patient"].nunique() == pytest.approx(1.3, abs=0.03)
    assert frame[["label", "x12"]].isna().mean().tolist() == pytest.approx([0.03, 0.2], abs=0.01)
    assert (frame["group"] == "D").mean() == pytest.approx(0.08, abs=0.01)
    assert "patient" not in log(0, rows=50, unnamed=("patient",))[1]


def test_winter_is_sicker_and_worse_while_the_year_is_calibrated():
    frame, _ = hospital(0, 5000, site=WINTERS)
    winter, scores = frame["time"].dt.month.isin([12, 1, 2]), logit(frame["score"])
    assert shift(frame[winter]) - shift(frame[~winter]) == pytest.approx(np.log(1.3), abs=0.07)
    assert scores[winter].mean() - scores[~winter].mean() == pytest.approx(0.3, abs=0.03)
    assert shift(frame) == pytest.approx(0, abs=0.05)


def test_each_month_has_one_shift_of_its_own():
    frame, _ = hospital(0, 50, months=108, site=Site(month_sd=0.15))
    months = (logit(frame["truth"]) - logit(frame["score"])).groupby(frame["time"].dt.to_period("M"))
    assert months.std().max() < 1e-9
    assert months.mean().std() == pytest.approx(0.15, abs=0.03)


def test_weekends_are_quiet_and_the_month_keeps_its_size():
    frame, _ = hospital(0, 1000, site=WEEKENDS)
    weekend = frame["time"].dt.day_of_week >= 5
    assert (weekend.sum() / 2) / ((~weekend).sum() / 5) == pytest.approx(0.4, abs=0.03)
    assert len(frame) == pytest.approx(24_000, rel=0.02)
    assert np.allclose(frame["truth"], frame["score"])


def test_lost_inputs_cost_discrimination_and_not_calibration():
    frame, _ = hospital(0, 5000, change=Change(lost=2))
    before, after = frame.drop(later(frame).index), later(frame)
    assert [roc_auc_score(period["label"], period["score"]) for period in (before, after)] == pytest.approx(
        [0.8, 0.72], abs=0.015
    )
    assert shift(after) == pytest.approx(0, abs=0.04)
    assert after["x0"].isna().all()


def test_treatment_follows_flags_and_prevents_events():
    frame, settings = hospital(0, 2000, change=Change(uptake=0.7))
    flagged = later(frame).query("score >= 0.2")
    treated = flagged[flagged[settings["treatment"]] == 1]
    assert len(treated) / len(flagged) == pytest.approx(0.7, abs=0.03)
    assert treated["label"].sum() / treated["score"].sum() == pytest.approx(0.6, abs=0.06)


def test_a_change_to_one_group_leaves_the_others_alone():
    frame, _ = hospital(0, 200, change=Change(odds=1.5, group="D"))
    harmed = (frame["time"] >= FIRST_WINDOW) & (frame["group"] == "D")
    assert np.allclose(logit(frame["truth"]) - logit(frame["score"]), np.log(1.5) * harmed)


def test_an_input_creeps_and_the_model_stays_right():
    frame, _ = hospital(0, 500, months=60, change=Change(creep=0.08))
    assert frame["x4"].groupby(frame["time"].dt.year).mean()[[2020, 2025]].tolist() == pytest.approx(
        [0, 0.36], abs=0.04
    )
    assert np.allclose(frame["truth"], frame["score"])


def test_a_panel_is_scored_once_a_month():
    frame, _ = hospital(0, 30, site=CHRONIC)
    assert frame.groupby(["patient", frame["time"].dt.to_period("M")]).size().tolist() == [1] * 30 * 24
    assert frame["time"].is_monotonic_increasing


def test_a_window_can_be_cut_to_a_number_of_events():
    window = later(log(0, STEADY, rows=833, months=2, events=100)[0])
    assert window.query("label == 1")["patient"].nunique() == 100
    assert set(window["time"].dt.month) == {1}
