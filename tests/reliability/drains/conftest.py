from datetime import timedelta

import pytest
from django.utils import timezone

from tests.ingest.sending import run_periodic_tasks


@pytest.fixture
def later(monkeypatch):
    def later(**delay):
        then = timezone.now() + timedelta(**delay)
        monkeypatch.setattr(timezone, "now", lambda: then)
        run_periodic_tasks()

    return later
