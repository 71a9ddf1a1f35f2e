"""Which stored credentials this process cannot decrypt."""

from ingest.encryption import WRONG_KEY, Undecryptable
from ingest.models import DataSource
from reliability.models import AlertTarget, Tracker, Webhook


def credential_warnings() -> list[str]:
    targets = AlertTarget.objects.order_by("name")
    sources = DataSource.objects.select_related("cluster").order_by("pk")
    names = [f"The URL of the alert target {one}" for one in targets if isinstance(one.url, Undecryptable)]
    names += [f"The secret of {one} in {one.cluster}" for one in sources if isinstance(one.secret, Undecryptable)]
    trackers = Tracker.objects.order_by("name")
    names += [f"The token of the tracker {one}" for one in trackers if isinstance(one.secret, Undecryptable)]
    webhooks = Webhook.objects.order_by("name")
    names += [f"The address of the webhook {one}" for one in webhooks if isinstance(one.url, Undecryptable)]
    names += [f"The secret of the webhook {one}" for one in webhooks if isinstance(one.secret, Undecryptable)]
    return [f"{name} cannot be used. {WRONG_KEY}" for name in names]
