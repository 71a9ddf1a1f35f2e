"""A real worker applies the limits by itself, in a folder and in a bucket."""

import sys

import pytest

from tests.services.site import wait_for
from tests.services.test_s3 import start_seaweed
from tests.webapp.pages.evidence import ROOT_LINE, lost_gpu

# Only Django's clock moves, since S3 refuses a request that is signed with another day's time.
DAYS_LATER = """
import datetime, sys
from django.utils import timezone
now = timezone.now
timezone.now = lambda: now() + datetime.timedelta(days=int(sys.argv[1]))
from webapp.cli.database import open_database
open_database()
from webapp.cli.main import main
main(["worker"])
"""


def prunes_and_then_frees(site, stored):
    def worker(days):
        return site.start(sys.executable, "-c", DAYS_LATER, str(days))

    def stop(process):
        process.terminate()
        process.wait()

    def get(call):
        return site.api.get(f"/api/v1/{call}")

    site.env["FIRSTFAULT_RETENTION_DAYS"] = "5"
    site.serve("--no-worker")
    first = worker(0)
    site.wait_until("done", site.upload(lost_gpu()))
    stop(first)
    (before,) = get("attempts/").json()["results"]
    log = before["logs"]["syslog/messages"]

    second = worker(10)
    wait_for(lambda: all(get(f"logs/{file['log']}/").json()["pruned_at"] for file in get("uploads/1/").json()["files"]))
    stop(second)
    assert stored(), "a backup that is under way still needs the bytes"
    worker(11)
    wait_for(lambda: not stored())

    (after,) = get("attempts/").json()["results"]
    assert after["pruned_at"]
    assert after | {"pruned_at": None} == before
    assert get(f"logs/{log}/content/").status_code == 410
    assert "fallen off the bus" in get(f"logs/{log}/lines/?start={ROOT_LINE}&count=1").text


def test_in_the_data_folder(embedded):
    prunes_and_then_frees(
        embedded, lambda: [path for path in embedded.folder.glob("data/store/**/*") if path.is_file()]
    )


@pytest.mark.services
def test_in_a_bucket(configured):
    _seaweed, keys = start_seaweed(configured)
    configured.env["FIRSTFAULT_STORAGE_URL"] = "s3://evidence/site"

    prunes_and_then_frees(configured, keys)
