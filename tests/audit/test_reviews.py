"""The chart review of a binary model, on synthetic reports. A script stands in for the reviewers."""

import json
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import precision_score, recall_score

from benchmarks import reviews
from detectors.performance.stratified import StratifiedSample
from monitor.audit.history.ledger import Ledger
from monitor.audit.history.run import audit_model
from monitor.config.values import toml_value
from monitor.jobs.loading import load_config


class Project:
    def __init__(self, cli, folder, frame, **keys):
        self.cli, self.folder, self.frame, self.config = cli, folder, frame, folder / "c.toml"
        frame.drop(columns="truth").to_parquet(folder / "log.parquet")
        lines = (
            f"{key} = {toml_value(value)}"
            for key, value in (reviews.settings(**keys) | {"source": "log.parquet"}).items()
        )
        self.config.write_text("\n".join(["[models.m]", *lines]))
        self.review("2020-01-01", 1000)

    def review(self, day, size, *options):
        path = self.folder / f"{len(list(self.folder.glob('*.review.csv')))}.review.csv"
        ran = self.cli(
            "review", "sample", self.config, "--model=m", "--window", day, "--size", size, "--out", path, *options
        )
        assert ran.status == 0, ran.err
        sheet = pd.read_csv(path)
        sheet.assign(label=self.frame["truth"].to_numpy()[sheet["id"]]).to_csv(path, index=False)
        return path

    def status(self):
        return json.loads(self.cli("review", "status", self.config, "--model=m", "--window=2021-01-01", "--json").out)

    def audit(self):
        return self.cli("audit", self.config, "--json").json["audits"][0]


def alerts(audit):
    return {finding["subject"]: finding["message"] for finding in audit["findings"] if finding["status"] == "alert"}


def test_one_stratums_interval_is_scipys_beta():
    sample = StratifiedSample(np.array([5000.0]), np.array([60.0]), np.array([0.75]), np.array([True]))
    assert sample.metric("precision").interval == pytest.approx(stats.beta.interval(0.95, 45.5, 15.5), abs=0.004)


@pytest.mark.parametrize(("fall", "result"), [(True, "degraded"), (False, "keep")])
def test_two_hundred_reviews_decide_and_the_audit_agrees(cli, tmp_path, fall, result):
    project = Project(cli, tmp_path, reviews.reports(0, fall=fall), proxy=True)
    before, year = project.audit(), project.frame[project.frame["time"] >= "2021"]
    assert (project.status()["result"], project.status()["next_batch"], "review" in alerts(before)) == (
        "continue",
        100,
        fall,
    )
    assert before["metrics"]["flag_rate"]["value"] == pytest.approx(year["score"].mean())
    project.review("2021-01-01", 200)
    audit = project.audit()
    assert (project.status()["result"], set(alerts(audit))) == (result, {"recall"} if fall else set())
    assert (audit["recommendation"]["action"] == "keep") == (not fall)
    assert audit["metrics"]["flag_rate"] == before["metrics"]["flag_rate"]
    for name, truth in (
        ("recall", recall_score(year["truth"], year["score"])),
        ("precision", precision_score(year["truth"], year["score"])),
        ("proxy_sensitivity", recall_score(year["truth"], year["proxy"])),
    ):
        figure = audit["metrics"][name]  # Coverage is the benchmark's to measure.
        assert abs(figure["value"] - truth) < figure["high"] - figure["low"] < 0.3


@pytest.mark.slow
@pytest.mark.parametrize("proxy", ["useless", "partly missing", "reversed later"])
def test_a_poor_proxy_biases_nothing(tmp_path, proxy):
    errors = []
    for seed in range(6):
        (folder := tmp_path / str(seed)).mkdir()
        hospital, rng = reviews.Hospital(folder, seed, proxy=True, fall=True), np.random.default_rng(seed)
        frame, later = hospital.frame, hospital.frame["time"] >= "2021"
        frame["proxy"] = {
            "useless": frame["proxy"].mask(later, rng.permutation(frame["proxy"])),
            "partly missing": frame["proxy"].mask(later & (frame["truth"] == 1) & (rng.random(len(frame)) < 0.5)),
            "reversed later": frame["proxy"].mask(later, 1 - frame["proxy"]),
        }[proxy]
        for _ in range(2):
            hospital.review(reviews.YEAR, 500)
        ((window, _, _),) = hospital.judge()
        errors.append(window.metrics["recall"].value - recall_score(frame["truth"][later], frame["score"][later]))
    assert abs(np.mean(errors)) < 0.045


def test_a_review_is_asked_for_between_audits_and_its_result_ends_the_request(cli, tmp_path):
    frame = reviews.reports(0, fall=True)
    project, ledger = Project(cli, tmp_path, frame[frame["time"] < "2021-05-01"], proxy=True), Ledger()

    def state():
        return audit_model(load_config(project.config).model("m"), datetime(2021, 5, 1, tzinfo=UTC), ledger).state

    (alert,) = (asking := state()).alerts
    assert (alert.finding.subject, asking.action, "Review 100 charts" in alert.finding.message) == (
        "review",
        "investigate",
        True,
    )
    project.review("2021-04-01", 300)
    assert [alert.finding.subject for alert in state().alerts] == ["recall"]


def test_a_broken_feed_does_not_say_that_nothing_has_moved(cli, tmp_path):
    frame = reviews.reports(0, fall=False)
    project = Project(cli, tmp_path, frame.assign(score=frame["score"].mask(frame["time"] >= "2021-02")), proxy=True)
    assert [f["status"] for f in project.audit()["findings"] if f["subject"] == "review"] == ["not_evaluable"]


def test_reviews_of_the_spring_do_not_vouch_for_the_year(cli, tmp_path):
    frame = reviews.reports(1, fall=False)
    project = Project(cli, tmp_path, frame[frame["time"] < "2021-05-01"], proxy=True)
    project.review("2021-04-01", 400)
    frame.drop(columns="truth").to_parquet(tmp_path / "log.parquet")
    project.frame = frame
    assert project.status()["result"] == "continue"
    project.review("2021-04-01", 300)
    assert project.status()["result"] == "keep"


@pytest.mark.parametrize("weight", ["", "inf"])
def test_a_blank_or_infinite_weight_is_refused(cli, tmp_path, weight):
    project = Project(cli, tmp_path, reviews.reports(0, fall=False), proxy=False)
    sheet = pd.read_csv(path := tmp_path / "0.review.csv", dtype=str)
    sheet.loc[3, "review_weight"] = weight
    sheet.to_csv(path, index=False)
    ran = cli("audit", project.config)
    assert (ran.status, "review_weight" in ran.err) == (2, True)


@pytest.mark.parametrize("heading", ["REVIEW_WEIGHT", "Review Weight"])
def test_weights_count_however_their_heading_is_spelt(cli, tmp_path, heading):
    project = Project(cli, tmp_path, reviews.reports(0, fall=False), proxy=True)
    path = project.review("2021-01-01", 200)
    before = project.status()
    path.write_text(path.read_text().replace("review_weight", heading))
    assert project.status() == before
