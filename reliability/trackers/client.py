"""What Firstfault asks of every tracker, and the HTTP that they have in common.

It uses httpx and no tracker's own library. Those repeat requests and follow links by themselves, and here it matters
whether a request that failed may have arrived, and where the token goes.
"""

import base64
import re
import ssl
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple, TypeVar

import httpx
import msgspec
from django.utils import timezone

from attribution.masking import MASK
from ingest.database_text import storable
from ingest.encryption import WRONG_KEY, Undecryptable
from ingest.sources.client import CONNECT_SECONDS, SourceError, exchange, shown_cause
from reliability.models import Ticket, Tracker
from reliability.tickets.markup import TicketBlock

TIMEOUT_SECONDS = 30
PAGE_SIZE, MAX_PAGES = 100, 100
DEFAULT_WAIT_SECONDS, MAX_WAIT_SECONDS = 60, 24 * 3600
PUBLIC = "The project is public, so anyone can read the log lines and names in its tickets."
_NOT_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, httpx.LocalProtocolError, UnicodeError)
_ADVICE = {
    401: "Check the token, which may have expired.",
    403: "Check that the token may read, create, comment on and close this project's issues.",
    404: "Check the address and the project, and that the token may see them.",
}

Answer = TypeVar("Answer")


class TrackerError(Exception):
    """The message is for people, and holds no credentials."""

    def __init__(
        self, message: str, *, temporary: bool = False, in_doubt: bool = False, wait_seconds: float = 0, status: int = 0
    ) -> None:
        super().__init__(message)
        self.temporary = temporary or in_doubt
        self.in_doubt = in_doubt  # the tracker may have done what was asked
        self.wait_seconds, self.status = wait_seconds, status


class TooManyPagesError(TrackerError):
    pass


class Issue(NamedTuple):
    id: str  # by which the tracker's API knows it
    number: int  # it rises with each new issue of the project
    key: str  # by which people know it
    url: str
    closed: bool
    text: str


class TrackerClient(ABC):
    """It follows no redirect, so the token reaches only the address that an admin gave."""

    seconds_between_writes = 0.0

    def __init__(self, tracker: Tracker) -> None:
        self.tracker, self._next_write = tracker, 0.0
        self._basic = base64.b64encode(f"{tracker.username}:{tracker.secret}".encode()).decode()
        authorization = f"Basic {self._basic}" if tracker.username else f"Bearer {tracker.secret}"
        secure = tracker.url.lower().startswith("https:")
        self._http = httpx.Client(
            base_url=self.api_url(),
            headers={"User-Agent": "firstfault", "Accept": "application/json", "Authorization": authorization},
            timeout=httpx.Timeout(TIMEOUT_SECONDS, connect=CONNECT_SECONDS),
            verify=secure and ssl.create_default_context(cadata=tracker.ca_certificate or None),
            trust_env=secure,  # HTTPS_PROXY only carries the encrypted connection
        )

    def close(self) -> None:
        self._http.close()

    @abstractmethod
    def api_url(self) -> str: ...

    @abstractmethod
    def check(self) -> str:
        """Raise TrackerError unless the project can take tickets. Returns a warning, if there is one."""

    @abstractmethod
    def write(self, blocks: Sequence[TicketBlock]) -> Any:
        """The blocks in the tracker's own markup."""

    @abstractmethod
    def create(self, title: str, body: Any) -> Issue: ...

    @abstractmethod
    def read(self, ticket: Ticket) -> Issue: ...

    @abstractmethod
    def newest_first(self, page_size: int = PAGE_SIZE) -> Iterator[Issue]: ...

    @abstractmethod
    def changed_since(self, since: datetime) -> Iterator[Issue]: ...

    @abstractmethod
    def set_closed(self, issue_id: str, closed: bool, *, fixed: bool) -> None:
        """`fixed` is false for a duplicate or a false alarm."""

    @abstractmethod
    def comment(self, issue_id: str, body: Any) -> None: ...

    @abstractmethod
    def comments(self, issue_id: str) -> Iterator[str]: ...

    def write_title(self, title: str) -> str:
        return title

    def newest_number(self) -> int:
        return next((issue.number for issue in self.newest_first(1)), 0)

    def issues_after(self, number: int) -> Iterator[Issue]:
        """Every issue that was created after this one, whether or not the tracker's search knows of it yet."""
        for issue in self.newest_first():
            if issue.number <= number:
                return
            yield issue

    def get(self, path: str, answer: type[Answer], **query: str | int) -> Answer:
        return self._decoded(self._send("GET", path, params=query)[1], answer)

    def change(self, method: str, path: str, body: Mapping[str, Any], answer: type[Answer]) -> Answer:
        time.sleep(max(0, self._next_write - time.monotonic()))
        self._next_write = time.monotonic() + self.seconds_between_writes
        return self._decoded(self._send(method, path, json=body)[1] or b"{}", answer)

    def linked_pages(self, path: str, answer: type[list[Answer]], **query: str | int) -> Iterator[Answer]:
        """Follow the header Link. Only its query is used, since it may name another host."""
        parameters = httpx.QueryParams(query)
        for _ in self.page_numbers():
            response, body = self._send("GET", path, params=parameters)
            yield from self._decoded(body, answer)
            if not (following := response.links.get("next")):
                return
            parameters = httpx.QueryParams(following["url"].partition("?")[2])

    def page_numbers(self) -> Iterator[int]:
        yield from range(MAX_PAGES)
        raise TooManyPagesError(f"Its list goes on for more than {MAX_PAGES} pages.")

    def wait_asked_by(self, response: httpx.Response, cause: str) -> float:
        """The seconds for which the tracker wants no request, or 0 if this is no rate limit."""
        headers, wait = response.headers, 0.0
        if after := headers.get("Retry-After"):
            with suppress(ValueError, TypeError):
                wait = int(after) if after.isdecimal() else parsedate_to_datetime(after).timestamp() - _now()
        for prefix in ("X-RateLimit", "RateLimit"):
            reset = headers.get(f"{prefix}-Reset", "")
            if not wait and headers.get(f"{prefix}-Remaining") == "0" and re.fullmatch("[0-9]{1,12}", reset):
                wait = max(int(reset) - _now(), 1)
        if wait <= 0 and (response.status_code == 429 or (response.status_code == 403 and "rate limit" in cause)):
            wait = DEFAULT_WAIT_SECONDS
        return min(max(wait, 0), MAX_WAIT_SECONDS)

    def _send(self, method: str, path: str, **options: Any) -> tuple[httpx.Response, bytes]:
        if isinstance(self.tracker.secret, Undecryptable):
            raise TrackerError(f"Its token cannot be used. {WRONG_KEY}")
        try:
            response, body = exchange(self._http, self._http.build_request(method, path, **options), TIMEOUT_SECONDS)
        except _NOT_SENT as error:
            raise TrackerError(f"It could not be reached: {self._shown(str(error))}.", temporary=True) from None
        except httpx.TimeoutException:
            raise TrackerError(f"It did not answer within {TIMEOUT_SECONDS} s.", in_doubt=True) from None
        except (httpx.HTTPError, SourceError) as error:
            cause = self._shown(str(error) or type(error).__name__)
            raise TrackerError(f"Its answer was lost: {cause}.", in_doubt=True) from None
        if not response.is_success:
            raise self._refusal(response, body)
        # Jira may answer a bad token as it would a stranger: with a success, and an empty list.
        if method == "GET" and _is_refused_by_jira(response):
            raise TrackerError(f"It did not accept the token. {_ADVICE[401]}", status=401)
        return response, body

    def _decoded(self, body: bytes, answer: type[Answer]) -> Answer:
        try:
            return msgspec.json.decode(body, type=answer, strict=False)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            kind = self.tracker.get_kind_display()
            raise TrackerError(f"Its answer is not one of {kind}'s. Check the address.", in_doubt=True) from None

    def _refusal(self, response: httpx.Response, body: bytes) -> TrackerError:
        status, cause = response.status_code, ""
        with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            said = msgspec.json.decode(body, type=dict[str, Any])
            parts = (said.get(name) for name in ("message", "errorMessages", "errors", "error", "error_description"))
            cause = self._shown("; ".join(filter(None, map(_in_words, parts))))
        message = f"It answered {status}: {cause or httpx.codes.get_reason_phrase(status) or 'no reason given'}."
        wait = self.wait_asked_by(response, cause) if status in (403, 429, 503) else 0
        if wait:
            message += f" It is left alone for {wait:,.0f} s, as it asks."
        elif _is_refused_by_jira(response):
            message, status = f"{message} {_ADVICE[401]}", 401
        elif response.is_redirect:
            message += " The project or the issue has moved, or the address leads to a sign-in page."
        elif status in _ADVICE:
            message += f" {_ADVICE[status]}"
        temporary = bool(wait) or status in (408, 409)
        return TrackerError(message, temporary=temporary, in_doubt=status >= 500, wait_seconds=wait, status=status)

    def _shown(self, text: str) -> str:
        return storable(shown_cause(text.replace(self._basic, MASK), self.tracker.secret))


def _now() -> float:
    return timezone.now().timestamp()


def _is_refused_by_jira(response: httpx.Response) -> bool:
    return bool(
        re.search("AUTHENTICATED_FAILED|AUTHENTICATION_DENIED", response.headers.get("X-Seraph-LoginReason", ""))
    )


def _in_words(value: object) -> str:
    """Each tracker nests its errors in another way."""
    match value:
        case {"message": str(message)}:
            return message
        case dict():
            return ", ".join(f"{name}: {_in_words(inner)}" for name, inner in value.items())
        case list():
            return "; ".join(map(_in_words, value))
    return "" if value is None else str(value).rstrip(".")
