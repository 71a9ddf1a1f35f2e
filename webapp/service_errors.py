"""Failures that are neither a bug nor the user's mistake, in the same words for pages, the API and commands."""

import errno
import sqlite3
from http import HTTPStatus
from typing import NamedTuple

from django.db import OperationalError

from ingest.store.free_space import LowDiskError

POSTGRESQL_DISK_FULL = "53100"


class ServiceFailure(NamedTuple):
    status: HTTPStatus
    words: str


def service_failure(error: BaseException | None) -> ServiceFailure | None:
    if isinstance(error, LowDiskError):
        return ServiceFailure(HTTPStatus.INSUFFICIENT_STORAGE, f"{error.strerror}.")
    if _is_a_full_disk(error):
        return ServiceFailure(HTTPStatus.INSUFFICIENT_STORAGE, "The server's disk is full. Try again when it has room.")
    if isinstance(error, OperationalError):
        return ServiceFailure(HTTPStatus.SERVICE_UNAVAILABLE, "The database is not available. Try again.")
    return None


def _is_a_full_disk(error: BaseException | None) -> bool:
    if isinstance(error, OperationalError):
        code = getattr(error.__cause__, "sqlite_errorcode", None) or getattr(error.__cause__, "sqlstate", None)
        return code in (sqlite3.SQLITE_FULL, POSTGRESQL_DISK_FULL)
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
