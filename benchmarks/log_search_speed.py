"""Stores gigabytes of simulated logs, indexes them, and times searches through the API.

    .venv/bin/python -m benchmarks.log_search_speed [GIGABYTES [FOLDER]]

The logs are put straight into the evidence store, each with an attempt, and are not diagnosed. It uses SQLite, or the
empty database in FIRSTFAULT_DATABASE_URL. With a new FOLDER, they are kept there for another run.
"""

import os
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from itertools import chain
from statistics import median
from unittest.mock import patch

from more_itertools import chunked

from benchmarks.simulated_logs import simulated_log

# For each kind of file: its size, its share of all bytes, and whether it is a node's log.
KINDS = ((200e6, 0.3, False), (10e6, 0.4, False), (100e3, 0.2, False), (500e3, 0.1, True))
NEEDLES = b"\n".join(
    [
        b"[rank7]: RuntimeError: CUDA error: uncorrectable NVLink error detected during the execution",
        b"gpu-0417:52113:52201 [3] NCCL WARN Cuda failure at 0x7f3a9c01b2e8 on GPU 1650924012345",
        "[rank7]: ValueError: 显存不足\n".encode(),
    ]
)
SEARCHES = {
    "Rare words": {"q": "uncorrectable nvlink"},
    "A rare address": {"q": "0x7f3a9c01b2e8"},
    "A rare serial number": {"q": "1650924012345"},
    "Rare Chinese words": {"q": "显存不足"},
    "A whole rare line": {"q": NEEDLES.split(b"\n")[1].decode()},
    "Rare words, of one user": {"q": "uncorrectable nvlink", "user": "u0"},
    "Absent words": {"q": "fell off the bus"},
    "Three absent letters": {"q": "xid"},
    "An absent node": {"q": "gpu-9417"},
    "Nine digits": {"q": "918273645"},
    "A common word": {"q": "iteration"},
    "A common word, of one user": {"q": "iteration", "user": "u7"},
}
REPEATS = 5


def store(cluster, total):
    """The kinds take turns. The first file of each kind, so among the oldest, ends with the rare lines."""
    from ingest.imports.streams import FileToStore, ReceivedFile, store_files
    from ingest.models import Attempt, Job, OutputRange
    from ingest.outbox.claims import atomic
    from ingest.readers.results import FileKind, ParsedFile
    from ingest.store.segments import SegmentWriter, joined

    counts = [(max(1, round(total * share / size)), min(size, total * share), node) for size, share, node in KINDS]
    files = sorted((at / count, int(size), node) for count, size, node in counts for at in range(count))

    def received(number, place, size, is_syslog):
        text = chain(simulated_log(number, size, is_syslog), [] if place else [NEEDLES])
        content = SegmentWriter(joined(text), cluster.pk).finish()
        parsed = ParsedFile(kind=FileKind.SYSLOG if is_syslog else FileKind.JOB_OUTPUT, format="simulated")
        return FileToStore(ReceivedFile(f"{number}.log", content, parsed, ()))

    for batch in chunked(enumerate(files), 500):
        sent, start = [received(number, *file) for number, file in batch], datetime(2026, 1, 1, tzinfo=UTC)
        with atomic():
            outputs = [one.stream for one in store_files(cluster.pk, sent) if one.stream.kind == FileKind.JOB_OUTPUT]
            jobs = Job.objects.bulk_create(Job(cluster=cluster, scheduler_id=stream.pk) for stream in outputs)
            same = {"cluster": cluster, "start": start, "when": start + timedelta(days=300)}
            attempts = Attempt.objects.bulk_create(
                Attempt(parent_job=job, job=job.scheduler_id, user=f"u{job.scheduler_id // 5 % 40}", **same)
                for job in jobs
            )
            OutputRange.objects.bulk_create(
                OutputRange(attempt=attempt, stream=stream, first_line=1, last_line=stream.lines)
                for attempt, stream in zip(attempts, outputs, strict=True)
            )


def search(client, query):
    """Seconds until the end of the logs, or until 100 lines."""
    began, found, address = time.perf_counter(), 0, "/api/v1/search/"
    while address and found < 100:
        answer = client.get(address, query, headers={"Host": "localhost"}).json()
        found, address, query = answer["found"], answer["next"], None
    return time.perf_counter() - began, found


def main(total):
    from webapp.cli.database import open_database

    open_database()
    from django.conf import settings
    from django.db import connection
    from django.db.models import Sum
    from django.db.models.functions import Length

    from ingest.log_index import building
    from ingest.log_search import search_lines
    from ingest.models import Cluster, Postings, Segment
    from ingest.postgresql import analyse_grown_tables
    from tests.webapp.people import bearing
    from webapp.accounts.tokens import create_token

    cluster, is_new = Cluster.objects.get_or_create(name="alpha")
    if is_new:
        store(cluster, total)
    size = cluster.streams.aggregate(size=Sum("size"))["size"]
    packed = sum(path.stat().st_size for path in settings.DATA_DIR.rglob("*.zst"))
    print(f"{size / 1e9:.2f} GB in {cluster.streams.count():,} files, stored in {packed / size:.1%}.", flush=True)
    waiting, began = Segment.objects.filter(shard=None).aggregate(size=Sum("size"))["size"], time.process_time()
    with patch.object(building, "MIN_SEGMENTS", 1):
        while building.index_more(cluster.pk):
            pass
    if waiting:
        print(f"Indexing takes {(time.process_time() - began) / waiting * 1e8:.2f} ms of CPU for 100 kB.")
    largest, start, began = cluster.streams.latest("size"), 1, time.process_time()
    while start:
        start = search_lines(largest, start, "nowhere").resume_at
    print(f"Without the index, a log is searched at {largest.size / 1e6 / (time.process_time() - began):.0f} MB/s.")
    print(f"The index takes {Postings.objects.aggregate(size=Sum(Length('bitmap')))['size'] / size:.1%}.")
    name = str(time.time_ns())
    client = bearing(create_token(name, "admin")[1])
    limited = bearing(create_token(f"{name}-limited", "viewer", slurm_users=["u0"])[1])
    if connection.vendor == "postgresql":
        analyse_grown_tables()
    search(client, {"q": "the first request loads the modules"})
    print("| String | Lines | First s | Median s |\n|---|--:|--:|--:|")
    runs = [(name, client, query) for name, query in SEARCHES.items()]
    for name, reader, query in [*runs, ("Rare words, as a viewer of one user", limited, SEARCHES["Rare words"])]:
        times, found = zip(*(search(reader, query) for _ in range(REPEATS)), strict=True)
        print(f"| {name} | {found[0]} | {times[0]:.2f} | {median(times):.2f} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(FIRSTFAULT_DATA_DIR=sys.argv[2] if sys.argv[2:] else scratch, FIRSTFAULT_STORAGE_URL="")
        os.fsync = lambda descriptor: None  # storing is not what is timed
        main(float(sys.argv[1] if sys.argv[1:] else 10) * 1e9)
