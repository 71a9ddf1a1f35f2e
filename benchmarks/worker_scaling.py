"""How the rate of work on one cluster grows with the number of workers, when the processor is not the limit.

    FIRSTFAULT_DATABASE_URL=postgresql://.../postgres FIRSTFAULT_REDIS_URL=redis://... \\
    .venv/bin/python -m benchmarks.worker_scaling [--jobs 1024] [--wait 0.03] [--workers 8 1]

Every stage waits for a fixed time per job, once outside its transactions and once inside each, with its locks held.
Each run makes a database of its own, accepts all the uploads, and then lets the workers go.
"""

import argparse
import os
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path
from urllib.parse import urlsplit

import psycopg

from benchmarks.scale import HEADER
from tests.services.site import Site, wait_for
from tests.services.slow_workers import end_state, start_slow_worker


def files_of(number):
    """Nine jobs in ten end well. The others fail on a node's fault or on their owner's error, which form incidents."""
    node, end, failed = f"gpu-{number % 500:03}", datetime(2026, 3, 2) + timedelta(minutes=number), number % 10 == 0
    start, state = end - timedelta(hours=1), "FAILED|1:0" if failed else "COMPLETED|0:0"
    owner, times = f"model-{number % 211}|u{number % 97}|team|train", f"{start:%FT%T}|{start:%FT%T}|{end:%FT%T}"
    files = {f"sacct-{number}.txt": f"{HEADER}{number}|{owner}|{state}|{times}|{node}|gres/gpu=8\n"}
    if number % 40 == 0:
        xid = "NVRM: Xid (PCI:0000:4c:00): 79, pid=71, GPU has fallen off the bus."
        return files | {
            f"syslog/{node}-{number}/messages": f"{end - timedelta(minutes=1):%FT%T}Z {node} kernel: {xid}\n"
        }
    error = 'Traceback (most recent call last):\n  File "train.py", line 9, in main\nKeyError: labels\n'
    return files | {f"slurm-{number}.out": "step 1\nstep 2\n" + error * failed}


def run(site, workers, options):
    """Returns the jobs done each second, and the end state."""
    gate = site.folder / "go"
    site.serve("--no-worker")
    site.upload(files_of(options.jobs + 1))  # this one makes the cluster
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
    parser.add_argument("--workers", type=int, nargs="+", default=[8, 1])
    options, url, results = parser.parse_args(), os.environ["FIRSTFAULT_DATABASE_URL"], {}
    for workers in options.workers:
        with tempfile.TemporaryDirectory() as folder, psycopg.connect(url, autocommit=True) as server:
            site, name = Site(Path(folder)), f"scaling_{uuid.uuid4().hex}"
            site.env["FIRSTFAULT_DATABASE_URL"] = urlsplit(url)._replace(path=f"/{name}").geturl()
            site.env["FIRSTFAULT_REDIS_URL"] = os.environ["FIRSTFAULT_REDIS_URL"]
            del site.env["FIRSTFAULT_LEASE_SECONDS"]
            server.execute(f"CREATE DATABASE {name}")
            try:
                results[workers] = run(site, workers, options)
                print(f"{workers} workers did {results[workers][0]:.2f} jobs a second.", flush=True)
            finally:
                site.close()
                server.execute(f"DROP DATABASE {name} WITH (FORCE)")
    print("| Workers | Jobs a second | Times the first rate | Same end state |\n|--:|--:|--:|---|")
    first_rate, first_state = results[min(results)]
    for workers, (rate, state) in sorted(results.items()):
        print(f"| {workers} | {rate:.2f} | {rate / first_rate:.2f} | {'yes' if state == first_state else 'NO'} |")


if __name__ == "__main__":
    main()
