"""Real stays in intensive care, audited from their four tables as they are."""

import pytest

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
