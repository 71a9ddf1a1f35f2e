import pytest
from playwright.sync_api import expect

from ingest.outbox.inline import run_due_tasks
from tests.reliability.rules.leases import SECRET, lease_jobs, overridden
from tests.reliability.scenes import attempt

pytestmark = pytest.mark.browser


def press(page, name, role="button"):
    with page.expect_navigation():
        page.get_by_role(role, name=name, exact=True).first.click()


def verdict_of(job):
    run_due_tasks()
    return attempt(job).verdict.sub_domain


@pytest.fixture(autouse=True)
def _history(page, cluster, send):
    send(cluster, lease_jobs())


def test_a_line_in_a_log_becomes_a_rule_that_is_changed_rolled_back_and_removed(page):
    overridden(1)
    page.goto(f"/logs/{attempt(2).outputs.get().stream_id}/")
    with page.expect_navigation():
        page.locator(".log li", has_text="shardcache").get_by_role("link").click()
    press(page, "Make this a rule", "link")
    assert SECRET not in page.content()
    page.get_by_label("Title").fill("Cache lease revoked")
    page.get_by_label("Whose problem it is").select_option("storage")
    page.get_by_label("What to do").fill("Call the cache team.")
    with page.expect_navigation():
        page.get_by_label("Title").press("Enter")

    for words in (
        "It matches 4 lines in 4 logs",
        "3 verdicts would change",
        "agrees with reviewers on 1 of 1",
        "whole history",
    ):
        expect(page.get_by_text(words)).to_be_visible()
    assert verdict_of(2) == "application"
    press(page, "Save the rule")
    expect(page.locator("#applying")).to_be_visible()
    assert (verdict_of(2), attempt(2).diagnosis.answer.action) == ("storage", "Call the cache team.")

    press(page, "Change", "link")
    page.get_by_label("Whose problem it is").select_option("network")
    press(page, "Preview")
    expect(page.get_by_text("The rules would no longer agree")).to_be_visible()
    press(page, "Save the rule")
    assert verdict_of(2) == "network"

    press(page, "Roll back to version 1")
    assert verdict_of(2) == "storage"
    with page.expect_download() as download:
        page.get_by_role("link", name="Export as TOML").click()
    assert 'sub_domain = "storage"' in download.value.path().read_text()

    page.get_by_role("button", name="Remove…").click()
    press(page, "Remove the rule")
    assert verdict_of(2) == "application"
    expect(page.locator("[data-unsaved]")).to_have_count(0)


def test_a_rule_is_drafted_from_evidence_an_override_and_the_unexplained_errors_and_a_bad_one_is_explained(page):
    overridden(1)
    for address, place, whose in (
        (f"/jobs/{attempt(2).pk}/", ".trail", ""),
        (f"/jobs/{attempt(1).pk}/", ".review", "storage"),
        ("/rules/unexplained/", "table", ""),
    ):
        page.goto(address)
        page.locator(place).get_by_role("link", name="Make this a rule").first.click()
        expect(page.get_by_label("Whose problem it is")).to_have_value(whose)
        assert "was revoked by" in page.get_by_label("Pattern").input_value()

    page.get_by_text("The rule as TOML").click()
    press(page, "Edit as TOML")
    toml = page.get_by_label("TOML").input_value()
    page.get_by_label("TOML").fill(toml.replace("pattern = '", "pattern = '("))
    # The browser logs each refusal as an error, which would fail the test.
    page.route("**/new/", lambda route: route.fulfill(response=route.fetch(), status=200))
    press(page, "Preview")

    expect(page.get_by_role("alert")).to_contain_text("is not valid: missing )")
    expect(page.get_by_role("button", name="Save the rule")).to_have_count(0)


def test_a_proposal_is_found_from_the_overview_declined_and_then_accepted(page):
    overridden(1, 2, 3)
    page.goto("/")
    press(page, "See the proposal", "link")

    press(page, "Decline")
    expect(page.get_by_role("link", name="Make this a rule")).to_have_count(0)
    press(page, "Undo")
    press(page, "Make this a rule", "link")
    press(page, "Preview")
    expect(page.get_by_text("agrees with reviewers on 3 of 3")).to_be_visible()
    press(page, "Save the rule")

    assert verdict_of(4) == "storage"
    page.goto("/")
    expect(page.locator("#proposed-rules")).to_have_count(0)
