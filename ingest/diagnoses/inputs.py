"""Loading the stored records and scans of jobs, from which `ingest.attempt_inputs` makes their attempts."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import msgspec
from django.db.models import Q
from msgspec import structs

from attribution.evidence import RuleMatch, Scan
from attribution.ruleset import RuleSet
from ingest.attempt_inputs import AttemptInput, EvidenceFile, assign_to_attempts
from ingest.clusters import node_name
from ingest.days import DayRange, day_of
from ingest.imports.node_evidence import save_node_events
from ingest.imports.records import stored_records
from ingest.imports.scans import NODE_KINDS, last_scan, pack_scan, save_scan, scan_again, stored_outline, stored_scan
from ingest.locks import lock_rows
from ingest.models import Cluster, Job, Node, Stream, UploadFile
from ingest.models.nodes import overlapping
from ingest.outbox.claims import atomic


class EventSelection(NamedTuple):
    """The part of a node's log that is read for one attempt."""

    node_ids: Collection[int]
    days: Sequence[DayRange]
    own: bool  # the log was uploaded with the attempt, so events with no node or no day count too


class ScanCache:
    """The scans of stored files under one rule set. A file that was scanned under other rules is scanned again.

    If `read_only`, it writes nothing, and keeps new scans of node evidence in memory.
    """

    def __init__(self, rules: RuleSet, *, read_only: bool = False) -> None:
        self.rules = rules
        self._read_only = read_only
        self._unsaved: dict[int, Scan] = {}

    def job_scan(self, stream: Stream) -> Scan:
        if stream.pruned_at:
            return self._still_known(last_scan(stream.pk) or stored_outline(stream))
        return stored_scan(stream, self.rules) or self.rescan(stream)

    def node_scan(self, stream: Stream, selection: EventSelection | None) -> Scan:
        if stream.pruned_at:
            kept = last_scan(stream.pk) or stored_outline(stream)
            return self._still_known(structs.replace(kept, matches=_stored_matches(stream, selection)))
        scan = stored_scan(stream, self.rules)
        if scan is not None:
            return structs.replace(scan, matches=_stored_matches(stream, selection))
        scan = self._unsaved.get(stream.pk) or self.rescan(stream)
        if self._read_only:
            self._unsaved[stream.pk] = scan
        return structs.replace(scan, matches=_select(scan.matches, stream, selection)) if selection else scan

    def rescan(self, stream: Stream) -> Scan:
        scan = scan_again(stream, self.rules)
        if not self._read_only:
            packed = pack_scan(scan, self.rules)
            with atomic():
                # It may have grown or been pruned meanwhile.
                if lock_rows(Stream.objects.filter(pk=stream.pk, digest=stream.digest, pruned_at=None)):
                    save_scan(stream, packed)
                    if stream.kind in NODE_KINDS:
                        save_node_events(stream, scan)
        return scan

    def _still_known(self, scan: Scan) -> Scan:
        """A pruned file cannot be scanned again, so a job that arrives late gets what earlier rules found in it."""
        return structs.replace(scan, matches=[one for one in scan.matches if one.symptom in self.rules.symptoms])


@dataclass
class _StreamLookup:
    streams: Mapping[int, Stream]
    scan_cache: ScanCache

    def scan(self, file: EvidenceFile) -> Scan:
        return self.scan_cache.job_scan(self.streams[file.id])

    def uploads(self, file: EvidenceFile) -> list[tuple[int, int]]:
        return [(upload, lines or file.lines) for upload, lines in self._uploads[file.id]]

    @cached_property
    def _uploads(self) -> dict[int, list[tuple[int, int | None]]]:
        uploads = defaultdict(list)
        rows = UploadFile.objects.filter(stream__among=self.streams.keys()).order_by("upload")
        for stream_id, upload_id, lines in rows.values_list("stream", "upload", "lines"):
            uploads[stream_id].append((upload_id, lines))
        return uploads


def load_inputs(cluster: Cluster, jobs: Sequence[Job], scan_cache: ScanCache) -> dict[int, list[AttemptInput]]:
    """The attempts of each job, by the job's primary key."""
    streams = {stream.pk: stream for stream in Stream.objects.filter(job__among=[job.pk for job in jobs])}
    files = defaultdict(list)
    for stream in streams.values():
        files[stream.job_id].append(evidence_file(stream))
    lookup, zone, inputs = _StreamLookup(streams, scan_cache), cluster.zone, {}
    for job in jobs:
        inputs[job.pk] = assign_to_attempts(job.scheduler_id, stored_records(job), files[job.pk], lookup, zone)
        for attempt_input in inputs[job.pk]:
            attempt_input.job_id = job.pk
    return inputs


def evidence_file(stream: Stream) -> EvidenceFile:
    return EvidenceFile(*(getattr(stream, name) for name in EvidenceFile._fields))


def _stored_matches(stream: Stream, selection: EventSelection | None) -> list[RuleMatch]:
    events = stream.events.order_by("position")
    if selection:
        on_nodes, on_days = Q(node__among=selection.node_ids), overlapping(selection.days, "day", "day")
        if selection.own:
            on_nodes, on_days = on_nodes | Q(node=None), on_days | Q(day=None)
        events = events.filter(on_nodes, on_days)
    return [msgspec.msgpack.decode(packed, type=RuleMatch) for packed in events.values_list("packed", flat=True)]


def _select(matches: Sequence[RuleMatch], stream: Stream, selection: EventSelection) -> list[RuleMatch]:
    """What `_stored_matches` would give, had these been stored."""
    names = set(Node.objects.filter(pk__among=selection.node_ids).values_list("name", flat=True))

    def is_selected(match: RuleMatch) -> bool:
        host, day = match.node or stream.host, day_of(match.stamp)
        on_nodes = node_name(host) in names if host else selection.own
        return on_nodes and (any(days.holds(day) for days in selection.days) if day else selection.own)

    return list(filter(is_selected, matches))
