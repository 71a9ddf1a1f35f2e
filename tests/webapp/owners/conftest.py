import socket
from datetime import timedelta
from email import message_from_bytes, policy

import pytest
from aiosmtpd.controller import Controller
from django.utils import timezone

from ingest.models import Cluster, OutboxEntry
from ingest.outbox.entries import enqueue
from ingest.outbox.inline import run_due_tasks
from reliability.models import AlertTarget
from tests.ingest.sending import send
from tests.reliability.scenes import at


class Mailbox:
    """The handler of a real SMTP server. Each message has the envelope's `recipients`, and its `text`."""

    def __init__(self):
        self.got, self.answer = [], "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if self.answer.startswith("250"):
            message = message_from_bytes(envelope.content, policy=policy.default)
            message.recipients, message.text = envelope.rcpt_tos, message.get_body().get_content()
            self.got.append(message)
        return self.answer

    @property
    def subjects(self):
        return [one["Subject"].removeprefix("[alpha] ") for one in self.got]


@pytest.fixture
def mailbox():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
    server = Controller(Mailbox(), "127.0.0.1", port, server_hostname="mail.example.org", ready_timeout=60)
    server.start()
    server.handler.url = f"mailto://127.0.0.1:{port}?from=firstfault@example.org&to=ops@example.org&bcc=x@example.org"
    yield server.handler
    server.stop()


class Site:
    """Its clock starts on 2 March 2026, at 00:00."""

    def __init__(self, cluster):
        self.cluster, self.now = cluster, at(0)

    def gets(self, minute, files, then_wait=2):
        self.now = max(self.now, at(minute))
        send(self.cluster, files)
        self.waits(then_wait)

    def waits(self, minutes):
        for step in (0, minutes):
            self.now += timedelta(minutes=step)
            enqueue("reliability.tasks.tell_owners", self.cluster.pk)
            run_due_tasks()
        assert list(OutboxEntry.objects.exclude(error="").values_list("error", flat=True)) == []


@pytest.fixture
def alpha(cluster, monkeypatch, settings):
    settings.BASE_URL = "http://testserver"
    site = Site(cluster)
    monkeypatch.setattr(timezone, "now", lambda: site.now)
    Cluster.objects.update(created_at=site.now)
    cluster.refresh_from_db()
    return site


@pytest.fixture
def target(alpha, mailbox):
    return AlertTarget.objects.create(
        name="Owners", url=mailbox.url, mails_owners=True, address_pattern="{user}@example.org", owners_since=alpha.now
    )
