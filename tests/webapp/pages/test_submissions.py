import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.contrib import messages
from django.db import connection
from django.test import Client

from ingest.models import Node
from reliability.models import AuditEntry, Note
from tests.webapp.people import person
from webapp.accounts.models import Token
from webapp.pages import notes, submissions

FORM = "application/x-www-form-urlencoded"
SHOWN = {"csrfmiddlewaretoken": "of one showing of the form", "submission": "1-2-3"}


@pytest.fixture
def note_address(cluster):
    return f"/notes/node/{Node.objects.create(cluster=cluster, name='gpu-01').pk}/"


def levels(response):
    return [message.level for message in response.context["messages"]]


def test_a_form_that_arrives_twice_is_saved_once_and_leads_to_the_same_page(admin, note_address):
    form = SHOWN | {"text": "Reseated", "next": "/audit/"}

    first, second = (admin.post(note_address, form, follow=True) for _ in range(2))

    assert (Note.objects.count(), second.redirect_chain) == (1, first.redirect_chain)
    assert (levels(first), levels(second)) == ([messages.SUCCESS], [messages.INFO])
    assert admin.cookies[submissions.SAVED_COOKIE].value == "1-2-3"
    admin.post(note_address, form | {"submission": "4-5-6"})
    assert Note.objects.count() == 2


def test_a_secret_is_made_once_and_is_not_stored_for_the_second_click(admin):
    first, second = (
        admin.post("/settings/tokens/", SHOWN | {"name": "ci", "role": "admin"}, follow=True) for _ in "12"
    )

    assert (Token.objects.count(), first.context["secret"].value in second.text) == (1, False)
    assert "sent twice" in second.text


def test_a_refused_form_keeps_its_draft_and_is_judged_again(admin, cluster):
    for _ in range(2):
        page = admin.post(f"/settings/clusters/{cluster.pk}/name/", SHOWN | {"name": "two words"}, follow=True)
        assert levels(page) == [messages.ERROR]

    assert submissions.SAVED_COOKIE not in admin.cookies


def test_the_second_click_waits_for_the_first(transactional_db, note_address, monkeypatch):
    rita, is_valid, is_waiting = person("reviewer"), notes.NoteForm.is_valid, threading.Event()
    monkeypatch.setattr(notes.NoteForm, "is_valid", lambda form: is_waiting.wait(10) and is_valid(form))
    monkeypatch.setattr(submissions.time, "sleep", lambda _: is_waiting.set())
    clients = [Client(), Client()]
    for client in clients:
        client.force_login(rita)

    def click(client):
        try:
            return client.post(note_address, SHOWN | {"text": "Reseated", "next": "/audit/"}).url
        finally:
            connection.close()

    with ThreadPoolExecutor() as pool:
        assert (list(pool.map(click, clients)), Note.objects.count()) == (["/audit/"] * 2, 1)


def test_after_a_session_has_ended_signing_in_leads_back_to_the_page_of_the_form(client, note_address):
    without_cookies = Client(enforce_csrf_checks=True)

    asked = client.post(note_address, "came_from=/nodes/1/?to=x", FORM, follow=True)

    assert (asked.context["next"], "was not saved" in asked.text) == ("/nodes/1/?to=x", True)
    referred = without_cookies.post(note_address, headers={"Referer": "http://testserver/nodes/1/"})
    assert referred.url == "/sign-in/?next=/nodes/1/"
    outside = client.post(note_address, "came_from=//example.org/", FORM, headers={"Referer": "http://example.org/a"})
    assert outside.url == "/sign-in/?next=/"
    polled = client.get("/feeds/", headers={"HX-Request": "true"})
    assert (polled.status_code, "signedOut" in polled["HX-Trigger"]) == (204, True)


def test_the_address_of_a_form_explains_itself(admin, note_address):
    page = admin.get(note_address)

    assert (page.status_code, "only receives a form" in page.text) == (405, True)


def test_success_is_reported_and_audited_only_when_something_changed(admin, cluster):
    admin.post("/settings/tokens/", {"name": "ci", "role": "admin"})
    admin.post("/settings/clusters/demo/")
    admin.post("/alerts/", {"cluster": cluster.pk, "hours": 1, "reason": "New trays"}, follow=True)
    target = {"name": "Hook", "url": "json://127.0.0.1:9/hook", "events": ["feed"], "min_gpus": 0}
    admin.post("/settings/alerts/new/", target, follow=True)
    [hook] = admin.get("/api/v1/alert-targets/").json()["results"]
    source = {"url": "http://127.0.0.1:9", "window_minutes": 60, "timeout_seconds": 5, "requests_per_minute": 9}
    changes = {
        f"/settings/clusters/{cluster.pk}/zone/": {"timezone": "Asia/Tokyo"},
        f"/settings/clusters/{cluster.pk}/name/": {"name": "east"},
        f"/settings/clusters/{cluster.pk}/price/": {"gpu_hour_price": "2.5", "currency": "EUR"},
        "/settings/clusters/demo/remove/": {},
        f"/settings/people/{person('viewer').pk}/": {"role": "reviewer", "is_active": "on"},
        f"/settings/tokens/{Token.objects.get().pk}/revoke/": {},
        f"/settings/sources/{cluster.pk}/loki/": source,
        f"/settings/alerts/{hook['id']}/": target | {"min_gpus": 8},
        f"/alerts/silences/{cluster.silences.get().pk}/end/": {},
        f"/reports/schedule/{cluster.pk}/": {"mode": "off"},
    }

    for address, form in changes.items():
        assert levels(admin.post(address, form, follow=True)) == [messages.SUCCESS], address
        audited = AuditEntry.objects.count()
        assert levels(admin.post(address, form, follow=True)) == [messages.INFO], address
        assert AuditEntry.objects.count() == audited, address
