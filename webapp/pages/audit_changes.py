"""The fields and values of an audit entry's changes, in the words that the pages use."""

from collections.abc import Callable, Iterator, Mapping
from datetime import tzinfo
from typing import NamedTuple

from django.utils import timezone
from django.utils.dateparse import parse_datetime

from attribution.hostlist import fold_hosts
from attribution.titles import sub_domain_name, title_from_words
from reliability.causes import cause_title
from reliability.models import AuditEntry, Incident, ReportSchedule
from webapp.figures.numbers import percent
from webapp.pages.labels import OUTAGE_KIND_BADGES

FIELD_NAMES = {
    "sub_domain": "Sub-domain",
    "component": "Shared component",
    "follow_up": "Follow-up",
    "follow_up_done": "Follow-up is done",
    "dismissed": "Dismissed as a false alarm",
    "timezone": "Time zone",
    "gpu_hour_price": "Price of a GPU-hour",
    "mode": "Weekly report",
    "kind": "Kind of outage",
    "min_gpus": "Fewest GPUs for an alert",
    "mails_owners": "Mails job owners",
    "max_per_owner": "Most messages to one owner in an hour",
    "rma_status": "RMA status",
    "rma_reference": "RMA reference",
    "on": "Turned on",
    "goodput": "Goodput target",
    "mtbf_gpu_hours": "MTBF target in GPU-hours",
    "mttr_hours": "MTTR target in hours",
}
VALUE_NAMES: Mapping[str, Callable[[str], str]] = {
    "sub_domain": sub_domain_name,
    "sub_domains": sub_domain_name,
    "cause": cause_title,
    "goodput": lambda share: percent(float(share)),
    "status": str.capitalize,
    "mode": lambda mode: dict(ReportSchedule.Mode.choices).get(mode, mode.capitalize()),
    "fix": lambda fix: dict(Incident.Fix.choices).get(fix, fix),
    "kind": lambda kind: OUTAGE_KIND_BADGES[kind].name if kind in OUTAGE_KIND_BADGES else kind,
}


class ChangedField(NamedTuple):
    name: str
    before: str
    after: str


def changed_fields(entry: AuditEntry) -> Iterator[ChangedField]:
    zone = entry.cluster.zone if entry.cluster else None
    for field, (before, after) in entry.changes.items():
        name = FIELD_NAMES.get(field) or title_from_words(field)
        yield ChangedField(name, _in_words(field, before, zone), _in_words(field, after, zone))


def _in_words(field: str, value: object, zone: tzinfo | None) -> str:
    match value:
        case bool():
            return "Yes" if value else "No"
        case None | "" | []:
            return "Not set"
        case list():
            return fold_hosts(value) if field == "nodes" else ", ".join(_in_words(field, one, zone) for one in value)
        case str() if field in ("start", "end") and (time := parse_datetime(value)):
            local = timezone.localtime(time, zone)
            return f"{local.day} {local:%b %Y %H:%M:%S %Z}"
    return VALUE_NAMES.get(field, str)(str(value))
