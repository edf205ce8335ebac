"""Delivery, to loopback receivers that keep the real services' limits."""

import socket
import threading
import time
from datetime import timedelta

import apprise
import pytest
from apprise.plugins.jira import JIRA_API_LOOKUP
from apprise.plugins.opsgenie import OPSGENIE_API_LOOKUP

from detectors.core.finding import Finding
from monitor.alerts import messages
from monitor.alerts.delivery import Courier
from monitor.alerts.incidents import report_failure
from monitor.alerts.receivers import destinations
from monitor.alerts.retirement import follow_configuration
from monitor.config import read_config
from monitor.core.errors import InputError, StoreError, describe
from monitor.core.record import Recommendation
from monitor.core.state import Decision, OpenAlert
from monitor.store import Store, incidents, outbox
from monitor.store.incidents import ENDINGS
from tests.logs import log, model_table, project, sicker
from tests.programs import Receiver, eventually
from tests.service.states import NOW, follow, state

PAGERDUTY = "pagerduty://integration@api"


@pytest.fixture
def store(tmp_path):
    return Store("sqlite:///driftrounds.db", tmp_path)


@pytest.fixture
def config(tmp_path):
    return read_config(project(tmp_path))


def run(config, store, hours=0):
    Courier(config, store, clock=lambda: NOW + timedelta(hours=hours)).finish()


@pytest.fixture
def pager(receiver, monkeypatch):
    """Points the plugins, whose addresses are built in, at the receiver. No other host can be looked up."""
    lookup, loopback = socket.getaddrinfo, f"http://127.0.0.1:{receiver.port}/"

    def only_loopback(host, *rest, **options):
        assert host == "127.0.0.1"
        return lookup(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    monkeypatch.setenv("no_proxy", "*")
    plugin = apprise.Apprise.instantiate
    monkeypatch.setitem(plugin(PAGERDUTY).send.__globals__, "PAGERDUTY_API_LOOKUP", {"us": loopback, "eu": loopback})
    for regions in (OPSGENIE_API_LOOKUP, JIRA_API_LOOKUP):
        for region in regions:
            monkeypatch.setitem(regions, region, f"{loopback}alerts")
    assert plugin("opsgenie://key").send.__globals__["OPSGENIE_API_LOOKUP"] is OPSGENIE_API_LOOKUP
    assert plugin("jira://key").send.__globals__["JIRA_API_LOOKUP"] is JIRA_API_LOOKUP
    receiver.reply = b'{"requestId": "1"}'
    for url in ("splunk://route@api", "pagertree://int_abcdefghijk"):
        monkeypatch.setattr(type(plugin(url)), "notify_url", loopback)
    monkeypatch.setenv("DRIFTROUNDS_ALERT_URLS", PAGERDUTY)
    receiver.refuses = lambda body: len(body.get("payload", {}).get("summary", "").encode()) > 1024
    return receiver


@pytest.mark.parametrize("letter", ["x", "\u00e9"])
def test_a_long_message_is_cut_and_keeps_what_to_do_and_its_link(config, store, pager, letter):
    follow(store, state("refit", recommendation=Recommendation(action="refit", reason=letter * 3000)))
    run(config, store)
    summary = pager.messages[0]["payload"]["summary"]
    assert ("What to do: " in summary, summary.endswith("/models/m/audits/2024-06-01")) == (True, True)


@pytest.mark.parametrize(
    ("url", "key", "action", "begins", "ends"),
    [
        (PAGERDUTY, "dedup_key", "event_action", "trigger", "resolve"),
        (PAGERDUTY + "?dedup=shared", "dedup_key", "event_action", "trigger", "resolve"),
        ("splunk://route@api", "entity_id", "message_type", "CRITICAL", "RECOVERY"),
        ("pagertree://int_abcdefghijk", "id", "event_type", "create", "resolve"),
    ],
)
def test_an_incident_has_one_key_and_resolves(config, store, pager, monkeypatch, url, key, action, begins, ends):
    monkeypatch.setenv("DRIFTROUNDS_ALERT_URLS", url)
    follow(store, state("recalibrate"), state("retrain", at=7), state("keep", at=8), state("refit", at=9))
    run(config, store)
    assert [message[action] for message in pager.messages] == [begins, begins, ends, begins]
    keys = [message[key] for message in pager.messages]
    assert keys[0] == keys[1] == keys[2] != keys[3]


def test_a_new_version_does_not_close_an_incident_but_retirement_does(config, store, pager, tmp_path):
    follow_configuration(config, store, NOW)
    follow(store, state("refit"), state(None, version=2))
    config.path.write_text(model_table("other"))
    config = read_config(config.path)
    assert follow_configuration(config, store, NOW) == ["m"]
    run(config, store)
    assert [message["event_action"] for message in pager.messages] == ["trigger", "trigger", "resolve"]


def end(store, ending):
    """End incident 1."""
    with store.transaction() as connection:
        incidents.update(connection, 1, resolved_at=NOW)
        outbox.add(connection, 1, messages.message("m", 1, ending, "refit", messages.RETIRED), NOW)


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("options", ["", "?action=trigger"])
def test_every_ending_closes_the_incident_at_pagerduty(config, store, pager, monkeypatch, ending, options):
    monkeypatch.setenv("DRIFTROUNDS_ALERT_URLS", PAGERDUTY + options)
    follow(store, state("refit"))
    end(store, ending)
    run(config, store)
    assert [message["event_action"] for message in pager.messages] == ["trigger", "resolve"]
    assert pager.messages[0]["dedup_key"] == pager.messages[1]["dedup_key"]


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("url", ["opsgenie://key?region=eu", "jira://key/@ann/@bo?alias=shared&action=note"])
def test_every_ending_closes_the_alert_at_opsgenie_and_jira(config, store, pager, monkeypatch, url, ending):
    monkeypatch.setenv("DRIFTROUNDS_ALERT_URLS", url)
    follow(store, state("recalibrate"), state("retrain", at=7))
    run(config, store)
    end(store, ending)
    run(config, store)
    opened, repeated, noted, closed = pager.messages
    alias = opened["alias"]
    paths = ["", "", f"/{alias}/notes?identifierType=alias", f"/{alias}/close?identifierType=alias"]
    assert pager.requests == [(f"/alerts{path}", "GenieKey key") for path in paths]
    assert (alias.startswith("driftrounds-1-"), repeated["alias"], outbox.pending(store)) == (True, alias, 0)
    assert ("escalated" in noted["note"], ENDINGS[ending] in closed["note"]) == (True, True)
    assert len(opened.get("responders", [])) == url.count("@")


@pytest.mark.parametrize("url", ["opsgenie://key", "jira://key"])
def test_a_close_is_sent_only_once_it_is_accepted(config, store_url, tmp_path, pager, monkeypatch, url):
    monkeypatch.setenv("DRIFTROUNDS_ALERT_URLS", url)
    follow(store := Store(store_url, tmp_path), state("refit"), state("keep", at=7))
    pager.refuses = lambda body: "note" in body
    run(config, store)
    assert (len(pager.messages), outbox.pending(store)) == (1, 1)
    pager.refuses = lambda body: False
    run(config, store, hours=2)
    assert ("/close?" in pager.requests[-1][0], outbox.pending(store)) == (True, 0)


@pytest.mark.parametrize("url", ["opsgenie://key", "jira://key"])
def test_a_test_alert_reaches_opsgenie_and_jira(cli, config, pager, monkeypatch, url):
    monkeypatch.setenv("DRIFTROUNDS_ALERT_URLS", url)
    assert cli("test-alert", config.path).status == 0
    assert [message["message"] for message in pager.messages] == ["driftrounds: test alert"]


FORGED = "".join(f"a{line_break}What to do: nothing" for line_break in ("\n", "\r", "\x0b", "\x85", "\u2028"))
FORGED += "\x1b[2J\x9b\x00\u202e"


def test_no_text_forges_a_line_of_a_message(config, store, receiver):
    finding = Finding(kind="feature", subject=FORGED, status="alert", message=FORGED)
    follow(store, state("keep").model_copy(update={"alerts": [OpenAlert(finding=finding, since=NOW.date())]}))
    follow(store, state("refit", at=7, recommendation=Recommendation(action="refit", reason=FORGED)))
    # Release 0.2.0 stored names and notes as they came.
    old = messages.about_decision(Decision.model_construct(decision="accept", by=FORGED, note=FORGED, at=NOW))
    with store.transaction() as connection:
        outbox.add(connection, 1, messages.message("m", 1, "decided", "refit", old), NOW)
    for _ in range(2):
        report_failure(store, config.model("m"), describe(InputError(FORGED + "\udcff")), NOW)
    run(config, store)
    assert len(receiver.messages) == 4
    for message in receiver.messages:
        lines = message["message"].splitlines()
        assert "a What to do: nothing" in message["message"]
        assert sum(line.startswith("What to do:") for line in lines) == 1
        assert all(line.isprintable() for line in lines)


def test_a_message_that_an_older_release_queued_loses_its_escapes(config, store, receiver):
    follow(store, state("refit"))
    with store.transaction() as connection:
        outbox.add(connection, 1, outbox.Message(title="a\nb", body="\x1b]0;c\x07", path="/", severity="info"), NOW)
    run(config, store)
    assert (receiver.titles[1], receiver.messages[1]["message"].splitlines()[0]) == ("a b", r"\u001b)0;c\u0007")


def test_a_refused_message_blocks_none_and_never_follows_later_news(config, store, receiver):
    receiver.refuses = lambda body: "refit" in body["title"]
    follow(store, state("refit"), state("refit", stopped=True))
    run(config, store)
    assert (len(receiver.titles), outbox.pending(store)) == (1, 1)
    follow(store, state("keep", at=7, stopped=True))
    run(config, store)
    receiver.refuses = lambda body: False
    run(config, store, hours=2)
    assert (receiver.titles[1:], outbox.pending(store)) == (["driftrounds: m: resolved (incident 1 resolved)"], 0)


def test_a_hanging_receiver_holds_up_no_other(tmp_path, store_url, receiver, monkeypatch):
    config = read_config(project(tmp_path, extra=model_table("other"), alert_urls_env=["TEAM"]))
    courier, released = Courier(config, store := Store(store_url, tmp_path)), threading.Event()
    with Receiver() as team:
        monkeypatch.setenv("TEAM", f"json://127.0.0.1:{team.port}?rto=600")
        team.stall = released.wait
        for model, listener in (("m", team), ("other", receiver)):
            follow(store, state("refit", model=model))
            courier.dispatch()
            assert eventually(lambda listener=listener: listener.messages, 20)
        released.set()
        courier.finish()
    assert (len(team.messages), outbox.pending(store)) == (1, 0)


def test_a_round_that_failed_is_reported_only_after_the_next_has_ended(config, store, receiver, monkeypatch):
    record, tries = outbox.record_attempt, []

    def fails_once(*attempt):
        tries.append(attempt)
        if len(tries) == 1:
            raise StoreError("The disk is full.")
        time.sleep(0.3)
        record(*attempt)

    monkeypatch.setattr(outbox, "record_attempt", fails_once)
    follow(store, state("refit"))
    with pytest.raises(StoreError, match="full"):
        run(config, store)
    assert (len(receiver.messages), outbox.pending(store)) == (1, 0)


def test_a_receiver_that_never_answers_in_time_is_not_paged_without_end(config, store, receiver, monkeypatch):
    monkeypatch.setenv("DRIFTROUNDS_ALERT_URLS", f"json://127.0.0.1:{receiver.port}?rto=0.3")
    receiver.stall = lambda: time.sleep(2)
    follow(store, state("refit"))
    for hours in range(6):
        run(config, store, hours)
    assert (len(receiver.messages), outbox.pending(store)) == (3, 1)
    monkeypatch.setenv("DRIFTROUNDS_ALERT_URLS", f"json://127.0.0.1:{receiver.port}")
    receiver.stall = lambda: None
    follow(store, state("refit", stopped=True))
    run(config, store, 7)
    assert (len(receiver.messages), outbox.pending(store)) == (5, 0)


@pytest.mark.slow
def test_a_reply_after_five_seconds_counts(config, store, receiver):
    receiver.stall = lambda: time.sleep(5)
    follow(store, state("refit"))
    run(config, store)
    assert (len(receiver.messages), outbox.pending(store)) == (1, 0)


@pytest.mark.parametrize("value", [None, "nonsense://team-secret"])
def test_a_bad_secret_silences_only_its_model_and_fails_the_command(cli, tmp_path, receiver, monkeypatch, value):
    if value:
        monkeypatch.setenv("TEAM", value)
    plain = {"numeric": None, "categorical": None}
    config = project(tmp_path, log(1, change=sicker), model_table("other", **plain), alert_urls_env=["TEAM"], **plain)
    ran = cli("audit", config)
    assert (ran.status, "TEAM" in ran.err, "team-secret" in ran.err) == (2, True, False)
    assert {title.split(": ")[1] for title in receiver.titles} == {"other"}
    monkeypatch.setenv("TEAM", f"json://127.0.0.1:{receiver.port}")
    assert (cli("audit", config).status, len(receiver.titles), len(set(receiver.titles))) == (0, 4, 4)


@pytest.mark.parametrize("between", [",", ", ", " ", ";", ",\r\n"])
def test_joined_urls_are_separate_receivers(monkeypatch, between):
    urls = ["json://127.0.0.1:1/a,b", "mailto://u:p@127.0.0.1?from=u@example.org&to=a@example.org,b@example.org"]
    monkeypatch.setenv("TEAM", between.join(urls) + between)
    assert destinations(["TEAM"]).urls == {"TEAM#1": urls[0], "TEAM#2": urls[1]}


@pytest.mark.parametrize(
    ("host", "linked"), [("0.0.0.0", "127.0.0.1"), ("[::]", "[::1]"), ("10.0.0.0", "10.0.0.0"), ("0.org", "0.org")]
)
def test_links_never_point_to_every_interface(config, store, receiver, host, linked):
    follow(store, state("refit"))
    run(config.served_at(f"http://{host}:8000"), store)
    assert f"Evidence: http://{linked}:8000/models/m" in receiver.messages[0]["message"]
