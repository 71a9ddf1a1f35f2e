"""The findings and the parsed file that the readers of all health checks return."""

import re
from collections.abc import Sequence
from datetime import datetime

from msgspec import structs

from attribution.enums import EvidenceSource
from attribution.evidence import Placement, RuleMatch, Scan
from attribution.masking import printable
from attribution.ruleset import RuleSet
from attribution.times import Timestamp
from attribution.topology import TopologyComponent
from ingest.readers.hosts import host_from_path
from ingest.readers.nodes.records import gpus_in_scan
from ingest.readers.results import FileKind, ParsedFile

PASSED, IDENTIFIED = "check_passed", "gpu_identity"
# Their details have the `test`, the `setup` that peers share, the `unit`, the `value` and the number of `nodes`.
BANDWIDTH, MEASURED = "check_bandwidth", "check_measured"
MAX_TEXT = 500
_DATED = re.compile(r"20\d{6}T\d{6}Z")


def finding(
    tool: str,
    name: str,
    line: int | None,
    text: str,
    *,
    node: str | None = None,
    at: Timestamp | None = None,
    **details: str,
) -> RuleMatch:
    """No rule matched a finding, so the tool stands in as its rule. `parsed_health_check` looks up its symptom."""
    known = {key: printable(value[:100]) for key, value in details.items() if value}
    return RuleMatch(tool, name, line, printable(text[:MAX_TEXT]), stamp=at, node=node, details=known)


def parsed_health_check(
    file: str,
    rules: RuleSet,
    format: str,
    matches: Sequence[RuleMatch],
    lines: int,
    *,
    placements: Sequence[Placement] = (),
    components: Sequence[TopologyComponent] = (),
    warnings: Sequence[str] = (),
) -> ParsedFile:
    matches = [structs.replace(one, symptom=rules.findings[one.symptom].id) for one in matches]
    if written := time_in_name(file):
        matches = [one if one.stamp else structs.replace(one, stamp=Timestamp.of(written)) for one in matches]
    stamps = sorted((match.stamp for match in matches if match.stamp), key=lambda stamp: stamp.seconds)
    nodes = [*(match.node for match in matches), *(placement.node for placement in placements)]
    scan = Scan(
        source=EvidenceSource.HEALTH,
        matches=sorted(matches, key=lambda match: match.line or 0),
        placements=list(placements),
        lines=lines,
        hosts=sorted({node for node in nodes if node}),
        first_stamp=stamps[0] if stamps else None,
        last_stamp=stamps[-1] if stamps else None,
    )
    host = host_from_path(file)
    return ParsedFile(
        kind=FileKind.HEALTH_CHECK,
        format=format,
        scan=scan,
        host=host,
        gpus=gpus_in_scan(scan, host),
        components=tuple(components),
        warnings=tuple(warnings),
    )


def time_in_name(file: str) -> datetime | None:
    found = _DATED.search(file.rpartition("/")[2])
    try:
        return datetime.fromisoformat(found[0]) if found else None
    except ValueError:
        return None
