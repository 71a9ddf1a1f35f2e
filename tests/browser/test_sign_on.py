import pytest

from ingest.models import Attempt, Stream
from tests.reliability.scenes import job
from tests.webapp.accounts.provider import minutes_pass, running

pytestmark = pytest.mark.browser


def test_a_person_signs_in_and_sees_their_own_failed_job_and_no_other_teams(
    page, browser, live_server, settings, cluster, send
):
    theirs = job(2, 60, user="bob", account="vision", name="unreleased", error="KeyError: 'unreleased'")
    send(cluster, job(1, 60, name="own-run", error="KeyError: 'own_ids'") | theirs)
    (own, other), (own_log, other_log) = (
        Attempt.objects.order_by("job"),
        Stream.objects.exclude(job=None).order_by("path"),
    )
    with running() as provider, browser.new_context(base_url=live_server.url) as context:
        provider.serve(settings, live_server.url).knows("s1", "ann", ["reviewers"])
        # The mock's pages ask another site for their style sheet.
        context.route(lambda url: not url.startswith((live_server.url, provider.url)), lambda route: route.abort())
        ann = context.new_page()

        def read(address):
            answer = ann.goto(address)
            return answer.text() if answer.ok else answer.status

        ann.goto("/jobs/")
        ann.get_by_role("link", name="Continue with single sign-on").click()
        ann.get_by_placeholder("sub").fill("s1")
        ann.get_by_role("button", name="Authorize").click()
        ann.wait_for_url(f"{live_server.url}/jobs/")

        for address in ("/jobs/", "/api/v1/attempts/", "/search/?q=KeyError", "/api/v1/search/?q=KeyError"):
            text = read(address)
            assert ("own_ids" in text or "own-run" in text, "unreleased" in text) == (True, False), address
        for address in (f"/jobs/{own.pk}/", f"/logs/{own_log.pk}/"):
            assert "own_ids" in read(address)
        hidden = f"/jobs/{other.pk}/", f"/logs/{other_log.pk}/", f"/api/v1/logs/{other_log.pk}/content/"
        assert [read(address) for address in hidden] == [404] * 3

        page.goto("/settings/sign-on/")
        page.get_by_role("button", name="Test the provider").click()
        page.get_by_text("The identity provider answers").wait_for()
        page.get_by_label("Group", exact=True).fill("reviewers")
        page.get_by_label("Slurm accounts").fill("vision")
        page.get_by_role("button", name="Map the group").click()
        page.get_by_text("Mapped the group reviewers.").wait_for()
        page.goto("/settings/people/")
        page.get_by_text("from the group reviewers").wait_for()
        assert "unreleased" in read(hidden[1])

        provider.knows("s1", "ann")
        minutes_pass(5)
        assert read(hidden[1]) == 404
