"""What the log of changes costs an import, and how quick polling is among a million attempts.

    FIRSTFAULT_DATABASE_URL=postgresql://.../EMPTY FIRSTFAULT_DATA_DIR=/tmp/change-log \\
    .venv/bin/python -m benchmarks.change_log [--rows 10000] [--attempts 1000000]

The cost is the time that PostgreSQL counts in the triggers, which needs a superuser.
The polled attempts are copies of the imported ones.
"""

import argparse
import random
import statistics
import time
from datetime import timedelta

from benchmarks.scale import HEADER, NOW, job_files, sacct_row
from webapp.cli.database import open_database

UPLOADS = 30


def seconds_in_triggers(cursor):
    cursor.execute("SELECT pg_stat_force_next_flush()")
    cursor.execute("SELECT coalesce(sum(total_time), 0) / 1000 FROM pg_stat_user_functions")
    return cursor.fetchone()[0]


def imports(connection, rows):
    from ingest.models import Cluster
    from tests.ingest.sending import send

    rng, cluster, cursor = random.Random(1), Cluster.objects.create(name="alpha"), connection.cursor()
    sacct = HEADER + "".join(sacct_row(job + 1, NOW - timedelta(minutes=rows - job), rng) for job in range(rows))
    jobs = [job_files(10**8 + job, failed=job % 10 == 0) for job in range(UPLOADS + 1)]
    send(cluster, jobs.pop())  # which loads the rules
    cursor.execute("SET track_functions = 'pl'")
    for what, uploads in ((f"{rows:,} sacct rows", [{"sacct.txt": sacct}]), (f"{UPLOADS} uploads", jobs)):
        before, began = seconds_in_triggers(cursor), time.monotonic()
        for files in uploads:
            assert send(cluster, files).status == "done"
        whole, logging = time.monotonic() - began, seconds_in_triggers(cursor) - before
        print(
            f"{what}: {whole:.1f} s, of which the triggers took {logging:.3f} s, or {logging / whole:.1%}.", flush=True
        )


def polls(connection, attempts):
    from django.conf import settings

    from ingest.models import Attempt
    from tests.webapp.people import bearing
    from webapp.accounts.tokens import create_token

    settings.ALLOWED_HOSTS.append("testserver")
    viewer = bearing(create_token("viewer", "viewer")[1])
    limited = bearing(create_token("limited", "viewer", slurm_accounts=["team3"])[1])
    columns = ", ".join(f'"{field.column}"' for field in Attempt._meta.concrete_fields if not field.primary_key)
    with connection.cursor() as cursor:
        while (missing := attempts - Attempt.objects.count()) > 0:
            cursor.execute(
                f"INSERT INTO ingest_attempt ({columns}) SELECT {columns} FROM ingest_attempt LIMIT {missing}"
            )
        cursor.execute("ANALYZE")

    def milliseconds(client, address):
        began = time.monotonic()
        assert client.get(f"/api/v1/attempts/{address}").status_code == 200
        return 1000 * (time.monotonic() - began)

    milliseconds(viewer, "")  # which loads the views
    print(f"The first poll, which numbers the whole log: {milliseconds(viewer, 'updates/'):.0f} ms.")
    newest = viewer.get("/api/v1/attempts/updates/").json()["cursor"]
    calls = {
        "Nothing has changed": (viewer, f"updates/?cursor={newest}"),
        "100 changes": (viewer, "updates/?cursor=attempts-0-0-0"),
        "1,000 changes, for one team": (limited, "updates/?cursor=attempts-0-0-0&limit=1000"),
        "A page of the list itself": (viewer, ""),
    }
    for what, call in calls.items():
        print(f"{what}: {statistics.median(milliseconds(*call) for _ in range(9)):.0f} ms.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--attempts", type=int, default=1_000_000)
    options = parser.parse_args()
    open_database()
    from django.db import connection

    imports(connection, options.rows)
    polls(connection, options.attempts)


if __name__ == "__main__":
    main()
