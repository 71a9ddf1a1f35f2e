"""Workers that change the same jobs, nodes, runs and incidents at once leave what one worker would."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.reliability.scenes import HOUR, IMPORT_ERROR, at, job, killed, xid
from tests.services.site import wait_for
from tests.services.slow_workers import end_state, start_slow_worker
from tests.webapp.pages.evidence import traceback

pytestmark = pytest.mark.services


def history():
    """Few nodes, owners and names, so that nearly any two files bear on the same rows."""
    files = {}
    for number in range(1, 41):
        record = {"on": f"gpu-0{number % 4}", "user": f"u{number % 3}"}
        if number % 4 == 0 or number % 7 == 0:
            files |= killed(number, number * 2 * HOUR, **record)
        else:
            files |= job(number, number * 2 * HOUR, error=IMPORT_ERROR, **record)
    for number in range(8):
        start = number * 9 * HOUR + 2 * HOUR
        row = f"gpu-0{number % 4},{at(start):%FT%T},{at(start + 30):%FT%T},Xid 79"
        files |= {f"outages-{number}.csv": f"node,start,end,reason\n{row}\n"} | xid(f"gpu-0{number % 4}", start - 3)
    return files | {"slurm-99.out": traceback("KeyError: 'labels'")} | job(99, 5 * HOUR, on="gpu-09")


@pytest.mark.parametrize("site", ["configured"], indirect=True)
def test_files_that_come_singly_twice_and_in_any_order_to_six_workers_end_as_one_import_does(site, copy):
    copy.serve()
    copy.upload(history())
    site.serve("--no-worker")
    start_slow_worker(site, 0.004, concurrency=6)
    wait_for(lambda: "The worker is running" in site.log.read_text())
    uploads = [{path: text} for path, text in history().items()] * 2
    random.Random(1).shuffle(uploads)

    with ThreadPoolExecutor(4) as senders:
        list(senders.map(site.upload, uploads))

    assert end_state(site) == end_state(copy)
    assert "Traceback" not in site.log.read_text()
