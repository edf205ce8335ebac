"""Real stays in intensive care, audited from their four tables as they are."""

import pandas as pd
import pytest
from sklearn.metrics import precision_score, recall_score, roc_auc_score

from tests.logs import project


def icu_project(data, folder, **changes):
    tables = data / "icu"
    keys = {
        "source": str(tables / "predictions.parquet"),
        "stay": "stay",
        "score": "risk",
        "threshold": 0.05,
        "label": None,
        "event_time": "sepsis",
        "horizon": "12h",
        "label_delay": "1d",
        "numeric": ["age"],
        "categorical": ["unit"],
        "reference": {"start": "2021-01-01", "end": "2021-12-31"},
        "outcomes": {"source": str(tables / "stays.parquet"), "on": ["stay"]},
        "events": {"source": str(tables / "events.parquet"), "type": "type", "time": "time"},
        "measurements": {
            "source": str(tables / "measurements.parquet"),
            "time": "time",
            "variable": "variable",
            "value": "value",
            "variables": ["HR", "Temp", "Lactate", "Creatinine", "WBC", "TroponinI"],
            "look_back": "24h",
        },
    }
    return project(folder, **keys | changes)


@pytest.mark.slow
@pytest.mark.parametrize("window", ["year", "quarter"])
def test_hospital_a_never_pages_and_has_its_known_figures(cli, data, tmp_path, window):
    config = icu_project(data, tmp_path, where={"hospital": "A"}, window=window)
    audits = cli("audit", config, "--json", "--as-of", "2024-01-03").json["audits"]
    assert len(audits) == {"year": 2, "quarter": 8}[window]
    assert [finding for audit in audits for finding in audit["findings"] if finding["status"] == "alert"] == []
    if window == "year":
        # Computed with scikit-learn from the rows before onset, by the year of the score and not of admission.
        assert [record["metrics"]["auroc"]["value"] for record in audits] == pytest.approx([0.7848, 0.8230], abs=1e-4)
        assert [record["metrics"]["oe_ratio"]["value"] for record in audits] == pytest.approx(
            [1.1534, 1.0083], abs=1e-4
        )


@pytest.mark.slow
@pytest.mark.parametrize("window", ["year", "quarter"])
def test_hospital_b_is_a_new_site_and_no_broken_feed(cli, data, tmp_path, window):
    config = icu_project(data, tmp_path, site="hospital", window=window)
    audits = cli("audit", config, "--json", "--as-of", "2024-01-03").json["audits"]
    findings = [finding for audit in audits for finding in audit["findings"]]
    assert {(finding["kind"], finding["subject"]) for finding in findings if finding["status"] == "alert"} <= {
        ("subgroup", "hospital=B")
    }
    assert "hospital=B: new site" in {finding["subject"] for finding in findings}
    last = {finding["subject"]: finding["status"] for finding in audits[-1]["findings"]}
    assert (last["hospital=A"], last["calibration_intercept"]) == ("ok", "ok")


@pytest.mark.slow
def test_hospital_b_is_validated_before_it_goes_live(cli, data, tmp_path):
    rows = pd.read_parquet(data / "icu/predictions.parquet").merge(
        pd.read_parquet(data / "icu/stays.parquet")[["stay", "hospital"]]
    )
    events = pd.read_parquet(data / "icu/events.parquet").query("type == 'sepsis'").groupby("stay")["time"].min()
    rows = rows[rows["hospital"] == "B"].assign(lead=lambda df: df["stay"].map(events) - df["time"])
    rows = rows[~(rows["lead"] <= pd.Timedelta(0))]
    labels, first, last = rows["lead"] <= pd.Timedelta(hours=12), rows["time"].min().date(), rows["time"].max().date()
    keys = {"reference": {"start": str(first), "end": str(last)}, "compare_thresholds": [0.02, 0.1]}
    config = icu_project(
        data, tmp_path, where={"hospital": "B"}, subgroups=["unit"], limits={"auroc": {"min": 0.7}}, **keys
    )
    for name, options in (("r.html", ()), ("t.csv", ["--table=thresholds"]), ("v.csv", ["--table=validation"])):
        assert cli("report", config, "--model=m", "--out", tmp_path / name, *options).status == 0
    page, auroc = (tmp_path / "r.html").read_text(), roc_auc_score(labels, rows["risk"])
    assert all(words in page for words in ("Local validation: m", f"AUROC is {auroc:.2f}", "Stays warned in time"))
    assert pd.read_csv(tmp_path / "v.csv").query("metric == 'auroc'")["value"].iloc[0] == pytest.approx(auroc)
    for point in pd.read_csv(tmp_path / "t.csv").itertuples():
        flags = rows["risk"] >= point.threshold
        assert (point.recall, point.precision) == pytest.approx(
            (recall_score(labels, flags), precision_score(labels, flags))
        )
        assert point.stay_recall == pytest.approx(flags[labels].groupby(rows["stay"]).any().mean())
