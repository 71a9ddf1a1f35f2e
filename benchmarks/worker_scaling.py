"""How the rate of work on one cluster grows with the number of workers, when the processor is not the limit.

    FIRSTFAULT_DATABASE_URL=postgresql://.../postgres FIRSTFAULT_REDIS_URL=redis://... \\
    .venv/bin/python -m benchmarks.worker_scaling [--jobs 1024] [--wait 0.03] [--workers 1 8]

Every stage waits for a fixed time per job, once outside its transactions and once inside each, with its locks held.
Each run makes a database of its own, accepts all the uploads, and then lets the workers go.
"""

import argparse
import os
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import psycopg

from tests.reliability.scenes import IMPORT_ERROR, job, killed
from tests.services.site import Site, wait_for
from tests.services.slow_workers import end_state, start_slow_worker


def files_of(number):
    """Nine jobs in ten end well. The others fail on a node's fault or on their owner's error, which form incidents."""
    record = {"on": f"gpu-{number % 500:03}", "user": f"u{number % 97}", "name": f"model-{number % 211}"}
    if number % 40 == 0:
        return killed(number, number, **record)
    if number % 10 == 0:
        return job(number, number, error=IMPORT_ERROR, **record)
    return job(number, number, state="COMPLETED", **record) | {f"slurm-{number}.out": "step 1\nstep 2\n"}


def run(site, workers, options):
    """Returns the jobs done each second, and the end state."""
    gate = site.folder / "go"
    site.serve("--no-worker")
    site.upload(job(10**6, 0, state="COMPLETED"))
    with ThreadPoolExecutor(4) as senders:
        list(senders.map(site.upload, map(files_of, range(1, options.jobs + 1))))
    for _ in range(workers):
        start_slow_worker(site, options.wait, concurrency=1, gate=gate)
    wait_for(lambda: site.log.read_text().count("The worker is running") == workers)
    time.sleep(5)  # for their child processes to start
    with psycopg.connect(site.env["FIRSTFAULT_DATABASE_URL"], autocommit=True) as database:
        began = time.monotonic()
        gate.touch()
        while database.execute("SELECT 1 FROM ingest_upload WHERE status IN ('queued', 'running') LIMIT 1").fetchone():
            time.sleep(0.2)
        return options.jobs / (time.monotonic() - began), end_state(site)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, default=1024)
    parser.add_argument("--wait", type=float, default=0.03, help="seconds for each job, in each place")
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 8])
    options, url, results = parser.parse_args(), os.environ["FIRSTFAULT_DATABASE_URL"], []
    print("| Workers | Jobs a second | Times the first rate | Same end state |\n|--:|--:|--:|---|")
    for workers in options.workers:
        with tempfile.TemporaryDirectory() as folder, psycopg.connect(url, autocommit=True) as server:
            site, name = Site(Path(folder)), f"scaling_{uuid.uuid4().hex}"
            site.env["FIRSTFAULT_DATABASE_URL"] = urlsplit(url)._replace(path=f"/{name}").geturl()
            site.env["FIRSTFAULT_REDIS_URL"] = os.environ["FIRSTFAULT_REDIS_URL"]
            del site.env["FIRSTFAULT_LEASE_SECONDS"]
            server.execute(f"CREATE DATABASE {name}")
            try:
                results.append(run(site, workers, options))
            finally:
                site.close()
                server.execute(f"DROP DATABASE {name} WITH (FORCE)")
        (first_rate, first_state), (rate, state) = results[0], results[-1]
        print(f"| {workers} | {rate:.2f} | {rate / first_rate:.2f} | {'yes' if state == first_state else 'NO'} |")


if __name__ == "__main__":
    main()
