"""Losing a worker, Redis or a database connection delays work and loses none."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.services.site import free_port, piecemeal, wait_for
from tests.webapp.pages.evidence import lost_gpu, record, sacct, traceback


def interrupt_mid_upload(site, stop):
    site.serve("--no-worker")
    upload = site.upload(piecemeal(lost_gpu()))
    with site.stalled_store():
        worker = site.worker()
        wait_for(lambda: site.api.get(f"/api/v1/uploads/{upload}/").json()["files"])
        stop(worker)
        worker.wait()
    site.worker()
    site.wait_until("done", upload)
    return [file["fate"] for file in site.api.get(f"/api/v1/uploads/{upload}/").json()["files"]]


def test_the_upload_of_a_killed_worker_is_finished_by_the_next_and_diagnosed_once(site):
    fates = interrupt_mid_upload(site, lambda worker: os.killpg(worker.pid, signal.SIGKILL))

    assert (fates, site.histories()) == (["new"] * 3, [["hardware"]])


@pytest.mark.services
def test_a_worker_that_is_told_to_stop_hands_its_work_back(configured):
    configured.env["FIRSTFAULT_LEASE_SECONDS"] = "3600"

    interrupt_mid_upload(configured, lambda worker: worker.terminate())

    assert configured.histories() == [["hardware"]]


@pytest.mark.services
def test_two_workers_and_the_same_files_sent_many_times_at_once_leave_one_attempt_a_job(configured):
    configured.serve()
    configured.worker()
    wait_for(lambda: "The worker is running" in configured.log.read_text())
    files = {f"slurm-{job}.out": traceback("KeyError: 'labels'") for job in range(1, 11)}
    files |= lost_gpu() | {"more.txt": sacct(*(record(job=job, on="gpu-09") for job in range(1, 11)))}

    with ThreadPoolExecutor(4) as senders:
        uploads = list(senders.map(configured.upload, [*({path: files[path]} for path in files), files] * 2))
    configured.wait_until("done", *uploads)

    assert sorted(history[-1] for history in configured.histories()) == ["application"] * 10 + ["hardware"]
    assert "Traceback" not in configured.log.read_text()


@pytest.mark.services
def test_work_goes_on_while_redis_is_away_and_after_it_is_back(configured):
    port = free_port()
    redis_server = [
        "redis-server",
        "--bind",
        "127.0.0.1",
        "--port",
        str(port),
        "--save",
        "",
        "--dir",
        configured.folder,
    ]
    configured.env["FIRSTFAULT_REDIS_URL"] = f"redis://127.0.0.1:{port}/0"
    redis = configured.start(*redis_server)
    configured.serve()

    def diagnose(job):
        configured.wait_until("done", configured.upload({f"slurm-{job}.out": traceback("KeyError: 'labels'")}))

    diagnose(1)
    redis.kill()
    redis.wait()
    diagnose(2)
    configured.start(*redis_server)
    wait_for(lambda: configured.log.read_text().count("Ready to accept connections") == 2)
    diagnose(3)

    assert configured.histories() == [["application"]] * 3


@pytest.mark.services
def test_work_goes_on_after_the_database_has_dropped_every_connection(configured):
    configured.serve()
    configured.wait_until("done", configured.upload({"sacct.txt": sacct(record())}))

    with psycopg.connect(configured.env["FIRSTFAULT_DATABASE_URL"]) as database:
        others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        database.execute(f"SELECT pg_terminate_backend(pid, 5000) {others}")
    configured.wait_until("done", configured.upload(lost_gpu()))

    assert configured.histories() == [["unattributed", "hardware"]]
