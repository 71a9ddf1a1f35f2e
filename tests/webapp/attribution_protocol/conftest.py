import pytest

from tests.webapp.attribution_protocol.exchange import Session
from tests.webapp.people import with_token


@pytest.fixture
def admin(db):
    return with_token("admin")


@pytest.fixture
def session(admin):
    return Session(admin)
