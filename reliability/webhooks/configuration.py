"""Adding, changing and removing webhooks. The audit trail never holds an address or a secret."""

import base64
import re
import secrets
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

import httpx
from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils import timezone

from reliability import audit
from reliability.audit import Actor
from reliability.models import Webhook
from reliability.webhooks.deliveries import give_up

MAX_URL_LENGTH = 4000
SECRET_PREFIX, SECRET_BYTES = "whsec_", range(24, 65)  # as the convention has them
OLD_SECRET_SIGNS_FOR = timedelta(hours=24)
AUDITED_FIELDS = ("name", "cluster_id", "events", "on")


def new_secret() -> str:
    return SECRET_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()


def validate_secret(secret: str) -> None:
    found = re.fullmatch(rf"{SECRET_PREFIX}([A-Za-z0-9+/]+)={{0,2}}", secret)
    if not found or len(found[1]) % 4 == 1 or len(found[1]) * 3 // 4 not in SECRET_BYTES:
        raise ValidationError(
            "A secret is whsec_ and then 24 to 64 random bytes in base64, as `openssl rand -base64 32` prints them. "
            "Leave it out to have one made."
        )


def validate_url(url: str) -> None:
    """The message holds nothing of the address."""
    if not url.lower().startswith(("http://", "https://")):
        raise ValidationError("The address must start with https:// or http://.")
    try:
        address = httpx.URL(url)
        is_sound = bool(re.fullmatch(rb"[\w.:-]+", address.raw_host)) and 0 < (address.port or 1) < 2**16
    except (httpx.InvalidURL, UnicodeError):
        is_sound = False
    if not is_sound or len(url) > MAX_URL_LENGTH or " " in url or not url.isprintable():
        raise ValidationError("The address cannot be read. It needs a host name, a valid port if any, and no spaces.")


@transaction.atomic
def save_webhook(actor: Actor, pk: int | None, changes: Mapping[str, Any]) -> tuple[Webhook, bool]:
    """Apply the changes to the row as it is now, since workers write to it too. Returns whether anything changed."""
    now = timezone.now()
    webhook = Webhook.objects.select_for_update(no_key=True).get(pk=pk) if pk else Webhook(since=now)
    before, url, secret = _audited(webhook), webhook.url, webhook.secret
    for name, value in changes.items():
        setattr(webhook, name, value)
    if webhook.on and not (webhook.url and webhook.secret):
        raise ValidationError("Give the webhook an address and a secret before you switch it on.")
    webhook.events = sorted(set(webhook.events))
    differences = audit.differences(before, _audited(webhook))
    hidden = [
        name for name, same in (("address", url == webhook.url), ("secret", secret == webhook.secret)) if not same
    ]
    if not (differences or hidden):
        webhook.save(update_fields=["url", "secret", "old_secret"])  # the encryption key may be a new one
        return webhook, False
    if secret and secret != webhook.secret:
        webhook.old_secret, webhook.old_secret_until = secret, now + OLD_SECRET_SIGNS_FOR
    if webhook.on and differences.keys() & {"on", "cluster_id"}:
        webhook.since, webhook.off_because = now, ""
    if hidden or "on" in differences:
        webhook.last_tried_at, webhook.last_error = None, ""
        webhook.failures, webhook.away_since, webhook.resting_until = 0, None, None
    webhook.save()
    if not webhook.on:
        give_up(webhook, "The webhook was switched off.")
    elif hidden:
        webhook.deliveries.exclude(next_try_at=None).update(next_try_at=now)
    did = "Added" if not pk else f"Changed the {' and '.join(hidden)} of" if hidden else "Changed"
    audit.record(actor, "webhooks.saved", f"{did} the webhook {webhook}.", changes=differences)
    return webhook, True


@transaction.atomic
def remove_webhook(actor: Actor, webhook: Webhook) -> None:
    audit.record(actor, "webhooks.removed", f"Removed the webhook {webhook}.")
    list(Webhook.objects.select_for_update().filter(pk=webhook.pk))  # so that no event is queued for it meanwhile
    webhook.delete()


def _audited(webhook: Webhook) -> dict[str, object]:
    return {name: getattr(webhook, name) for name in AUDITED_FIELDS}
