import gc
import os
import tempfile
from functools import partial

import pytest
from django.conf import settings as django_settings
from django.test import override_settings
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings

import webapp.celery  # noqa: F401  (tasks are routed by this app)
from ingest.store.backends import storage_options
from tests.stack import with_room
from webapp.processes.limits import reduce_garbage_collection

hypothesis_settings.register_profile(
    "firstfault", deadline=None, database=None, derandomize=True, suppress_health_check=[HealthCheck.too_slow]
)
hypothesis_settings.load_profile("firstfault")


def pytest_configure():
    reduce_garbage_collection()


@pytest.hookimpl(tryfirst=True)  # before -m chooses by these marks
def pytest_collection_modifyitems(items):
    for item in items:
        fixtures, parameters = set(item.fixturenames), item.callspec.params if hasattr(item, "callspec") else {}
        if "embedded" in fixtures or parameters.get("site") == "embedded":
            item.add_marker("processes")
        elif fixtures & {"db", "transactional_db", "live_server"} or item.get_closest_marker("django_db"):
            item.add_marker("database")


def pytest_itemcollected(item):
    item.setup, item.runtest = partial(with_room, item.setup), partial(with_room, item.runtest)


def pytest_collection_finish():
    reduce_garbage_collection()  # again, for the modules that the tests have loaded


def pytest_runtest_setup():
    """Garbage is quicker to free while it is in the CPU's cache. A command in this process raises the threshold."""
    gc.set_threshold(5000, 20, 50)


@pytest.fixture(scope="session")
def django_db_setup(django_db_setup, django_db_blocker):
    """Commands that run in this process must find nothing to migrate."""
    from webapp.new_database import record_migrations

    with django_db_blocker.unblock():
        record_migrations()


@pytest.fixture(autouse=True)
def _own_store(tmp_path_factory):
    folder = tempfile.mkdtemp(dir=tmp_path_factory.getbasetemp())  # mktemp lists every earlier folder to number it
    with override_settings(STORAGES={**django_settings.STORAGES, "default": storage_options(folder)}):
        yield


@pytest.fixture(scope="session", autouse=True)
def _no_waiting_for_the_disk():
    """Scratch files need not outlast a power cut. The real processes that tests start still sync theirs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


@pytest.fixture
def cluster(db):
    from ingest.models import Cluster

    return Cluster.objects.create(name="alpha")


@pytest.fixture(scope="module")
def _replays():
    from tests.ingest.replaying import Replays

    return Replays()


@pytest.fixture
def send(db, request, monkeypatch, _replays):
    """send(cluster, {path: text or bytes}) uploads the files together, runs the work, and returns the upload."""
    from tests.ingest.replaying import INTERFERING_FIXTURES
    from tests.ingest.sending import send

    def send_or_copy(cluster, files):
        # pytest-django asks for `monkeypatch` in every test, so what counts is whether it has been used.
        is_special = monkeypatch._setattr or monkeypatch._setitem or INTERFERING_FIXTURES & set(request.fixturenames)
        return send(cluster, files) if is_special else _replays.send(cluster, files)

    return send_or_copy


def pytest_sessionfinish(session):
    """In CI, a test that was skipped is a test that failed."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("FIRSTFAULT_TEST_NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nTests were skipped, which CI does not allow.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture
def wire(cluster, tmp_path_factory):
    """wire.run(collector) collects once into the cluster, through the API, and runs the server's work."""
    from tests.ingest.collectors.wiring import Wire

    return Wire(cluster, tmp_path_factory.mktemp("state"))


@pytest.fixture
def command(cluster, monkeypatch):
    """command(*words, role=) runs `firstfault` against the API, with no network, and then the server's work."""
    from tests.webapp.cli.running import against_the_api

    return against_the_api(cluster, monkeypatch)
