"""One signed request to a receiver, by the Standard Webhooks convention."""

import asyncio
import re
import ssl
from datetime import datetime
from email.utils import parsedate_to_datetime
from functools import cache
from http import HTTPStatus
from typing import NamedTuple

import httpx
import standardwebhooks
from django.utils import timezone

from ingest.encryption import WRONG_KEY, Undecryptable
from reliability.models import Webhook

TIMEOUT_SECONDS = 15
MAX_RETRY_AFTER_SECONDS = 24 * 3600
_ADVICE = {
    **dict.fromkeys((401, 403), " Check that it has this webhook's secret, and that its clock is right."),
    **dict.fromkeys((404, 405), " Check the address."),
    **dict.fromkeys((301, 302, 303, 307, 308), " A redirect is not followed, so enter the new address."),
}


class Answer(NamedTuple):
    status: int | None  # None if the receiver did not answer
    error: str = ""
    retry_after: float = 0


def post_event(webhook: Webhook, event_id: str, body: str) -> Answer:
    """An error holds nothing of the address or of the answer's body, since either may be a secret."""
    if isinstance(webhook.url, Undecryptable) or isinstance(webhook.secret, Undecryptable):
        return Answer(None, f"The webhook's address or secret cannot be used. {WRONG_KEY}")
    if not (webhook.url and webhook.secret):
        return Answer(None, "The webhook has no address or no secret yet.")
    try:
        response = asyncio.run(_post(webhook.url, _headers(webhook, event_id, body), body))
    except TimeoutError:
        return Answer(None, f"The receiver did not answer within {TIMEOUT_SECONDS} seconds.")
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError, OSError) as error:
        return Answer(None, _cause_of(error))
    if response.is_success:
        return Answer(response.status_code)
    status = f"{response.status_code} {httpx.codes.get_reason_phrase(response.status_code)}".strip()
    refusal = f"The receiver answered {status}.{_ADVICE.get(response.status_code, '')}"
    return Answer(response.status_code, refusal, _seconds_until(response.headers.get("Retry-After", "")))


def asks_for_rest(answer: Answer) -> bool:
    """Whether the receiver is away or overloaded, and did not just refuse this one event."""
    return bool(answer.retry_after) or answer.status in (None, HTTPStatus.TOO_MANY_REQUESTS, 502, 503, 504)


def _headers(webhook: Webhook, event_id: str, body: str) -> dict[str, str]:
    now, secrets = timezone.now(), [webhook.secret]
    if (
        webhook.old_secret_until
        and now < webhook.old_secret_until
        and not isinstance(webhook.old_secret, Undecryptable)
    ):
        secrets.append(webhook.old_secret)
    return {
        "content-type": "application/json",
        "user-agent": "Firstfault",
        "webhook-id": event_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": " ".join(standardwebhooks.Webhook(one).sign(event_id, now, body) for one in secrets),
    }


async def _post(url: str, headers: dict[str, str], body: str) -> httpx.Response:
    """httpx limits only each read, so a receiver that trickles could keep a synchronous call for ever."""
    secure = url.lower().startswith("https:")  # a proxy would read all of a plain request, with its secret address
    async with (
        asyncio.timeout(TIMEOUT_SECONDS),
        httpx.AsyncClient(verify=_trusted_certificates(), timeout=None, trust_env=secure) as client,
        client.stream("POST", url, headers=headers, content=body.encode()) as response,
    ):
        return response


@cache
def _trusted_certificates() -> ssl.SSLContext:
    """The system's, among which a site keeps its own authority."""
    return ssl.create_default_context()


def _cause_of(error: BaseException) -> str:
    if not isinstance(error, httpx.ConnectError):
        return "The connection broke, or the answer was not HTTP. Check http:// or https://, and the port."
    cause: BaseException | None = error
    while cause and not isinstance(cause, OSError):
        cause = cause.__cause__ or cause.__context__
    if isinstance(cause, ssl.SSLCertVerificationError):
        return "The receiver's certificate is not trusted, has expired, or is for another name."
    if isinstance(cause, ssl.SSLError):
        return "TLS failed. Check that the receiver serves https:// on that port."
    return "The receiver could not be reached. Check its host name and port, and that it is running."


def _seconds_until(retry_after: str) -> float:
    if re.fullmatch("[0-9]{1,12}", retry_after):
        return min(int(retry_after), MAX_RETRY_AFTER_SECONDS)
    try:
        time: datetime = parsedate_to_datetime(retry_after)
        return min(max((time - timezone.now()).total_seconds(), 0), MAX_RETRY_AFTER_SECONDS)
    except (ValueError, TypeError, OverflowError):
        return 0
