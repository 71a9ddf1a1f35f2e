"""The scans of stored evidence under one rule set, made afresh where the stored ones are under another."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import msgspec
from django.db.models import Q
from msgspec import structs

from attribution.evidence import RuleMatch, Scan
from attribution.ruleset import RuleSet
from ingest.clusters import node_name
from ingest.days import Days, day_of, overlapping
from ingest.filing.node_evidence import file_events
from ingest.filing.scans import NODE_KINDS, kept_scan, pack_scan, save_scan, scan_again, stored_outline, stored_scan
from ingest.locks import lock_rows
from ingest.models import Node, Stream
from ingest.outbox.claims import atomic


class Selection(NamedTuple):
    """The part of a node's log that can bear on one attempt."""

    node_ids: Collection[int]
    days: Sequence[Days]
    own: bool  # it came with the attempt, so what has no node or no day counts too


class Library:
    """If `read_only`, it writes nothing, and keeps new scans of node evidence in memory."""

    def __init__(self, rules: RuleSet, *, read_only: bool = False) -> None:
        self.rules = rules
        self._read_only = read_only
        self._unsaved: dict[int, Scan] = {}

    def job_scan(self, stream: Stream) -> Scan:
        if stream.pruned_at:
            return self._still_known(kept_scan(stream.pk) or stored_outline(stream))
        return stored_scan(stream, self.rules) or self.rescan(stream)

    def node_scan(self, stream: Stream, selection: Selection | None) -> Scan:
        if stream.pruned_at:
            kept = kept_scan(stream.pk) or stored_outline(stream)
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
                        file_events(stream, scan)
        return scan

    def _still_known(self, scan: Scan) -> Scan:
        """A pruned file cannot be scanned again, so a job that arrives late gets what earlier rules found in it."""
        return structs.replace(scan, matches=[one for one in scan.matches if one.symptom in self.rules.symptoms])


def _stored_matches(stream: Stream, selection: Selection | None) -> list[RuleMatch]:
    events = stream.events.order_by("position")
    if selection:
        on_nodes, on_days = Q(node__among=selection.node_ids), overlapping(selection.days, "day", "day")
        if selection.own:
            on_nodes, on_days = on_nodes | Q(node=None), on_days | Q(day=None)
        events = events.filter(on_nodes, on_days)
    return [msgspec.msgpack.decode(packed, type=RuleMatch) for packed in events.values_list("packed", flat=True)]


def _select(matches: Sequence[RuleMatch], stream: Stream, selection: Selection) -> list[RuleMatch]:
    """What `_stored_matches` would give, had these been stored."""
    names = set(Node.objects.filter(pk__among=selection.node_ids).values_list("name", flat=True))

    def is_selected(match: RuleMatch) -> bool:
        host, day = match.node or stream.host, day_of(match.stamp)
        on_nodes = node_name(host) in names if host else selection.own
        return on_nodes and (any(run.holds(day) for run in selection.days) if day else selection.own)

    return list(filter(is_selected, matches))
