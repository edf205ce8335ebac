"""Treatment that follows the flags. The logs are synthetic."""

import json

import numpy as np
import pandas as pd
import pytest

from monitor.core.errors import InputError
from monitor.prepare.labels.weighting import treated_by_time
from tests.logs import actions, after, audits, log, project, sicker
from tests.programs import serving


def treated(uptake=0.7, quarters=1, **changes):
    """Treatment prevents 60% of events. `outcome` is what would have happened without it."""
    frame, rng = log(quarters, rows=4000, **changes), np.random.default_rng(1)
    given = rng.random(len(frame)) < np.where(after(frame) & (frame["score"] >= 0.2), uptake, 0.03)
    label = frame["label"].mask(given & (rng.random(len(frame)) < 0.6), 0)
    return frame.assign(treated=given * 1, outcome=frame["label"], label=label)


def test_the_untreated_show_what_all_would_have_without_treatment():
    frame = treated()
    (audit,), now = audits(frame, treatment="treated"), frame[after(frame)]
    flagged = now["score"] >= 0.2
    assert audit.recommendation.action == "keep" and not audit.pages
    assert audit.labelled == len(now) == sum(group.labelled for group in audit.subgroups)
    assert audit.treatment.flags_acted_on == pytest.approx(now["treated"][flagged].mean())
    assert audit.metrics["recall"].low < flagged[now["outcome"] == 1].mean() < audit.metrics["recall"].high
    assert audit.metrics["flag_rate"].value == pytest.approx(flagged.mean())


def test_harm_is_found_but_no_update_is_advised():
    *_, audit = audits(treated(quarters=2, change=sicker), treatment="treated", numeric=None, categorical=None)
    assert audit.recommendation.action == "investigate" and audit.recommendation.candidate is None
    assert "alerts may have changed these outcomes" in audit.recommendation.reason


def test_treatment_that_ignores_the_flags_allows_an_update():
    frame = treated(uptake=0.03, quarters=2, change=sicker)
    assert actions(audits(frame, treatment="treated", numeric=None, categorical=None))[-1] == "recalibrate"


def test_keep_is_not_earned_when_nearly_all_flags_are_acted_on():
    (audit,) = audits(treated(uptake=0.995), treatment="treated")
    assert audit.recommendation.action == "insufficient_evidence" and not audit.pages
    assert "Nearly all flagged patients were treated" in audit.recommendation.reason
    assert audit.metrics["recall"].value is None and audit.treatment.flags_acted_on is None


def test_levels_and_times_give_what_yes_and_no_do():
    frame = treated()
    given = frame["treated"] == 1
    frame["drug"] = np.where(given, np.where(frame["age"] > 60, "heparin", "aspirin"), "None")
    frame["arm"] = np.where(given, "bundle", "Usual care")
    frame["began"] = (frame["time"] + pd.Timedelta(hours=1)).where(given)
    (plain,) = audits(frame, treatment="treated")
    for keys in ({"treatment": "drug"}, {"treatment": "arm", "untreated": "usual care"}, {"treatment_time": "began"}):
        (audit,) = audits(frame, **keys)
        assert audit.treatment == plain.treatment
        assert audit.metrics["auroc"].value == pytest.approx(plain.metrics["auroc"].value)
    (unnamed,) = audits(frame, treatment="arm", numeric=None, categorical=None)
    assert unnamed.recommendation.action == "investigate" and not unnamed.treatment.untreated_only
    with pytest.raises(InputError, match="keep one"):
        audits(frame, treatment="arm", treatment_time="began")


def test_with_a_horizon_rows_are_treated_from_the_time_on():
    hour, never = np.timedelta64(1, "h"), np.full(4, np.datetime64("NaT", "us"))
    time = np.datetime64("2021-01-01", "us") + np.array([0, 15, 20, 21]) * hour
    start = np.full(4, time[2])
    is_treated, acted_on = treated_by_time(start - time, never - time, 12 * hour)
    assert is_treated.tolist() == [False, False, True, True] and acted_on.tolist() == [False, True, True, True]
    assert not treated_by_time(start - time, start - hour - time, None)[0].any()
    assert not np.any(treated_by_time(never - time, never - time, 12 * hour))


def test_a_quantity_is_judged_on_the_untreated():
    frame, rng = log(1), np.random.default_rng(0)
    given = after(frame) & (frame["age"] > 65) & (rng.random(len(frame)) < 0.6)
    frame = frame.assign(score=frame["age"], label=frame["age"] + rng.normal(0, 3, len(frame)) - 20 * given, rx=given)
    (audit,) = audits(frame, task="regression", threshold=None, treatment="rx")
    assert audit.metrics["bias"].low < 0 < audit.metrics["bias"].high and audit.treatment.follows_flags


@pytest.mark.slow
def test_the_share_of_flags_acted_on_is_shown(cli, tmp_path):
    config = project(tmp_path, treated(), treatment="treated")
    share = json.loads(cli("audit", config, "--json").out)["audits"][0]["treatment"]["flags_acted_on"]
    assert f"{share:.0%} of flags were acted on" in cli("audit", config).text
    cli("report", config, "--model", "m", "--out", tmp_path / "m.html")
    assert f"{share:.0%} of flags were acted on" in (tmp_path / "m.html").read_text(encoding="utf-8")
    with serving(config) as service:
        service.audited()
        assert f'driftrounds_flags_acted_on_ratio{{model="m"}} {share}' in service.get("/metrics").text


def test_a_window_without_untreated_patients_says_so():
    frame = treated()
    (audit,) = audits(frame.assign(treated=frame["treated"].mask(after(frame), 1)), treatment="treated")
    assert "Fewer than 11 untreated patients" in audit.recommendation.reason
