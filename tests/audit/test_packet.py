"""Local validation, thresholds and fairness on synthetic logs, against scikit-learn, fairlearn and statsmodels."""

import json
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame, selection_rate
from scipy.special import expit, logit
from sklearn.metrics import precision_score, recall_score, roc_auc_score
from statsmodels.stats.proportion import confint_proportions_2indep

from detectors.core.estimate import clopper_pearson, mean
from detectors.core.outcomes import Outcomes
from detectors.performance.metrics import binary_metrics
from detectors.performance.operating_points import operating_points
from detectors.performance.ratios import ratio_of
from monitor import audit_frame
from monitor.core.errors import InputError
from tests.hospitals import Hospital
from tests.logs import after, log, project, settings
from tests.service.test_web import client_for


def with_language(frame, *, hidden=0.0, rarer=0.0, seed=0):
    """A fifth speak Somali. Their scores are too low by `hidden`, and their true risks lower by `rarer`."""
    rng = np.random.default_rng(seed)
    few = rng.random(len(frame)) < 0.2
    truth = logit(frame["score"]) - rarer * few
    labels = (rng.random(len(frame)) < expit(truth)).astype(int)
    return frame.assign(
        language=np.where(few, "Somali", "English"), label=labels, score=expit(truth - hidden * few).round(4)
    )


@pytest.mark.parametrize("clustered", [False, True])
def test_each_threshold_has_the_figures_and_intervals_of_a_model_cut_there(clustered):
    rng = np.random.default_rng(0)
    scores, patients = rng.beta(1, 4, 3000), rng.integers(0, 900, 3000) if clustered else None
    labels, weights = rng.random(3000) < scores, rng.choice([1, 4], 3000) if clustered else None
    outcomes = Outcomes.of(labels, scores, patients=patients, weights=weights)
    for threshold, point in zip((0.3, 0.1), operating_points(outcomes, [0.3, 0.1], risks=True), strict=True):
        flags, cut = (
            scores >= threshold,
            Outcomes.of(labels, scores, threshold=threshold, patients=patients, weights=weights),
        )
        for name, metric in binary_metrics(cut, only=["flag_rate", "recall", "specificity", "precision"]).items():
            assert (point[name].value, *point[name].interval) == pytest.approx(
                (metric.value, *metric.interval), abs=2e-4
            )
        assert point["npv"].value == pytest.approx(precision_score(~labels, ~flags, sample_weight=weights))
        assert point["number_needed_to_evaluate"].value == pytest.approx(
            1 / precision_score(labels, flags, sample_weight=weights)
        )
        benefit = mean(flags * np.where(labels, 1, -threshold / (1 - threshold)), cut.weights, cut.patients)
        assert point["net_benefit"].interval == pytest.approx(benefit.interval, abs=2e-4)


@pytest.mark.parametrize("counts", [(15, 100, 560, 1000), (200, 400, 90, 300), (30, 60, 31, 64)])
def test_a_ratios_interval_is_a_little_wider_than_the_score_interval(counts):
    sides = [clopper_pearson(hits / size, size) for hits, size in (counts[:2], counts[2:])]
    _, low, high = ratio_of(*((side.value, *side.interval) for side in sides))
    narrow = confint_proportions_2indep(*counts, compare="ratio", method="score")
    assert 0.9 * narrow[0] < low < narrow[0] and narrow[1] < high < 1.1 * narrow[1]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_the_tables_of_any_hospital_are_true_and_give_no_few_patients_away(seed):
    hospital = Hospital.drawn(seed, fault=None, window="quarter", windows=1, label_delay=0)
    result = hospital.audit(compare_thresholds=[0.05, 0.1, 0.199, 0.2005, 0.3, 0.95])
    rows = hospital.frame[after(hospital.frame)].dropna(subset=["score", "label"])
    table = result.to_frame("thresholds").dropna(subset="recall")
    table = table[table["segment"] != "site=(other)"]  # A site has that name too.
    assert not table.duplicated(["segment", "threshold"]).any()
    exact = {str(group.segment) for group in result.audits[0].subgroups if not group.note}
    curve = [point["threshold"] for point in result.audits[0].curves.thresholds]
    for segment, points in table.groupby(table["segment"].fillna("")):
        if segment and segment not in exact:
            continue
        part = rows[rows["site"] == segment.removeprefix("site=")] if segment else rows
        assert list(points["recall"]) == pytest.approx(
            [recall_score(part["label"], part["score"] >= t) for t in points["threshold"]]
        )
        for low, high in combinations(sorted({*points["threshold"], *([] if segment else curve)}), 2):
            assert part["mrn"][part["score"].between(low, high, "left")].nunique() not in range(1, 11)
    assert {0.1, 0.2, 0.3} <= set(table["threshold"]) and 0.95 not in set(table["threshold"])


def test_thresholds_are_on_the_scale_of_the_score():
    frame = log(1).assign(score=lambda df: 100 * df["score"])
    keys = settings(score_type="percent", threshold=20)
    assert list(audit_frame(frame, **keys, compare_thresholds=[30, 10]).to_frame("thresholds")["threshold"]) == [
        10,
        20,
        30,
    ]
    chosen = audit_frame(frame, **keys).to_frame("thresholds")
    assert (len(chosen), chosen["in_use"].tolist().index(True), "stay_recall" in chosen) == (5, 2, False)
    with pytest.raises(InputError, match="on the scale of threshold"):
        audit_frame(log(1), **settings(compare_thresholds=[30]))


@pytest.mark.parametrize(
    ("difference", "cause"),
    [({"hidden": 1.5}, "miscalibration:"), ({"rarer": 1.2}, "a different event rate:"), ({}, None)],
)
def test_a_gap_is_watched_and_named_with_its_cause(difference, cause):
    frame = with_language(log(1, rows=8000), **difference)
    result = audit_frame(frame, **settings(subgroups=["language", "sex"]))
    rows, row = frame[after(frame)], result.to_frame("fairness").set_index("level").loc["Somali"]
    measures = {"recall": recall_score, "precision": precision_score, "flag_rate": selection_rate}
    groups = MetricFrame(
        metrics=measures,
        y_true=rows["label"],
        y_pred=(rows["score"] >= 0.2).astype(int),
        sensitive_features=rows["language"],
    ).by_group
    ranking = MetricFrame(
        metrics=roc_auc_score, y_true=rows["label"], y_pred=rows["score"], sensitive_features=rows["language"]
    ).by_group
    for name, values in (*groups.items(), ("auroc", ranking)):
        assert row[f"{name}_ratio"] == pytest.approx(values["Somali"] / values["English"])
    watched = [finding.subject for finding in result.audits[0].findings if finding.kind == "fairness"]
    assert (watched, result.state.alerts) == (["language=Somali"] * bool(cause), [])
    assert not cause or all(
        words in result.state.verdict for words in ("for language=Somali", f"It follows from {cause}")
    )


def test_a_small_window_does_not_clear_the_references_gap():
    frame = with_language(log(1, rows=4000), hidden=1.5)
    result = audit_frame(frame[~after(frame) | (frame.index % 25 == 0)], **settings(subgroups=["language"]))
    assert "does not rule out the gap" in " ".join(result.audits[0].recommendation.plain.notes)


def test_group_limits_make_a_gap_an_alert(tmp_path, cli):
    frame, keys = with_language(log(2, rows=4000), hidden=1.5), {"subgroups": ["language"], "max_lag": "9999d"}
    keys["group_limits"] = {"recall": {"min": 0.35}}
    for rows in (frame[~after(frame)], frame):
        config = project(tmp_path, rows, **keys)
        ran = cli("audit", config, "--json", "--fail-on=alert")
        state = json.loads(ran.out)["models"][0]
        found = [
            *(alert["finding"] for alert in state["alerts"]),
            *(f for f in state["validation"] if f["status"] == "alert"),
        ]
        assert (ran.status, [finding["subject"].split(":")[0] for finding in found]) == (3, ["language=Somali"])
        metrics = client_for(config).get("/metrics").text
        assert 'driftrounds_group_ratio{column="language",level="Somali",metric="recall",model="m"} 0.' in metrics


@pytest.mark.parametrize("one_day", [False, True])
def test_a_model_with_only_a_reference_has_a_report_for_going_live(cli, tmp_path, one_day):
    frame = with_language(log(0, rows=3000), hidden=1.5)
    frame, start = (frame.assign(time="2020-12-31"), "2020-12-31") if one_day else (frame, "2020-01-01")
    keys = {
        "subgroups": ["language"],
        "limits": {"auroc": {"min": 0.7}},
        "reference": {"start": start, "end": "2020-12-31"},
    }
    config = project(tmp_path, frame, **keys)
    assert cli("report", config, "--model=m", "--out", tmp_path / "r.html").status == 0
    client, auroc = client_for(config), roc_auc_score(frame["label"], frame["score"])
    wanted = (
        "meets its limits",
        f"AUROC is {auroc:.2f}",
        "Decision curve",
        "for language=Somali",
        "able to see",
        "The season",
    )
    for page in ((tmp_path / "r.html").read_text(), client.get("/models/m/validation").text):
        assert [words for words in wanted if words not in page] == []
    for table, size in (("thresholds", 5), ("fairness", 2)):
        assert cli("report", config, "--model=m", "--table", table, "--out", tmp_path / "t.csv").status == 0
        assert (
            len(pd.read_csv(tmp_path / "t.csv"))
            == len(client.get(f"/api/v1/models/m/tables/{table}").json()["rows"])
            == size
        )


def test_later_reports_keep_the_validation_and_follow_new_thresholds(cli, tmp_path):
    frame = log(1)
    for asked in ([0.1], [0.15, 0.3]):
        config = project(tmp_path, frame, compare_thresholds=asked)
        document = cli("audit", config, "--json").json
        for points in (
            document["audits"][0]["thresholds"],
            document["models"][0]["local_validation"]["results"]["thresholds"],
        ):
            assert [point["threshold"] for point in points] == sorted([0.2, *asked])
    assert "Local validation of version 1" in client_for(config).get("/models/m/report.html").text


@pytest.mark.parametrize("every", [6, 60])
def test_a_limit_that_the_reference_broke_is_not_forgotten_in_a_small_window(every):
    frame = with_language(log(1, rows=6000), hidden=1.5)
    thinned = frame[~after(frame) | (frame["language"] == "English") | (frame.index % every == 0)]
    keys = settings(subgroups=["language"], group_limits={"recall": {"min": 0.35}})
    assert audit_frame(thinned, **keys).state.action == {6: "investigate", 60: "insufficient_evidence"}[every]


def test_init_drafts_rows_of_one_day(cli, tmp_path, monkeypatch):
    log(0).assign(time="2020-12-31").to_csv(tmp_path / "log.csv", index=False)
    monkeypatch.chdir(tmp_path)
    assert cli("init", "log.csv", "--time=time").status == 0
    assert cli("report", "driftrounds.toml", "--model=log", "--out=r.html").status == 0
    assert "Local validation: log" in (tmp_path / "r.html").read_text()


def test_true_risks_that_flag_everybody_are_no_mistake():
    frame = log(1, rows=2000).query("score > 0.1")
    assert audit_frame(frame, **settings(threshold=0.05)).state.action == "keep"
