import pytest
from playwright.sync_api import expect

from ingest.outbox.inline import run_due_tasks
from reliability.models import Tracker
from tests.ingest.sending import run_periodic_tasks
from tests.reliability.scenes import incident_of, killed
from tests.reliability.trackers.stand_ins import TOKEN, GitLab

pytestmark = pytest.mark.browser


def test_from_connecting_a_tracker_to_an_incident_that_its_ticket_resolves(page, cluster, send):
    send(cluster, killed(1, 120))
    with GitLab() as remote:
        page.goto("/settings/tickets/")
        page.get_by_role("link", name="Add a tracker").click()
        page.get_by_label("Kind").select_option("GitLab")
        for label, value in {"Name": "Ops", "Address": remote.url, "Project": "ops/gpu", "Token": "wrong"}.items():
            page.get_by_label(label, exact=True).fill(value)
        page.get_by_role("button", name="Test").click()
        expect(page.locator("#trial")).to_contain_text("Check the token")
        page.get_by_label("Token", exact=True).fill(TOKEN)
        page.get_by_role("button", name="Test").click()
        expect(page.locator("#trial")).to_contain_text("can read the issues of ops/gpu")
        page.get_by_role("button", name="Save").click()
        expect(page.get_by_text("Nothing sent yet")).to_be_visible()

        page.goto(f"/incidents/{incident_of(1).pk}/")
        card, remote.faults = page.locator("#ticket-card"), [(403, {"message": "Issues are locked"})]
        card.get_by_role("button", name="Create a ticket in Ops").dblclick()
        expect(card).to_contain_text("Being created in Ops")
        run_due_tasks()
        expect(card).to_contain_text("It answered 403: Issues are locked", timeout=30_000)
        card.get_by_role("button", name="Retry").click()
        expect(card).to_contain_text("Being created in Ops")
        run_due_tasks()
        expect(card).to_contain_text("#1 is open in Ops", timeout=30_000)

        (issue,) = remote.issues
        issue.set_closed(True)
        Tracker.objects.update(poll_due_at=cluster.created_at)
        run_periodic_tasks(15)

    page.reload()
    expect(card).to_contain_text("#1 is closed in Ops")
    expect(page.get_by_role("button", name="Reopen")).to_be_visible()
