"""How long the job page and the log viewer take to answer, for a simulated job of 2,000 nodes and 16,000 ranks.

    python benchmarks/job_page_speed.py [LOG]

With LOG, that file is imported too and the log viewer is timed on it. Times are CPU milliseconds in the web process.
The comparison with the last good attempt is timed on two logs of 10 MB, and on two of 1 GB.
"""

import io
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
REPEATS = 9


def timed(client, address):
    times = []
    for _ in range(REPEATS):
        began = time.process_time()
        response = client.get(address, headers={"Host": "localhost"})
        times.append(time.process_time() - began)
        assert response.status_code == 200, address
    return f"{median(times) * 1000:6.0f} ms {len(response.content) / 1000:6.0f} kB"


def searched(client, stream, query):
    began, start, found = time.process_time(), 1, 0
    while start:
        answer = client.get(f"/api/v1/logs/{stream.pk}/search/?{query}&start={start}", headers={"Host": "localhost"})
        start, found = answer.json()["resume_at"], found + len(answer.json()["lines"])
    return f"{stream.size / 1e6 / (time.process_time() - began):6.0f} MB/s, {found} lines"


def compared(client, megabytes):
    """A job that completed, and one of the same name that failed two days later."""
    from benchmarks.diagnose_speed import ROOT, training
    from ingest.models import Attempt, Cluster
    from ingest.outbox.inline import run_due_tasks
    from ingest.uploads import IncomingFile, accept_upload
    from tests.webapp.pages.evidence import HEADER

    cluster = Cluster.objects.create(name=f"compared-{megabytes}")
    for job, day, state, ending in ((1, "2026-03-02", "COMPLETED|0:0", ""), (2, "2026-03-04", "FAILED|1:0", ROOT)):
        record = f"{job}|train|u1|speech|{state}|{day}T08:00:00|{day}T08:00:00|{day}T23:00:00|node[0000-2047]|"
        with tempfile.TemporaryFile() as log:
            log.writelines(page.replace("2026-03-02", day).encode() for page in training(megabytes * 10**6))
            log.write(ending.encode())
            log.seek(0)
            sacct = io.BytesIO(f"{HEADER}\n{record}gres/gpu=16384\n".encode())
            accept_upload(cluster, [IncomingFile(f"sacct-{job}.txt", sacct), IncomingFile(f"slurm-{job}.out", log)])
        run_due_tasks()
    failed = Attempt.objects.get(cluster=cluster, job="2").pk
    assert client.get(f"/api/v1/attempts/{failed}/comparison/", headers={"Host": "localhost"}).json()["output"]
    return f"{timed(client, f'/jobs/{failed}/comparison/')}; the job's page {timed(client, f'/jobs/{failed}/')}"


def main(log):
    from webapp.cli.database import open_database

    open_database()
    from ingest.models import Attempt, Cluster, Stream
    from ingest.outbox.inline import run_due_tasks
    from ingest.store.lines import read_masked
    from ingest.uploads import IncomingFile, accept_upload
    from tests.ingest.sending import send
    from tests.webapp.pages.large_job import large_job
    from tests.webapp.people import signed_in

    send(Cluster.objects.create(name="large"), large_job(nodes=2000, measured=32, minutes=100))
    client, attempt = signed_in("reviewer"), Attempt.objects.get(number=2)
    print("job page            ", timed(client, f"/jobs/{attempt.pk}/"))
    print("its metrics         ", timed(client, f"/jobs/{attempt.pk}/metrics/"))
    if log:
        with log.open("rb") as file:
            accept_upload(Cluster.objects.create(name="given"), [IncomingFile(log.name, file)])
        run_due_tasks()
    stream = Stream.objects.filter(kind="job output").latest("size")
    print(f"log of {stream.size / 1e6:,.0f} MB and {stream.lines:,} lines")
    for line in (1, stream.lines // 2, stream.lines):
        print(f"line {line:<15,}", timed(client, f"/logs/{stream.pk}/?line={line}"))
    for query in ("q=no-such-text", "rank=9000"):
        print(f"{query:20}", searched(client, stream, query))
    began = time.process_time()
    size = sum(map(len, read_masked(stream)))
    print(f"download             {size / 1e6 / (time.process_time() - began):6.0f} MB/s")
    for megabytes in (10, 1000):
        print(f"comparison, {megabytes:4} MB ", compared(client, megabytes))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(FIRSTFAULT_DATA_DIR=scratch, FIRSTFAULT_DATABASE_URL="", FIRSTFAULT_STORAGE_URL="")
        main(Path(sys.argv[1]) if sys.argv[1:] else None)
