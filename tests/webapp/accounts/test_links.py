from datetime import timedelta

import pytest
from django.contrib.auth import get_user
from django.test import Client
from django.utils import timezone

from tests.webapp.people import PASSWORD, follow_link, person
from webapp.accounts.links import first_sign_in_link, sign_in_link
from webapp.accounts.models import SignInLink, User

pytestmark = pytest.mark.django_db


def test_the_first_start_makes_an_admin_with_no_password_and_a_link_that_signs_them_in(client):
    response = follow_link(client, first_sign_in_link("http://testserver"))

    admin = get_user(client)
    assert (response.url, admin.username, admin.is_admin, admin.has_password) == ("/", "admin", True, False)


def test_once_an_admin_has_a_password_a_start_prints_no_secret():
    person("admin", password=PASSWORD)

    assert first_sign_in_link("http://testserver/") == "http://testserver/sign-in/"


def test_a_viewer_named_admin_is_not_promoted():
    person("viewer", "admin")

    first_sign_in_link("")

    assert User.objects.get(username="admin").role == "viewer"
    assert User.objects.filter(role="admin").count() == 1


def test_a_link_works_once(client):
    link = sign_in_link(person(), "")
    follow_link(Client(), link)

    assert follow_link(client, link).status_code == 410
    assert not get_user(client).is_authenticated


def test_a_chat_clients_preview_neither_spends_a_link_nor_signs_in(client):
    link = sign_in_link(person(), "")

    assert client.get(link).status_code == 200
    assert not get_user(client).is_authenticated
    assert follow_link(client, link).status_code == 302


def test_an_expired_link_is_refused(client):
    link = sign_in_link(person(), "")
    SignInLink.objects.update(expires_at=timezone.now() - timedelta(seconds=1))

    assert follow_link(client, link).status_code == 410


def test_a_new_link_ends_the_earlier_one(client):
    user = person()
    earlier = sign_in_link(user, "")
    sign_in_link(user, "")

    assert follow_link(client, earlier).status_code == 410


def test_a_disabled_persons_link_is_refused(client):
    assert follow_link(client, sign_in_link(person(is_active=False), "")).status_code == 410


def test_a_links_secret_is_in_no_address_that_a_browser_sends(client):
    address, _, secret = sign_in_link(person(), "https://firstfault.example").partition("#")

    assert (address, len(secret)) == ("https://firstfault.example/sign-in/link/", 43)
    assert 'action="/sign-in/link/"' in client.get("/sign-in/link/").text


def test_without_scripts_the_whole_link_can_be_pasted(client):
    link = sign_in_link(person(), "http://testserver")

    assert client.post("/sign-in/link/", {"link": f" {link} "}).status_code == 302


@pytest.mark.parametrize("form", [{}, {"link": "#"}, {"link": "é\0"}])
def test_a_missing_or_wrong_secret_signs_nobody_in_and_spends_no_link(client, form):
    sign_in_link(person(), "")

    assert (client.post("/sign-in/link/", form).status_code, SignInLink.objects.count()) == (410, 1)


def test_a_link_is_not_stored_as_it_is():
    secret = sign_in_link(person(), "").partition("#")[2]

    assert secret not in str(list(SignInLink.objects.values()))
