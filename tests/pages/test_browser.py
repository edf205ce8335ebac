"""The pages in real Chromium, on data with identifiers, notes and markup planted in it."""

import re
import sqlite3
import subprocess

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from monitor import audit_frame
from tests.logs import after, log, model_table, project, settings, sicker
from tests.programs import COMMAND, Receiver, program, serving

MARKUP = '=1+1"><img src=x onerror=alert(1)><script>alert(1)</script> @everyone [x](http://a.example) {{7*7}}'
PRIVATE = ["MRN0", "Zebedee", "zebedee", "Lighthouse", "987.65"]
OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]

BROKEN_WORDS = """() => {
    const walker = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT), broken = [];
    const words = /(?<=^|\\s)[A-Za-z]{2,14}(?=\\s|$)/g;
    while (walker.nextNode()) for (const word of walker.currentNode.data.matchAll(words)) {
        const range = new Range();
        range.setStart(walker.currentNode, word.index);
        range.setEnd(walker.currentNode, word.index + word[0].length);
        if (range.getClientRects().length > 1) broken.push(word[0]);
    }
    return broken;
}"""


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """The configuration, and all that its audit printed and sent."""
    frame, folder = log(2, change=sicker), tmp_path_factory.mktemp("planted")
    frame["note"] = np.where(after(frame), "seen on the ward today by the team", "patient reviewed")
    frame.loc[after(frame) & (frame.index % 3 == 0), ["ward", "sex"]] = MARKUP
    frame.loc[frame.index[-10:], ["note", "ward", "sex", "lab"]] = [
        "Zebedee phoned",
        "Lighthouse",
        "Lighthouse",
        987.65,
    ]
    config = project(folder, frame, patient="mrn", text=["note"], owner=MARKUP)
    with Receiver() as receiver, pytest.MonkeyPatch.context() as patch:
        patch.setenv("DRIFTROUNDS_ALERT_URLS", f"json://127.0.0.1:{receiver.port}")
        ran = subprocess.run([*COMMAND, "audit", config], capture_output=True, text=True, check=True)
    return config, ran.stdout + ran.stderr + str(receiver.messages)


@pytest.fixture(scope="module")
def service(planted):
    with serving(planted[0]) as running:
        yield running


@pytest.fixture
def page(service):
    """Fails the test on a console error, a dialog or a request that leaves the service."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium", "chromium-browser"), args=OFFLINE)
        tab, trouble = browser.new_page(), []
        tab.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        tab.on("dialog", lambda dialog: trouble.append(dialog.message) or dialog.dismiss())
        tab.on("request", lambda r: r.url.startswith((service.url, "file:", "data:")) or trouble.append(r.url))
        yield tab
        browser.close()
    assert trouble == []


def tab_to(page, words):
    for _ in range(60):
        page.keyboard.press("Tab")
        if words in page.evaluate("(document.activeElement.closest('label') || document.activeElement).innerText"):
            return
    raise AssertionError(f"the keyboard cannot reach {words}")


@pytest.mark.slow
def test_from_the_overview_to_an_acknowledged_incident(page, service):
    page.goto(service.url)
    assert "Action is advised for 1 of 1" in page.inner_text("h1")
    page.get_by_role("link", name="m", exact=True).click()
    assert page.inner_text(".verdict").startswith("Recalibrate.")
    page.get_by_role("link", name="Audit of 2021 Q2").click()
    assert {"Calibration", "Threshold trade-offs", "Decision curve"} <= set(
        page.locator("figcaption b").all_inner_texts()
    )
    assert "McNemar: recall" in page.get_by_role("region", name="Candidates", exact=True).inner_text()
    assert MARKUP in page.get_by_role("region", name="Subgroups").inner_text()
    assert page.locator("img, script").count() == 0
    assert "There is a later audit" not in page.inner_text("main")
    assert "There is a later audit" in service.get("/models/m/audits/2021-01-01").text
    page.go_back()
    tab_to(page, "Your name")
    page.keyboard.type("on call")
    page.keyboard.press("Tab")
    page.keyboard.type(MARKUP)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    card = page.locator(".incident", has_text="Acknowledged by on call")
    assert MARKUP in card.inner_text()
    assert page.locator("img, script").count() == 0


def test_the_report_opens_offline_and_page_one_holds_the_decision(page, cli, planted, tmp_path):
    assert cli("report", planted[0], "--model=m", "--out", tmp_path / "report.html").status == 0
    page.goto((tmp_path / "report.html").as_uri())
    assert page.locator("img, script, a[href]").count() == 0
    for paper in ("A4", "Letter"):
        page.pdf(path=tmp_path / "report.pdf", format=paper)
        first = subprocess.check_output([program("pdftotext"), "-l", "1", tmp_path / "report.pdf", "-"], text=True)
        assert all(words in first for words in ("Recalibrate.", "more events than", "Needless flags"))
        # Type is not shrunk to fit, so on the shorter paper this owner's long name moves the sign-off overleaf.
        assert paper == "Letter" or all(words in first for words in ("Committee sign-off", "Signature"))
        command = [program("pdftohtml"), "-xml", "-stdout", "-zoom", "3", "-l", "1", "-i", tmp_path / "report.pdf"]
        sizes = re.findall(r'<fontspec[^>]* size="(\d+)"', subprocess.check_output(command, text=True))
        assert min(map(int, sizes)) / 3 >= 9


def test_nothing_private_leaves(service, planted):
    config, printed = planted
    paths = ["/", "/metrics", "/api/v1/audits", "/api/v1/incidents", "/models/m", "/models/m/audits/2021-04-01"]
    paths += ["/models/m/report.html", *(f"/models/m/{table}.csv" for table in ("windows", "findings", "subgroups"))]
    responses = [service.get(path).raise_for_status().text for path in paths]
    dump = "\n".join(sqlite3.connect(config.with_name("driftrounds.db")).iterdump())
    for text in (*responses, dump, printed, service.log.read_text()):
        assert [word for word in PRIVATE if word in text] == []
    assert "'=1+1" in responses[-1]
    subprocess.run([program("promtool"), "check", "metrics"], input=responses[1], text=True, check=True)


def test_markup_is_inert_in_a_message(cli, tmp_path, receiver):
    frame = log(1, rows=400)  # Too few to show that the model copes.
    frame.loc[after(frame) & (frame.index % 3 == 0), "ward"] = MARKUP
    cli("audit", project(tmp_path, frame))
    message = receiver.messages[0]["message"]
    assert "everyone" in message
    assert [live for live in ("<script", "@everyone", "](", "http://a.example") if live in message] == []


def test_a_report_never_replaces_another_file(cli, planted, tmp_path):
    log_file = planted[0].with_name("log.csv")
    before = log_file.read_bytes()
    assert (cli("report", planted[0], "--model=m", "--out", log_file).status, log_file.read_bytes()) == (2, before)
    assert [cli("report", planted[0], "--model=m", "--out", tmp_path / "r.csv").status for _ in range(2)] == [0, 0]
    assert pd.read_csv(tmp_path / "r.csv")["action"].tolist() == ["investigate", "recalibrate"]


@pytest.mark.slow
def test_a_report_of_many_windows_and_columns_stays_under_a_megabyte():
    frame, rng = log(10, rows=1300), np.random.default_rng(0)
    wide = pd.DataFrame(rng.normal(size=(len(frame), 60)) + 1.5 * after(frame).to_numpy()[:, None]).add_prefix("input_")
    frame = frame.join(wide).assign(sex=frame.index % 4)
    assert len(audit_frame(frame, **settings(numeric=list(wide), window="week")).to_html().encode()) < 1_000_000


@pytest.mark.slow
@pytest.mark.parametrize("width", [1200, 390])
def test_a_decision_and_a_failing_model_at_any_width(cli, tmp_path, width):
    config = project(
        tmp_path,
        log(1, rows=2000, change=sicker),
        model_table("kept", source="kept.csv", max_lag="99999d"),
        max_lag="99999d",
    )
    log(1, rows=2000).to_csv(tmp_path / "kept.csv", index=False)
    cli("audit", config)
    (tmp_path / "kept.csv").unlink()
    cli("audit", config)
    with serving(config) as service, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium", "chromium-browser"), args=OFFLINE)
        page = browser.new_page(viewport={"width": width, "height": 800})
        for path in ("", "/models/kept/audits/2021-01-01", "/models/kept", "/models/m"):
            page.goto(service.url + path)
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.locator(".verdict.keep, .models .keep").count() == 0
            assert page.evaluate(BROKEN_WORDS) == []
        assert "audits are failing" in service.get("/models/kept/audits/2021-01-01").text
        portfolio = service.get("/report.html").text
        assert all(words in portfolio for words in ("1 of 2 awaits a decision", "<td>2021 Q1</td>", "Signature"))
        page.get_by_label("Decision", exact=False).locator("select").select_option("accept")
        page.get_by_label("Decided by").fill("Committee")
        page.get_by_label("Why, with no").fill(MARKUP)
        page.get_by_role("button", name="Record the decision").click()
        assert MARKUP in page.get_by_role("region", name="Decisions").inner_text()
        assert page.evaluate(BROKEN_WORDS) == []
        assert page.locator(".incident", has_text="Closed by a decision").count() == 1
        page.goto(service.url)
        assert [
            "Accepted" in text or "Audit failing" in text for text in page.locator(".models li").all_inner_texts()
        ] == [True, True]
        browser.close()
