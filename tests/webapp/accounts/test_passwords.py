from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from threading import Barrier, BrokenBarrierError

import pytest
from axes.models import AccessAttempt
from django.contrib.auth import get_user
from django.contrib.auth.backends import ModelBackend
from django.db import connection
from django.db.models import F
from django.test import Client

from tests.webapp.people import PASSWORD, follow_link, person
from webapp.accounts.links import sign_in_link

NEW = {"new_password1": "another long phrase", "new_password2": "another long phrase"}


@pytest.fixture
def oncall(db):
    return person("viewer", "oncall", PASSWORD)


def sign_in(client, password=PASSWORD, name="oncall", **more):
    return client.post("/sign-in/", {"username": name, "password": password, **more})


def guess(client, times):
    for _ in range(times):
        sign_in(client, "a wrong guess")


def test_signing_in_leads_to_the_page_that_was_asked_for(client, oncall):
    assert sign_in(client, next="/rules/").url == "/rules/"


def test_signing_in_never_leads_to_another_site(client, oncall):
    assert sign_in(client, next="https://elsewhere.invalid/").url == "/"


def test_a_wrong_password_and_an_unknown_name_get_the_same_answer(client, oncall):
    for response in (sign_in(client, "a wrong guess"), sign_in(client, name="nobody")):
        assert "That name and password do not match." in response.text


def test_after_five_failures_even_the_right_password_must_wait(client, oncall):
    guess(client, 5)

    assert "Too many failed tries" in sign_in(client).text
    assert not get_user(client).is_authenticated


def test_the_wait_ends(client, oncall):
    guess(client, 6)
    AccessAttempt.objects.update(attempt_time=F("attempt_time") - timedelta(minutes=15))

    assert sign_in(client).status_code == 302


def test_a_success_clears_the_count(client, oncall):
    guess(client, 4)
    sign_in(client)
    client.logout()
    guess(client, 4)

    assert sign_in(client).status_code == 302


def test_one_address_cannot_try_name_after_name(client, oncall):
    for number in range(50):
        sign_in(client, name=f"name-{number}")

    assert "Too many failed tries" in sign_in(client).text


def test_people_behind_one_address_do_not_lock_each_other_out(client, oncall):
    for number in range(49):
        sign_in(client, name=f"name-{number}")

    assert sign_in(client).status_code == 302


def test_a_name_is_counted_in_any_case_and_from_any_address(client, oncall):
    for number, name in enumerate(["oncall", "ONCALL", "Oncall", "onCall", "oncalL"]):
        client.post("/sign-in/", {"username": name, "password": "a wrong guess"}, REMOTE_ADDR=f"192.0.2.{number}")

    assert "Too many failed tries" in sign_in(client).text


def test_signing_in_to_ones_own_account_clears_nobody_elses_count(client, oncall):
    person("viewer", "guesser", PASSWORD)
    guess(client, 5)

    assert sign_in(Client(), name="guesser").status_code == 302
    assert "Too many failed tries" in sign_in(client).text


def test_a_refused_try_does_not_prolong_the_wait(client, oncall):
    guess(client, 5)
    AccessAttempt.objects.update(attempt_time=F("attempt_time") - timedelta(minutes=10))
    guess(client, 1)
    AccessAttempt.objects.update(attempt_time=F("attempt_time") - timedelta(minutes=5))

    assert sign_in(client).status_code == 302


def test_tries_from_something_that_is_no_ip_address_are_counted(oncall):
    client = Client(REMOTE_ADDR="unknown")
    guess(client, 5)

    assert "Too many failed tries" in sign_in(client).text


def test_no_password_is_stored_with_a_failed_try(client, oncall):
    guess(client, 1)

    assert "a wrong guess" not in str(AccessAttempt.objects.values().get())


@pytest.mark.django_db(transaction=True)
def test_guesses_that_are_sent_at_once_do_not_outrun_the_count(monkeypatch):
    checked, all_inside = [], Barrier(8)

    def check_slowly(backend, request, username=None, password=None):
        checked.append(password)
        with suppress(BrokenBarrierError):
            all_inside.wait(timeout=0.5)

    def guess_once(_):
        guess(Client(), 1)
        connection.close()

    monkeypatch.setattr(ModelBackend, "authenticate", check_slowly)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(guess_once, range(8)))

    assert len(checked) == 5


def test_a_change_of_password_needs_the_old_one(client, oncall):
    sign_in(client)

    assert client.post("/password/", NEW).status_code == 200
    assert client.post("/password/", {**NEW, "old_password": PASSWORD}).status_code == 302


def test_a_link_lets_someone_who_is_locked_out_set_a_new_password(client, oncall):
    guess(client, 6)

    assert follow_link(client, sign_in_link(oncall, "")).url == "/password/"
    client.post("/password/", NEW)
    client.post("/sign-out/")

    assert not get_user(client).is_authenticated
    assert sign_in(client, NEW["new_password1"]).status_code == 302


def test_disabling_a_person_ends_their_session(client, oncall):
    sign_in(client)
    oncall.is_active = False
    oncall.save()

    assert client.get("/jobs/").url == "/sign-in/?next=/jobs/"
