"""People and the worker, at the same moment, on real connections."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from django.db import connection

from reliability.review.incident_edits import edit, merge
from reliability.review.notes import add_note
from reliability.review.overrides import OverrideInput, override
from tests.reliability.scenes import attempt, grouped, incident_of, killed

TICKET = "https://tickets.example.org/HPC-1"


@pytest.mark.django_db(transaction=True)
def test_nothing_is_lost(send, cluster, rita, omar):
    send(cluster, killed(1, 100) | killed(2, 500, "gpu-02"))
    one, two, first = incident_of(1), incident_of(2), attempt(1)
    changes = [
        lambda: edit(rita, one, {"assignee": rita}, revision=1),
        lambda: edit(omar, one, {"ticket": TICKET}, revision=1),
        lambda: override(omar, first, OverrideInput("hardware", "bad_riser"), "Seen on the bench."),
        lambda: add_note(omar, two, "Same shelf?"),
        lambda: merge(rita, one, [two]),
        lambda: send(cluster, killed(3, 700, "gpu-02")),
    ]
    together = Barrier(len(changes))

    def make(change):
        together.wait()
        try:
            change()
        finally:
            connection.close()

    with ThreadPoolExecutor(len(changes)) as pool:
        list(pool.map(make, changes))

    merged = incident_of(3)
    assert (grouped(), merged, merged.assignee, merged.ticket) == ([["1", "2", "3"]], one, rita, TICKET)
    assert (merged.cause, merged.notes.count(), merged.attempt_count) == ("bad_riser", 1, 3)
