import pytest
from playwright.sync_api import expect

from reliability.search import logs
from tests.webapp.pages.evidence import ROOT_LINE, lost_gpu
from webapp.pages import search

pytestmark = pytest.mark.browser


def test_a_search_from_any_page_opens_its_hit_at_the_line(page, cluster, send):
    send(cluster, lost_gpu())

    page.keyboard.press("s")
    page.keyboard.type("fallen OFF\n")
    expect(page.locator("#found")).to_contain_text("1 line contains this text")
    page.locator("#hits .quote").click()

    expect(page.locator(".log [aria-current]")).to_have_id(f"L{ROOT_LINE}")


def test_a_long_search_can_be_stopped_and_goes_on_to_count_every_line(page, cluster, send, monkeypatch):
    send(cluster, lost_gpu())
    monkeypatch.setattr(search, "FIRST_SECONDS", -1)
    monkeypatch.setattr(logs, "SECONDS_PER_PAGE", -1)

    page.goto("/search/?q=session")
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("#halted")).to_have_text("Stopped.")
    expect(page.locator("#found")).to_contain_text("of the logs have been searched")
    monkeypatch.setattr(logs, "SECONDS_PER_PAGE", 0.8)
    page.get_by_role("button", name="Go on").click()

    expect(page.locator("#found")).to_contain_text("849 lines contain this text", timeout=20_000)
    expect(page.locator("#nodes-found .number")).to_have_text("849")
    expect(page.locator("#hits > li")).to_have_count(100)
    page.get_by_role("button", name="Show more lines").click()
    expect(page.locator("#hits > li")).to_have_count(200)
    expect(page.locator("#hits > li").last).to_contain_text("Session 200.")
    expect(page.locator("#nodes-found .number")).to_have_text("849")
