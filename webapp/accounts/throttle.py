"""How django-axes slows the guessing of passwords. Its limit and its window are in the settings."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from typing import Any

from axes.handlers.database import AxesDatabaseHandler
from django.db.models import Sum
from django.db.transaction import atomic
from django.http import HttpRequest, HttpResponse

from ingest.locks import lock_keys
from webapp.accounts.proxy import client_address

Credentials = dict[str, Any] | None

ADDRESS_FACTOR = 10  # an address may fail this many times as often as a name, since an office shares one address
NO_CLUSTER = 0


class SignInHandler(AxesDatabaseHandler):
    def get_failures(self, request: HttpRequest, credentials: Credentials = None) -> int:
        by_name, by_address = (
            attempts.aggregate(total=Sum("failures_since_start", default=0))["total"]
            for attempts in self.get_user_attempts(request, credentials)
        )
        return int(max(by_name, by_address // ADDRESS_FACTOR))

    def reset_user_attempts(self, request: HttpRequest, credentials: Credentials = None) -> int:
        """Axes would reset the address too, which would let anyone with an account guess other passwords for ever."""
        return int(self.reset_attempts(username=name_of(request, credentials)))

    def is_whitelisted(self, request: HttpRequest, credentials: Credentials = None) -> bool:
        """Single sign-on has no password to guess."""
        return "remote_user" in (credentials or {})


def name_of(request: HttpRequest, credentials: Credentials) -> str:
    return str((credentials or {}).get("username", "")).casefold()


def address_of(request: HttpRequest) -> str | None:
    """Axes stores only IP addresses, and a proxy may write something else. Such requests share one count."""
    with suppress(ValueError):
        return str(ip_address(client_address(request)))
    return None


def lockout_response(request: HttpRequest, response: HttpResponse, credentials: Credentials) -> HttpResponse:
    """The sign-in form itself tells of a lockout."""
    return response


@contextmanager
def one_try_at_a_time(request: HttpRequest, username: str) -> Iterator[None]:
    """Axes counts a try after its password is checked, so guesses that are sent at once would outrun the count."""
    with atomic():
        lock_keys(NO_CLUSTER, "sign-in", [f"name {username.casefold()}", f"address {address_of(request)}"])
        yield
