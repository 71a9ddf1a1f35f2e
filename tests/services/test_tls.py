"""The documented way to connect a cluster: HTTPS, the server's own names only, and no token in its log."""

import re
import socket
import ssl

import httpx
import pytest

from tests.services.site import COMMAND, wait_for
from tests.webapp.cli.running import folder_of
from tests.webapp.pages.evidence import lost_gpu
from webapp.cli.serve import server_host_names
from webapp.processes import web
from webapp.tls import CertificateError, certificate_in


def test_a_client_that_has_the_certificate_sends_over_https_and_no_secret_is_logged(embedded, tmp_path):
    embedded.env["FIRSTFAULT_LOG_LEVEL"] = "info"
    token = embedded.env["FIRSTFAULT_TOKEN"] = embedded.run("token", "create", "ci", "--role", "admin").stdout.strip()
    embedded.start(*COMMAND, "serve", "--bind", "127.0.0.1:0", "--tls")
    link = wait_for(lambda: re.search(r"Sign in: ((https://[^/]+)/sign-in/link/#(\S+))\n", embedded.log.read_text()))
    sending = ["import", folder_of(lost_gpu(), tmp_path / "job"), "--cluster", "eu", "--server", link[2]]

    assert "CERTIFICATE_VERIFY_FAILED" in embedded.run(*sending).stderr
    embedded.env["SSL_CERT_FILE"] = str(tmp_path / "data/tls-certificate.pem")
    assert embedded.run(*sending).returncode == 0

    trust = ssl.create_default_context(cafile=embedded.env["SSL_CERT_FILE"])
    trust.verify_flags |= ssl.VERIFY_X509_STRICT
    with httpx.Client(base_url=link[2], verify=trust, trust_env=False, timeout=60) as browser:
        assert "Secure" in browser.get(link[1]).headers["Set-Cookie"]
        assert browser.get("/healthz", headers={"Host": "other.invalid"}).status_code == 400
        form = {"link": link[3], "csrfmiddlewaretoken": browser.cookies["csrftoken"]}
        assert browser.post(link[1], data=form, headers={"Origin": link[2]}).status_code == 302
        assert browser.post(link[1]).status_code == 403  # Django logs the path of a failed CSRF check
        assert browser.post(f"/jobs/{token}/").status_code in (403, 404)
    log = embedded.log.read_text().replace(link[0], "")
    assert ("/sign-in/link/" in log, link[3] in log, token in log) == (True, False, False)


def test_a_certificate_is_kept_and_one_without_its_key_is_refused(tmp_path):
    first = certificate_in(tmp_path, ["head", "[::1]", ".example.org"])
    assert certificate_in(tmp_path, ["renamed"]) == first

    first.key_file.unlink()

    with pytest.raises(CertificateError, match="must be a certificate and its key"):
        certificate_in(tmp_path, ["head"])


@pytest.mark.parametrize(
    ("bind", "address", "names"),
    [
        ("0.0.0.0:8000", "0.0.0.0", ["head", "head.example.org"]),
        ("[::]:8000", "::", ["head", "head.example.org"]),
        ("alias:8000", "192.0.2.1", ["192.0.2.1", "head", "head.example.org", "alias"]),
        ("[::1]:8000", "::1", ["[::1]"]),
    ],
)
def test_a_server_answers_only_to_its_own_names(monkeypatch, bind, address, names):
    monkeypatch.setattr(socket, "gethostname", lambda: "head")
    monkeypatch.setattr(socket, "getfqdn", lambda: "head.example.org")

    assert server_host_names(bind, address) == names


def test_it_also_answers_to_the_address_on_which_a_request_came_in(settings, monkeypatch):
    settings.ALLOWED_HOSTS = ["localhost"]
    monkeypatch.setattr(web, "application", lambda *_: list(settings.ALLOWED_HOSTS))

    with socket.create_server(("127.0.0.1", 0)) as local:
        assert web.answer_at_own_address({"gunicorn.socket": local}, None) == ["localhost", "127.0.0.1"]
