import pytest
from playwright.sync_api import expect

from ingest import log_search
from ingest.models import Stream
from ingest.outbox.inline import run_due_tasks
from ingest.store import segments
from tests.ingest.sending import queue
from tests.webapp.pages.evidence import lost_gpu, traceback

pytestmark = pytest.mark.browser


def test_an_empty_list_fills_itself_as_evidence_is_read(page, cluster):
    queue(cluster, lost_gpu())
    page.reload()
    expect(page.get_by_text("The first jobs are on their way")).to_be_visible()

    run_due_tasks()

    expect(page.get_by_role("row", name="4242")).to_contain_text("Hardware", timeout=15_000)
    expect(page.get_by_role("link", name="Hardware 1")).to_be_visible()
    expect(page.get_by_text("Files are being imported")).to_be_hidden()


def test_a_search_that_is_cut_short_goes_on_by_itself_until_it_finds_a_line(page, cluster, send, monkeypatch):
    monkeypatch.setattr(log_search, "SECONDS_PER_REQUEST", -1)
    monkeypatch.setattr(segments, "FRAME_BYTES", 32)
    send(cluster, {"slurm-7.out": traceback("KeyError: 'position_ids'")})
    page.goto(f"/logs/{Stream.objects.get().pk}/")

    page.get_by_label("Search").fill("POSITION")
    page.keyboard.press("Enter")

    expect(page.locator(".log mark")).to_have_text("position")
