"""From advice to an update that is seen to be live, on synthetic logs."""

import json
import re
import tomllib
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skops.io
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from monitor.config.load import parse_model
from monitor.config.scoring import Recalibration
from monitor.jobs.loading import load_config
from monitor.prepare.scoring.correction import uncorrected
from monitor.store import Store, incidents
from monitor.tasks import task_of
from monitor.updates.portable import revision_model
from tests.logs import after, interacting, log, project, reweighted, settings, sicker

INPUTS = ["age", "lab"]
SINCE = "2021-07-01"
REFERENCE = "reference = { start = 2021-01-01, end = 2021-06-30 }\n"
CORRECTION = "recalibration = { intercept = 0.8 }\n"


def version(keys="", since=SINCE):
    return f"[[models.m.versions]]\nsince = {since}\n{REFERENCE}{keys}"


def audited(cli, config):
    ran = cli("audit", config, "--json")
    assert ran.status == 0, ran.err
    return ran.json["audits"]


def alerts(audit):
    return {finding["subject"]: finding["cause"] for finding in audit["findings"] if finding["status"] == "alert"}


def deployed(frame, scores, since=SINCE):
    return frame.assign(score=np.where(after(frame, since), np.round(scores, 4), frame["score"]))


def export(cli, config, out, *options, since=SINCE):
    ran = cli("export", config, "--model=m", "--out", out, *options)
    assert ran.status == 0, ran.err
    return re.sub(r"since = .*", f"since = {since}", (out / "version.toml").read_text())


def run_export(out, frame):
    """What production would do with an export."""
    if (out / "model.skops").exists():
        model = skops.io.load(out / "model.skops", trusted=skops.io.get_untrusted_types(file=out / "model.skops"))
        columns = [entry["name"] for entry in json.loads((out / "model.json").read_text())["inputs"]]
        return model.predict_proba(frame[columns])[:, 1]
    correction = json.loads((out / "model.json").read_text())["recalibration"]
    return expit(correction["intercept"] + correction["slope"] * logit(frame["score"]))


@pytest.mark.parametrize("same", [True, False])
def test_logged_scores_are_audited_and_checked_against_the_file(cli, tmp_path, same):
    frame = log(1)
    model = LogisticRegression().fit(frame[INPUTS], frame["label"])
    skops.io.dump(model, tmp_path / "m.skops")
    scores = model.predict_proba(frame[INPUTS])[:, 1]
    frame["score"] = scores.round(2)
    frame = frame if same else deployed(frame, np.random.default_rng(0).permutation(scores), "2021-01-01")
    (audit,) = audited(cli, project(tmp_path, frame, artifact="m.skops"))
    assert alerts(audit).get("deployment") == (None if same else "other_model")
    assert (audit["metrics"]["auroc"]["value"] > 0.7) == same
    assert ("auroc" in alerts(audit)) != same


@pytest.mark.parametrize(
    ("keys", "live"), [(CORRECTION, True), (CORRECTION, False), ("", True), (CORRECTION + "update_in_log = true", True)]
)
def test_a_recalibration_is_quiet_however_it_is_written(cli, tmp_path, keys, live):
    frame = log(3, 1500, change=sicker)
    frame = deployed(frame, expit(logit(frame["score"]) + 0.8)) if live else frame
    audit = audited(cli, project(tmp_path, frame, version(keys)))[-1]
    assert (audit["version"], alerts(audit)) == (2, {})
    assert 0.85 < audit["metrics"]["oe_ratio"]["value"] < 1.15
    assert 0.85 < audit["reference"]["metrics"]["oe_ratio"]["value"] < 1.15


@pytest.mark.parametrize(
    ("shift", "declared", "asks"), [(0.2, "", True), (0.2, "update_in_log = true", False), (0.8, "", False)]
)
def test_the_verdict_says_when_a_correction_may_be_applied_twice(cli, tmp_path, shift, declared, asks):
    frame = log(3, 1500, change=lambda odds, a, b: odds + shift)
    frame = deployed(frame, expit(logit(frame["score"]) + shift))
    keys = f"recalibration = {{ intercept = {shift} }}\n{declared}"
    audit = audited(cli, project(tmp_path, frame, version(keys), numeric=None, interim=False))[-1]
    assert ("update_in_log" in audit["recommendation"]["reason"]) == asks


def test_a_sicker_case_mix_is_not_taken_for_a_correction(cli, tmp_path):
    frame = log(3, 3000, change=sicker)
    frame = frame[~after(frame, SINCE) | (frame["age"] > 60)]
    audit = audited(cli, project(tmp_path, frame, version(CORRECTION)))[-1]
    assert 0.85 < audit["metrics"]["oe_ratio"]["value"] < 1.15


def test_a_version_that_starts_mid_window_leaves_no_one_day_window(cli, tmp_path):
    versions = version(since="2021-09-30") + version(since="2022-01-02")
    windows = [record["window"] for record in audited(cli, project(tmp_path, log(5, 400), versions))]
    assert len(windows) == 5
    assert (
        min((date.fromisoformat(record["end"]) - date.fromisoformat(record["start"])).days for record in windows) > 80
    )


@pytest.mark.slow
@pytest.mark.parametrize("action", ["recalibrate", "revision", "new fit"])
def test_any_candidate_is_exported_for_raw_columns_and_must_go_live(cli, tmp_path, action):
    frame = log(3, 1500, change=lambda odds, a, b: reweighted(odds, a, b) + 0.8)
    rng = np.random.default_rng(0)
    frame["ward"] = np.where(rng.random(len(frame)) < 0.2 + 0.2 * frame["label"], 10, rng.choice([2, 3], len(frame)))
    frame.loc[::17, "lab"] = frame.loc[::23, "ward"] = np.nan
    config, out = project(tmp_path, frame[~after(frame, SINCE)]), tmp_path / "update"
    trials = [trial for trial in audited(cli, config)[-1]["study"]["trials"] if not trial["declined"]]
    wanted = {"recalibrate": "intercept", "revision": "revision", "new fit": "refit_recent"}[action]
    table = export(cli, config, out, "--candidate", next(t["candidate"] for t in trials if wanted in t["candidate"]))
    (keys,) = tomllib.loads(table)["models"]["m"]["versions"]
    card = json.loads((out / "model.json").read_text())
    assert (keys["update_in_log"], "artifact" in keys) == (True, action == "new fit")
    assert card["impact"]["same_flags"]["threshold"] != card["impact"]["same_threshold"]["threshold"] == 0.2
    assert ("scikit-learn" in card["libraries"]) == (action != "recalibrate")
    assert "These were" in cli("export", config, "--model=m", "--out", tmp_path / "x", "--candidate=x").err

    scores = run_export(out, frame)
    if action != "recalibrate":
        assert np.abs(scores - run_export(out, frame.assign(ward=2)))[frame["ward"] == 10].mean() > 0.02
    stale = audited(cli, project(tmp_path, frame, table))[-1]
    assert (alerts(stale)["deployment"], stale["recommendation"]["action"]) == ("not_live", "investigate")
    assert stale["metrics"]["oe_ratio"]["value"] > 1.5
    live = audited(cli, project(tmp_path, deployed(frame, scores), table))[-1]
    assert "deployment" not in alerts(live)
    assert 0.85 < live["metrics"]["oe_ratio"]["value"] < 1.15


def test_an_exported_revision_equals_ours():
    terms = [
        {"column": "age", "points": [(40, -1), (60, 0.5), (90, 0.7)], "missing": 0.3},
        {"column": "ward", "levels": {"10": 0.4, "2": -0.2}, "missing": 0.1},
        {"column": "sex", "levels": {"M": 0.25, "F": -0.25}},
    ]
    frame = pd.DataFrame({"age": [20, 50, np.nan, 99], "ward": [2, 10, 7, np.nan], "sex": ["F", "M", np.nan, "X"]})
    model = revision_model(Recalibration(intercept=0.2, slope=0.5, terms=terms), "risk")
    added = np.array([-1 - 0.2 - 0.25, -0.25 + 0.4 + 0.25, 0.3, 0.7 + 0.1])
    assert model.predict_proba(frame.assign(risk=0.1))[:, 1] == pytest.approx(expit(0.2 + 0.5 * logit(0.1) + added))


@pytest.mark.parametrize(("task", "slope"), [("multiclass", 0.7), ("multilabel", {"a": 0.6})])
def test_a_correction_of_several_outcomes_can_be_undone(task, slope):
    label = "label" if task == "multiclass" else {name: f"has_{name}" for name in "abc"}
    keys = settings(source="log.csv", task=task, label=label, score={name: name for name in "abc"}, threshold=None)
    outputs = task_of(parse_model("m", keys, Path()).versions[0])
    correction = Recalibration(intercept={"a": 0.5, "b": -0.3}, slope=slope)
    scores = np.random.default_rng(0).dirichlet([2, 2, 2], 20)
    assert uncorrected(outputs, correction, outputs.recalibrated(scores, correction), None) == pytest.approx(scores)


@pytest.mark.slow
def test_the_whole_cycle_twice(cli, tmp_path):
    raw = log(7, 2000, change=sicker)
    again = expit(logit(raw["score"]) + 1.7) > np.random.default_rng(1).random(len(raw))
    raw["label"] = np.where(after(raw, "2022-01-01"), again, raw["label"])

    def until(day, frame, tables=""):
        """The last audit with the log up to a day, and whether an incident about the model is open."""
        path = project(tmp_path, frame[~after(frame, day)], tables)
        ran = cli("audit", path, "--json")
        with Store(load_config(path).store_url, tmp_path).transaction() as connection:
            unresolved = any(incident.kind == "model" for incident in incidents.select(connection, open_only=True))
        return ran.json["audits"][-1]["recommendation"]["action"], unresolved

    config = tmp_path / "driftrounds.toml"
    assert until("2021-07-01", raw) == ("recalibrate", True)
    first = export(cli, config, tmp_path / "first")
    assert until("2021-10-01", raw, first) == ("investigate", True)

    first = first.replace(f"since = {SINCE}", "since = 2021-10-01")
    frame = deployed(raw, run_export(tmp_path / "first", raw), "2021-10-01")
    assert until("2022-01-01", frame, first) == ("keep", False)

    assert until("2022-07-01", frame, first) == ("recalibrate", True)
    second = export(cli, config, tmp_path / "second", since="2022-07-01")
    assert json.loads((tmp_path / "second/model.json").read_text())["recalibration"]["intercept"] > 1.3
    assert until("2022-10-01", frame, first + second) == ("investigate", True)
    assert alerts(audited(cli, config)[-1])["deployment"] == "not_live"
    frame = deployed(frame, run_export(tmp_path / "second", raw), "2022-07-01")
    assert until("2022-10-01", frame, first + second) == ("keep", False)


@pytest.mark.slow
def test_a_stand_in_is_called_one_wherever_it_could_pass_for_the_model(cli, tmp_path):
    exported = cli("export", project(tmp_path, log(3, change=interacting)), "--model=m", "--out", tmp_path / "new")
    assert "This stand-in is a new model" in exported.text
    blind = project(tmp_path, log(2), numeric=None)
    assert "does not show what a true refit would gain" in cli("backtest", blind, "--model=m").text
