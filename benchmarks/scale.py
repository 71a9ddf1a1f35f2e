"""A 100,000-GPU fleet on PostgreSQL and Redis, with real workers. Prints Markdown tables.

    FIRSTFAULT_DATABASE_URL=postgresql://.../EMPTY FIRSTFAULT_REDIS_URL=redis://... FIRSTFAULT_DATA_DIR=/tmp/scale \\
    .venv/bin/python -m benchmarks.scale [--attempts 1000000] [--workers 2] [PART...]

history  imports 12,500 nodes, a year of outages, and that year's sacct rows
gpus     imports the serial numbers of 100,000 GPUs, and the nodes' versions
pages    times every page and list call, or those that --only matches, one request at a time
uploads  sends jobs with 100 kB logs, nine clean to one failed, first at once and then at a steady rate
rules    saves three kinds of site rule, and times each until the stored jobs follow it
large    sends small jobs while a 5 GB log is being read
"""

import argparse
import math
import os
import random
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psycopg

from benchmarks.fleet_files import NODES, fleet_files, gpu_files
from benchmarks.page_times import pages
from tests.services.site import COMMAND, Site, alive_in_group, wait_for

CLUSTER = "alpha"
RULES = "/api/v1/site-rules/"
STEADY = 40  # attempts a second
NOW = datetime.now(UTC)
HEADER = "JobID|JobName|User|Account|Partition|State|ExitCode|Submit|Start|End|NodeList|AllocTRES\n"
STATES = {"COMPLETED": 900, "FAILED": 60, "CANCELLED": 25, "TIMEOUT": 12, "NODE_FAIL": 3}
SIZES = {1: 800, 2: 100, 4: 50, 8: 30, 16: 15, 64: 4, 512: 1}


def sacct_row(job, end, rng, state=None):
    state = state or rng.choices(list(STATES), list(STATES.values()))[0]
    size, user = rng.choices(list(SIZES), list(SIZES.values()))[0], rng.randrange(400)
    start, first = end - timedelta(minutes=rng.lognormvariate(4, 1.2)), rng.randrange(NODES - size)
    times = "|".join(f"{moment:%FT%T}" for moment in (start - timedelta(minutes=3), start, end))
    owner = f"model-{rng.randrange(50)}|u{user}|team{user // 20}|{'train' if size > 2 else 'batch'}"
    nodes = f"n[{first:05}-{first + size - 1:05}]"
    return f"{job}|{owner}|{state}|{int(state == 'FAILED')}:0|{times}|{nodes}|gres/gpu={8 * size}\n"


def folder_of(files, folder):
    folder.mkdir()
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


def time_imports(site, paths):
    print("| Import | Seconds |\n|---|--:|")
    for what, path in paths.items():
        began = time.monotonic()
        assert site.start(*COMMAND, "import", path, "--cluster", CLUSTER).wait() == 0, site.log.read_text()
        print(f"| {what} | {time.monotonic() - began:.0f} |", flush=True)


def history(site, options):
    rng, fleet, sacct = random.Random(1), folder_of(fleet_files(), site.folder / "fleet"), site.folder / "sacct.txt"
    with sacct.open("w") as file:
        file.write(HEADER)
        for job in range(options.attempts):
            file.write(sacct_row(job + 1, NOW - timedelta(days=365) * (1 - job / options.attempts), rng))
    time_imports(site, {"Nodes and outages": fleet, f"{options.attempts:,} sacct rows": sacct})


def gpus(site, _options):
    time_imports(site, {"GPUs and versions": folder_of(gpu_files(), site.folder / "gpus")})


def job_files(job, failed):
    rng, end = random.Random(job), datetime.now(UTC)
    step = " iteration {:8d}/ 2000000 | elapsed time per iteration (ms): 412.5 | lm loss: 2.113E+00 |\n"
    log = "".join(step.format(number) for number in range(1080))
    if failed:
        log += f'[rank3]: Traceback (most recent call last):\n[rank3]:   File "a.py"\n[rank3]: KeyError: {job}\n'
    record = HEADER + sacct_row(job, end, rng, "FAILED" if failed else "COMPLETED")
    return {f"sacct-{job}.txt": record, f"slurm-{job}.out": log}


def seconds_to_diagnose(site):
    [files], began = new_jobs(1), time.monotonic()
    site.wait_until("done", site.upload(files))
    return time.monotonic() - began


def new_jobs(count):
    first = random.randrange(10**8, 10**9)
    return [job_files(first + number, failed=number % 10 == 0) for number in range(count)]


def is_working(site):
    work = site.api.get("/healthz").json()["work"]
    return work["waiting"] or work["running"]


def send(site, jobs, a_second=math.inf):
    """Returns when each upload was accepted, and when it was done: diagnosed, added to the rollups and grouped."""
    began = time.monotonic()

    def send_in_turn(place, files):
        time.sleep(max(0, began + place / a_second - time.monotonic()))
        return site.upload(files)

    with ThreadPoolExecutor(4) as senders:
        sent = list(senders.map(send_in_turn, range(len(jobs)), jobs))
    site.wait_until("done", sent[-1])
    wait_for(lambda: not is_working(site))
    uploads = [site.api.get(f"/api/v1/uploads/{upload}/").json() for upload in sent]
    assert {upload["status"] for upload in uploads} == {"done"}
    return [[datetime.fromisoformat(upload[time]) for time in ("created_at", "finished_at")] for upload in uploads]


def rate(times):
    return len(times) / (max(done for _, done in times) - min(accepted for accepted, _ in times)).total_seconds()


def uploads(site, options):
    alone = statistics.median(seconds_to_diagnose(site) for _ in range(5))
    print(f"One failed job by itself takes {alone:.1f} s.")
    print(f"Sent as fast as they are accepted: {rate(send(site, new_jobs(options.jobs))):.1f} attempts a second.")
    times = send(site, new_jobs(options.jobs), STEADY)
    waits = [(done - accepted).total_seconds() for accepted, done in times]
    middle, longest = statistics.median(waits), max(waits)
    print(f"Sent at {STEADY} a second: {rate(times):.1f} done a second, each in {middle:.1f} s, at most {longest:.1f}.")


def rules(site, _options):
    """Run `uploads` first, for the logs. The new rule matches the failed ones."""
    mark, versions = time.time_ns(), {one["name"]: one["version"] for one in site.api.get(RULES).json()["results"]}
    symptom = f'[[symptom]]\nid = "site.key"\ntitle = "No key"\nsub_domain = "storage"\naction = "Ask {mark}."\n'
    rule = 'id = "site-key"\npattern = "KeyError: [0-9]+$"\nemits = "site.key"\nmatches = ["KeyError: 10"]\n'
    changes = {
        "A new rule": f'{symptom}[[rule]]\n{rule}ignores = ["KeyError: a"]',
        "A built-in rule": f'[[rule]]\nid = "cuda-ecc"\nunless = "{mark}"',
        "The advice for a failed node": f'[[symptom]]\nid = "node.failed"\naction = "Ask {mark}."',
    }
    print("| Change | Seconds | New diagnoses |\n|---|--:|--:|")
    with psycopg.connect(site.env["FIRSTFAULT_DATABASE_URL"], autocommit=True) as database:
        for name, toml in changes.items():
            [(before,)], began = database.execute("SELECT count(*) FROM ingest_diagnosis"), time.monotonic()
            site.api.post(RULES, json={"name": name, "toml": toml, "version": versions.get(name, 0)}).raise_for_status()
            while is_working(site):
                time.sleep(0.5)
            seconds, [(after,)] = time.monotonic() - began, database.execute("SELECT count(*) FROM ingest_diagnosis")
            print(f"| {name} | {seconds:.0f} | {after - before:,} |", flush=True)


def large(site, options):
    log = site.folder / f"slurm-{random.randrange(10**8, 10**9)}.out"
    filler = "".join(f"n{n:05}:41:42 [0] NCCL INFO AllReduce: opCount {n:x} count 1048576\n" for n in range(12_000))
    with log.open("w") as file:
        while file.tell() < options.gigabytes * 1e9:
            file.write(filler)
    began, waits = time.monotonic(), []
    with log.open("rb") as file:
        address = f"/api/v1/clusters/{CLUSTER}/uploads/"
        sent = site.api.post(address, files={"file": (log.name, file)}, timeout=None)
    while site.api.get(sent.raise_for_status().headers["Location"]).json()["status"] in ("queued", "running"):
        waits.append(seconds_to_diagnose(site))
        time.sleep(2)
    print(f"{options.gigabytes} GB took {time.monotonic() - began:.0f} s. Small jobs took at most {max(waits):.1f} s.")


def peak_megabytes(site):
    statuses = (Path(f"/proc/{pid}/status").read_text() for one in site.servers for pid in alive_in_group(one))
    return max(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses) // 1024


def main():
    parts = {part.__name__: part for part in (history, gpus, pages, uploads, rules, large)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    for name, default in (("attempts", 1_000_000), ("workers", 2), ("runs", 20), ("jobs", 1200), ("gigabytes", 5)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--only", default="", metavar="REGEX", help="the addresses that `pages` times")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder))
        site.env = dict(os.environ)
        try:
            site.servers = [site.serve("--no-worker"), *(site.worker() for _ in range(options.workers))]
            for name in options.parts:
                parts[name](site, options)
                print(f"The largest web or worker process has reached {peak_megabytes(site)} MB.\n", flush=True)
        finally:
            site.close()


if __name__ == "__main__":
    main()
