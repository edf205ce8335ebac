"""A committee at the running service, in Chromium, while the clock is moved. The hospital is synthetic."""

import pytest
from playwright.sync_api import sync_playwright

from tests.pages.test_browser import OFFLINE
from tests.programs import eventually, program, serving
from tests.service.hospital import LiveHospital
from tests.service.test_clock import WallClock


@pytest.mark.slow
def test_decisions_on_a_feed_and_on_what_it_hid(tmp_path, receiver):
    hospital, clock = LiveHospital(tmp_path, schedule="@daily"), WallClock(tmp_path)
    hospital.shift = 0.9
    hospital.live(181)
    clock.set(f"{hospital.today}T06:00")
    with serving(hospital.path, **clock.environment) as service, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium", "chromium-browser"), args=OFFLINE)
        page, colleague = (browser.new_page(viewport={"width": 390, "height": 800}) for _ in range(2))

        def later(days):
            hospital.live(days)
            clock.set(f"{hospital.today}T06:00")
            eventually(lambda: service.status()["state"]["as_of"].startswith(str(hospital.today)), 90)
            page.goto(f"{service.url}/models/m")
            return page.inner_text("main")

        def decide(tab, choice, by, note):
            form = tab.get_by_role("form", name="Record a decision")
            form.locator("select").select_option(choice)
            form.get_by_label("Decided by").fill(by)
            form.get_by_label("Why").fill(note)
            with tab.expect_navigation():
                form.get_by_role("button").click()
            return tab.inner_text("main")

        assert service.audited()["recommendation"]["action"] == "recalibrate"
        hospital.empty = {"lab": 1}
        shown = later(5)
        assert "A decision on the feed does not cover that" in shown and "A decision made now would cover: lab" in shown
        colleague.goto(page.url)
        assert "Recalibrate." in decide(page, "accept", "Chair", "The laboratory is moving")
        assert "That was not recorded" in decide(colleague, "retire", "Deputy", "Typed at length")
        assert colleague.get_by_label("Why").input_value() == "Typed at length"

        assert "A decision is in force" in decide(page, "accept", "Chair", "The odds too")
        assert "A decision is in force" in later(35) and hospital.open == []
        assert "Chair withdrew it" in decide(page, "withdraw", "Chair", "That was meant for another model")
        assert len(hospital.open) == 1
        decide(page, "accept", "Chair", "The feed, again")

        hospital.shift, hospital.empty = 0, {}
        assert "What it covered ended" in later(150) and hospital.open == []
        hospital.empty = {"lab": 1}
        later(5)
        assert hospital.open == ["investigate"]
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        page.screenshot(path=tmp_path / "model.png", full_page=True)
        page.goto(service.url)
        assert "Awaits a decision" in page.inner_text("main")
        browser.close()
        assert eventually(lambda: "incident 3 opened" in receiver.titles[-1], 60)
