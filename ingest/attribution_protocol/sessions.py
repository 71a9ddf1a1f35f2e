"""Attributor sessions, which a client opens, adds observations to, asks for an attribution, and closes."""

from datetime import timedelta
from io import BytesIO
from zoneinfo import ZoneInfo

import msgspec
import zstandard
from django.db.models import F, QuerySet
from django.utils import timezone

from ingest.attribution_protocol.observations import (
    AcceptedEntry,
    FilteredEntries,
    StoredObservation,
    filter_entries,
    session_files,
)
from ingest.attribution_protocol.requests import (
    EntrySource,
    NewAttributor,
    NewObservation,
    Workload,
    WorkloadError,
    id_of,
)
from ingest.attribution_protocol.responses import AttributionResponse, attribution_of
from ingest.local_diagnosis import diagnose_all, read_files
from ingest.locks import lock_keys, lock_rows
from ingest.models import Attributor, Cluster
from ingest.outbox.claims import atomic
from ingest.readers.files import InputFile
from ingest.rules import current_rules
from ingest.uploads import IncomingFile, accept_upload

LIFETIME = timedelta(hours=24)
MAX_SESSION_BYTES = 128 * 2**20


class UnknownAttributorError(Exception):
    pass


class AttributorExistsError(Exception):
    pass


class ObservationExistsError(Exception):
    pass


class AttributorFullError(Exception):
    pass


def open_attributor(cluster: Cluster, owner_key: str, request: NewAttributor) -> Attributor:
    identity = {"owner_key": owner_key, "public_id": id_of(request)}
    with atomic():
        lock_keys(cluster.pk, "attributor", [str(identity)])
        if _live().filter(**identity).exists():
            raise AttributorExistsError
        Attributor.objects.filter(**identity).delete()
        packed = msgspec.json.encode(request.workload)
        return Attributor.objects.create(cluster=cluster, workload=packed, used_at=timezone.now(), **identity)


def find_attributor(owner_key: str, public_id: int) -> Attributor:
    """Finding a session also renews its lifetime."""
    found = _live().filter(owner_key=owner_key, public_id=public_id)
    if not found.update(used_at=timezone.now()) or not (attributor := found.select_related("cluster").first()):
        raise UnknownAttributorError
    return attributor


def close_attributor(attributor: Attributor) -> None:
    with atomic():
        lock_rows(Attributor.objects.filter(pk=attributor.pk))
        attributor.delete()


def observe(attributor: Attributor, observation: NewObservation) -> FilteredEntries:
    filtered = filter_entries(observation, _workload(attributor))
    public_id, accepted = id_of(observation), msgspec.msgpack.encode(filtered.accepted)
    packed = zstandard.compress(accepted, 1)
    row = Attributor.objects.filter(pk=attributor.pk)
    with atomic():
        if not lock_rows(row):
            raise UnknownAttributorError
        if attributor.observations.filter(public_id=public_id).exists():
            raise ObservationExistsError
        if not row.filter(size__lte=MAX_SESSION_BYTES - len(accepted)).update(size=F("size") + len(accepted)):
            raise AttributorFullError
        attributor.observations.create(public_id=public_id, source=observation.context.source, packed=packed)
    return filtered


def attribute(attributor: Attributor, sender: str, *, graph: bool, interesting: bool) -> AttributionResponse:
    """Diagnose what the session holds, and send whatever is new in it on to the dashboard."""
    workload, rules = _workload(attributor), current_rules()
    zone = ZoneInfo(workload.timezone)
    observations = [
        StoredObservation(
            public_id,
            EntrySource(source),
            msgspec.msgpack.decode(zstandard.decompress(packed), type=list[AcceptedEntry]),
        )
        for public_id, source, packed in attributor.observations.order_by("pk").values_list(
            "public_id", "source", "packed"
        )
    ]
    files = list(session_files(attributor.public_id, workload, observations, rules))
    gathered = read_files(
        (InputFile(path, len(content), BytesIO(content), []) for path, content, _ in files), rules, zone
    )
    if not gathered.records:
        raise WorkloadError(" ".join(gathered.skipped))
    diagnosis = diagnose_all(gathered, rules, zone, job=gathered.records[0].job)[0]
    if attributor.imported != len(observations):
        incoming = [IncomingFile(file.path, BytesIO(file.content)) for file in files]
        accept_upload(attributor.cluster, incoming, sender=sender, sender_key=attributor.owner_key)
        Attributor.objects.filter(pk=attributor.pk).update(imported=len(observations))
    ids = [observation.id for observation in observations]
    return attribution_of(diagnosis, workload, files, ids, graph=graph, interesting=interesting)


def expire_attributors(cluster_id: int) -> None:
    Attributor.objects.filter(cluster_id=cluster_id, used_at__lte=timezone.now() - LIFETIME).delete()


def _live() -> QuerySet[Attributor]:
    return Attributor.objects.filter(used_at__gt=timezone.now() - LIFETIME)


def _workload(attributor: Attributor) -> Workload:
    return msgspec.json.decode(attributor.workload, type=Workload)
