import os
import uuid
from contextlib import ExitStack
from urllib.parse import urlsplit

import psycopg
import pytest

from tests.services.site import Site


@pytest.fixture
def embedded(tmp_path):
    site = Site(tmp_path)
    yield site
    site.close()


@pytest.fixture
def configured(tmp_path):
    """On Redis, and on a PostgreSQL database of its own."""
    postgres, redis = (os.environ.get(f"FIRSTFAULT_TEST_{name}_URL") for name in ("DATABASE", "REDIS"))
    if not (postgres and redis):
        pytest.skip("FIRSTFAULT_TEST_DATABASE_URL and FIRSTFAULT_TEST_REDIS_URL are not set")
    site, name = Site(tmp_path), f"test_firstfault_{uuid.uuid4().hex}"
    site.env["FIRSTFAULT_DATABASE_URL"] = urlsplit(postgres)._replace(path=f"/{name}").geturl()
    # Tests that run side by side each count down from the given database of Redis, so that they share no queue.
    number = int(urlsplit(redis).path[1:] or 15) - int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
    site.env["FIRSTFAULT_REDIS_URL"] = urlsplit(redis)._replace(path=f"/{number}").geturl()
    with psycopg.connect(postgres, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name}")
        yield site
        site.close()
        server.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(params=["embedded", pytest.param("configured", marks=pytest.mark.services)])
def site(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def copy(site, tmp_path_factory):
    """Another machine, with an empty database of the same kind."""
    other = Site(tmp_path_factory.mktemp("copy"))
    with ExitStack() as stack:
        if url := site.env.get("FIRSTFAULT_DATABASE_URL"):
            server, name = stack.enter_context(psycopg.connect(url, autocommit=True)), f"test_{uuid.uuid4().hex}"
            server.execute(f"CREATE DATABASE {name}")
            stack.callback(server.execute, f"DROP DATABASE {name} WITH (FORCE)")
            other.env["FIRSTFAULT_DATABASE_URL"] = urlsplit(url)._replace(path=f"/{name}").geturl()
        stack.callback(other.close)
        yield other
