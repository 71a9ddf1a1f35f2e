"""What it costs the server to add a few lines to a running job's log, for a short log and a long one.

python benchmarks/growing_logs.py
"""

import os
import tempfile
import time
from datetime import UTC, datetime, timedelta

START = datetime(2026, 3, 2, 10, tzinfo=UTC)
JOBS, ROUNDS, LINES_A_PIECE = 50, 4, 5


def steps(first, count):
    return "".join(
        f" [{START + timedelta(seconds=n):%Y-%m-%d %H:%M:%S}] iteration {n}/ 9000000 | lm loss: 2.5 | {'.' * 200}\n"
        for n in range(first, first + count)
    ).encode()


def measure(name, jobs, lines):
    from ingest.clusters import ensure_cluster
    from ingest.collectors.messages import (
        FeedBatch,
        FeedMessage,
        FeedStatus,
        FollowedLog,
        LogChunk,
        ReportedFile,
        WatchedJobs,
    )
    from ingest.feeds.intake import receive
    from ingest.outbox.inline import run_due_tasks

    cluster, ids, offset = ensure_cluster(name), [str(job) for job in range(1, jobs + 1)], 0
    records = "JobID|State|Start|NodeList\n" + "".join(f"{job}|RUNNING|{START.isoformat()}|gpu-{job}\n" for job in ids)
    receive(
        cluster, "slurm", FeedMessage(FeedStatus("slurm"), FeedBatch([ReportedFile("sacct.txt", records.encode())]))
    )

    def add(first, count):
        nonlocal offset
        data, now = steps(first, count), START + timedelta(seconds=first + count)
        pieces = [LogChunk(job, FollowedLog(f"slurm-{job}.out", job), offset, data, now) for job in ids]
        receive(
            cluster, "slurm", FeedMessage(FeedStatus("slurm", watching=WatchedJobs(now, ids)), FeedBatch(pieces=pieces))
        )
        run_due_tasks()
        offset += len(data)

    for first in range(0, lines, 25_000):
        add(first, min(25_000, lines - first))
    rounds, began = ROUNDS * JOBS // jobs, time.process_time()
    for turn in range(rounds):
        add(lines + turn * LINES_A_PIECE, LINES_A_PIECE)
    print(f"| {jobs} | {offset / 1e6:.1f} | {(time.process_time() - began) / (rounds * jobs) * 1000:.0f} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FIRSTFAULT_DATA_DIR"] = folder
        from webapp.cli.database import open_database

        open_database()
        print("| Jobs a round | MB a log | CPU ms a log and round |\n|--:|--:|--:|")
        measure("many", JOBS, 400)
        measure("short", 1, 400)
        measure("long", 1, 1_000_000)
