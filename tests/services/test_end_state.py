"""After each of these, every job has been diagnosed once, and all is as if nothing had happened."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from operator import itemgetter
from pathlib import Path

import httpx
import pytest
from redis import Redis

from tests.reliability.scenes import DAY, IMPORT_ERROR, job
from tests.services.site import alive_in_group, free_port, piecemeal, wait_for
from tests.webapp.pages.evidence import lost_gpu
from tests.webapp.people import with_token

OUTAGES = "node,start,end,reason\ngpu-02,2026-03-02T11:59:30,2026-03-02T15:00:00,Xid 79\n"
SMALL = lost_gpu() | job(1, DAY, error=IMPORT_ERROR) | job(2, DAY + 70, error=IMPORT_ERROR) | {"outages.csv": OUTAGES}
FILES = piecemeal(SMALL)
of_an_incident = itemgetter("title", "sub_domain", "cause", "start", "end", "status", "nodes", "gpu_hours_lost")
of_the_figures = itemgetter("failures", "availability", "mtbf", "mttr", "goodput")
KILLED_BY_POISON = """
import os
from ingest.readers import detection
from webapp.cli.main import main
read = detection.read_file
detection.read_file = lambda name, *rest: os.kill(os.getpid(), 9) if name == "poison.log" else read(name, *rest)
main()
"""


def state(api):
    def listed(call):
        return api.get(f"/api/v1/{call}").json()["results"]

    attempts = sorted(listed("attempts/"), key=lambda attempt: attempt["job"])
    figures = api.get("/api/v1/reliability/?cluster=alpha&from=2026-03-01&to=2026-03-05").json()
    return {
        "diagnoses": [[past["diagnosis"] for past in listed(f"attempts/{one['id']}/diagnoses/")] for one in attempts],
        "verdicts": [one["verdict"] for one in attempts],
        "incidents": sorted(
            ([one["job"] for one in attempts if one["incident"] == incident["id"]], of_an_incident(incident))
            for incident in listed("incidents/")
        ),
        "figures": of_the_figures(figures),
    }


@pytest.fixture
def undisturbed(cluster, send):
    send(cluster, FILES)
    expected = state(with_token("viewer"))
    assert list(map(len, expected["diagnoses"])) == [1, 1, 1]
    assert [jobs for jobs, _ in expected["incidents"]] == [["1", "2"], ["4242"]]
    return expected


def end_state(site, *uploads):
    site.wait_until("done", *uploads)
    wait_for(lambda: not any(site.api.get("/healthz").json()["work"][kind] for kind in ("waiting", "running")))
    return state(site.api)


def refusal_of_an_upload(site):
    with pytest.raises(httpx.HTTPStatusError) as refused:
        site.upload(job(9, DAY))
    return refused.value.response.status_code


def test_the_server_is_killed_mid_import(site, undisturbed):
    site.serve("--no-worker")
    upload = site.upload(FILES)
    site.close()

    with site.mid_import(site.serve) as server:
        os.killpg(server.pid, signal.SIGKILL)
        wait_for(lambda: not alive_in_group(server))
    site.serve()

    assert end_state(site, upload) == undisturbed


@pytest.mark.parametrize("files", [SMALL, FILES], ids=["small", "large"])
def test_the_same_upload_is_sent_three_times_at_once(site, undisturbed, files):
    site.serve()

    with ThreadPoolExecutor(3) as senders:
        uploads = list(senders.map(site.upload, [files] * 3))

    assert end_state(site, *uploads) == undisturbed
    assert "Traceback" not in site.log.read_text()


@pytest.mark.services
def test_a_file_kills_every_worker_that_reads_it(site, undisturbed):
    site.command = [sys.executable, "-c", KILLED_BY_POISON]
    site.serve()

    upload = site.upload(FILES | {"poison.log": "step 1\n"})
    site.wait_until("failed", upload)

    assert "poison.log" in site.api.get(f"/api/v1/uploads/{upload}/").json()["error"]
    assert end_state(site) == undisturbed


@pytest.mark.services
def test_the_disk_is_full_for_a_while(site, undisturbed):
    def allow(size):
        """No file can be written beyond this, which is a full disk that needs no root."""
        for process in (*alive_in_group(server), *alive_in_group(worker)):
            resource.prlimit(process, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    server = site.serve("--no-worker")
    upload = site.upload(FILES)

    with site.mid_import(site.worker) as worker:
        allow(0)
    refusal = refusal_of_an_upload(site)
    allow(resource.RLIM_INFINITY)

    assert refusal in (503, 507)
    assert end_state(site, upload) == undisturbed
    assert [path for path in site.folder.glob("data/store/**/incoming/*") if path.is_file()] == []


@pytest.mark.services
def test_redis_is_flushed_before_and_during_the_work(configured, undisturbed):
    port = free_port()
    configured.env["FIRSTFAULT_REDIS_URL"] = f"redis://127.0.0.1:{port}/0"
    configured.start("redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "", cwd=configured.folder)
    wait_for(lambda: "Ready to accept connections" in configured.log.read_text())
    configured.serve("--no-worker")
    upload = configured.upload(FILES)

    with Redis("127.0.0.1", port) as redis:
        assert redis.dbsize()
        redis.flushall()
        with configured.mid_import(configured.worker):
            redis.flushall()

    assert end_state(configured, upload) == undisturbed


@pytest.fixture
def start_postgres(embedded):
    """Starts a server of the test's own, always on the same data."""
    programs, port = max(Path("/usr/lib/postgresql").glob("*/bin")), free_port()
    owner = {"user": "postgres"} if os.geteuid() == 0 else {}  # it refuses to run as root
    embedded.env["FIRSTFAULT_DATABASE_URL"] = f"postgresql://postgres@127.0.0.1:{port}/postgres"
    with tempfile.TemporaryDirectory() as folder:
        if owner:
            shutil.chown(folder, **owner)
        initdb = [programs / "initdb", "--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8", folder]
        subprocess.run(initdb, check=True, capture_output=True, cwd=folder, **owner)
        started = []

        def start():
            command = [programs / "postgres", "-D", folder, "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
            started.append(embedded.start(*command, cwd=folder, **owner))
            ready = [programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port)]
            wait_for(lambda: subprocess.run(ready).returncode == 0)
            return started[-1]

        yield start
        for server in started:
            server.send_signal(signal.SIGQUIT)
            server.wait()


@pytest.mark.services
def test_the_database_crashes_mid_import_and_is_started_again(embedded, start_postgres, undisturbed):
    postgres = start_postgres()
    embedded.serve("--no-worker")
    upload = embedded.upload(FILES)

    with embedded.mid_import(embedded.worker):
        postgres.send_signal(signal.SIGQUIT)  # no checkpoint, so it has to recover
        postgres.wait()
    answers = refusal_of_an_upload(embedded), embedded.api.get("/healthz").status_code
    start_postgres()

    assert answers == (503, 503)
    assert end_state(embedded, upload) == undisturbed
