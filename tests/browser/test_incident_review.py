import json
import zipfile

import pytest
from playwright.sync_api import expect

from ingest.models import Node
from reliability.models import Incident
from reliability.review import incident_edits
from tests.browser.test_from_upload_to_root_line import tab_to
from tests.reliability.scenes import DAY, IMPORT_ERROR, incident_of, job
from tests.webapp.pages.evidence import XID, lost_gpu
from tests.webapp.people import person

pytestmark = pytest.mark.browser


@pytest.fixture
def queue(page, cluster, send):
    """Job 4242 lost a GPU of gpu-02, and job 7 cost less."""
    send(cluster, lost_gpu() | job(7, DAY, "gpu-09", ran=5, error=IMPORT_ERROR))
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("navigation", name="Sections").get_by_role("link", name="Incidents").click()
    page.wait_for_url("**/incidents/")
    return page


def copied(page, button):
    page.get_by_label(button).click()
    expect(page.get_by_label(button)).to_contain_text("Copied")
    return page.evaluate("navigator.clipboard.readText()")


def times_at_fault(page):
    return page.locator(".tile", has_text="At fault").first.locator(".value")


def test_from_the_queue_to_a_ticket_that_carries_the_override(queue):
    page = queue
    page.locator("a.open").first.click()
    expect(page.get_by_label("What broke")).to_contain_text("Drain gpu-02")
    page.get_by_label("Why we think so").get_by_role("link", name="GPU has fallen off the bus").click()
    expect(page.locator(".log [aria-current]")).to_contain_text(XID)
    page.go_back()
    incident_address = page.url
    page.goto(f"/nodes/{Node.objects.get(name='gpu-01').pk}/")
    expect(times_at_fault(page)).to_have_text("0 incidents")
    page.goto(incident_address)

    page.get_by_role("button", name="Override", exact=True).click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Whose problem it is").select_option("network")
    dialog.get_by_label("Cause").fill("bad_cable")
    dialog.get_by_label("Nodes where it began").fill("gpu-01")
    dialog.get_by_label("Reason").fill("The link flapped first")
    dialog.get_by_role("button", name="Save override").click()

    expect(page.get_by_label("Review")).to_contain_text("The automatic diagnosis says Hardware")
    page.get_by_label("What broke").get_by_role("link", name="gpu-01").click()
    expect(times_at_fault(page)).to_have_text("1 incident")
    page.get_by_role("region", name="Incidents").get_by_role("link", name="Bad cable on gpu-01").click()

    assert "The link flapped first" in copied(page, "Copy as Markdown")
    assert copied(page, "Copy as Jira markup").startswith("h")
    rich = "navigator.clipboard.read().then(([item]) => item.getType('text/html')).then((blob) => blob.text())"
    assert "<h2" in page.evaluate(rich)
    ticket = json.loads(copied(page, "Copy as JSON"))
    assert (ticket["sub_domain"], ticket["nodes"], ticket["url"]) == ("network", ["gpu-01"], page.url)
    with page.expect_download() as download:
        page.get_by_role("link", name="Evidence bundle").click()
    assert zipfile.ZipFile(download.value.path()).namelist()


def test_a_ticket_is_copied_where_plain_http_offers_no_clipboard(queue):
    page = queue
    page.locator("a.open").first.click()
    page.wait_for_url("**/incidents/*/")
    page.evaluate("window.real = navigator.clipboard; Object.defineProperty(navigator, 'clipboard', {}) && 0")

    page.get_by_label("Copy as Markdown").click()

    expect(page.get_by_label("Copy as Markdown")).to_contain_text("Copied")
    assert XID in page.evaluate("window.real.readText()")


def test_the_keyboard_alone_opens_annotates_and_resolves_an_incident(queue):
    page = queue
    page.keyboard.type("jjk")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    tab_to(page, page.get_by_label("Your note", exact=True))
    page.keyboard.type("Drained **gpu-02**")
    with page.expect_navigation():
        page.keyboard.press("Control+Enter")
    expect(page.get_by_label("Notes").locator(".prose strong")).to_have_text("gpu-02")

    page.keyboard.press("r")
    page.keyboard.type("Part")
    tab_to(page, page.get_by_role("dialog").get_by_role("button", name="Resolve"))
    with page.expect_navigation():
        page.keyboard.press("Enter")

    assert (incident_of(4242).status, incident_of(4242).fix) == ("resolved", "part_replaced")


def test_selected_incidents_are_changed_together(queue):
    page = queue
    expect(page.get_by_role("button", name="Acknowledge")).to_be_hidden()
    page.get_by_label("Select all on this page").check()
    expect(page.get_by_text("2 selected")).to_be_visible()
    page.get_by_role("button", name="Acknowledge").click()
    expect(page.get_by_text("Acknowledged 2 incidents")).to_be_visible()

    page.keyboard.type("jxjx")
    page.get_by_role("button", name="Merge…").click()
    page.get_by_role("button", name="Merge into incident").click()
    expect(page.get_by_label("What it caused")).to_contain_text("2 job attempts")
    page.get_by_label("Select job 7").check()
    page.get_by_role("button", name="Split off").click()
    page.get_by_role("dialog").get_by_role("button", name="Split").click()

    expect(page.get_by_role("heading", level=1)).to_contain_text("cannot be imported")
    assert Incident.objects.live().count() == 2


def test_a_draft_outlasts_the_saving_of_another_form(queue):
    page = queue
    page.locator("a.open").first.click()
    page.get_by_label("Your note", exact=True).fill("Half a thought")
    incident_edits.edit(person("reviewer", "omar"), incident_of(4242), {"ticket": "https://example.org/OPS-1"})

    page.get_by_role("button", name="Acknowledge").click()

    expect(page.get_by_role("link", name="OPS-1")).to_be_visible()
    expect(page.get_by_label("Your note", exact=True)).to_have_value("Half a thought")
    page.get_by_label("Notes").get_by_role("button", name="Add note").click()
    expect(page.get_by_label("Notes").locator(".prose")).to_have_text("Half a thought")
    expect(page.get_by_label("Your note", exact=True)).to_have_value("")
