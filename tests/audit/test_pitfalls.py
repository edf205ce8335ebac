"""Inputs that have broken other monitors."""

import numpy as np
import pandas as pd
import pytest

import detectors as d
from monitor import audit_frame
from tests.logs import actions, after, audits, finding, log, reweighted, settings, sicker


def test_a_constant_column_is_ok():
    audit = audits(log(1).assign(lab=4.0, ward="Medicine"))[0]
    assert [finding(audit, "feature", name).status for name in ("lab", "ward")] == ["ok", "ok"]
    assert not audit.pages


def test_a_new_level_is_named_only_if_it_has_eleven_patients():
    frame = log(1)
    rows = frame.index[after(frame)]
    frame.loc[rows, "ward"] = frame.loc[rows, "ward"].replace("Surgery", "Day unit")
    frame.loc[rows[:10], "ward"] = "Prison wing"
    (audit,) = audits(frame)
    found = finding(audit, "feature", "ward")
    assert (found.status, found.details["new_levels"], found.details["gone_levels"]) == (
        "alert",
        ["Day unit"],
        ["Surgery"],
    )
    assert "Prison" not in audit.model_dump_json()


def test_the_same_proportions_at_another_size_are_no_drift():
    assert d.judge([d.CategoricalDrift(list("AAABBC") * 100).check(list("AAABBC") * 10)])[0].status == "ok"


@pytest.mark.parametrize("share", [1.0, 0.8])
def test_an_emptied_column_alerts_and_the_rest_are_audited(share):
    frame = log(1)
    frame.loc[after(frame) & (frame.index % 10 < 10 * share), "lab"] = np.nan
    (audit,) = audits(frame)
    assert finding(audit, "missingness", "lab").status == "alert"
    assert finding(audit, "feature", "lab").status == ("not_evaluable" if share == 1 else "ok")
    assert finding(audit, "feature", "age").status == "ok"


def test_gaps_in_features_lose_no_row():
    whole = log(1)
    gappy = whole.assign(age=whole["age"].where(whole.index % 3 > 0), lab=whole["lab"].where(whole.index % 3 != 1))
    first, second = (audits(frame)[0] for frame in (whole, gappy))
    assert (second.labelled, second.metrics["auroc"].value) == (first.labelled, first.metrics["auroc"].value)


def test_an_empty_label_is_unknown():
    frame = log(1)
    frame["label"] = np.resize(["true", "", "false", "true"], len(frame))
    (audit,) = audits(frame)
    assert audit.labelled == (frame["label"][after(frame)] != "").sum() < audit.rows


def test_rare_levels_are_pooled():
    frame = log(2)
    frame["ward"] = [f"ICD{code}" for code in np.random.default_rng(1).integers(0, 300, len(frame))]
    assert not any(audit.pages for audit in audits(frame))


def test_a_window_with_one_class_has_reasons_and_no_verdict():
    frame = log(1)
    frame.loc[after(frame), "label"] = 0
    (audit,) = audits(frame)
    assert audit.metrics["auroc"].model_dump() == {"value": None, "reason": "all labelled cases have the same outcome"}
    assert audit.recommendation.action == "insufficient_evidence"


@pytest.mark.parametrize("kept", [0, 1])
@pytest.mark.parametrize(("rows", "action"), [(1000, "investigate"), (4, "insufficient_evidence")])
def test_an_all_but_empty_window_is_a_fault_only_at_a_busy_site(kept, rows, action):
    frame = log(2, rows=rows).assign(label=lambda df: df.index % 2)
    first = frame.index[after(frame) & ~after(frame, "2021-04-01")]
    audit = audits(frame.drop(first[kept:]))[0]
    assert all(metric.value is None and metric.reason for metric in audit.metrics.values())
    assert audit.recommendation.action == action


def test_a_refit_on_too_few_events_is_declined():
    frame = log(1, rows=40, seed=3)
    frame.loc[after(frame), ["label", "score"]] = [0, 0.9]
    frame.loc[after(frame), "score"] -= np.linspace(0, 0.2, after(frame).sum())
    frame.loc[frame.index[-1], "label"] = 1
    (audit,) = audits(frame)
    assert audit.recommendation.action == "investigate"
    assert {trial.declined for trial in audit.study.trials} == {"too few events"}
    assert "refit" in {trial.action for trial in audit.study.trials}


def test_a_trivial_shift_in_many_rows_does_not_alert():
    rng = np.random.default_rng(0)
    assert d.judge([d.NumericDrift(rng.normal(size=500_000)).check(rng.normal(0.02, 1, 500_000))])[0].status == "watch"


@pytest.mark.slow
def test_results_repeat_whatever_the_order_of_rows():
    frame = log(1, change=reweighted)
    frame = frame.assign(time=frame["time"].dt.floor("D"), mrn=frame.index // 3)
    orders = [frame, frame.sort_values("label"), *(frame.sample(frac=1, random_state=seed) for seed in range(2))]
    assert len({audits(order, patient="mrn")[0].model_dump_json() for order in orders}) == 1


def test_a_file_sorted_by_outcome_within_equal_times_is_not_drift():
    frame = log(4)
    frame["time"] = frame["time"].dt.to_period("Q").dt.start_time
    assert actions(audits(frame.sort_values(["time", "label"]))) == ["keep"] * 4


def test_a_healthy_year_after_one_reference_year_raises_nothing():
    assert not audits(log(4), window="year")[0].pages


def test_a_subgroup_that_fails_alerts_alone():
    frame, rng = log(1, rows=6000), np.random.default_rng(1)
    frame["sex"] = rng.choice(["F", "M"], len(frame), p=[0.93, 0.07])
    harmed = after(frame) & (frame["sex"] == "M")
    frame.loc[harmed, "label"] = rng.permutation(frame.loc[harmed, "label"])
    (audit,) = audits(frame)
    assert [group.metrics["auroc"].value for group in audit.subgroups] == pytest.approx([0.79, 0.5], abs=0.07)
    assert [finding(audit, "subgroup", name).status for name in ("sex=F", "sex=M")] == ["ok", "alert"]
    assert audit.recommendation.action == "investigate"
    assert "sex=M" in audit.recommendation.reason


def test_tiny_subgroups_are_said_to_be_too_small():
    frame = log(1)
    result = audit_frame(frame.assign(sex=frame.index // 5), **settings())
    assert result.audits[0].subgroups == []
    assert "Every subgroup is too small" in result.to_html()


def test_an_absent_subgroup_leaves_a_gap():
    frame = log(3)
    frame.loc[after(frame, "2021-04-01") & ~after(frame, "2021-07-01"), "sex"] = "F"
    assert [[group.level for group in audit.subgroups] for audit in audits(frame)] == [["F", "M"], ["F"], ["F", "M"]]


def test_a_score_after_its_event_is_left_out_and_counted():
    frame = log(1)
    frame["died_at"] = (frame["time"] + pd.Timedelta(hours=5)).where(frame["label"] == 1)
    frame.loc[frame.index[-30:], "died_at"] = frame["time"] - pd.Timedelta(hours=1)
    (audit,) = audits(frame, event_time="died_at")
    assert (audit.left_out, audit.rows) == ({"scored_after_event": 30}, after(frame).sum() - 30)


def test_a_report_does_not_grow_with_the_rows():
    small, large = (len(audit_frame(log(1, rows=rows), **settings()).to_html()) for rows in (500, 50_000))
    assert large < 1.1 * small < 1_000_000


def test_levels_keep_their_place_when_the_commonest_changes():
    shares = d.CategoricalDrift(list("AAAB") * 100).check(list("ABBB") * 100).details["shares"]
    assert shares == {"levels": ["A", "B", "(other)"], "reference": [0.75, 0.25, 0], "window": [0.25, 0.75, 0]}


def test_a_model_compared_with_itself_has_p_one():
    frame = log(1)
    shadow = audits(frame.assign(twin=frame["score"]), shadows=["twin"])[0].comparisons[-1]
    assert (shadow.candidate, shadow.recall.p, shadow.specificity.p, shadow.differences["auroc"].p) == ("twin", 1, 1, 1)


def test_deaths_recorded_early_do_not_bias_an_immature_window():
    frame = log(1, rows=4000)
    frame["label"] = frame["label"].where((frame["label"] == 1) | ~after(frame, "2021-03-03"))
    (audit,) = audit_frame(frame, as_of="2021-04-02", **settings(label_delay="30d")).audits
    assert audit.labelled == audit.mature < audit.rows
    assert audit.metrics["oe_ratio"].low < 1 < audit.metrics["oe_ratio"].high


def test_a_batch_of_like_cases_is_not_a_change_if_the_reference_had_them():
    def with_batch(frame, day, seed):
        batch = log(1, rows=300, seed=seed, change=sicker, since="2020-01-01")
        return pd.concat([frame, batch.assign(time=pd.Timestamp(day) + pd.to_timedelta(batch.index, "s"))])

    frame = with_batch(log(1, rows=2000), "2021-03-20", 1)
    assert audits(frame)[0].pages
    assert actions(audits(with_batch(frame, "2020-06-20", 2))) == ["keep"]
