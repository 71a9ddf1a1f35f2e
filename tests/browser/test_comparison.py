import pytest
from playwright.sync_api import expect

from tests.reliability.test_comparison import story
from tests.webapp.pages.evidence import job_address

pytestmark = pytest.mark.browser


def test_from_a_changed_version_and_a_new_line_to_their_logs(page, cluster, send):
    send(cluster, story())
    page.goto(job_address(105))
    card = page.locator("#comparison")

    card.get_by_role("link", name="2.27.5").click()
    expect(page.locator("main")).to_contain_text("slurm-102.out")
    assert page.url.endswith("line=1")

    page.go_back()
    card.get_by_role("link", name="is cold").click()
    expect(page.locator("main")).to_contain_text("slurm-105.out")
    assert page.url.endswith("line=6")
