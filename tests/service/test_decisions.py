"""A committee's verdict and its decisions, on synthetic logs."""

import re
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from scipy.special import expit, logit

from monitor import audit_frame
from monitor.jobs.loading import load_config
from monitor.jobs.recording import run_and_store
from monitor.store import Store, incidents
from tests.logs import after, log, model_table, project, settings, sicker
from tests.service.test_web import client_for

KEYS = {"numeric": ["lab"], "categorical": None, "max_lag": "99999d", "outcome_name": "sepsis"}
HARMED = log(6, rows=2500, change=sicker)
SIGNED = "--model=m", "--by=Committee", "--note=Known"


def until(frame, day):
    return frame[~after(frame, day)]


def events(folder):
    return [
        (incident.id, incident.events[-1].event)
        for incident in incidents.list_incidents(Store("sqlite:///driftrounds.db", folder))
    ]


@pytest.fixture
def config(cli, tmp_path):
    path = project(tmp_path, until(HARMED, "2021-07-01"), **KEYS)
    assert cli("audit", path, "--fail-on=alert").status == 3
    return path


def test_each_figure_of_a_verdict_is_the_records_wherever_it_is_shown(cli, tmp_path, receiver):
    config = project(tmp_path, until(HARMED, "2021-07-01"), **KEYS)
    shown, (_, audit) = cli("audit", config).text, cli("audit", config, "--json").json["audits"]
    plain, impact = audit["recommendation"]["plain"], audit["recommendation"]["impact"]
    more = int(re.fullmatch(r"Since \d+ \w+ 202\d, there have been (\d+)% more cases of sepsis .*", plain["change"])[1])
    assert more == pytest.approx(100 * (audit["metrics"]["oe_ratio"]["value"] - 1), abs=3)
    missed, needless = (impact["advised"][key] - impact["deployed"][key] for key in ("missed", "false_flags"))
    assert f"{-missed} fewer missed cases and {needless} more needless flags" in plain["cost"]
    cli("report", config, "--model=m", "--out", tmp_path / "r.html")
    for text in (
        shown,
        receiver.messages[0]["message"],
        (tmp_path / "r.html").read_text(),
        client_for(config).get("/models/m").text,
    ):
        places = [text.index(plain[key][:40]) for key in ("advice", "change", "cost")]
        table = re.findall(r"\d+", text[places[1] : places[2]].replace("1,000", ""))
        assert places == sorted(places) and text.index("The true odds") > places[2]
        assert {str(number) for row in ("reference", "deployed", "advised") for number in impact[row].values()} <= set(
            table
        )


def test_a_verdict_names_a_useless_threshold_and_a_better_shadow():
    frame = log(1, rows=4000)
    frame = frame.assign(new=frame["score"], score=expit(0.3 * logit(frame["score"]) + 1))
    keys = settings(threshold=0.5, shadows=["new"], numeric=None, categorical=None)
    notes = " ".join(audit_frame(frame, **keys).state.recommendation.plain.notes)
    assert "worse than flagging nobody" in notes and "new ranks as well, and gives truer risks" in notes


def test_an_accepted_state_is_quiet_until_it_is_materially_worse(cli, config, tmp_path):
    before = cli("audit", config, "--json").json["audits"]
    assert cli("decide", config, "--decision=accept", *SIGNED).status == 0
    document = cli("audit", config, "--json", "--fail-on=alert").json
    assert (document["audits"], document["models"][0]["decision"]["revision"]) == (before, 1)
    assert 'driftrounds_decision{decision="accept",model="m"} 1.0' in client_for(config).get("/metrics").text
    assert cli("audit", project(tmp_path, until(HARMED, "2022-01-01"), **KEYS), "--fail-on=alert").status == 0
    assert events(tmp_path) == [(1, "decided")]
    worse = HARMED.mask(
        after(HARMED, "2022-01-01"), log(6, rows=2500, change=lambda log_odds, a, b: log_odds + 1.5), axis=0
    )
    assert cli("audit", project(tmp_path, worse, **KEYS), "--fail-on=alert").status == 3
    assert events(tmp_path) == [(2, "opened"), (1, "decided")]


def test_no_decision_hides_a_feed_that_breaks_later(cli, config, tmp_path):
    cli("decide", config, "--decision=update", *SIGNED)
    broken = until(HARMED, "2021-10-01").assign(lab=lambda df: df["lab"].mask(after(df, "2021-07-01"), np.nan))
    assert cli("audit", project(tmp_path, broken, **KEYS), "--fail-on=alert").status == 3


def test_a_deferral_ends_on_its_day(cli, config, tmp_path):
    end, loaded = datetime.now(UTC) + timedelta(days=30), load_config(config)
    assert [
        cli("decide", config, "--decision=defer", *SIGNED, *options).status for options in ([], ["--until=2020-01-01"])
    ] == [2, 2]
    assert cli("decide", config, "--decision=defer", f"--until={end.date()}", *SIGNED).status == 0
    store = Store(loaded.store_url, loaded.folder)
    days = [end - timedelta(days=1), end]
    assert [run_and_store(store, loaded.model("m"), clock=lambda day=day: day).state.pages for day in days] == [
        False,
        True,
    ]


def test_only_retiring_quiets_a_stopped_source(cli, tmp_path):
    config = project(tmp_path, log(1, rows=300))
    cli("audit", config)
    for choice, status in (("accept", 3), ("retire", 0)):
        cli("decide", config, f"--decision={choice}", *SIGNED)
        assert cli("audit", config, "--fail-on=alert").status == status


def test_what_was_drafted_before_an_escalation_is_refused(cli, config, tmp_path):
    client, path = client_for(config), "/api/v1/models/m/decisions"
    body = {"decision": "accept", "by": "Committee", "note": "Known", "seen": client.get(path).json()["token"]}
    broken = until(HARMED, "2021-10-01").assign(lab=lambda df: df["lab"].mask(after(df, "2021-07-01"), np.nan))
    cli("audit", project(tmp_path, broken, **KEYS))
    taking = {"user": "On call", "note": "Mine"}
    assert client.post("/api/v1/incidents/1/acknowledge", json=taking | {"seen": 0}).status_code == 409
    assert client.post(path, json=body).status_code == 409
    for _ in ("the feed", "the outcomes that it hid"):
        assert client.post(path, json=body | {"seen": client.get(path).json()["token"]}).status_code == 201
    assert client.post("/api/v1/incidents/1/acknowledge", json=taking).status_code == 409
    assert [decision["by"] for decision in client.get(path).json()["decisions"]] == ["Committee"] * 2


def test_the_portfolio_has_every_model_its_decisions_and_its_updates(cli, tmp_path):
    version = "[[models.m.versions]]\nsince = 2021-07-01\nrecalibration = { intercept = 0.8 }\n"
    version += "reference = { start = 2021-01-01, end = 2021-06-30 }\n"
    config = project(tmp_path, until(HARMED, "2021-10-01"), version + model_table("lost", source="gone.csv"), **KEYS)
    assert "1 of 2 models cannot be watched" in cli("audit", config).text
    cli("decide", config, "--decision=accept", *SIGNED)
    assert cli("report", config, "--out", tmp_path / "all.html").status == 2
    page = (tmp_path / "all.html").read_text()
    assert all(words in page for words in ("Audit failing", "Known", "Before: 2021 Q2", "After: 2021 Q3"))


@pytest.mark.parametrize(("floor", "words", "status"), [(0.7, "meets", 0), (0.9, "fails", 3)])
def test_a_silent_trial_is_validated_against_its_limits(cli, tmp_path, floor, words, status):
    config = project(tmp_path, until(HARMED, "2021-01-01"), limits={"auroc": {"min": floor}}, **KEYS)
    ran = cli("audit", config, "--fail-on=alert")
    assert (f"the model {words} its limits" in ran.text, ran.status) == (True, status)


def test_the_page_follows_a_request_and_a_bad_address_gets_the_error_page(config):
    client = client_for(config)
    assert "Queued" in client.post("/models/m/audits").text
    refused = client.get("/models/m/audits/yesterday", headers={"accept": "text/html"})
    assert (refused.status_code, "That did not work" in refused.text) == (404, True)
