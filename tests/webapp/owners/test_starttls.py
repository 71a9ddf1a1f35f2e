"""Mail through a real SMTP server that demands STARTTLS and a password."""

import socket
import ssl

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from tests.webapp.owners.conftest import Mailbox
from webapp.notifications.services import Notification, send
from webapp.tls import certificate_in

pytestmark = [pytest.mark.processes, pytest.mark.filterwarnings("ignore:Session.login_data")]

NOTICE = Notification("Job 1 failed", "Why.", to="ann@example.org")


def check_password(server, session, envelope, mechanism, given):
    return AuthResult(success=(given.login, given.password) == (b"ff@example.org", b"p@ss/w0rd"), handled=False)


@pytest.fixture
def secure(tmp_path, monkeypatch):
    certificate, context = certificate_in(tmp_path, ["127.0.0.1"]), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate.file, certificate.key_file)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate.file))
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
    demands = {"tls_context": context, "require_starttls": True, "auth_required": True, "authenticator": check_password}
    server = Controller(Mailbox(), "127.0.0.1", port, server_hostname="mail.example.org", ready_timeout=60, **demands)
    server.start()
    server.handler.url = f"mailtos://ff%40example.org:p%40ss%2Fw0rd@127.0.0.1:{port}?from=ff@example.org"
    yield server.handler
    server.stop()


def test_mail_goes_through_starttls_with_a_password(secure):
    assert (send(secure.url, NOTICE), [one.recipients for one in secure.got]) == ("", [["ann@example.org"]])


def test_a_wrong_password_is_named_as_the_cause_and_not_shown(secure):
    error = send(secure.url.replace("w0rd", "guess"), NOTICE)

    assert ("credentials invalid" in error, "guess" in error, secure.got) == (True, False, [])


def test_a_certificate_that_is_not_trusted_gets_no_mail(secure, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")

    assert ("certificate verify failed" in send(secure.url, NOTICE), secure.got) == (True, [])


def test_a_server_without_starttls_gets_no_mail(mailbox):
    error = send(mailbox.url.replace("mailto:", "mailtos:"), NOTICE)

    assert ("STARTTLS" in error, mailbox.got) == (True, [])


def test_an_encoded_word_in_a_jobs_name_is_not_decoded(mailbox):
    send(mailbox.url, NOTICE._replace(title="Job 1 ( =?utf-8?q?a=0D=0Ab?= ) failed"))

    assert mailbox.subjects == ["Job 1 ( = ?utf-8?q?a=0D=0Ab?= ) failed"]
