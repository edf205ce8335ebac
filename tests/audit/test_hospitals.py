"""Alarms and all-clears in synthetic hospitals whose months differ."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from scipy.stats import norm, t

from detectors.concept.change_point import Allowance
from detectors.performance.degradation import p_of_excess
from monitor import audit_frame
from tests.logs import actions, after, audits, finding, log, project, settings, sicker

SCORES = {"numeric": None, "categorical": None, "subgroups": None}


def relabelled(frame, log_odds, seed=0):
    return frame.assign(label=(np.random.default_rng([seed, 1]).random(len(frame)) < expit(log_odds)) * 1)


def varying(seed, sd=0.0, winter=1.0, odds=1.0, rows=12_000):
    frame = log(4, rows=rows, seed=seed)
    month = (frame["time"].dt.year - 2020) * 12 + frame["time"].dt.month - 1
    effects = np.random.default_rng([seed, 2]).normal(0, sd, 24) + np.log(winter) * np.isin(
        np.arange(24) % 12, [0, 1, 11]
    )
    return relabelled(
        frame, logit(frame["score"]) + (effects - effects.mean())[month] + np.log(odds) * after(frame), seed
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", [{"sd": 0.15}, {"winter": 1.4}], ids=str)
def test_months_that_differ_as_they_always_have_page_nobody(kind):
    years = [audits(varying(seed, **kind), window="month", **SCORES) for seed in range(5)]
    assert sum(any(audit.pages for audit in year) for year in years) <= 1


@pytest.mark.parametrize(("sd", "months"), [(0.0, 1), (0.1, 9)])
def test_a_lasting_change_is_found_all_the_same(sd, months):
    assert any(audit.pages for audit in audits(varying(0, sd, odds=1.5), window="month", **SCORES)[:months])


def test_the_allowance_is_a_t_test_with_satterthwaites_freedom():
    allowance, variance = Allowance(np.array([0.1, 0]), np.array([0.03, 0]), months=11), 0.1**2 + 0.03
    expected = t.sf(0.5, 12 * (variance / 0.03) ** 2, 0.1, variance**0.5)
    assert p_of_excess(0.5, 0.1, (1.0, 0.0), allowance) == pytest.approx((expected, variance))


def test_rows_dated_by_the_year_alone_are_not_taken_for_one_month():
    frame = log(4, rows=500, change=lambda log_odds, a, b: log_odds + 0.55)
    frame["time"] = frame["time"].dt.to_period("Y").dt.start_time
    assert actions(audits(frame, window="year", **SCORES)) == ["recalibrate"]


@pytest.mark.slow
def test_a_hundred_events_earn_keep_only_for_a_healthy_model():
    def kept(change):
        runs = [audits(log(1, rows=680, seed=seed, change=change), **SCORES)[0] for seed in range(20)]
        return [audit.recommendation.reason for audit in runs if audit.recommendation.action == "keep"]

    healthy = kept(None)
    assert len(healthy) >= 14 and all(
        "could still hide: odds that are off by a factor of 1." in record for record in healthy
    )
    assert len(kept(lambda log_odds, a, b: log_odds + np.log(1.5))) <= 2
    assert len(kept(lambda log_odds, a, b: 0.6 * log_odds - 0.6)) <= 2


def test_the_labels_needed_are_those_of_the_review_plan(cli, tmp_path):
    config = project(tmp_path, log(1, rows=200), **SCORES)
    (audit,) = cli("audit", config, "--json").json["audits"]
    total = audit["recommendation"]["labels_needed"] + audit["labelled"]
    assert f"{total:,}" in cli("review", "plan", config, "--model=m").out


def test_a_lost_input_is_harm_though_the_scores_stay_calibrated():
    frame = log(1, rows=3000)
    left = expit(-0.8 * (frame["lab"].to_numpy()[:, None] - 5) - 2 + norm.ppf(np.arange(0.5, 50) / 50)).mean(axis=1)
    (audit,) = audits(frame.assign(score=frame["score"].mask(after(frame), left)), **SCORES)
    statuses = [finding(audit, "performance", name).status for name in ("discrimination", "calibration_intercept")]
    assert statuses == ["alert", "ok"]


def test_a_weak_model_is_weak_whatever_its_reference():
    frame = log(1, rows=6000)
    weak = -1.7 + 0.2 * (logit(frame["score"]) + 2)
    (audit,) = audits(relabelled(frame, weak).assign(score=expit(weak)), **SCORES)
    assert audit.pages and "too weak to keep" in audit.recommendation.reason


def test_false_flags_at_the_top_are_harm_to_precision():
    frame = log(1, rows=8000)
    lifted = after(frame) & (np.random.default_rng(1).random(len(frame)) < 0.02)
    (audit,) = audits(frame.assign(score=frame["score"].mask(lifted, 0.62)), threshold=0.6, **SCORES)
    assert finding(audit, "performance", "precision").status == "alert"


def test_a_group_that_the_reference_lacks_is_judged_against_all_of_it():
    frame = log(1, rows=5000)
    new = after(frame) & (frame.index % 10 == 0)
    frame = relabelled(frame, logit(frame["score"]) + 1.1 * new).assign(sex=frame["sex"].mask(new, "X"))
    assert finding(audits(frame, **SCORES | {"subgroups": ["sex"]})[0], "subgroup", "sex=X").status == "alert"


def test_a_small_group_is_not_ok_until_its_own_events_say_so():
    frame = log(4, rows=4000)
    frame["sex"] = frame["sex"].mask(frame.index % 16 == 0, "X")
    first, *_, last = audits(frame, **SCORES | {"subgroups": ["sex"]})
    assert [finding(record, "subgroup", "sex=X").status for record in (first, last)] == ["not_evaluable", "ok"]


def test_harms_that_cancel_in_each_group_show_in_their_pairs():
    frame = log(2, rows=8000)
    frame["old"] = np.where(frame.index % 2, "yes", "no")
    sign = np.where((frame["sex"] == "F") == (frame["old"] == "yes"), 1, -1)
    frame = relabelled(frame, logit(frame["score"]) + 0.6 * sign * after(frame))
    alerts = {record.subject for record in audits(frame, **SCORES | {"subgroups": ["sex", "old"]})[-1].alerts}
    assert "sex=F & old=yes" in alerts and "sex=F" not in alerts


@pytest.mark.slow
def test_daily_windows_find_a_pair_though_the_clinic_closes_on_mondays_and_then_keep_its_alert():
    frame = log(1, rows=16_000)
    frame = frame[(frame["time"].dt.day_of_week > 0) & ~after(frame, "2021-01-21")].reset_index(drop=True)
    frame["old"] = np.where(frame.index % 2, "yes", "no")
    sign = np.where((frame["sex"] == "F") == (frame["old"] == "yes"), 1, -1)
    frame = relabelled(frame, logit(frame["score"]) + 1.5 * sign * after(frame))
    records = audits(frame, window="day", **SCORES | {"subgroups": ["sex", "old"]})
    assert all("sex=F & old=yes" in {alert.subject for alert in record.alerts} for record in records[-2:])


def test_a_chronic_panel_is_compared_with_its_own_past():
    rng, patients = np.random.default_rng(0), np.tile(np.arange(400), 24)
    time = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.repeat(np.arange(24), 400) * 30.4 + patients % 28, "D")
    risk, luck = (0.85 * rng.normal(size=400)[patients] + 0.527 * rng.normal(size=len(time)) for _ in range(2))
    frame = pd.DataFrame({"time": time, "mrn": patients, "score": expit(1.2 * risk - 2)})
    for odds, pages in ((1.0, False), (1.6, True)):
        frame["label"] = (norm.cdf(luck) < expit(1.2 * risk - 2 + np.log(odds) * after(frame))) * 1
        assert any(audit.pages for audit in audits(frame, patient="mrn", **SCORES)) == pages


def test_an_alert_clears_at_a_stricter_limit_than_raised_it():
    frame = log(3, rows=8000, change=sicker)
    odds = np.select([after(frame, "2021-07-01"), after(frame, "2021-04-01"), after(frame)], [1.0, 1.23, 2.0], 1.0)
    records = audits(relabelled(frame, logit(frame["score"]) + np.log(odds)), **SCORES)
    assert [audit.pages for audit in records] == [True, True, False]


def test_a_finding_that_is_ok_passes_no_verdict():
    frame = log(1, rows=8000, change=lambda log_odds, a, b: 0.92 * log_odds - 0.13, since="2020-01-01")
    slope = finding(audits(frame, **SCORES)[0], "performance", "calibration_slope")
    assert slope.status == "ok" and slope.effect < 1 and "extreme" not in slope.message


def test_advice_to_mend_a_feed_ends_with_the_fault_at_a_small_site():
    frame = log(2, rows=200)
    frame["lab"] = frame["lab"].mask(after(frame) & ~after(frame, "2021-04-01"))
    result = audit_frame(frame, as_of="2021-07-01", **settings())
    assert (actions(result.audits), result.state.pages) == (["investigate", "insufficient_evidence"], False)
