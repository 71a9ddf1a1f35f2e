import pytest
from playwright.sync_api import expect

from reliability.models import Incident
from reliability.review.incident_edits import edit
from tests.reliability.scenes import incident_of, outage
from tests.webapp.pages.evidence import lost_gpu
from tests.webapp.people import person

pytestmark = pytest.mark.browser


@pytest.fixture
def fault(page, cluster, send):
    send(cluster, lost_gpu())
    incident = edit(person("reviewer"), incident_of(4242), {"ticket": "https://example.org/OPS-1"})
    page.goto(f"/incidents/{incident.pk}/")
    return incident


def open_override(page):
    page.get_by_role("button", name="Override", exact=True).click()
    dialog = page.get_by_role("dialog")
    expect(dialog.get_by_label("Whose problem it is")).to_be_focused()
    dialog.get_by_label("Reason").fill("I looked again")
    return dialog


def withdraw(page, button):
    page.get_by_role("button", name=button, exact=True).click()
    page.get_by_role("dialog").get_by_role("button", name="Withdraw").click()
    expect(page.get_by_text("Withdrew the override of job 4242.")).to_be_visible()


def test_an_override_is_seen_from_both_incidents_and_withdrawn_from_either(page, fault):
    dialog = open_override(page)
    expect(dialog).to_contain_text("That incident stays, with its ticket, and still counts as a failure")
    dialog.get_by_label("Whose problem it is").select_option("application")
    dialog.get_by_role("button", name="Save override").click()

    expect(page.get_by_label("What broke")).to_contain_text("Application")
    page.get_by_label("Moved by an override").get_by_role("link", name=f"incident {fault.pk},").click()
    expect(page.get_by_label("Moved by an override")).to_contain_text("Job 4242 is no longer in this incident.")
    expect(page.get_by_role("link", name="OPS-1")).to_be_visible()
    withdraw(page, "Withdraw the override")
    expect(page.get_by_label("What it caused")).to_contain_text("Job 4242")

    dialog = open_override(page)
    dialog.get_by_label("Nodes where it began").fill("gpu-01")
    dialog.get_by_label("Also dismiss the fault of gpu-02").check()
    dialog.get_by_role("button", name="Save override").click()

    expect(page.get_by_label("Moved by an override")).to_contain_text("dismissed as a false alarm")
    expect(page.get_by_label("What broke")).not_to_contain_text("0000:4c:00")
    assert Incident.objects.failures().get().node_list == "gpu-01"
    withdraw(page, "Withdraw the override")
    assert (page.url.endswith(f"/incidents/{fault.pk}/"), Incident.objects.failures().get()) == (True, fault)


def test_a_note_is_edited_and_keeps_its_history(page, fault):
    notes = page.get_by_role("region", name="Notes")
    page.get_by_label("Your note", exact=True).fill("Reseated tray 2")
    notes.get_by_role("button", name="Add note").click()
    notes.get_by_role("button", name="Edit").click()
    page.get_by_label("Text of the note").fill("Reseated tray 3")
    page.get_by_role("button", name="Save note").click()

    expect(notes.locator(".note > .prose")).to_have_text("Reseated tray 3")
    notes.get_by_text("1 earlier version").click()
    expect(notes.locator("blockquote").get_by_text("Reseated tray 2")).to_be_visible()


def test_an_old_repair_is_not_in_the_queue_and_its_page_says_why(page, cluster):
    old = outage(cluster, "gpu-09", 10, 200, reason="PSU failed", backfilled=True).incident

    page.goto("/incidents/")
    expect(page.get_by_text("PSU failed")).to_have_count(0)
    page.goto(f"/incidents/{old.pk}/")
    expect(page.get_by_label("What broke")).to_contain_text("resolved automatically")
    page.get_by_role("button", name="Reopen").click()
    expect(page.get_by_label("What broke")).to_contain_text("gpu-09 came back into service")


def test_the_place_of_a_shared_fault_fits_its_card_on_a_small_laptop(page, fault):
    Incident.objects.update(component="rack03")
    page.set_viewport_size({"width": 1200, "height": 800})
    page.reload()

    values = page.get_by_label("What broke").locator("dd")
    assert values.evaluate_all("all => all.map(one => one.scrollWidth - one.clientWidth)") == [0] * values.count()
