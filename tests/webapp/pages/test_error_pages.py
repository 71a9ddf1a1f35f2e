from django.test import Client

from webapp.pages import rules


def test_an_unknown_host_name_is_told_which_setting_admits_it(client):
    response = client.get("/jobs/", headers={"Host": "unlisted.example"})

    assert response.status_code == 400
    assert "FIRSTFAULT_ALLOWED_HOSTS" in response.text


def test_a_stale_form_says_that_nothing_changed(db):
    assert "Nothing was changed" in Client(enforce_csrf_checks=True).post("/sign-in/").text


def test_a_crash_shows_a_page_and_no_traceback(viewer, monkeypatch):
    monkeypatch.setattr(rules, "current_rules", lambda: 1 / 0)
    viewer.raise_request_exception = False

    page = viewer.get("/rules/").text

    assert "Something went wrong" in page
    assert "ZeroDivisionError" not in page
