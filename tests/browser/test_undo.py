import pytest
from django.conf import settings
from playwright.sync_api import expect

from ingest.outbox.inline import run_due_tasks
from reliability.review.incident_edits import edit, merge, resolve
from reliability.review.notes import add_note
from tests.reliability.outages.given import outages, table
from tests.reliability.scenes import incident_of, killed
from tests.webapp.people import person

pytestmark = pytest.mark.browser


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).click()


@pytest.fixture
def pair(cluster, send):
    send(cluster, killed(1, 100) | killed(2, 500, "gpu-02"))
    omar = person("reviewer", "omar")
    add_note(omar, incident_of(2), "The tray is on order")
    two = edit(omar, incident_of(2), {"assignee": omar, "ticket": "https://example.org/OPS-2"})
    return incident_of(1), resolve(omar, two, "reseated")


def test_a_merge_shows_its_target_and_is_taken_back_in_each_way(page, pair):
    one, two = pair

    def undo_later():
        page.reload()
        page.get_by_label("Audit trail").get_by_role("link", name="Undo…").first.click()
        press(page, "Undo all of this")

    def split_by_hand():
        page.get_by_label("Select job 2").check()
        page.get_by_role("button", name="Split off").click()
        press(page, "Split")

    for take_back in (
        lambda: press(page, "Undo"),
        undo_later,
        split_by_hand,
        lambda: press(page, f"Bring back incident {two.pk}"),
    ):
        page.goto(f"/incidents/{two.pk}/")
        expect(page.get_by_role("link", name="OPS-2")).to_be_visible()
        page.get_by_text("More", exact=True).click()
        page.get_by_role("button", name="Merge into another").click()
        page.get_by_label("Number of the incident that stays").fill(str(one.pk))
        press(page, "Preview the merge")
        expect(page.get_by_role("region", name="The incident that stays")).to_contain_text(one.title)
        assert incident_of(2) == two
        press(page, f"Merge into incident {one.pk}")
        expect(page.get_by_label("Notes")).to_contain_text("The tray is on order")

        take_back()

        kept = [(it.pk, it.status, it.ticket, it.assignee, it.fix) for it in (incident_of(1), incident_of(2), one, two)]
        assert (kept[:2], one.notes.count(), two.notes.count()) == (kept[2:], 0, 1)


def test_bulk_resolve_keeps_a_recorded_fix_and_undo_does_not_overwrite_a_later_change(page, pair):
    page.goto("/incidents/?status=all")
    page.get_by_label("Select all on this page").check()
    press(page, "Resolve…")
    page.get_by_label("What fixed the others").select_option("reset")
    press(page, "Resolve")
    expect(page.get_by_text(f"Resolved incident {pair[0].pk}. 1 needed no change.")).to_be_visible()
    assert (incident_of(1).fix, incident_of(2).fix) == ("reset", "reseated")
    edit(person("reviewer", "rita"), incident_of(1), {"fix": "part_replaced"})

    page.goto("/audit/?q=reset")
    page.get_by_role("link", name="Undo…").click()

    expect(page.get_by_role("alert")).to_contain_text("rita has since changed")
    expect(page.get_by_role("button", name="Undo")).to_have_count(0)


def test_outages_are_reclassified_in_bulk_or_by_a_previewed_pattern_and_put_back(page, cluster, send):
    send(cluster, {"outages.csv": table((1, 2, "CHG-1"), (4, 5, "Fan"))})
    before = outages()
    page.goto("/outages/")
    page.get_by_label("Select all on this page").check()
    press(page, "Reclassify…")
    page.get_by_label("Kind").select_option("neither")
    page.get_by_label("Why").fill("Power saving.")
    press(page, "Reclassify")
    expect(page.locator("tbody .status")).to_have_text(["Standby", "Standby"])
    press(page, "Undo")
    expect(page.locator("tbody .status")).to_have_text(["Fault", "Fault"])

    page.goto("/outages/patterns/")
    page.get_by_role("button", name="Add a pattern").click()
    page.get_by_label("Pattern", exact=True).fill("^chg")
    page.get_by_label("Kind of the outages").select_option("planned")
    press(page, "Preview the outages")
    expect(page.get_by_role("region", name="Preview")).to_contain_text("1 outage would change")
    press(page, "Save the pattern")
    run_due_tasks()
    press(page, "Delete")
    expect(page.get_by_role("region", name="Preview").locator(".status")).to_have_text(["Planned", "Fault"])
    press(page, "Delete the pattern")
    press(page, "Undo")
    expect(page.get_by_label("Your patterns")).to_contain_text("^chg")
    page.get_by_label("Audit trail").get_by_role("link", name="Undo…").click()
    press(page, "Undo")
    run_due_tasks()
    assert outages() == before


def test_a_reason_typed_under_a_preview_is_shown_again_after_the_session_ended(page, pair):
    one, two = pair
    page.goto(f"/incidents/{two.pk}/")
    page.get_by_text("More", exact=True).click()
    page.get_by_role("button", name="Merge into another").click()
    page.get_by_label("Number of the incident that stays").fill(str(one.pk))
    press(page, "Preview the merge")
    page.get_by_label("Reason").fill("One power feed")
    cookies = page.context.cookies()
    page.context.clear_cookies(name=settings.SESSION_COOKIE_NAME)

    press(page, f"Merge into incident {one.pk}")
    page.context.add_cookies(cookies)
    page.goto(f"/incidents/{two.pk}/")

    expect(page.get_by_role("dialog").get_by_label("Reason")).to_have_value("One power feed")


def test_a_double_click_on_split_and_on_undo_acts_once(page, pair):
    one, two = pair
    merge(person("reviewer", "rita"), one, [two])
    page.goto(f"/incidents/{one.pk}/")
    page.get_by_label("Select job 2").check()
    page.get_by_role("button", name="Split off").click()

    for button, outcome, home in [("Split", f"Split incident {two.pk} from", two), ("Undo", "Undid the change", one)]:
        with page.expect_navigation():
            page.get_by_role("button", name=button, exact=True).dblclick()

        expect(page.get_by_role("status").filter(has_text=outcome)).to_have_count(1)
        expect(page.get_by_role("alert")).to_have_count(0)
        assert incident_of(2) == home
    assert [one.audit.filter(action=f"incident.{verb}").count() for verb in ("split", "undone")] == [1, 1]
