"""A decision quiets only what was seen, and only while it lasts. The hospitals are synthetic."""

from datetime import timedelta

import pytest

from monitor.core.errors import InputError, Outdated
from tests.service.hospital import LiveHospital
from tests.service.test_web import client_for

HTML = {"accept": "text/html"}


@pytest.fixture
def hospital(tmp_path):
    return LiveHospital(tmp_path)


def degraded(hospital):
    hospital.shift = 0.9
    assert hospital.months(6).action == "recalibrate"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "wards"), [({}, None), ({"window": "year"}, None), ({"site": "ward", "subgroups": None}, ["C"])]
)
def test_the_scores_are_judged_under_an_accepted_fault(tmp_path, keys, wards):
    hospital = LiveHospital(tmp_path, **keys)
    hospital.empty, hospital.broken_wards = {"lab": 1}, wards
    assert hospital.months(1).action == "investigate"
    hospital.decide()
    state = hospital.months(2)
    assert (state.action, state.pages, hospital.open) == ("investigate", False, [])
    hospital.scrambled, hospital.ward_shift = not wards, 1.5 * bool(wards)
    state = hospital.months(3)
    assert (state.pages, hospital.open, state.decision) == (True, ["investigate"], None)
    assert "broken feed, which may be the cause" in hospital.messages[-1].body
    hospital.decide(note="That too")
    assert not hospital.months(1).pages


@pytest.mark.slow
@pytest.mark.parametrize("days", [5, 31])
def test_accepting_a_feed_brings_back_the_advice_that_it_hid(hospital, days):
    degraded(hospital)
    hospital.empty = {"lab": 1}
    assert "does not cover that" in hospital.days(days, every=days).verdict
    hospital.decide()
    assert (hospital.state.action, hospital.open) == ("recalibrate", ["recalibrate"])
    assert [message.title.split(": ")[2].split()[0].strip(",") for message in hospital.messages] == [
        "recalibrate",
        "investigate",
        "recalibrate",
    ]
    assert (hospital.months(2).action, hospital.open, len(hospital.messages)) == ("recalibrate", ["recalibrate"], 3)


@pytest.mark.parametrize("cause", [{"empty": {"lab": 1}}, {"shift": 0.9}])
def test_a_cause_that_comes_back_is_a_new_incident(hospital, cause):
    healthy = {name: getattr(hospital, name) for name in cause}
    vars(hospital).update(cause)
    hospital.months(2)
    hospital.decide()
    vars(hospital).update(healthy)
    assert hospital.months(4).action == "keep"
    assert (hospital.state.decision, hospital.decisions[0].ending) == (None, "What it covered ended.")
    vars(hospital).update(cause)
    assert hospital.months(2).pages
    assert [incident.ending for incident in hospital.incidents] == ["closed by a decision", None]


@pytest.mark.slow
def test_a_fault_that_comes_back_within_one_window_is_news(tmp_path):
    hospital = LiveHospital(tmp_path, window="year")
    for outage in (1, 2):
        hospital.empty = {"lab": 1}
        assert hospital.days(10, every=5).pages
        hospital.decide(note=f"Outage {outage}")
        hospital.empty = {}
        assert not hospital.days(40, every=10).pages
    assert len(hospital.incidents) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("column", "share", "ends"), [("lab", 1, False), ("lab", 1, True), ("lab", 0.4, False), ("score", 0.4, False)]
)
def test_one_unchanged_outage_is_one_incident(hospital, column, share, ends):
    hospital.days(8, every=8)
    hospital.empty = {column: share}
    while not hospital.days(2, every=2).pages:
        pass
    hospital.decide()
    hospital.days(18, every=3)
    hospital.empty = {} if ends else hospital.empty
    hospital.days(18, every=3)
    hospital.months(2, each=True)
    assert [incident.ending for incident in hospital.incidents] == ["closed by a decision"]


def test_an_outage_that_spreads_is_news(hospital):
    hospital.empty = {"score": 0.3}
    hospital.months(3)
    hospital.decide()
    hospital.empty = {"score": 0.9}
    assert hospital.months(1).pages
    assert "materially worse" in hospital.decisions[0].ending


@pytest.mark.slow
def test_a_passing_fault_leaves_a_decision_on_the_outcomes_in_force(hospital):
    degraded(hospital)
    hospital.decide()
    hospital.empty = {"lab": 1}
    assert hospital.days(4, every=4).pages
    hospital.empty = {}
    assert (hospital.days(4, every=4).decision.number, hospital.open) == (1, [])


def test_a_retired_model_that_is_put_back_is_live(hospital):
    degraded(hospital)
    hospital.decide("retire")
    hospital.remove()
    hospital.configure()
    assert (hospital.open, hospital.state.pages) == (["recalibrate"], True)
    assert hospital.decisions[0].ending == "The model left the configuration."


def test_a_model_that_is_to_be_retired_alerts_when_it_degrades(hospital):
    hospital.months(1)
    hospital.decide("retire")
    hospital.scrambled = True
    assert hospital.months(2).pages


def test_a_decision_can_be_withdrawn(hospital, cli):
    degraded(hospital)
    with pytest.raises(Outdated, match="none to withdraw"):
        hospital.decide("withdraw")
    hospital.decide()
    assert (
        cli("decide", hospital.path, "--model=m", "--decision=withdraw", "--by=Chair", "--note=Wrong model").status == 0
    )
    assert [(each.decision, each.ending) for each in hospital.decisions] == [
        ("withdraw", None),
        ("accept", "Chair withdrew it."),
    ]
    assert (hospital.open, hospital.run().pages) == (["recalibrate"], True)


def test_a_form_is_recorded_once_and_never_replaces_a_colleagues_decision(hospital):
    degraded(hospital)
    client, until = client_for(hospital.path, clock=hospital.now), hospital.today + timedelta(30)
    form = {"decision": "defer", "until": str(until), "by": "One", "note": "Waiting", "seen": hospital.state.token}
    assert [client.post("/models/m/decisions", data=form).status_code for _ in range(2)] == [200, 200]
    stale = client.post("/models/m/decisions", data=form | {"by": "Two", "note": 'A "long" <note>'}, headers=HTML)
    assert (stale.status_code, [decision.by for decision in hospital.decisions]) == (409, ["One"])
    assert all(kept in stale.text for kept in ("A &#34;long&#34; &lt;note&gt;", f'value="{until}"', "is by One"))
    assert "In force" in stale.text


def test_an_incident_takes_further_notes(hospital):
    degraded(hospital)
    client, path = client_for(hospital.path), "/api/v1/incidents/1"
    for _ in range(2):
        client.post(f"{path}/acknowledge", json={"user": "One", "note": "Mine", "seen": 0}).raise_for_status()
    assert client.post(f"{path}/acknowledge", json={"user": "Two", "note": "Mine", "seen": 0}).status_code == 409
    incident = client.post(f"{path}/notes", json={"user": "Two", "note": "Asked\nWhat to do: nothing"}).json()
    assert incident["acknowledged_by"] == "One"
    assert [event["note"] for event in incident["events"][1:]] == ["Mine", "Asked What to do: nothing"]
    for body in ('{"user": "A", "note": "\\ud800"}', '{"user": "A", "note": "\\u001b[2J"}', '{"user": ["\\ud800"]}'):
        assert (
            client.post(f"{path}/notes", content=body, headers={"content-type": "application/json"}).status_code == 422
        )
    with pytest.raises(InputError, match="plain text"):
        hospital.decide(note="\x1b]0;title\x07")


def test_the_alert_of_a_ward_that_closes_ends_and_says_so(hospital):
    hospital.ward_shift = 0.8
    assert "ward=C" in [alert.finding.subject for alert in hospital.months(4).alerts]
    hospital.wards = ["A", "B"]
    assert hospital.months(2, each=True).pages
    assert not hospital.months(2, each=True).pages
    assert hospital.incidents[-1].ending == "closed, no longer monitored"
    assert "ward=C is gone from the data" in hospital.messages[-1].body


@pytest.mark.parametrize("days", [5, 31])
def test_the_alert_of_a_column_that_is_dropped_ends_and_says_so(hospital, days):
    hospital.run()  # To a first delivery, a new fault looks like days that are still filling.
    hospital.empty = {"lab": 1}
    assert hospital.days(days, every=days).pages
    hospital.configure(numeric=["age"])
    assert not hospital.run().pages
    assert "lab is no longer monitored" in hospital.messages[-1].body
    assert "resolved" not in hospital.messages[-1].title + hospital.messages[-1].body


@pytest.mark.slow
def test_a_new_window_is_no_news_and_a_second_fault_is(hospital):
    degraded(hospital)
    for window in ("quarter", "year", "month"):
        hospital.configure(window=window)
        hospital.run()
    assert (len(hospital.messages), hospital.open) == (1, ["recalibrate"])
    for column in ("lab", "age"):
        hospital.empty[column] = 1
        hospital.days(3, every=3)
    hospital.empty = {}
    hospital.days(3, every=3)
    assert [event.event for event in hospital.incidents[0].events if event.event != "changed"] == [
        "opened",
        "escalated",
        "escalated",
        "returned",
    ]


def test_an_audit_ends_a_provisional_alert_though_no_interim_check_has_new_outcomes(hospital):
    hospital.shift = 1.5
    assert hospital.days(20, every=20).provisional
    hospital.shift = 0
    assert not hospital.months(6).pages


def test_accepted_degradation_that_grows_is_news_before_the_window_closes(tmp_path):
    hospital = LiveHospital(tmp_path, window="quarter")
    hospital.shift = 0.8
    hospital.months(6)
    hospital.decide()
    assert not hospital.days(20, every=10).pages
    hospital.shift = 1.9
    assert hospital.days(50, every=25).pages
    assert "materially worse" in hospital.decisions[0].ending


def test_a_fault_that_is_seen_to_be_over_only_late_is_news_when_it_returns(hospital):
    hospital.months(1)
    hospital.empty = {"lab": 1}
    hospital.live(39)
    hospital.run()
    hospital.decide()
    hospital.empty = {}
    hospital.live(61)
    assert not hospital.run().pages
    hospital.empty = {"lab": 1}
    hospital.live(27)
    assert hospital.run().pages


def test_a_closed_ward_that_is_an_input_leaves_no_alert(tmp_path):
    hospital = LiveHospital(tmp_path, categorical=["ward"])
    hospital.ward_shift = 1.3
    assert "input_effects" in [alert.finding.subject for alert in hospital.months(3).alerts]
    hospital.wards = ["A", "B"]
    assert {alert.finding.kind for alert in hospital.months(6).alerts} <= {"feature"}


def test_the_day_of_a_repair_is_not_given_as_the_day_of_the_fault(hospital):
    hospital.empty = {"lab": 1}
    hospital.live(50)
    hospital.empty = {}
    assert "since about" not in hospital.months(1).verdict
