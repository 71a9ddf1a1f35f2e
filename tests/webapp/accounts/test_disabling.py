import pytest
from django.test import Client

from tests.webapp.people import follow_link, person, signed_in, with_token
from webapp.accounts.links import sign_in_link
from webapp.accounts.models import User


def set_active(by, user, active):
    if by == "call":
        admin = signed_in("admin")
        admin.patch(f"/api/v1/people/{user.pk}/", {"is_active": active}, "application/json")
    else:
        signed_in("admin").post(
            f"/settings/people/{user.pk}/", {"role": "viewer"} | ({"is_active": "on"} if active else {})
        )
    assert User.objects.get(pk=user.pk).is_active is active


@pytest.mark.parametrize("by", ["call", "page"])
def test_enabling_a_person_again_brings_back_no_session_and_no_link(db, by):
    user, browser, other = person("viewer"), Client(), signed_in("viewer")
    browser.force_login(user)
    link = sign_in_link(user, "")

    set_active(by, user, active=False)
    set_active(by, user, active=True)

    assert [client.get("/api/v1/clusters/").status_code for client in (browser, other)] == [401, 200]
    assert follow_link(Client(), link).status_code == 410


def test_a_session_that_outlived_the_disabling_ends_when_the_person_is_enabled(db):
    user, browser = person("viewer"), Client()
    browser.force_login(user)
    User.objects.filter(pk=user.pk).update(is_active=False)

    with_token("admin").patch(f"/api/v1/people/{user.pk}/", {"is_active": True}, "application/json")

    assert browser.get("/api/v1/clusters/").status_code == 401
