from datetime import timedelta

import pytest
from django.db.models import Min
from django.utils import timezone

from ingest.models import Cluster, OutboxEntry
from reliability.models import AlertTarget, Incident
from tests.ingest.sending import run_periodic_tasks
from tests.reliability.scenes import at
from tests.webapp.people import person, signed_in
from tests.webapp.reporting.receivers import Mail, Webhook, serving


class Clock:
    """It starts on Monday 2 March 2026, at 00:00."""

    now = at(0)

    def reach(self, time):
        """Jump there, as after downtime, and tick once."""
        Incident.objects.filter(created_at__gt=time).update(created_at=self.now)  # its default is the real clock
        self.now = time
        run_periodic_tasks()
        assert list(OutboxEntry.objects.exclude(error="").values_list("error", flat=True)) == []

    def wait(self, **length):
        self.reach(self.now + timedelta(**length))

    def next_try(self):
        self.reach(OutboxEntry.objects.filter(task="webapp.tasks.send_message").aggregate(at=Min("due_at"))["at"])


@pytest.fixture
def clock(monkeypatch, cluster):
    clock = Clock()
    monkeypatch.setattr(timezone, "now", lambda: clock.now)
    Cluster.objects.update(created_at=clock.now)
    cluster.refresh_from_db()
    return clock


@pytest.fixture
def webhook():
    with serving(Webhook, "json://{}/hooks/s3cretpath") as server:
        yield server


@pytest.fixture
def mail():
    with serving(Mail, "mailto://{}?from=firstfault@example.org&to=lead@example.org") as server:
        yield server


@pytest.fixture
def target(clock):
    def add(receiver, events=AlertTarget.Event.values, **route):
        name = f"target-{AlertTarget.objects.count()}"
        return AlertTarget.objects.create(name=name, url=receiver.url, events=events, since=clock.now, **route)

    return add


@pytest.fixture
def rita(db):
    return person("reviewer", "rita")


@pytest.fixture
def reviewer(db):
    return signed_in("reviewer")
