"""Each transition of an incident, and how a state that is not plain advice is shown."""

from datetime import date

import pytest

from detectors.core.finding import Finding
from monitor.alerts.decisions import decide
from monitor.alerts.incidents import acknowledge
from monitor.alerts.rules import AWAITING, DRIFT, FAILING, INVALID, STOPPED, VANISHED, transition
from monitor.audit.history.run import Result
from monitor.audit.history.state import with_interim
from monitor.cli.audit import show
from monitor.core.state import Awaiting, Interim
from monitor.store import Store, incidents, outbox, reading
from tests.logs import project
from tests.service.states import NOW, follow, month, state
from tests.service.test_web import client_for

UNSURE = "insufficient_evidence"
REFIT = Awaiting(version=1, action="refit")


@pytest.fixture
def store(tmp_path):
    return Store("sqlite:///driftrounds.db", tmp_path)


def sent(store):
    with store.connect() as connection:
        return outbox.queued(connection)


@pytest.mark.parametrize(
    ("history", "level", "event"),
    [
        ([], None, None),
        ([], DRIFT, "opened"),
        ([], AWAITING, "opened"),
        (["refit"], "refit", None),
        ([FAILING], FAILING, None),
        (["refit"], None, "resolved"),
        ([DRIFT], "recalibrate", "escalated"),
        (["recalibrate"], "retrain", "escalated"),
        (["retrain"], "investigate", None),
        (["investigate"], "recalibrate", "escalated"),
        (["retrain"], "refit", "eased"),
        (["retrain", "refit"], "retrain", None),
        (["refit", "investigate"], "refit", "revised"),
        (["refit"], DRIFT, "eased"),
        (["refit", DRIFT], "refit", "escalated"),
        (["refit", DRIFT, "recalibrate"], "refit", "escalated"),
        (["refit"], AWAITING, "awaiting"),
        ([DRIFT], AWAITING, "awaiting"),
        (["refit", AWAITING], "recalibrate", "escalated"),
        (["refit", AWAITING, "recalibrate"], "refit", "escalated"),
        (["refit", AWAITING], DRIFT, "eased"),
        (["refit"], INVALID, "escalated"),
        ([INVALID, "investigate"], INVALID, None),
        ([STOPPED], VANISHED, "escalated"),
        ([VANISHED], STOPPED, "eased"),
        ([VANISHED, STOPPED], VANISHED, "escalated"),
    ],
)
def test_transition(history, level, event):
    assert transition(history, level) == event


@pytest.mark.parametrize("update", ["recalibrate", "refit", "retrain"])
def test_an_update_that_is_no_longer_for_the_same_patients_is_told_and_so_is_its_return(update):
    assert transition([update], "investigate", moved=True) == transition([update], update, moved=True) == "revised"
    assert transition([update, "investigate"], update) == "revised"
    assert transition(["investigate"], "investigate", moved=True) is None


FEED = state("investigate", alerts=["quality"])
DRIFTED = state("keep", alerts=["feature"])


def on_trial(status, **changes):
    """Before a version's first audit, with this result against a limit."""
    return state(None, validation=[Finding("performance", "auroc", status, "AUROC is 0.7.")], **changes)


def looked_at(audited, action):
    advice = state(action).recommendation
    return with_interim(audited, Interim(window=month(7), through=month(7).start, recommendation=advice))


ON_TRIAL_AND_HARMED = looked_at(on_trial("alert"), "investigate")


@pytest.mark.parametrize(
    ("states", "last_event"),
    [
        ([state("refit"), state("keep", at=7)], "resolved"),
        ([state("refit"), state("keep")], "resolved"),
        ([state("refit"), state("keep", at=5)], "awaiting"),
        ([state("refit"), state("keep", at=5, latest=month(7))], "awaiting"),
        ([state("refit"), state(None)], "awaiting"),
        ([state("refit"), state(UNSURE)], "awaiting"),
        ([state("refit"), state(None), state("keep", at=5)], "awaiting"),
        ([state("refit"), state(None, version=2)], "awaiting"),
        ([state("refit"), state(UNSURE, at=9, version=2, alerts=["feature"], awaiting=REFIT)], "awaiting"),
        ([state("refit"), state(None, version=2, awaiting=REFIT), state("keep", at=9, version=2)], "resolved"),
        ([state("refit"), state(None, version=2, awaiting=REFIT), state("refit", at=9, version=2)], "escalated"),
        ([state("refit", version=2), state("keep", at=2)], "awaiting"),
        ([state("refit"), state("keep", at=7, alerts=["feature"])], "eased"),
        ([state("investigate", alerts=["subgroup"]), state(UNSURE)], "awaiting"),
        ([state("refit"), FEED, state(UNSURE)], "awaiting"),
        ([FEED, state(UNSURE)], "resolved"),
        ([FEED, state("keep", at=5, latest=month(6))], "resolved"),
        ([FEED, state("keep", at=5)], "awaiting"),
        ([FEED, state(UNSURE, at=9, version=2)], "awaiting"),
        ([DRIFTED, state(UNSURE, at=7)], "resolved"),
        ([DRIFTED, state(None)], "awaiting"),
        ([DRIFTED, state(UNSURE, at=9, version=2)], "awaiting"),
        ([state(None, version=2, awaiting=REFIT), state(UNSURE, at=9, version=2)], "opened"),
        ([on_trial("alert")] * 2, "opened"),
        ([on_trial("alert"), on_trial("ok")], "resolved"),
        ([on_trial("alert"), on_trial("not_evaluable")], "awaiting"),
        ([on_trial("alert"), on_trial("not_evaluable"), on_trial("ok")], "resolved"),
        ([on_trial("alert"), state(UNSURE)], "awaiting"),
        ([on_trial("alert"), state(UNSURE), state("keep", at=7)], "resolved"),
        ([on_trial("alert"), state("refit")], "escalated"),
        ([on_trial("alert"), ON_TRIAL_AND_HARMED, looked_at(state(UNSURE), UNSURE)], "awaiting"),
        ([ON_TRIAL_AND_HARMED, looked_at(state(UNSURE), UNSURE)], "awaiting"),
        ([ON_TRIAL_AND_HARMED, looked_at(on_trial("ok"), UNSURE)], "resolved"),
        ([on_trial("alert"), on_trial("ok", version=2)], "awaiting"),
        ([state("refit"), on_trial("alert", version=2), on_trial("ok", version=2)], "awaiting"),
        ([state("keep", stopped=True), state("keep", at=7)], "resolved"),
        ([state("keep", stopped=True), state("keep")], "opened"),
    ],
)
def test_an_incident_ends_only_on_evidence(store, states, last_event):
    follow(store, *states)
    (incident,) = incidents.list_incidents(store)
    assert (incident.events[-1].event, bool(incident.resolved_at)) == (last_event, last_event == "resolved")
    assert bool(reading.state(store, "m").awaiting) == (incident.level == AWAITING and not incident.resolved_at)


def test_awaiting_is_said_once_and_is_no_all_clear(store):
    follow(store, state("refit"))
    acknowledge(store, 1, "on call", "Taken on.", NOW)
    follow(store, *[state(None, version=2, awaiting=REFIT)] * 2)
    _, message = sent(store)
    assert (message.title, message.severity) == ("driftrounds: m: awaiting evidence (incident 1 stays open)", "warning")
    assert "to refit under version 1, and version 2 has not yet been shown to work" in message.body
    assert incidents.list_incidents(store)[0].acknowledged_by == "on call"
    follow(store, state("recalibrate", at=9, version=2))
    assert incidents.list_incidents(store)[0].acknowledged_by is None


def test_vanished_rows_are_news_on_a_stopped_source(store):
    lost = [month(5), month(6)]
    follow(store, state("keep", stopped=True), state("keep", stopped=True, vanished=lost), state("keep", stopped=True))
    follow(store, state("keep", at=7, vanished=lost), state("keep", at=7))
    messages = sent(store)
    assert [message.title.split()[-1] for message in messages] == [
        "opened)",
        "escalated)",
        "eased)",
        "escalated)",
        "resolved)",
    ]
    assert all(part in messages[1].body for part in ("2024-05, 2024-06", "audits remain", "audit --restate"))
    assert "No row has arrived" in messages[2].body
    assert "rows are back, or the audits were restated" in messages[-1].body


def test_the_terminal_pages_and_gauges_show_what_stands(store, tmp_path, capsys):
    current = state("keep", version=2, awaiting=REFIT, vanished=[month(5)], aged_out_before=date(2023, 1, 1))
    follow(store, current)
    show(Result([], current))
    client = client_for(project(tmp_path))
    pages = [client.get(path).text for path in ("/models/m", "/models/m/report.html", "/")]
    texts = [" ".join(capsys.readouterr().out.split()), *pages]
    assert all("Awaiting evidence" in text and "lost audited rows of 2024-05" in text for text in texts)
    assert all("before 2023-01-01" in text and "--restate" in text for text in texts[:3])
    assert not any("verdict keep" in page or "No update is advised" in page for page in pages)
    metrics = client.get("/metrics").text
    assert 'driftrounds_awaiting_evidence{action="refit",model="m"} 1.0' in metrics
    assert 'driftrounds_vanished_periods{model="m"} 1.0' in metrics
    assert 'driftrounds_recommendation{action="keep",model="m"} 0.0' in metrics
    assert "driftrounds_aged_out_before_timestamp_seconds" in metrics


def test_a_rolling_export_pages_nobody(store):
    follow(store, state("keep", aged_out_before=date(2023, 1, 1)))
    assert (incidents.list_incidents(store), reading.state(store, "m").pages) == ([], False)


def test_a_failed_validation_is_sent_and_scraped(store, tmp_path):
    follow(store, on_trial("alert"))
    (message,) = sent(store)
    assert ("fails its limits" in message.title, "AUROC is 0.7" in message.body) == (True, True)
    metrics = client_for(project(tmp_path)).get("/metrics").text
    assert 'driftrounds_open_alerts{kind="validation",model="m"} 1.0' in metrics


@pytest.mark.parametrize(
    ("seen", "later", "pages"),
    [
        (on_trial("alert"), on_trial("alert"), False),
        (on_trial("not_evaluable"), on_trial("alert"), True),
        (state("refit"), on_trial("alert", version=2, awaiting=REFIT), True),
    ],
)
def test_a_decision_covers_only_a_failed_validation_that_it_saw(store, seen, later, pages):
    follow(store, seen)
    decide(store, "m", "update", "The committee", "Known.", NOW)
    follow(store, later)
    assert bool(incidents.list_incidents(store, open_only=True)) == reading.state(store, "m").pages == pages
