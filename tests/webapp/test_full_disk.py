"""What people and programs are told when nothing can be written. The errors are those of a really full tmpfs."""

import sqlite3
from io import BytesIO
from pathlib import Path

import pytest
from django.db import OperationalError, connection
from django.test import Client

from tests.webapp.cli.running import run
from tests.webapp.people import person, signed_in, with_token
from webapp import uploads

LARGE = b"a line of text\n" * 300_000  # too much to be kept in memory


def refuse_writes(execute, sql, *rest):
    if sql.startswith(("INSERT", "UPDATE")):
        cause = sqlite3.OperationalError("database or disk is full")
        cause.sqlite_errorcode = sqlite3.SQLITE_FULL
        raise OperationalError(*cause.args) from cause
    return execute(sql, *rest)


@pytest.fixture
def full(transactional_db):
    return connection.execute_wrapper(refuse_writes)


def test_a_token_still_reads_and_a_change_is_refused_with_the_cause(full):
    admin = with_token("admin")

    with full:
        read, changed = admin.get("/api/v1/attempts/"), admin.post("/api/v1/clusters/", {"name": "alpha"})

    assert (read.status_code, changed.status_code, "disk is full" in changed.json()["detail"]) == (200, 507, True)


def test_a_page_says_so(full):
    admin = signed_in("admin")
    admin.raise_request_exception = False

    with full:
        page = admin.post("/settings/people/", {"username": "ann", "role": "viewer"})

    assert (page.status_code, "disk is full" in page.text) == (507, True)


def test_a_command_says_so_without_a_traceback(full):
    with full:
        result = run("token", "create", "ci", "--role", "viewer")

    assert (result.exit_code, "disk is full" in result.stderr) == (1, True)


def test_the_import_page_says_so_when_the_files_find_no_room(cluster, monkeypatch):
    monkeypatch.setattr(uploads, "TemporaryFile", lambda dir: Path("/dev/full").open("wb"))  # noqa: SIM115
    browser = Client(enforce_csrf_checks=True, raise_request_exception=False)
    browser.force_login(person("admin"))
    token = browser.get("/import/").cookies["csrftoken"].value

    page = browser.post("/import/", {"csrfmiddlewaretoken": token, "cluster": "alpha", "file": BytesIO(LARGE)})

    assert (page.status_code, "disk is full" in page.text) == (507, True)


def test_an_upload_on_its_way_in_has_no_name_that_a_killed_server_could_leave_behind(cluster, settings, monkeypatch):
    complete, left = uploads.UnnamedFileUploadHandler.file_complete, []

    def look(handler, size):
        left.append(list(Path(settings.FILE_UPLOAD_TEMP_DIR).iterdir()))
        return complete(handler, size)

    monkeypatch.setattr(uploads.UnnamedFileUploadHandler, "file_complete", look)

    answer = with_token("admin").post("/api/v1/clusters/alpha/uploads/", {"file": BytesIO(LARGE)})

    assert (answer.json()["size"], left) == (len(LARGE), [[]])
