"""Changes to alert targets and silences. The audit trail never holds a target's URL."""

from collections.abc import Collection, Iterable
from datetime import timedelta

from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils import timezone

from attribution.enums import SubDomain
from attribution.hostlist import expand_hosts, fold_hosts
from ingest.clusters import node_name
from ingest.models import Cluster
from reliability import audit
from reliability.audit import Actor
from reliability.models import AlertTarget, Silence
from reliability.review.validation import checked_text

AUDITED_FIELDS = [
    *("name", "cluster_id", "events", "sub_domains", "min_gpus", "users", "accounts", "partitions", "on"),
    *("mails_owners", "address_pattern", "max_per_owner"),
]

MAX_SILENCE_HOURS = 30 * 24
# A fault outage makes a failure of an incident in any of these.
ROUTED_SUB_DOMAINS = [one.value for one in SubDomain if one not in (SubDomain.NONE, SubDomain.SCHEDULER)]


@transaction.atomic
def save_target(actor: Actor, target: AlertTarget) -> bool:
    """Returns whether anything changed."""
    old = AlertTarget.objects.filter(pk=target.pk).first()
    before, after = ({name: getattr(one, name, None) for name in AUDITED_FIELDS} for one in (old, target))
    same_url = old is not None and old.url == target.url
    if same_url and before == after:
        target.save(update_fields=["url"])  # the encryption key may be a new one
        return False
    target.last_tried_at, target.last_error = (old.last_tried_at, old.last_error) if old and same_url else (None, "")
    if old is None or (target.on and not old.on):
        target.since = timezone.now()
    if not (old and old.on and old.mails_owners and _jobs_covered(old) == _jobs_covered(target)):
        target.owners_since = timezone.now()
    target.save()
    if not target.on:
        target.alerts.filter(due_at__isnull=False).delete()
    did = "Added" if old is None else "Changed" if same_url else "Changed the URL of"
    summary = f"{did} the alert target {target} ({target.service})."
    audit.record(actor, "alerts.target_saved", summary, changes=audit.differences(before, after))
    return True


@transaction.atomic
def remove_target(actor: Actor, target: AlertTarget) -> None:
    audit.record(actor, "alerts.target_removed", f"Removed the alert target {target}.")
    target.delete()


def is_silenced(silences: Iterable[Silence], nodes: Collection[str], sub_domain: str = "") -> bool:
    """A silence on some nodes does not cover a fault that reaches beyond them."""
    return any(
        one.sub_domain in ("", sub_domain) and (not one.nodes or (bool(nodes) and set(nodes) <= set(one.nodes)))
        for one in silences
    )


def silence(
    actor: Actor, cluster: Cluster, hours: float, reason: str, nodes: str = "", sub_domain: str = ""
) -> Silence:
    """`nodes` is a host list."""
    if not 0 < hours <= MAX_SILENCE_HOURS:
        raise ValidationError(f"A silence lasts more than 0 hours, and at most {MAX_SILENCE_HOURS}.")
    now, reason, names = timezone.now(), checked_text(reason, "reason", needed=True), _known_nodes(cluster, nodes)
    with transaction.atomic():
        made = Silence.objects.create(
            cluster=cluster,
            nodes=names,
            sub_domain=sub_domain,
            reason=reason,
            author=str(actor),
            start=now,
            end=now + timedelta(hours=hours),
        )
        about = ", ".join(filter(None, [cluster.name, fold_hosts(names), sub_domain]))
        summary = f"Silenced the alerts of {about} for {hours:g} h."
        audit.record(actor, "alerts.silenced", summary, reason=reason, cluster_id=cluster.pk)
    return made


def end_silence(actor: Actor, ended: Silence) -> bool:
    """Returns False if it was over already."""
    now = timezone.now()
    with transaction.atomic():
        if changed := Silence.objects.filter(pk=ended.pk, end__gt=now).update(end=now):
            audit.record(actor, "alerts.unsilenced", f"Ended {ended} early.", cluster_id=ended.cluster_id)
    return bool(changed)


def _jobs_covered(target: AlertTarget) -> object:
    return target.cluster_id, target.sub_domains, target.job_filter


def _known_nodes(cluster: Cluster, hostlist: str) -> list[str]:
    try:
        names = {node_name(host) for host in expand_hosts(hostlist)} if hostlist.strip() else set()
    except ValueError as error:
        raise ValidationError(f"The nodes are not a host list such as gpu-[01-04]: {error}") from None
    if names and (unknown := names.difference(cluster.nodes.values_list("name", flat=True))):
        raise ValidationError(
            f"{cluster} has no node named {audit.clean_text(min(unknown))[:100]}. Check the spelling."
        )
    return sorted(names)
