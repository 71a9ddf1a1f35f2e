"""The HTTP client for Prometheus and Loki, and what their queries have in common."""

import json
import re
import ssl
import time
from collections.abc import Collection, Mapping, Sequence
from string import Template
from typing import NamedTuple, TypeVar

import httpx
import msgspec

from attribution.hostlist import short_host
from attribution.masking import MASK, mask_secrets, printable
from ingest.encryption import WRONG_KEY, Undecryptable
from ingest.models import DataSource

MAX_RESPONSE_BYTES = 64 * 2**20
CONNECT_SECONDS = 5
MAX_CAUSE_LENGTH = 300
_TOO_LARGE = re.compile(
    r"too many (?:samples|bytes)|too large|larger than (?:the )?max|max(?:imum)? number of|exceeded maximum resolution"
    r"|time range exceeds the limit"
)
_ADVICE = {
    401: " Check the username, the secret and the tenant.",
    403: " Check the username, the secret and the tenant.",
    404: " Give the address of the service itself, without /api/v1.",
}
_PORT = re.compile(r"(?<!:):\d+$")
_Response = TypeVar("_Response")


class SourceError(Exception):
    """The message is for people, and holds no credentials."""

    def __init__(self, message: str, wait_seconds: float = 0) -> None:
        super().__init__(message)
        self.wait_seconds = wait_seconds  # as the service asked


class QueryTooLargeError(SourceError):
    """Fewer hosts or a shorter period may pass."""


class BadQueryError(SourceError):
    """The service is up, but refuses this query."""


class RangeQuery(NamedTuple):
    hosts: Sequence[str]  # as `short_host` gives them
    start: int  # epoch seconds
    end: int


class QueryResult(NamedTuple):
    query: RangeQuery  # the part that this answers, which reaches to the end that was asked for
    files: Mapping[str, bytes]  # by path
    heard: Collection[str]
    warnings: Sequence[str] = ()


class _ErrorResponse(msgspec.Struct):
    error: str = ""
    message: str = ""


class SourceClient:
    """It follows no redirect and uses no proxy, so credentials reach only the address that an admin gave."""

    def __init__(self, source: DataSource) -> None:
        self.source = source
        self.requests = 0
        headers = {"X-Scope-OrgID": source.tenant} if source.tenant else {}
        if source.secret and not source.username:
            headers["Authorization"] = f"Bearer {source.secret}"
        secure = source.url.lower().startswith("https:")
        self._http = httpx.Client(
            base_url=source.url,
            headers={"User-Agent": "firstfault", **headers},
            auth=(source.username, source.secret) if source.username else None,
            timeout=httpx.Timeout(source.timeout_seconds, connect=min(CONNECT_SECONDS, source.timeout_seconds)),
            verify=secure and ssl.create_default_context(cadata=source.ca_certificate or None),
            trust_env=False,
        )

    def close(self) -> None:
        self._http.close()

    def get(self, path: str, parameters: Mapping[str, str | int], answer: type[_Response]) -> _Response:
        return self._send(self._http.build_request("GET", path, params=parameters), answer)

    def post(self, path: str, form: Mapping[str, str | int], answer: type[_Response]) -> _Response:
        return self._send(self._http.build_request("POST", path, data=form), answer)

    def _send(self, request: httpx.Request, answer: type[_Response]) -> _Response:
        self.requests += 1
        if isinstance(self.source.secret, Undecryptable):
            raise SourceError(f"Its secret cannot be used. {WRONG_KEY}")
        try:
            response, body = exchange(self._http, request, self.source.timeout_seconds)
        except httpx.TimeoutException:
            raise SourceError(f"It did not answer within {self.source.timeout_seconds} s.") from None
        except (httpx.HTTPError, UnicodeError) as error:
            raise SourceError(f"It could not be reached: {self._shown(str(error) or type(error).__name__)}.") from None
        if not response.is_success:
            raise self._refusal(response, body)
        try:
            return msgspec.json.decode(body, type=answer, strict=False)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise SourceError(f"Its answer is not one of {self.source}'s. Check the address and the query.") from None

    def _refusal(self, response: httpx.Response, body: bytes) -> SourceError:
        status = response.status_code
        try:
            failure = msgspec.json.decode(body, type=_ErrorResponse)
            cause = failure.error or failure.message
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            cause = "" if body.lstrip().startswith(b"<") else body[:20_000].decode(errors="replace")
        advice = " Give the address that it redirects to." if response.is_redirect else _ADVICE.get(status, "")
        message = f"It answered {status}: {self._shown(cause) or httpx.codes.get_reason_phrase(status)}.{advice}"
        if status in (413, 414) or (status != 429 and _TOO_LARGE.search(cause)):
            return QueryTooLargeError(message)
        if status in (400, 422):
            return BadQueryError(message)
        wait = response.headers.get("Retry-After", "")
        return SourceError(message, int(wait) if re.fullmatch("[0-9]{1,6}", wait) else 0)

    def _shown(self, text: str) -> str:
        return shown_cause(text, self.source.secret)


def exchange(http: httpx.Client, request: httpx.Request, seconds: float) -> tuple[httpx.Response, bytes]:
    """The response and its body, within a limit on the size and on the whole time."""
    deadline, body = time.monotonic() + seconds, bytearray()
    response = http.send(request, stream=True)
    try:
        for chunk in response.iter_bytes():
            body += chunk
            if len(body) > MAX_RESPONSE_BYTES:
                raise QueryTooLargeError(f"Its answer is larger than {MAX_RESPONSE_BYTES // 2**20} MiB.")
            if time.monotonic() > deadline:
                raise httpx.ReadTimeout("It trickles.")
    finally:
        response.close()
    return response, bytes(body)


def shown_cause(text: str, secret: str) -> str:
    """What a service said, on one short line. It may have quoted the secret."""
    text = text.replace(secret, MASK) if secret else text
    return " ".join(mask_secrets(printable(text[:4000])).split())[:MAX_CAUSE_LENGTH].rstrip(".")


def host_pattern(hosts: Collection[str]) -> str:
    """A quoted pattern for these hosts, in any case and with any domain or port. No name can break out of it."""
    names = "|".join(re.sub(r"[^\w-]", lambda other: f"\\x{{{ord(other[0]):x}}}", host) for host in sorted(hosts))
    return json.dumps(f"(?i)(?:{names})(?:[.].*)?(?::[0-9]+)?", ensure_ascii=False)


def host_in(labels: Mapping[str, str], names: Sequence[str], hosts: Collection[str]) -> str | None:
    values = (short_host(spelling) for name in names for spelling in _spellings(labels.get(name, "")))
    return next((host for host in values if host in hosts), None)


def fill_query(query: str, **values: str) -> str:
    return Template(query).safe_substitute(values)


def label_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def period_name(range_query: RangeQuery) -> str:
    start, end = (time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(at)) for at in (range_query.start, range_query.end))
    return f"{start}-{end}"


def _spellings(value: str) -> tuple[str, str]:
    return _PORT.sub("", value), value
