"""The whole chart review, from the command line, on real VAERS narratives.

The log has no outcomes, and its proxy is a keyword rule. A script stands in for the reviewers: it copies the published
ER_VISIT flag into the rows of each worksheet. The narratives change in 2000, and the model's recall collapses.
"""

import re
from pathlib import Path

import pandas as pd
import pytest
import skops.io
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score
from sklearn.pipeline import make_pipeline

from tests.audit.test_real_data import action, alerts, by_year, vaers

KEYWORDS = r"\b(?:er|md|dr)\b|\b[tr]x|emergency|doctor|physician|seen|treat|prescri"
CONFIG = """
[models.m]
source = "log/*.csv"
time = "RECVDATE"
id = "VAERS_ID"
artifact = "model.skops"
threshold = 0.5
text = ["SYMPTOM_TEXT"]
label = "ER_VISIT"
proxy_label = "keyword"
reviews = "reviews/*.csv"
label_delay = "0d"
reference = { start = 1998-01-01, end = 1998-12-31 }
window = "year"
"""
MODEL = ("c.toml", "--model=m")


class Registry:
    """A log that grows by a year at a time, in the working folder, and the labels that are hidden from it."""

    def __init__(self, cli, data):
        self.cli, self.years = (
            cli,
            {year: vaers(data, [year]).set_index("VAERS_ID") for year in [1990, 1991, 1992, 1998, 1999, 2000, 2001]},
        )
        self.truth = pd.concat(self.years.values())["ER_VISIT"].eq("Y").astype(int)
        Path("log").mkdir()

    def run(self, *arguments):
        ran = self.cli(*arguments)
        assert ran.status == 0, ran.err
        return ran

    def log(self, year):
        rows = self.years[year][["RECVDATE", "SYMPTOM_TEXT"]]
        rows.assign(keyword=rows["SYMPTOM_TEXT"].str.contains(KEYWORDS, case=False)).to_csv(f"log/{year}.csv")

    def review(self, day, size):
        path = f"reviews/{len(list(Path().glob('reviews/*'))):02d}.csv"
        self.run("review", "sample", *MODEL, "--window", day, "--size", size, "--out", path)
        sheet = pd.read_csv(path, dtype=str).set_index("VAERS_ID")
        sheet.assign(ER_VISIT=self.truth[sheet.index]).to_csv(path)

    def review_until_decided(self, year):
        for _ in range(10):
            status = self.run("review", "status", *MODEL, f"--window={year}-01-01", "--json").json
            if status["result"] != "continue":
                break
            self.review(f"{year}-01-01", status["next_batch"])
        return status

    def audit(self, year):
        return by_year(self.run("audit", "c.toml", f"--as-of={year + 1}-01-02", "--json").json, "m")[year]


@pytest.mark.slow
def test_reviews_find_a_fall_in_recall_and_confirm_its_update(cli, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    registry = Registry(cli, data)
    years, truth = registry.years, registry.truth
    past = pd.concat([years[1990], years[1991], years[1992]])["SYMPTOM_TEXT"]
    model = make_pipeline(TfidfVectorizer(min_df=2), LogisticRegression(max_iter=1000)).fit(past, truth[past.index])
    skops.io.dump(model, "model.skops")
    Path("c.toml").write_text(CONFIG)
    registry.log(1998)
    registry.review("1998-01-01", 1000)

    registry.log(1999)
    assert registry.review_until_decided(1999)["result"] == "keep"
    assert action(registry.audit(1999)) == "keep"

    # With no label from 2000, the audit asks for charts. Their result replaces the request.
    registry.log(2000)
    audit = registry.audit(2000)
    assert (action(audit), "Review 100 " in alerts(audit)["label", "review"]["message"]) == ("investigate", True)
    status = registry.review_until_decided(2000)
    assert (status["result"], status["reviewed"] <= 200) == ("degraded", True)
    recall = status["metrics"]["recall"]
    hidden = recall_score(truth[years[2000].index], model.predict(years[2000]["SYMPTOM_TEXT"]))
    assert recall["low"] <= hidden <= recall["high"]

    # A new fit needs more labels than the alert did.
    registry.review("2000-01-01", 1500)
    audit = registry.audit(2000)
    assert (("performance", "recall") in alerts(audit), ("label", "review") in alerts(audit)) == (True, False)
    assert action(audit) in ("refit", "retrain")
    registry.run("export", *MODEL, "--out=update")
    version = re.sub(r"since = \S+", "since = 2001-01-01", Path("update/version.toml").read_text())
    Path("c.toml").write_text(CONFIG + version)

    registry.log(2001)
    status = registry.review_until_decided(2001)
    audit = registry.audit(2001)
    assert (action(audit) == "keep", ("performance", "recall") in alerts(audit)) == (status["result"] == "keep", False)

    # Against all the hidden labels of a year that neither model has seen.
    notes, path = years[2001][["SYMPTOM_TEXT"]], "update/model.skops"
    update = skops.io.load(path, trusted=skops.io.get_untrusted_types(file=path))
    cases = pd.DataFrame({"label": truth[notes.index], "old": model.predict(notes["SYMPTOM_TEXT"])})
    # A refit takes the text as the model did, and a new model takes a table.
    inputs = notes if hasattr(update, "feature_names_in_") else notes["SYMPTOM_TEXT"]
    cases["new"] = (update.predict_proba(inputs)[:, 1] >= 0.5).astype(int)
    cases.to_csv("cases.csv", index=False)
    # The narratives go on drifting, so a review may find specificity lower. The hidden labels must then agree.
    specificity = 1 - cases["new"][cases["label"] == 0].mean()
    if status["result"] != "keep":
        assert ("performance", "specificity") in alerts(audit)
        assert specificity < audit["reference"]["metrics"]["specificity"]["value"] - 0.025
    events, recall = cases[cases["label"] == 1], status["metrics"]["recall"]
    assert events["old"].mean() < recall["low"] <= events["new"].mean() <= recall["high"]
    compared = registry.run("compare", "cases.csv", "--label=label", "--baseline=old", "--candidate=new", "--json").json
    mcnemar = compared["comparisons"][0]["recall"]
    lost, won = (events["old"] > events["new"]).sum(), (events["old"] < events["new"]).sum()
    assert (mcnemar["baseline_only"], mcnemar["candidate_only"]) == (lost, won)
    assert mcnemar["p"] < 0.001
