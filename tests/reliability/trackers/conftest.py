from datetime import timedelta

import pytest
import time_machine

from ingest.outbox.entries import enqueue
from ingest.outbox.inline import run_due_tasks
from reliability.models import Tracker
from reliability.tickets.requests import SYNC
from reliability.trackers.github import GitHub
from tests.reliability.scenes import at
from tests.reliability.trackers.stand_ins import STAND_INS


@pytest.fixture
def clock():
    with time_machine.travel(at(130), tick=False) as clock:
        yield clock


@pytest.fixture
def remote(request, db, clock):
    """A stand-in, and the tracker that names it. It is GitLab unless the test is marked `in_each_tracker`."""
    with STAND_INS[getattr(request, "param", "gitlab")]() as stand_in, pytest.MonkeyPatch.context() as patch:
        patch.setattr(GitHub, "seconds_between_writes", 0)
        stand_in.tracker = Tracker.objects.create(**stand_in.settings)
        yield stand_in


@pytest.fixture
def sync(cluster, clock):
    """sync(1, 5) runs the task after one minute, and again after five more."""

    def run(*minutes):
        for waited in minutes or [0]:
            clock.shift(timedelta(minutes=waited))
            enqueue(SYNC, cluster.pk)
            run_due_tasks()

    return run
