"""Public data sets, whose histories are known."""

import json
import subprocess
import tomllib

import numpy as np
import pandas as pd
import pytest
import skops.io
from prometheus_client.parser import text_string_to_metric_families
from sklearn import metrics as sk
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline

from monitor import audit_frame
from tests.logs import project
from tests.programs import COMMAND, serving

UPDATES = {"recalibrate", "refit", "retrain"}
FLAGS = ["DIED", "L_THREAT", "ER_VISIT", "HOSPITAL", "DISABLE"]


@pytest.fixture(scope="module")
def document(real_config):
    return json.loads(
        subprocess.run([*COMMAND, "audit", real_config, "--json"], capture_output=True, check=True).stdout
    )


def by_year(document, model):
    return {int(audit["window"]["start"][:4]): audit for audit in document["audits"] if audit["model"] == model}


def alerts(audit):
    return {(f["kind"], f["subject"]): f for f in audit["findings"] if f["status"] == "alert"}


def action(audit):
    return audit["recommendation"]["action"]


def test_stroke_inputs_drift_and_the_model_holds(document):
    years = by_year(document, "stroke")
    assert {year: action(audit) for year, audit in years.items()} == {1994: "keep", 1995: "keep", 1996: "keep"}
    assert set(alerts(years[1995])) == {("feature", "country"), ("missingness", "atrial_fibrillation")}


def test_surgery_reports_its_surgeons_and_asks_for_no_new_fit(document):
    years = by_year(document, "surgery")
    assert not {"refit", "retrain"} & set(map(action, years.values()))
    details = alerts(years[1998])["feature", "surgeon"]["details"]
    assert (details["new_levels"], details["gone_levels"]) == (["4"], ["2"])


def test_hypertension_needs_an_update_and_gains_a_level(document):
    years = by_year(document, "hypertension")
    assert action(years[2007]) in UPDATES
    assert "Non-Hispanic Asian" in alerts(years[2011])["feature", "race"]["message"]
    assert (years[2004]["rows"], action(years[2004])) == (0, "insufficient_evidence")
    assert "no data" in years[2004]["recommendation"]["reason"]


@pytest.mark.parametrize("model", ["stroke", "surgery", "hypertension"])
def test_metrics_equal_scikit_learns(document, real_config, model):
    keys = tomllib.loads(real_config.read_text())["models"][model]
    frame = pd.read_csv(real_config.with_name(keys["source"]), parse_dates=[keys["time"]]).dropna(subset=keys["label"])
    for year, audit in by_year(document, model).items():
        if audit["rows"]:
            y, p = frame.loc[frame[keys["time"]].dt.year == year, [keys["label"], keys["score"]]].to_numpy().T
            expected = {"auroc": sk.roc_auc_score(y, p), "auprc": sk.average_precision_score(y, p)}
            expected |= {"brier": sk.brier_score_loss(y, p), "log_loss": sk.log_loss(y, p)}
            expected |= {"f1": sk.f1_score(y, p >= keys["threshold"]), "oe_ratio": y.sum() / p.sum()}
            assert {name: audit["metrics"][name]["value"] for name in expected} == pytest.approx(expected)


def test_a_scrape_and_the_api_show_those_recommendations(document, real_config):
    with serving(real_config) as service:
        families = {family.name: family for family in text_string_to_metric_families(service.get("/metrics").text)}
        assert service.get("/api/v1/audits").json()["audits"] == document["audits"]
    advised = {s.labels["model"]: s.labels["action"] for s in families["driftrounds_recommendation"].samples if s.value}
    assert advised == {audit["model"]: action(audit) for audit in document["audits"]}


def test_compare_gives_the_radiology_studys_table(cli, data):
    published = {
        "svm_refit_augmented": (30, 36, 9, 2, 0.0654, 0.196),
        "svm_new": (27, 32, 13, 3, 0.0213, 0.106),
        "svm_augmented": (34, 53, 9, 6, 0.6072, 0.767),
        "forest_new": (32, 39, 13, 8, 0.3833, 0.767),
        "forest_augmented": (45, 50, 2, 10, 0.0386, 0.154),
    }
    options = [f"--candidate={name}" for name in published]
    ours = cli(
        "compare", data / "radiology/table2.csv", "--label=follow_up", "--baseline=baseline", *options, "--json"
    ).json
    for result, (name, (hits, flagged, *test)) in zip(ours["comparisons"], published.items(), strict=True):
        assert list(result["recall"].values()) == pytest.approx(test, abs=5e-4)
        shares = [ours["metrics"][name][metric]["value"] for metric in ("recall", "precision")]
        assert shares == pytest.approx([hits / 56, hits / flagged])


def test_stroke_outcome_classes_are_audited_as_ordinal(data):
    frame = pd.read_csv(data / "stroke.csv.gz")
    classes, inputs = ["recovered", "not recovered", "dependent", "dead"], ["risk_6m", "risk_14d", "age"]
    assert set(frame["outcome_6m"].dropna()) == set(classes)
    past = frame[frame["month"] < "1993"].dropna(subset="outcome_6m")
    model = LogisticRegression(max_iter=1000).fit(past[inputs], past["outcome_6m"])
    keys = {"task": "ordinal", "time": "month", "label": "outcome_6m", "classes": classes, "numeric": inputs}
    keys |= {"reference": {"start": "1993-01-01", "end": "1993-12-31"}, "window": "year", "label_delay": "183d"}
    first = audit_frame(frame, estimator=model, as_of="1995-12-31", **keys).audits[0]
    rows = frame[frame["month"].str.startswith("1994")].dropna(subset="outcome_6m")
    theirs = sk.cohen_kappa_score(rows["outcome_6m"], model.predict(rows[inputs]), labels=classes, weights="linear")
    assert first.metrics["kappa"].value == pytest.approx(theirs)


def vaers(data, years):
    return pd.concat(
        pd.read_csv(data / f"vaers/{year}.csv.gz", encoding="cp1252", dtype=str).fillna("") for year in years
    )


def audit_vaers(cli, data, folder, model, as_of, **keys):
    skops.io.dump(model, folder / "model.skops")
    keys |= {"source": str(data / "vaers/*.csv.gz"), "time": "RECVDATE", "blank_label": "negative", "window": "year"}
    keys |= {
        "artifact": "model.skops",
        "text": ["SYMPTOM_TEXT"],
        "reference": {"start": "1993-01-01", "end": "1993-12-31"},
    }
    keys |= dict.fromkeys(["score", "threshold", "numeric", "categorical", "subgroups"])
    return by_year(cli("audit", project(folder, **keys), "--as-of", as_of, "--json").json, "m")


@pytest.mark.slow
@pytest.mark.parametrize("strength", [1, 4])
def test_vaers_narratives_change_in_2000_and_not_in_1994(cli, data, tmp_path, strength):
    past = vaers(data, range(1990, 1993))
    model = make_pipeline(TfidfVectorizer(min_df=2), LogisticRegression(C=strength, max_iter=1000))
    model.fit(past["SYMPTOM_TEXT"], past["ER_VISIT"] == "Y")
    years = audit_vaers(cli, data, tmp_path, model, "2001-01-02", label="ER_VISIT")
    assert not {"text", "concept"} & {kind for kind, _ in alerts(years[1994])}
    assert {"text", "concept"} <= {kind for kind, _ in alerts(years[2000])}
    assert action(years[2000]) in ("refit", "retrain")


@pytest.mark.slow
def test_vaers_flags_are_audited_as_several_labels(cli, data, tmp_path):
    past, later = vaers(data, range(1990, 1993)), vaers(data, [1994])
    model = make_pipeline(TfidfVectorizer(min_df=2), OneVsRestClassifier(LogisticRegression(max_iter=1000)))
    model.fit(past["SYMPTOM_TEXT"], (past[FLAGS] == "Y").to_numpy(int))
    keys = {"task": "multilabel", "label": {flag: flag for flag in FLAGS}}
    audit = audit_vaers(cli, data, tmp_path, model, "1995-01-02", **keys)[1994]
    theirs = sk.roc_auc_score(np.asarray(later[FLAGS] == "Y"), model.predict_proba(later["SYMPTOM_TEXT"]))
    assert audit["metrics"]["macro_auroc"]["value"] == pytest.approx(theirs, abs=1e-4)
    assert list(audit["by_outcome"]) == FLAGS
