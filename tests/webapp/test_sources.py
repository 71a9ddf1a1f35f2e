"""Setting up Prometheus and Loki, on the page and by API."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from ingest.models import Cluster, DataSource
from reliability.models import AuditEntry
from tests.ingest.sources.conftest import service  # noqa: F401
from tests.ingest.sources.scene import connect, ecc, record
from tests.webapp.people import signed_in, with_token

API = "/api/v1/clusters/alpha/sources/"
SECRET = "s3cr3t-value"
NUMBERS = {"window_minutes": 120, "timeout_seconds": 5, "requests_per_minute": 60}


@pytest.fixture
def url(request):
    return request.getfixturevalue("service").url


def put(client, **fields):
    return client.put(f"{API}loki/", fields, content_type="application/json")


def page_of(cluster):
    return f"/settings/sources/{cluster.pk}/prometheus/"


def test_the_api_connects_changes_tests_and_removes_and_never_shows_the_secret(cluster, url):
    admin = with_token("admin")

    answers = [put(admin, url=url, secret=SECRET), put(admin, tenant="a"), admin.get(API), admin.get(f"{API}loki/")]

    assert [answer.status_code for answer in answers] == [201, 200, 200, 200]
    assert (answers[-1].json()["has_secret"], DataSource.objects.get().secret) == (True, SECRET)
    assert SECRET not in f"{[answer.content for answer in answers]}{list(AuditEntry.objects.values())}"
    assert admin.post(f"{API}loki/test/").json()["ok"] is True
    assert admin.delete(f"{API}loki/").status_code == 204
    assert (DataSource.objects.count(), AuditEntry.objects.count()) == (0, 3)


@pytest.mark.parametrize(
    "wrong",
    [
        {"url": "file:///tmp/x"},
        {"url": "http://me:pw@127.0.0.1:1"},
        {"url": "http://127.0.0.1:99999"},
        {"query": '{job="syslog"}'},
        {"host_labels": 'a"}'},
        {"tenant": "a\nb"},
        {"ca_certificate": "nonsense"},
        {"requests_per_minute": 0},
    ],
)
def test_a_bad_setting_is_refused_by_name(cluster, url, wrong):
    refused = put(with_token("admin"), **{"url": url} | wrong)

    assert (refused.status_code, refused.json().keys()) == (400, wrong.keys())


def test_a_stored_secret_does_not_follow_the_address_to_another_server(cluster, url):
    connect(cluster, "loki", "http://127.0.0.1:1", secret=SECRET)
    connect(cluster, "prometheus", "http://127.0.0.1:1", secret=SECRET)

    by_api = put(with_token("admin"), url=url)
    by_page = signed_in().post(page_of(cluster), {"url": url, "test": "1", **NUMBERS})

    assert "Give the secret again" in by_api.json()["secret"][0]
    assert "Give the secret again" in by_page.text


@pytest.mark.parametrize("role", ["viewer", "reviewer"])
def test_only_an_admin_sees_or_changes_them(cluster, url, role):
    connect(cluster, "loki", url)
    token, person = with_token(role), signed_in(role)

    answers = [token.get(API), put(token, url=url), token.post(f"{API}loki/test/"), token.delete(f"{API}loki/")]
    answers += [
        person.get("/settings/sources/"),
        person.post(page_of(cluster)),
        person.post(f"{page_of(cluster)}remove/"),
    ]

    assert {answer.status_code for answer in answers} == {403}


def test_the_test_button_tries_what_is_typed_and_saves_nothing(cluster, request, url):
    request.getfixturevalue("service").series = [ecc(Hostname="gpu-1")]
    record(cluster)

    tried = signed_in().post(page_of(cluster), {"url": url, "test": "1", **NUMBERS}, headers={"HX-Request": "true"})

    assert "answers for 1 of the 2 nodes tried. It has nothing from gpu-2" in tried.text
    assert not DataSource.objects.exists()


def test_the_page_keeps_the_secret_unseen_until_it_is_removed(cluster, url):
    admin, form = signed_in(), {"url": url, **NUMBERS}

    refused = admin.post(page_of(cluster), form | {"secret": SECRET, "query": "up"})
    admin.post(page_of(cluster), form | {"secret": SECRET})
    admin.post(page_of(cluster), form)
    assert DataSource.objects.get().secret == SECRET
    assert SECRET not in refused.text + admin.get(page_of(cluster)).text + admin.get("/settings/sources/").text

    admin.post(page_of(cluster), form | {"remove_secret": "on"})
    assert DataSource.objects.get().secret == ""


def test_the_page_does_not_show_a_refused_address_again(cluster):
    page = signed_in("admin").post(f"/settings/sources/{cluster.pk}/loki/", {"url": "http://me:hunter22@127.0.0.1:1"})

    assert ("Give the address alone" in page.text, "hunter22" in page.text) == (True, False)


def test_the_list_makes_a_fixed_number_of_queries(cluster, url, django_assert_num_queries):
    admin = signed_in()
    with CaptureQueriesContext(connection) as queries:
        admin.get("/settings/sources/")
    count = len(queries)
    for name in "abc":
        connect(Cluster.objects.create(name=name), "loki", url)

    with django_assert_num_queries(count):
        assert url in admin.get("/settings/sources/").text
