import pytest
from playwright.sync_api import expect

from ingest.models import Cluster
from tests.ingest.sending import send
from tests.reliability.scenes import DAY, killed

pytestmark = pytest.mark.browser


def test_a_report_is_drafted_published_and_printed_alone(page):
    send(Cluster.objects.create(name="alpha"), killed(1, DAY))
    page.add_init_script("window.confirm = () => true")
    page.goto("/reports/")
    page.get_by_role("button", name="Draft a report").click()
    page.get_by_label("First day").fill("2026-03-02")
    page.get_by_label("Last day").fill("2026-03-08")
    page.get_by_role("button", name="Draft", exact=True).click()

    page.get_by_label("Your commentary").fill("One **bad** tray.")
    page.get_by_role("button", name="Publish").click()
    page.get_by_role("button", name="Reissue").wait_for()
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390

    page.emulate_media(media="print", color_scheme="dark")
    printed = page.inner_text("body")
    assert (printed.strip().startswith("Reliability of alpha"), "One bad tray." in printed) == (True, True)
    assert page.locator(".report h1").evaluate("title => getComputedStyle(title).color") == "rgb(26, 32, 43)"


def test_a_large_draft_gets_its_lists_after_its_tiles_and_keeps_what_was_typed_meanwhile(page, monkeypatch):
    send(Cluster.objects.create(name="alpha"), killed(1, DAY))
    monkeypatch.setattr("reliability.reports.content.MAX_INCIDENTS_AT_ONCE", 0)
    held = []
    page.route("**/?part=lists", lambda route: held.append(route))
    page.goto("/reports/")
    page.get_by_role("button", name="Draft a report").click()
    page.get_by_label("First day").fill("2026-03-02")
    page.get_by_label("Last day").fill("2026-03-08")
    with page.expect_request("**/?part=lists"):
        page.get_by_role("button", name="Draft", exact=True).click()

    page.get_by_label("Your commentary").fill("One bad tray.")
    expect(page.get_by_text("Adding up the causes")).to_be_visible()
    held[0].continue_()

    expect(page.get_by_role("heading", name="Costliest incidents")).to_be_visible()
    expect(page.get_by_text("Adding up the causes")).to_have_count(0)
    expect(page.get_by_label("Your commentary")).to_have_value("One bad tray.")
