from functools import partial

import pytest

from tests.ingest.otlp.sending import post
from tests.webapp.people import with_token


@pytest.fixture
def sender(cluster):
    return with_token("ingest", cluster)


@pytest.fixture
def export(sender):
    return partial(post, sender)
