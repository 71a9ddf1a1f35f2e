"""Alert targets' URLs and sources' secrets are stored encrypted, and a wrong key loses none."""

import pytest
from django.db import connection

from ingest.models import DataSource
from reliability.credentials import credential_warnings
from reliability.models import AlertTarget
from tests.ingest.sources.stand_ins import StandIn
from tests.webapp.people import signed_in, with_token
from tests.webapp.reporting.receivers import Webhook, serving
from webapp.data_folder import encryption_keys

JSON, SECRET, OTHER_KEY = "application/json", "s3cr3t-value", "another key, of thirty-two characters"
SOURCE = "/api/v1/clusters/alpha/sources/prometheus/"


@pytest.fixture
def admin(cluster):
    return with_token("admin")


@pytest.fixture
def webhook(admin):
    with serving(Webhook, "json://{}/s3cretpath") as server:
        admin.post("/api/v1/alert-targets/", {"name": "Hook", "url": server.url, "events": ["feed"]}, JSON)
        yield server


@pytest.fixture
def prometheus(admin):
    with StandIn() as server:
        admin.put(SOURCE, {"url": server.url, "secret": SECRET}, JSON)
        yield server
        server.shutdown()


def stored():
    with connection.cursor() as cursor:
        cursor.execute("SELECT url FROM reliability_alerttarget UNION ALL SELECT secret FROM ingest_datasource")
        return [text for (text,) in cursor.fetchall()]


def test_the_database_holds_neither_in_the_clear(webhook, prometheus):
    assert [("s3cr" in text, "127.0.0.1" in text) for text in stored()] == [(False, False)] * 2
    assert (AlertTarget.objects.get().url, DataSource.objects.get().secret) == (webhook.url, SECRET)


def test_the_longest_secret_fits(admin, prometheus):
    assert admin.put(SOURCE, {"secret": "x" * 8000}, JSON).status_code == 200
    assert DataSource.objects.get().secret == "x" * 8000


def test_under_a_wrong_key_a_source_is_not_asked_and_the_error_names_the_setting(admin, webhook, prometheus, settings):
    settings.ENCRYPTION_KEYS = [OTHER_KEY]

    trial = admin.post(f"{SOURCE}test/").json()

    assert (trial["ok"], "FIRSTFAULT_ENCRYPTION_KEY" in trial["message"], prometheus.requests) == (False, True, [])
    assert [warning.partition(" cannot")[0] for warning in credential_warnings()] == [
        "The URL of the alert target Hook",
        "The secret of Prometheus in alpha",
    ]


def test_edits_under_a_wrong_key_lose_nothing(admin, cluster, webhook, prometheus, settings):
    right, before, pk = settings.ENCRYPTION_KEYS, stored(), AlertTarget.objects.get().pk
    settings.ENCRYPTION_KEYS = [OTHER_KEY]
    browser, numbers = signed_in("admin"), {"window_minutes": 60, "timeout_seconds": 5, "requests_per_minute": 60}

    answers = [
        admin.patch(f"/api/v1/alert-targets/{pk}/", {"min_gpus": 8}, JSON),
        admin.put(SOURCE, {"tenant": "a"}, JSON),
        browser.post(f"/settings/alerts/{pk}/", {"name": "Hook", "events": ["feed"], "min_gpus": 0, "url": ""}),
        browser.post(f"/settings/sources/{cluster.pk}/prometheus/", {"url": prometheus.url, **numbers}),
    ]

    assert ([answer.status_code for answer in answers], stored()) == ([200, 200, 302, 302], before)
    settings.ENCRYPTION_KEYS = right
    assert (AlertTarget.objects.get().url, DataSource.objects.get().secret) == (webhook.url, SECRET)


def test_what_was_entered_while_the_key_was_missing_is_still_read_once_it_is_back(admin, webhook, settings, tmp_path):
    right = settings.ENCRYPTION_KEYS
    settings.ENCRYPTION_KEYS = encryption_keys(tmp_path, [])
    admin.put(SOURCE, {"url": "http://127.0.0.1:1", "secret": SECRET}, JSON)

    settings.ENCRYPTION_KEYS = encryption_keys(tmp_path, right)

    assert (AlertTarget.objects.get().url, DataSource.objects.get().secret) == (webhook.url, SECRET)


def test_a_stored_text_that_is_pasted_as_a_secret_is_not_decrypted(admin, webhook):
    (text,) = stored()

    admin.put(SOURCE, {"url": "http://127.0.0.1:1", "secret": text}, JSON)

    assert DataSource.objects.get().secret == text
