"""Reading PostgreSQL's times. Django's loader parses them in Python, which takes longer than all the rest of a row."""

from datetime import UTC, datetime
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.dispatch import receiver
from psycopg.abc import Buffer
from psycopg.adapt import Loader


class TimeLoader(Loader):
    timezone = UTC  # Django puts its own loader back unless this is the connection's zone

    def load(self, data: Buffer) -> datetime:
        return datetime.fromisoformat(str(data, "ascii"))


@receiver(connection_created)
def use_time_loader(connection: BaseDatabaseWrapper, **_: Any) -> None:
    if connection.vendor == "postgresql":
        connection.connection.adapters.register_loader("timestamptz", TimeLoader)
