import base64
import logging
import sys

import pytest
from django.test import Client

from tests.webapp.attribution_protocol.exchange import XID, Session, entry
from webapp.accounts.tokens import create_token
from webapp.attribution_protocol.middleware import mask_record
from webapp.log_format import MaskingFormatter

SECRET = "Zq3-" + "aB9_" * 9 + "xyz"


def with_password(password):
    return Client(headers={"Authorization": f"Basic {base64.b64encode(f'any:{password}'.encode()).decode()}"})


def test_a_token_as_the_password_of_an_address_opens_the_v2_protocol_and_nothing_else(cluster):
    client = with_password(create_token("blueprint", "admin")[1])
    session = Session(client, cluster="alpha")
    session.observe("syslog", entry(XID, "gpu-b"))

    assert session.verdict()["attribution_outcome"] == "Fail InfraHW"
    assert client.get("/api/v1/attempts/").status_code == 401


@pytest.mark.parametrize("header", ["Basic", "Basic %%%", "Basic /w==", "Basic YTpi"])
def test_other_basic_credentials_are_refused(db, client, header):
    assert client.post("/v2/attributor", headers={"Authorization": header}).status_code == 401


@pytest.mark.parametrize(
    "address",
    ["/sign-in/{}/", "/sign-in/?next=%2Fsign-in%2F{}%2F", "/ff_{}/v2/x", "/v2/ff_{}", "/jobs/?t=ff_{}", "/ff_{:.40}"],
)
def test_neither_a_message_nor_its_traceback_is_logged_with_the_secret(address):
    def record():
        try:
            raise ValueError(address.format(SECRET))
        except ValueError as error:
            return logging.makeLogRecord({"msg": "Failed: %s", "args": (error,), "exc_info": sys.exc_info()})

    mask_record(of_web_server := record())

    for line in (MaskingFormatter().format(record()), logging.Formatter().format(of_web_server)):
        assert (SECRET[:20] in line, line.count("[masked]")) == (False, 2)
