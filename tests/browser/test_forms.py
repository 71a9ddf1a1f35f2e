import pytest
from django.contrib.sessions.models import Session
from playwright.sync_api import expect

from ingest.models import Cluster, Upload
from reliability.metrics.intervals import Interval
from reliability.models import Note, Report
from reliability.reports import drafts
from tests.browser.test_from_upload_to_root_line import DROP, import_into
from tests.reliability.scenes import DAY, at, incident_of, killed
from tests.webapp.people import PASSWORD, person
from tests.webapp.reporting.receivers import Webhook, serving

pytestmark = pytest.mark.browser

STORED = "JSON.stringify([{...localStorage}, {...sessionStorage}, document.cookie])"


def sign_in(page, name="rita"):
    page.get_by_label("Username").fill(name)
    page.get_by_label("Password").fill(PASSWORD)
    with page.expect_navigation():
        page.get_by_role("button", name="Sign in").click()


def new_tab(page, address):
    """Unlike the `page` fixture, it may be answered with an error status."""
    tab = page.context.new_page()
    tab.add_init_script("window.confirm = () => true")
    tab.goto(address)
    return tab


def end_session():
    Session.objects.all().delete()


def note(page):
    return page.get_by_label("Your note", exact=True)


@pytest.fixture
def rita(page):
    person("admin", "rita", PASSWORD)
    end_session()
    page.goto("/jobs/")
    sign_in(page)
    return page


@pytest.fixture
def incident(rita, cluster, send):
    send(cluster, killed(1, DAY))
    rita.goto(f"/incidents/{incident_of(1).pk}/")
    return rita


@pytest.fixture
def report(cluster):
    week = Interval(at(0).timestamp(), at(7 * DAY).timestamp())
    return f"/reports/{drafts.draft(None, cluster, week)[0].pk}/"


def test_text_outlasts_a_reload_and_the_end_of_the_session_and_is_forgotten_once_saved(incident):
    page, dialog = incident, incident.get_by_role("dialog")
    note(page).fill("Half a thought")
    page.keyboard.press("Tab")
    page.keyboard.press("r")
    dialog.get_by_label("What fixed it").select_option("reseated")
    dialog.get_by_label("Follow-up").fill("Order trays")
    page.reload()
    expect(dialog.get_by_label("Follow-up")).to_have_value("Order trays")

    page.context.clear_cookies()
    dialog.get_by_role("button", name="Resolve").click()
    expect(page.get_by_text("Your session had ended")).to_be_visible()
    sign_in(page)
    expect(dialog).to_contain_text("It is not saved yet")
    dialog.get_by_role("button", name="Resolve").click()

    expect(page.locator(".message.tone-good")).to_be_visible()
    assert (incident_of(1).fix, incident_of(1).follow_up) == ("reseated", "Order trays")
    expect(note(page)).to_have_value("Half a thought")
    page.get_by_role("button", name="Start over").click()
    page.reload()
    expect(note(page)).to_have_value("")
    assert "draft" not in page.evaluate(STORED)


def test_a_tab_from_before_the_last_sign_in_still_saves_and_a_double_click_saves_once(incident):
    page = incident
    note(page).fill("Reseated")
    end_session()
    sign_in(new_tab(page, "/jobs/"))
    # Two requests reach the server, as if the page's own guard were not there.
    note(page).evaluate("({form}) => fetch(form.action, {method: 'POST', body: new FormData(form)}) && 0")
    page.get_by_label("Notes").get_by_role("button", name="Add note").dblclick()

    expect(page.get_by_label("Notes").locator(".prose")).to_have_text("Reseated")
    expect(note(page)).to_have_value("")
    assert Note.objects.count() == 1


def test_the_next_person_to_sign_in_finds_no_draft_in_any_tab(incident):
    page, _ = incident, person("reviewer", "omar", PASSWORD)
    note(page).fill("For my eyes")
    end_session()

    other = new_tab(page, page.url)
    sign_in(other, "omar")

    for tab in (other, page):
        expect(tab.locator(".me summary")).to_contain_text("omar")
        expect(note(tab)).to_have_value("")
        assert "For my eyes" not in tab.evaluate(STORED)
    note(other).fill("Omar's own")
    other.locator(".me summary").click()
    with other.expect_navigation():
        other.get_by_role("button", name="Sign out").click()
    assert "Omar" not in other.evaluate(STORED)


def test_text_from_a_form_that_has_no_page_of_its_own_is_shown_after_signing_in(incident):
    page = incident
    page.goto("/incidents/")
    page.get_by_label("Select all on this page").check()
    page.get_by_role("button", name="Link a ticket…").click()
    page.locator("[name=ticket]").fill("https://example.org/OPS-1")
    end_session()
    page.get_by_role("button", name="Save").click()
    sign_in(page)

    expect(page.get_by_label("Text that was not saved")).to_contain_text("https://example.org/OPS-1")
    page.get_by_label("Select all on this page").check()
    page.get_by_role("button", name="Link a ticket…").click()
    expect(page.locator("[name=ticket]")).to_have_value("https://example.org/OPS-1")
    page.get_by_role("button", name="Save").click()
    expect(page.locator(".message.tone-good")).to_be_visible()
    assert "draft" not in page.evaluate(STORED)


def test_an_older_tab_loses_neither_commentary_even_if_the_draft_is_discarded(rita, report):
    older, newer, stalest = (new_tab(rita, report) for _ in range(3))
    older.get_by_label("Your commentary").fill("Older words")
    newer.get_by_label("Your commentary").fill("Newer words")
    with newer.expect_navigation():
        newer.get_by_role("button", name="Save").click()

    stalest.get_by_role("button", name="Publish").click()
    expect(stalest.get_by_label("Your commentary")).to_have_value("Newer words")
    older.reload()
    expect(older.get_by_label("Your commentary")).to_have_value("Older words")
    expect(older.locator(".draft-note")).to_contain_text("Newer words")
    assert (Report.objects.get().commentary, Report.objects.get().status) == ("Newer words", "draft")

    Report.objects.all().delete()
    older.get_by_role("button", name="Publish").click()
    expect(older.get_by_label("Text that was not saved")).to_contain_text("Older words")


def test_a_secret_is_never_stored_and_stays_in_its_field_while_its_owner_signs_in_again(rita):
    page = rita
    with serving(Webhook, "http://{}/hooks/s3cretpath") as webhook:
        page.goto("/settings/alerts/new/")
        page.get_by_label("Name").fill("On call, at https://me:s3cretword@example.org")
        page.get_by_label("URL").fill(webhook.url)
        end_session()
        page.get_by_role("button", name="Send a test").click()
        with page.expect_popup() as popup:
            page.get_by_role("link", name="Sign in again").click()
        sign_in(popup.value)
        page.get_by_role("button", name="Send a test").click()
        expect(page.get_by_text("The test message was accepted")).to_be_visible()

    assert ("On call" in page.evaluate(STORED), "s3cret" in page.evaluate(STORED)) == (True, False)
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Nothing sent yet")).to_be_visible()
    page.goto("/settings/tokens/")
    page.get_by_label("Name").fill("dashboards")
    page.get_by_label("Slurm accounts").fill("speach")
    page.get_by_role("button", name="Make token").dblclick()
    expect(page.locator("#secret")).to_contain_text("ff_")
    expect(page.locator(".message.tone-warn")).to_contain_text("speach")
    expect(page.get_by_label("Name")).to_have_value("")


def test_chosen_files_wait_while_their_sender_signs_in_again(rita):
    page = rita
    page.goto("/import/")
    page.evaluate(DROP, ["slurm-7.out", "KeyError: 1"])
    end_session()
    import_into(page, "alpha")
    with page.expect_popup() as popup:
        page.get_by_role("link", name="Sign in again").click()
    sign_in(popup.value)

    import_into(page, "alpha")

    expect(page.get_by_text("The files are stored")).to_be_visible()
    assert (Upload.objects.count(), "draft" in page.evaluate(STORED)) == (1, False)


def test_a_refused_dialog_opens_again_with_its_text_and_the_reason(rita, cluster):
    rita.goto("/settings/clusters/")
    rita.get_by_role("button", name="Rename alpha").click()
    rita.get_by_label("New name").fill("two words")
    rita.keyboard.press("Enter")

    expect(rita.get_by_role("dialog")).to_contain_text("letters, digits")
    expect(rita.get_by_label("New name")).to_have_value("two words")


def test_the_chosen_cluster_follows_from_page_to_page(page, cluster, send):
    Cluster.objects.create(name="a-new")
    send(cluster, killed(1, DAY))
    send(Cluster.objects.create(name="west"), killed(2, DAY))
    sections, choice = page.get_by_role("navigation", name="Sections"), page.locator("select[name=cluster]")
    page.goto("/")
    expect(choice).to_have_value("alpha")

    with page.expect_navigation():
        choice.select_option("west")
    for name in ("Nodes", "Overview", "Jobs", "Incidents"):
        with page.expect_navigation():
            sections.get_by_role("link", name=name).click()
        expect(choice).to_have_value("west")
    with page.expect_navigation():
        choice.select_option("")
    expect(sections.get_by_role("link", name="Jobs")).to_have_attribute("href", "/jobs/")
