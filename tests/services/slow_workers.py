"""Real workers whose every stage takes extra time, so that their transactions overlap whatever the number of cores."""

import sys
import time
from collections import defaultdict
from operator import itemgetter
from pathlib import Path

from tests.services.site import wait_for

ONE_TRANSACTION_AN_ID = ("find_unexplained_errors",)

of_an_incident = itemgetter("title", "sub_domain", "cause", "start", "end", "status", "nodes", "gpu_hours_lost")
of_the_figures = itemgetter("failures", "availability", "mtbf", "mttr", "goodput", "gpu_hours_lost")


def start_slow_worker(site, seconds_a_job, concurrency, gate=Path()):
    """It does nothing until the file `gate` exists."""
    return site.start(sys.executable, "-m", __name__, str(seconds_a_job), str(concurrency), gate)


def end_state(site):
    """Once all work is done: the verdicts, the incidents and the figures, without the ids that depend on order."""

    def listed(address):
        while address:
            page = site.api.get(address).json()
            yield from page["results"]
            address = page["next"]

    wait_for(lambda: not any(site.api.get("/healthz").json()["work"][state] for state in ("waiting", "running")))
    assert {upload["status"] for upload in listed("/api/v1/uploads/")} == {"done"}
    attempts, members = list(listed("/api/v1/attempts/")), defaultdict(list)
    for attempt in attempts:
        members[attempt["incident"]].append((attempt["job"], attempt["attempt"]))
    figures = site.api.get("/api/v1/reliability/?cluster=alpha&from=2026-03-01&to=2026-03-09").json()
    return {
        "verdicts": {(one["job"], one["attempt"]): (one["verdict"], one["gpu_hours_lost"]) for one in attempts},
        "incidents": sorted((sorted(members[one["id"]]), of_an_incident(one)) for one in listed("/api/v1/incidents/")),
        "figures": of_the_figures(figures),
    }


def _slow_down(seconds_a_job, gate):
    from django.db.backends.base.base import BaseDatabaseWrapper

    from ingest.outbox.claims import Claim, current_claim
    from ingest.outbox.task import OutboxTask
    from reliability.runs import rollups

    claim_entry, run_claimed, finish = OutboxTask._claim, OutboxTask._run_claimed, Claim.finish
    add_to_rows, commit, waited = rollups.add_to_rows, BaseDatabaseWrapper.commit, []

    def wait(*, inside):
        if claim := current_claim.get():
            for_one_id = inside and claim.task.endswith(ONE_TRANSACTION_AN_ID)
            time.sleep(seconds_a_job * (1 if for_one_id else len(claim.ids)))

    def claim_after_the_gate(task, entry_id):
        while not gate.exists():
            time.sleep(0.05)
        return claim_entry(task, entry_id)

    def wait_and_run(task, claim):
        wait(inside=False)
        run_claimed(task, claim)

    def wait_and_add_to_rollups(*arguments):
        """This one statement ends its stage. All workers add to the same rows, so the stage's work comes before it."""
        wait(inside=True)
        waited.append(True)
        add_to_rows(*arguments)

    def wait_and_commit(database):
        if not waited:
            wait(inside=True)
        waited.clear()
        commit(database)

    def finish_at_once(claim):
        """Deleting the outbox entry is no part of a stage's work."""
        waited.append(True)
        finish(claim)

    OutboxTask._claim, OutboxTask._run_claimed, Claim.finish = claim_after_the_gate, wait_and_run, finish_at_once
    rollups.add_to_rows, BaseDatabaseWrapper.commit = wait_and_add_to_rollups, wait_and_commit


if __name__ == "__main__":
    from webapp.cli.database import open_database
    from webapp.cli.main import main

    open_database()
    _slow_down(float(sys.argv[1]), Path(sys.argv[3]))
    main(["worker", "--concurrency", sys.argv[2]])
