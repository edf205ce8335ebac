"""Time to event, on a synthetic registry with known truth, and against scikit-survival and statsmodels."""

from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from statsmodels.duration.survfunc import CumIncidenceRight

from benchmarks.follow_up import HORIZON, registry
from monitor import audit_frame
from monitor.audit.history.ledger import Ledger
from monitor.audit.history.run import audit_model, moment_of
from monitor.core.errors import InputError
from monitor.jobs.loading import load_model
from monitor.prepare.reader import Supplied
from tests.logs import actions

FOLLOWED = {"end": "2014-01-01", "window": "year", "interim": False}


def as_times(frame, settings, **changes):
    end = frame["time"] + pd.to_timedelta(frame["days"], "D")
    frame = frame.assign(event=end.where(frame["status"] == 1), other=end.where(frame["status"] == 2), end=end)
    keys = {key: setting for key, setting in settings.items() if key not in ("label", "duration", "competing")}
    return frame, keys | {"event_time": "event", "follow_up_end": "end", "competing_time": "other"} | changes


def values(audit):
    return {name: metric.value for name, metric in audit.metrics.items()}


def test_a_right_binary_model_is_right_under_censoring():
    frame, settings = as_times(*registry(0, rows=600, lost=0.12, **FOLLOWED), task="binary", label_delay="1856d")
    audits = audit_frame(frame, **settings | {"competing_time": None}).audits
    assert [values(record)["oe_ratio"] for record in audits] == pytest.approx([1, 1], abs=0.08)
    assert actions(audits) == ["keep", "keep"]


def test_the_metrics_are_those_of_scikit_survival():
    peer, util = (pytest.importorskip(f"sksurv.{name}") for name in ("metrics", "util"))
    frame, settings = registry(1, rows=30, **FOLLOWED)
    # Losses and events on one day are ordered differently there.
    frame["days"] += np.random.default_rng(0).random(len(frame)) / 2
    of_2012 = frame[frame["time"].dt.year == 2012]
    truth, risk = util.Surv.from_arrays(of_2012["status"] == 1, of_2012["days"]), of_2012["risk"].to_numpy()
    seen = values(audit_frame(frame, **settings).audits[0])
    assert seen["auroc"] == pytest.approx(peer.cumulative_dynamic_auc(truth, truth, risk, [HORIZON])[0][0], abs=1e-6)
    assert seen["brier"] == pytest.approx(peer.brier_score(truth, truth, 1 - risk, [HORIZON])[1][0], abs=1e-6)
    # It weights both of a pair as of the earlier event; here each has the weight of its own outcome.
    assert seen["c_index"] == pytest.approx(peer.concordance_index_ipcw(truth, truth, risk, HORIZON)[0], abs=0.015)


def test_with_competing_events_the_event_rate_is_aalen_and_johansens_and_times_give_the_same():
    frame, settings = registry(2, rows=30, competing=0.06, **FOLLOWED)
    of_2012 = frame[frame["time"].dt.year == 2012]
    peer = CumIncidenceRight(of_2012["days"].to_numpy(), of_2012["status"].to_numpy())
    seen = values(audit_frame(frame, **settings).audits[0])
    assert seen["event_rate"] == pytest.approx(peer.cinc[0][peer.times <= HORIZON][-1])
    frame, settings = as_times(frame, settings)
    assert values(audit_frame(frame, **settings).audits[0]) == pytest.approx(seen)


@pytest.mark.slow
def test_a_rise_in_hazard_pages_long_before_the_horizon_and_a_right_model_is_kept():
    harmed, healthy = (
        audit_frame(frame, as_of="2018-07-01", **settings)
        for frame, settings in (registry(3, hazard=factor) for factor in (1.7, 1.0))
    )
    assert (harmed.state.pages, healthy.state.pages, healthy.state.action) == (True, False, "keep")
    assert harmed.audits[-3].metrics["auroc"].reason == "most patients have not been followed to the horizon"
    assert "C-index" in healthy.to_html()


@pytest.mark.slow
def test_early_follow_up_is_near_the_truth_when_the_sick_are_lost_sooner():
    frame, settings = registry(7, rows=6000, competing=0.02, lost=0.15, window="year", interim=False)
    early = [values(record) for record in audit_frame(frame, as_of="2019-01-01", **settings).audits[-4:]]
    assert np.mean([record["oe_ratio"] for record in early]) == pytest.approx(1, abs=0.03)
    # Within a band of the score the sicker still leave sooner, so a little bias is left.
    assert np.mean([record["calibration_slope"] for record in early]) == pytest.approx(1, abs=0.07)


def test_a_correction_fitted_on_early_follow_up_is_right_at_the_horizon():
    frame, settings = registry(6, rows=600, hazard=1.6, window="year", interim=False)
    last = audit_frame(frame, as_of="2019-01-01", **settings).audits[-1]
    truth = (1 - (1 - frame["risk"]) ** 1.6).mean()
    impact = last.recommendation.impact
    assert last.recommendation.action == "recalibrate"
    assert impact.advised.flagged == pytest.approx(1000 * (1 - (1 - frame["risk"]) ** 1.6 >= 0.3).mean(), abs=60)
    assert values(last)["oe_ratio"] == pytest.approx(truth / frame["risk"].mean(), abs=0.15)


def test_nothing_after_the_day_is_used_and_auditing_in_steps_equals_auditing_at_once():
    frame, settings = registry(4, rows=100, window="year")
    so_far = (pd.Timestamp("2018-01-01") - frame["time"]).dt.days
    then = frame.assign(days=np.minimum(frame["days"], so_far), status=frame["status"] * (frame["days"] <= so_far))
    model, ledger = load_model("model", settings | {"source": "DataFrame"}, Path.cwd()), Ledger()
    for year in (2016, 2018):
        stepped = audit_model(model, moment_of(model, datetime(year, 1, 1)), ledger, supplied=Supplied(frame)).audits
    at_once = audit_frame(then[so_far > 0], as_of="2018-01-01", **settings).audits
    assert [(values(record), record.findings) for record in stepped] == [
        (values(record), record.findings) for record in at_once
    ]


def test_a_reference_short_of_the_horizon_shows_harm_but_earns_no_keep():
    healthy, harmed = (
        audit_frame(frame, as_of="2014-01-01", **settings)
        for frame, settings in (registry(5, hazard=factor, since="2012-01-01") for factor in (1.0, 2.0))
    )
    assert (set(actions(healthy.audits)), harmed.state.pages) == ({"insufficient_evidence"}, True)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"horizon": None}, "horizon"), ({"duration": None}, "duration and label"), ({"duration": "x"}, "negative")],
)
def test_mistakes_are_named(change, message):
    frame, settings = registry(0, rows=30, **FOLLOWED)
    with pytest.raises(InputError, match=message):
        audit_frame(frame, **settings | change)


@pytest.mark.parametrize(
    ("name", "horizon", "reference"), [("colorectal", "365d", (1994, 1995)), ("mortality", "1826d", (1999, 2002))]
)
def test_a_stable_history_is_kept_to_its_last_window(data, name, horizon, reference):
    frame = pd.read_csv(data / "histories" / f"{name}.csv.gz")
    keys = {"task": "survival", "time": "date", "score": "risk", "label": "status", "duration": "follow_up_days"}
    keys |= {"reference": {"start": f"{reference[0]}-01-01", "end": f"{reference[1]}-12-31"}, "window": "year"}
    audits = audit_frame(frame, horizon=horizon, label_delay="30d", **keys).audits
    assert set(actions([record for record in audits if record.rows])) == {"keep"}
