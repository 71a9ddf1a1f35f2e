"""Delivery through Apprise: the services that a target may name, sending, and closing a pager's alerts."""

import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import httpx
from apprise import Apprise, AppriseAsset, NotifyBase, NotifyFormat, NotifyType
from apprise.attachment.memory import AttachMemory
from apprise.plugins import url_to_dict
from apprise.plugins.email import NotifyEmail
from apprise.plugins.opsgenie import OPSGENIE_API_LOOKUP, NotifyOpsgenie, OpsgenieAlertAction
from apprise.plugins.pagerduty import NotifyPagerDuty, PagerDutyAction
from django.core.exceptions import ValidationError

from attribution.masking import sanitize
from ingest.encryption import WRONG_KEY, Undecryptable
from webapp.log_format import MAIL_ERROR

PAGERS = (NotifyPagerDuty, NotifyOpsgenie)

MAIL = {"mailto", "mailtos", "ses", "mailgun", "sendgrid", "o365"}
WEBHOOKS = {"json", "jsons", "form", "forms", "xml", "xmls"}
CHAT = {"slack", "workflow", "workflows", "discord", "gchat", "mmost", "mmosts", "rocket", "rockets", "tgram", "zulip"}
# An explicit list, since each Apprise release adds services, and some act on this machine (its desktop or syslog).
SCHEMES = MAIL | WEBHOOKS | CHAT | {"pagerduty", "opsgenie", "ntfy", "ntfys", "apprise", "apprises"}
_READS_A_FILE = re.compile(r"template|pgp.*|wkd|.*keyfile")
MAX_URL_LENGTH = 4000
TIMEOUT_SECONDS = 30


class Notification(NamedTuple):
    title: str
    text: str
    tone: NotifyType = NotifyType.INFO
    html: str = ""  # what mail gets in place of the text
    mail_files: Mapping[str, tuple[str, str]] = {}  # by name, the media type and the content
    webhook_files: Mapping[str, tuple[str, str]] = {}
    opens: str = ""  # for a pager, the key of the alert that it opens
    closes: Sequence[str] | None = None  # the keys of the alerts to close; None if this is not about alerts
    to: str = ""  # an address that takes the place of all the URL's recipients


def prepare_opening(service: NotifyBase, key: str) -> None:
    """Make the pager's next notification open an alert under `key`, by which it can later be closed."""
    if isinstance(service, NotifyPagerDuty):
        service.action, service.dedup = PagerDutyAction.TRIGGER, key
    elif isinstance(service, NotifyOpsgenie):
        service.action, service.alias = OpsgenieAlertAction.NEW, key


def close_alert(service: NotifyBase, key: str, note: str) -> str:
    """Close a pager's alert. Return the error, or an empty string on success."""
    if isinstance(service, NotifyPagerDuty):
        service.action, service.dedup = PagerDutyAction.RESOLVE, key
        return "" if service.send(note) else "PagerDuty did not resolve the alert."
    assert isinstance(service, NotifyOpsgenie)
    # Apprise closes only what the same process opened, so this call is made directly.
    try:
        response = httpx.post(
            f"{OPSGENIE_API_LOOKUP[str(service.region_name)]}/{key}/close",
            params={"identifierType": "alias"},
            headers={"Authorization": f"GenieKey {service.apikey}"},
            json={"source": service.app_desc, "note": note},
            verify=service.verify_certificate,
        )
    except httpx.HTTPError as error:
        return f"Opsgenie could not be reached to close the alert: {type(error).__name__}."
    return "" if response.is_success else f"Opsgenie did not close the alert: status {response.status_code}."


def service_of(url: str) -> str:
    """The service's name. Raises ValidationError, whose message holds nothing of the URL."""
    scheme, service = _open(url)
    return "Webhook" if scheme in ("json", "jsons") else str(service.service_name)


def is_mail_server(url: str) -> bool:
    """Whether the URL is of an SMTP server, which can carry mail to any address. Raises ValidationError."""
    return isinstance(_open(url)[1], NotifyEmail)


def send(url: str, notification: Notification) -> str:
    """Send a notification. Return the error, or an empty string on success."""
    try:
        scheme, service = _open(url)
    except ValidationError as error:
        return " ".join(error.messages)
    if isinstance(service, PAGERS) and notification.closes is not None:
        errors = [close_alert(service, key, notification.text) for key in notification.closes]
        if any(errors) or not notification.opens:
            return next(filter(None, errors), "")
        prepare_opening(service, notification.opens)
    if notification.to:
        if not isinstance(service, NotifyEmail):
            return "The target is not a mail server any more."
        _readdress(service, notification.to)
    as_html = scheme in MAIL and bool(notification.html)
    files = notification.mail_files if scheme in MAIL else notification.webhook_files if scheme in WEBHOOKS else {}
    sender = Apprise(asset=service.asset)
    sender.add(service)
    result = sender.notify(
        notification.html if as_html else notification.text,
        # A mail program would decode a job's name that is written as an encoded word, line breaks and all.
        notification.title.replace("=?", "= ?") if scheme in MAIL else notification.title,
        notification.tone,
        NotifyFormat.HTML if as_html else NotifyFormat.TEXT,
        attach=[AttachMemory(content, name, kind) for name, (kind, content) in files.items()] or None,
        timeout=TIMEOUT_SECONDS,
        log_level=logging.DEBUG,  # the settings filter it
    )
    with result:
        message = " ".join(dict.fromkeys(entry.message.removeprefix(MAIL_ERROR) for entry in result.logs()))
        return "" if result else _without_secrets(message, url) or "The service did not accept the message."


def _readdress(service: NotifyEmail, address: str) -> None:
    """The header keeps absence notices from answering."""
    service.targets, service.cc, service.bcc = [(False, address)], set(), set()
    service.headers["Auto-Submitted"] = "auto-generated"


def _open(url: str) -> tuple[str, NotifyBase]:
    if isinstance(url, Undecryptable):
        raise ValidationError(f"The target's URL cannot be used. {WRONG_KEY}")
    unreadable = ValidationError(
        "This URL cannot be read. Paste a webhook's whole address, which starts with https://, or for e-mail write "
        "mailtos://USER:PASSWORD@SERVER?to=ADDRESS."
    )
    if len(url) > MAX_URL_LENGTH or not url.isprintable():
        raise unreadable
    try:
        parts: dict[str, Any] | None = url_to_dict(url)
    except Exception:  # each service parses in its own way, and its error may quote the URL
        parts = None
    if url.lower().startswith(("http://", "https://")) and not (parts and parts["schema"].lower() in SCHEMES):
        parts = _plain_webhook(url)
    if not parts:
        raise unreadable
    if (scheme := parts["schema"].lower()) not in SCHEMES:
        raise ValidationError(f"This service is not allowed. Use one of: {', '.join(sorted(SCHEMES))}.")
    if any(_READS_A_FILE.fullmatch(name.lower()) for name in parts.get("qsd", ())):
        raise ValidationError("The URL has a template or a key, which would be read from this server. Take it out.")
    asset = AppriseAsset(app_id="Firstfault", app_desc="Firstfault", image_url_mask="", image_url_logo="")
    if (service := Apprise.instantiate(parts, asset)) is None:
        raise unreadable
    return scheme, service


def _plain_webhook(url: str) -> dict[str, Any] | None:
    """Apprise's settings for posting JSON to exactly this address. In a jsons:// URL, a query would be its options."""
    try:
        address = httpx.URL(url)
        if not address.host or " " in url or not 0 < (address.port or 1) < 2**16:
            return None
    except (httpx.InvalidURL, UnicodeError):
        return None
    return {
        "schema": "jsons" if address.scheme == "https" else "json",
        "host": address.netloc.decode(),
        "user": quote(address.username) or None,
        "password": quote(address.password) or None,
        "fullpath": address.raw_path.decode(),
        "redirect": False,  # it would be followed without the message, and then count as delivered
    }


def _without_secrets(message: str, url: str) -> str:
    """Remove every part of the URL from a message. Any part may be the secret, even the host."""
    rest = url.partition("://")[2]
    pieces = {piece for part in re.split(r"[/:@?&=#,]", rest) for piece in (part, unquote(part)) if len(piece) > 2}
    for piece in sorted(pieces, key=len, reverse=True):
        message = re.sub(rf"(?<!\w){re.escape(piece)}(?!\w)", "…", message, flags=re.IGNORECASE)
    return sanitize(" ".join(message.split()))[:500]
