import os
import subprocess
import sys
from datetime import timedelta
from types import SimpleNamespace

import click
import pytest
from django.db import connection
from django.db.migrations.recorder import MigrationRecorder
from django.utils import timezone

from ingest.outbox.entries import enqueue
from webapp.accounts.models import User
from webapp.api import policies
from webapp.cli.database import open_database


def test_djangos_deployment_check_is_clean_behind_https():
    environment = os.environ | {"FIRSTFAULT_BASE_URL": "https://firstfault.example.org"}
    command = ["manage.py", "check", "--deploy", "--fail-level=WARNING", "--settings=webapp.settings"]

    done = subprocess.run([sys.executable, *command], env=environment, capture_output=True, text=True)

    assert (done.stderr, done.stdout) == ("", "System check identified no issues (0 silenced).\n")


@pytest.mark.parametrize("address", ["/healthz", "/readyz"])
def test_the_probes_show_how_much_work_waits_and_for_how_long(client, cluster, address):
    for key, minutes in (("a", -5), ("b", -1), ("later", 60)):
        enqueue("ingest.tasks.diagnose_jobs", cluster.pk, [key], not_before=timezone.now() + timedelta(minutes=minutes))

    work = client.get(address).json()["work"]

    assert (work["waiting"], work["running"], work["failed"], work["oldest_seconds"] // 60) == (2, 0, 0, 5)
    client.force_login(User.objects.create(username="u1"))
    assert 'firstfault_work_items{state="waiting"} 2.0' in client.get("/metrics").text


def test_a_client_past_the_rate_is_told_when_to_come_back(client, db, settings, monkeypatch):
    settings.REQUESTS_PER_MINUTE = 2
    client.force_login(User.objects.create(username="u1"))

    def ask_at(second):
        monkeypatch.setattr(policies, "time", SimpleNamespace(time=lambda: second))
        return client.get("/api/v1/clusters/")

    answers = [ask_at(second) for second in (0, 10, 20, 60)]

    assert [answer.status_code for answer in answers] == [200, 200, 429, 200]
    assert answers[2].headers["Retry-After"] == "40"


def test_a_newer_versions_database_is_left_alone(db):
    MigrationRecorder(connection).record_applied("ingest", "9999_from_the_future")

    with pytest.raises(click.ClickException, match="newer Firstfault"):
        open_database()
