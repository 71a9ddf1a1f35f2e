"""Which evidence the diagnosis had and lacked, and what to collect next time."""

from collections.abc import Iterator, Sequence
from math import ceil

from attribution.diagnosis import MISSING, PARTIAL, PRESENT, EvidenceCoverage
from attribution.enums import EvidenceSource
from attribution.events import MAX_CLOCK_SKEW
from attribution.evidence import Evidence
from attribution.hostlist import fold_hosts
from attribution.scope.attempt_scope import AttemptScope
from attribution.scope.places import Places
from attribution.times import format_duration
from attribution.topology import ComponentKind, Topology, is_named_by_fabric

_HOW_TO_GET = {
    EvidenceSource.RECORD: "Add the job's record: sacct -P -D -j JOB --format=ALL",
    EvidenceSource.JOB: "Add the job's standard output and error.",
    EvidenceSource.SYSLOG: "Add each node's kernel log: journalctl _TRANSPORT=kernel -o short-iso, or dmesg -T",
    EvidenceSource.METRICS: "Add dcgm-exporter and node_exporter series for the job's nodes and time.",
    EvidenceSource.HEALTH: "Run dcgmi diag -r 2 -j and nvidia-smi -q on the job's nodes.",
}
_MAX_HOST_LIST_LENGTH = 300


def coverage_of(scope: AttemptScope) -> tuple[EvidenceCoverage, ...]:
    own = [(EvidenceSource.RECORD, bool(scope.attempt.state)), (EvidenceSource.JOB, bool(scope.outputs))]
    topology = "Add topology.conf or topology.yaml, so that a faulty switch or NVLink block can be recognised."
    return (
        *(
            EvidenceCoverage(own_source.value, PRESENT)
            if given
            else EvidenceCoverage(own_source.value, MISSING, _HOW_TO_GET[own_source])
            for own_source, given in own
        ),
        *(
            _node_coverage(source, scope)
            for source in (EvidenceSource.SYSLOG, EvidenceSource.METRICS, EvidenceSource.HEALTH)
        ),
        EvidenceCoverage("topology", PRESENT) if scope.topology else EvidenceCoverage("topology", MISSING, topology),
    )


def _node_coverage(source: EvidenceSource, scope: AttemptScope) -> EvidenceCoverage:
    files = [evidence for evidence in scope.evidence if evidence.scan.source is source]
    if not files:
        return EvidenceCoverage(source.value, MISSING, _HOW_TO_GET[source])
    allocation, gaps = scope.places.allocation, []
    covered = _hosts(files, scope)
    if covered and (uncovered := allocation - covered):
        gaps.append(f"There is no data from {fold_hosts(uncovered)[:_MAX_HOST_LIST_LENGTH]}.")
    if allocation and not covered & scope.places.nodes and covered:
        gaps.append(f"The files are from other hosts: {fold_hosts(covered)[:_MAX_HOST_LIST_LENGTH]}.")
        return EvidenceCoverage(source.value, MISSING, " ".join(gaps))
    if source is not EvidenceSource.HEALTH and all(_misses_the_job(evidence, scope) for evidence in files):
        gaps.append(
            "The timestamps are outside the job's run time. Check the time zone and the period that was collected."
        )
    return EvidenceCoverage(source.value, PARTIAL if gaps else PRESENT, " ".join(gaps))


def _hosts(files: Sequence[Evidence], scope: AttemptScope) -> set[str]:
    written = {host for evidence in files for host in evidence.scan.hosts or [evidence.host or ""] if host}
    return {host for name in written for host in scope.places.hosts(name)}


def _misses_the_job(evidence: Evidence, scope: AttemptScope) -> bool:
    first, last = (scope.clock.resolve(stamp) for stamp in (evidence.scan.first_stamp, evidence.scan.last_stamp))
    return (
        first is not None
        and last is not None
        and (last < scope.start - MAX_CLOCK_SKEW or first > scope.end + MAX_CLOCK_SKEW)
    )


def notes_on(scope: AttemptScope) -> Iterator[str]:
    for file, shift in [(file, shift) for file, shift in scope.shifts.items() if shift][:3]:
        way = "behind" if shift > 0 else "ahead of"
        yield (
            f"The times in {file} are {format_duration(abs(shift))} {way} Slurm's, "
            "so they were read as being in another time zone."
        )
    if scope.places.allocation:
        others = (
            _hosts(
                [
                    evidence
                    for evidence in scope.evidence
                    if evidence.scan.source not in (EvidenceSource.JOB, EvidenceSource.DUMP)
                ],
                scope,
            )
            - scope.places.nodes
        )
        if others:
            hosts = fold_hosts(others)[:_MAX_HOST_LIST_LENGTH]
            yield f"Evidence from {hosts} was not used, because the job did not run there."
        yield from notes_on_spread(scope.places, scope.topology)


def notes_on_spread(places: Places, topology: Topology) -> Iterator[str]:
    allocation = places.allocation
    named = {name: nodes for (kind, name), nodes in topology.around(allocation).items() if kind is ComponentKind.BLOCK}
    # The operators and the fabric may each have a name for the same block, which must count once.
    blocks = [nodes for name, nodes in named.items() if not is_named_by_fabric(name)] or list(named.values())
    if len(blocks) < 2 or len(blocks) <= ceil(len(allocation) / max(map(len, blocks))):
        return
    used = [nodes for nodes in (set(map(places.host, block)) for block in blocks) if nodes & allocation]
    needed = ceil(len(allocation) / max(map(len, used))) if used else 0
    if len(used) > needed > 0:
        yield (
            f"The job was spread over {len(used)} NVLink blocks where {needed} would hold it, so more of its "
            "traffic crossed the slower network. Slurm's --segment option keeps its nodes together."
        )
