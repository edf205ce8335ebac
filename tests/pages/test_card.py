"""The model card and the inventory, on synthetic logs."""

import json
from datetime import UTC, date, datetime
from xml.etree import ElementTree

import pandas as pd
import pytest
import xmlschema
from sklearn.metrics import recall_score, roc_auc_score

from monitor import audit_frame
from monitor.config.card import CardSettings, KeyMetricSettings
from monitor.config.values import toml_value
from monitor.core.errors import InputError
from monitor.jobs.demo import CONFIG_NAME, write_hospital
from monitor.jobs.loading import load_config
from monitor.report.card_layout import KEY_METRICS
from tests.audit.test_packet import with_language
from tests.logs import after, log, model_table, project, settings, sicker
from tests.programs import ROOT
from tests.service.test_web import client_for

AWKWARD = "<script>&amp; ]]> --> \x00\x1b\x0b\uffff"
FRAME = with_language(log(1, rows=2500), hidden=1.5)
KEYS = {"subgroups": ["language"], "numeric": None, "categorical": None, "max_lag": "99999d"}


@pytest.fixture(scope="module")
def schema(data):
    """CHAI's, less the optional signature, whose schema is on the web."""
    if not (path := data.parent / "chai/schema.xsd").exists():
        pytest.skip("put CHAI's schema in chai/schema.xsd, beside the test data (see docs/development.md)")
    lines = path.read_text(encoding="utf-8").splitlines()
    return xmlschema.XMLSchema(
        "\n".join(line for line in lines if "<xs:import" not in line and "ds:Signature" not in line), allow="local"
    )


def text_of(xml, element):
    return ElementTree.fromstring(xml).findtext(f".//{{*}}{element}")


def figures(xml):
    values = (json.loads(value.text) for value in ElementTree.fromstring(xml).findall(".//{*}ValueJson"))
    return {(v["metric"], v["segment"], v["start"]): v for v in values if isinstance(v, dict)}


def filled(text):
    """A card whose every text is its key, and then `text`."""
    parts = {
        part.key: {key: f"{part.key}.{key}:{text}" for key in KeyMetricSettings.model_fields} for part in KEY_METRICS
    }
    return {key: f"{key}:{text}" for key in CardSettings.model_fields if key != "next_review"} | parts


def test_every_text_reaches_the_page_and_valid_xml_as_text(schema):
    frame = FRAME.replace({"Somali": AWKWARD.replace("\x00", "")})
    result = audit_frame(frame, **settings(**KEYS, owner=AWKWARD), card=filled(AWKWARD))
    xml, page = result.to_card("xml"), result.to_card()
    schema.validate(xml)
    texts = [text for value in filled("").values() for text in (value.values() if isinstance(value, dict) else [value])]
    content = "".join(ElementTree.fromstring(xml).itertext())
    assert [text for text in texts if f"{text}<script>" not in content or f"{text}&lt;script&gt;" not in page] == []
    assert text_of(xml, "ModelDeveloper") == r"developer:<script>&amp; ]]> --> \u0000\u001b\u000b\uffff"
    assert [live for live in ("<script", "\x00", "\x1b", 'href="/') if live in page] == []


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"score": "flag", "threshold": None, "subgroups": None},
        {"task": "regression", "label": "lab", "score": "guess", "threshold": None, "numeric": None},
        {"task": "multilabel", "label": {"a": "label", "b": "flag"}, "score": {"a": "score", "b": "score"}},
    ],
)
def test_a_card_with_nothing_given_is_valid_and_says_so(schema, keys):
    frame = log(1, rows=500).assign(flag=lambda df: (df["score"] > 0.2) * 1, guess=lambda df: df["lab"].round())
    result = audit_frame(frame, **settings(**keys | {"categorical": None}))
    xml = result.to_card("xml")
    schema.validate(xml)
    assert [text_of(xml, name) for name in ("ModelName", "ModelDeveloper")] == ["model", "Not given"]
    assert (result.audits[0].key_metrics[0], None, "2021-01-01") in figures(xml)
    assert all(words in result.to_card() for words in ("Not given", "alerts nobody", "Coalition for Health AI"))
    assert ("calibration slope outside" in xml) == ("score" not in keys or keys.get("task") == "multilabel")


def test_local_results_are_true_and_name_their_rows(cli, tmp_path):
    config = project(tmp_path, FRAME, **KEYS)
    assert [cli("card", config, "--model=m", "--out", tmp_path / "c.xml").status for _ in range(2)] == [0, 0]
    xml = (tmp_path / "c.xml").read_text(encoding="utf-8")
    for start, rows in {"2020-01-01": FRAME[~after(FRAME)], "2021-01-01": FRAME[after(FRAME)]}.items():
        whole, group = figures(xml)["auroc", None, start], figures(xml)["recall", "language=Somali", start]
        recalls = {name: recall_score(part["label"], part["score"] >= 0.2) for name, part in rows.groupby("language")}
        assert (whole["value"], whole["labelled"]) == (
            pytest.approx(roc_auc_score(rows["label"], rows["score"])),
            len(rows),
        )
        assert group["ratio"]["value"] == pytest.approx(recalls["Somali"] / recalls["English"])
        assert f"{len(rows):,} rows with a known outcome, 1 January {start[:4]} to" in text_of(
            xml, "TestingDataDescription"
        )
    assert cli("card", config, "--model=m", "--as-of=2021-01-15", "--out", tmp_path / "c.xml").status == 0
    assert {start for _, _, start in figures((tmp_path / "c.xml").read_text(encoding="utf-8"))} == {"2020-01-01"}
    assert [cli("card", config, "--model=m", "--out", tmp_path / name).status for name in ("c.pdf", "c.html")] == [2, 0]
    (tmp_path / "theirs.xml").write_text('<?xml version="1.0" encoding="UTF-8"?>\n<AppliedModelCard/>')
    assert cli("card", config, "--model=m", "--out", tmp_path / "theirs.xml").status == 2


def test_editing_the_card_audits_nothing_again(cli, tmp_path):
    before = load_config(project(tmp_path, FRAME, **KEYS)).model("m")
    first = cli("audit", tmp_path / "driftrounds.toml", "--json").json["audits"]
    config = project(tmp_path, **KEYS, card=filled("new"))
    assert load_config(config).model("m").digest == before.digest
    assert cli("audit", config, "--json").json["audits"] == first


def test_a_version_overrides_the_card_and_never_shows_an_earlier_ones_results(schema, cli, tmp_path):
    card = {"developer": "Us", "release_version": 1, "safety": {"goal": "Right risks", "result": "Good"}}
    assert cli("audit", project(tmp_path, FRAME, **KEYS, card=card)).status == 0
    version = "[[models.m.versions]]\nsince = 2021-04-01\nreference = { start = 2021-01-01, end = 2021-03-31 }\n"
    version += f"card = {toml_value({'release_version': '2', 'safety': {'result': ''}})}\n"
    client = client_for(project(tmp_path, extra=version, **KEYS, card=card))
    shown = client.get("/api/v1/models/m/card").json()
    given = shown["given"]
    assert (given["developer"], given["release_version"]) == ("Us", "2")
    assert (given["safety"]["goal"], given["safety"]["result"]) == ("Right risks", None)
    assert (shown["results"], shown["inventory"]["validated_on"], shown["standing"]["label"]) == (
        [],
        None,
        "No advice yet",
    )
    schema.validate(client.get("/models/m/card.xml").text)
    assert "no local results yet" in client.get("/models/m/card").text


@pytest.mark.parametrize(
    ("card", "problem"),
    [
        ({"develper": "x"}, r"card\.develper is not a known key.*developer"),
        ({"safety": {"gaol": "x"}}, r"card\.safety\.gaol is not a known key"),
        ({"release_version": 1.10}, "release_version must be text in quotes"),
        ({"next_review": "soon"}, "next_review must be a valid date"),
        ("text", "card must be a table"),
    ],
)
def test_a_mistake_in_the_card_is_named(tmp_path, card, problem):
    with pytest.raises(InputError, match=problem):
        load_config(project(tmp_path, card=card))


def test_the_plan_follows_the_configuration_and_holds_no_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("WARD_ALERTS", "json://127.0.0.1:9/hook-secret")
    keys = {"limits": {"auroc": {"min": 0.71}}, "group_limits": {"recall": {"min": 0.35}}, "harm": {"odds_factor": 1.4}}
    keys |= {"owner": "Ward 9", "interim": "6h", "schedule": "0 3 * * 1", "source": "private-folder/log.csv"}
    others = model_table("slip", alert_urls_env=["WARD_ALERTS", "json://127.0.0.1:9/hook-secret"]) + model_table("mute")
    client = client_for(project(tmp_path, extra=others, **keys, alert_urls_env=["WARD_ALERTS"]))
    wanted = ["at least 0.71", "at least 0.35 in every group", "factor of 1.4;", "every 6 hours", "0 3 * * 1", "Ward 9"]
    wanted += ["Each quarter", "age, lab and ward", "1 destination, set in WARD_ALERTS"]
    for path in ("/models/{}/card", "/models/{}/card.xml", "/api/v1/models/{}/card", "/api/v1/models/{}/card.xml"):
        card, slip, mute = (client.get(path.format(name)).raise_for_status().text for name in ("m", "slip", "mute"))
        assert [words for words in wanted if words not in card] == []
        assert [word for word in ("hook-secret", "127.0.0.1", "private-folder") if word in card + slip] == []
        assert "cannot be used" in slip and "No destination" in mute


def test_the_card_of_a_failing_model_does_not_say_keep(cli, tmp_path):
    config = project(tmp_path, FRAME, **KEYS)
    labels = []
    for _ in range(2):
        cli("audit", config)
        card = client_for(config).get("/api/v1/models/m/card")
        labels.append(card.json()["standing"]["label"])
        (tmp_path / "log.csv").unlink(missing_ok=True)
    assert (labels, "log.csv" in card.text) == (["Keep", "Audit failing"], False)
    assert cli("card", config, "--model=m", "--out", tmp_path / "c.html").status == 2


def test_the_inventory_is_on_the_dashboard_in_the_report_and_in_the_api(cli, tmp_path):
    card = {"intended_use": "Screens <adults>", "risk_level": "High", "next_review": date(2021, 6, 1)}
    keys = KEYS | {"owner": "Ward 9", "limits": {"auroc": {"min": 0.95}}, "card": card}
    config = project(
        tmp_path, log(1, rows=600, change=sicker), model_table("bare", source="gone.csv"), **keys | {"subgroups": None}
    )
    cli("report", config, "--out", tmp_path / "all.html")
    client = client_for(config)
    wanted = [
        "Screens &lt;adults&gt;",
        "High",
        "Ward 9",
        "Rows to 31 December 2020",
        "Failed its limits",
        "1 June 2021",
    ]
    for page in (
        (tmp_path / "all.html").read_text(encoding="utf-8"),
        client.get("/").text,
        client.get("/report.html").text,
    ):
        table = page.partition('class="inventory"')[2].partition("</table>")[0]
        assert [words for words in [*wanted, "Overdue", "Not given", "None yet"] if words not in table] == []
    assert [entry["risk_level"] for entry in client.get("/api/v1/inventory").json()["models"]] == ["High", None]
    assert "/models/m/card" in client.get("/models/m").text


@pytest.mark.slow
def test_the_demo_has_a_card_and_a_gap(tmp_path, cli):
    write_hospital(tmp_path, datetime.now(UTC).date())
    assert cli("card", tmp_path / CONFIG_NAME, "--model=sepsis", "--out", tmp_path / "c.html").status == 0
    card = client_for(tmp_path / CONFIG_NAME).get("/api/v1/models/sepsis/card").json()
    assert (card["standing"]["label"], "synthetic" in card["given"]["summary"]) == ("Keep", True)
    for results in card["results"]:
        assert [(gap["subject"], gap["effect"] < 0.8) for gap in results["gaps"]] == [("language=Spanish", True)]
    assert len(card["results"]) == 2
    rows = pd.read_csv(tmp_path / "sepsis.csv").query("septic == 1")
    assert ((rows["risk"] < 0.2).mean(), card["given"]["known_risks"]) == (
        pytest.approx(0.45, abs=0.04),
        "It misses nearly half of the cases.",
    )


def test_the_manual_names_every_key():
    text = (ROOT / "docs/guides/card.md").read_text(encoding="utf-8")
    assert [
        key for key in [*CardSettings.model_fields, *KeyMetricSettings.model_fields] if f"`{key}`" not in text
    ] == []
