"""What an upload's node evidence came with: when and where the upload's jobs ran."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from attribution.attempt import AttemptRecord
from attribution.evidence import Scan
from attribution.times import TimeBasis
from ingest.clusters import node_name, stem_of
from ingest.models import NodeLogCoverage, Upload

LATEST = 2**33


@dataclass
class Company:
    first: datetime | None = None
    last: datetime | None = None
    hosts: set[str] = field(default_factory=set)

    def add_record(self, record: AttemptRecord) -> None:
        self.hosts.update(record.nodes)
        self._add_times((record.start or record.end, record.end or record.start))

    def add_output(self, scan: Scan) -> None:
        stamps = (
            one for one in (scan.first_stamp, scan.last_stamp) if one and one.basis in (TimeBasis.UTC, TimeBasis.LOCAL)
        )
        self._add_times(datetime.fromtimestamp(one.seconds, UTC) for one in stamps if 0 < one.seconds < LATEST)

    def _add_times(self, times: Iterable[datetime | None]) -> None:
        for time in filter(None, times):
            if self.first is None or time < self.first:
                self.first = time
            if self.last is None or time > self.last:
                self.last = time

    def save(self, upload: Upload) -> None:
        stems = {stem_of(node_name(host)) for host in self.hosts}
        heard = (
            NodeLogCoverage.objects.filter(stream__upload_files__upload=upload)
            .values_list("node", "node__stem")
            .distinct()
        )
        upload.other_nodes = sorted(node for node, stem in heard if stem not in stems)
        upload.jobs_from, upload.jobs_until = self.first, self.last
        upload.save(update_fields=["other_nodes", "jobs_from", "jobs_until"])
