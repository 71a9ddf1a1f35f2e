"""Four jobs that failed on an error that no rule knows, and a reviewer who knows better."""

from ingest.outbox.inline import run_due_tasks
from reliability.review.overrides import OverrideInput, override
from tests.reliability.scenes import DAY, attempt, job
from tests.webapp.people import person

SECRET = "hf_" + "Zq7" * 10


def lease_jobs():
    files = {}
    for number in (1, 2, 3, 4):
        error = f"RuntimeError: shardcache: lease {number}7 was revoked by cache-0{number} (token={SECRET})"
        files |= job(number, number * DAY, f"gpu-0{number}", user=f"user{number}", error=error)
    return files


def overridden(*jobs, to="storage"):
    reviewer = person("reviewer")
    made = [override(reviewer, attempt(one), OverrideInput(to), "The cache dropped it.") for one in jobs]
    run_due_tasks()
    return made
