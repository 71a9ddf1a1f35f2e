"""NCCL Inspector: a line of JSON for each operation that one process completed."""

from collections import deque
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from attribution.ranks.traces import MAX_RANKS, GroupStatus, Operation, OperationSignature, OperationState, Trace
from attribution.times import TimeBasis, Timestamp
from ingest.readers.limits import MAX_DUMP_GROUPS, MAX_OPERATIONS_PER_RANK
from ingest.readers.ranks.dumps import parsed_dump, safe_name
from ingest.readers.results import ParsedFile, ReadWarnings, UnreadableError
from ingest.readers.streams import ByteStream, read_lines

SOURCE = "NCCL Inspector"

_Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_Rank = Annotated[int, Meta(ge=0, le=MAX_RANKS)]


class _InspectorHeader(Struct):
    id: str
    rank: _Rank
    n_ranks: _Rank
    comm_name: str = "unknown"


class _Metadata(Struct):
    hostname: str
    pid: _Count
    dump_timestamp_us: _Count = 0


class _CollectiveTiming(Struct):
    coll: str
    coll_sn: _Count
    coll_exec_time_us: _Count
    coll_msg_size_bytes: _Count = 0


class _TransferTiming(Struct):
    p2p: str
    p2p_sn: _Count
    p2p_peer: _Rank
    p2p_exec_time_us: _Count


class _InspectorRecord(Struct):
    header: _InspectorHeader
    metadata: _Metadata
    coll_perf: _CollectiveTiming | None = None
    p2p_perf: _TransferTiming | None = None


def read_inspector(content: ByteStream) -> ParsedFile:
    decoder, warnings = msgspec.json.Decoder(_InspectorRecord), ReadWarnings()
    processes: dict[tuple[str, int], deque[_InspectorRecord]] = {}
    for number, line in enumerate(read_lines(content), 1):
        try:
            record = decoder.decode(line) if line.strip() else None
        except (msgspec.DecodeError, RecursionError) as error:
            warnings.add(f"it is not a record of NCCL Inspector, and is left out: {str(error)[:100]}.", number)
            continue
        if record and (record.coll_perf or record.p2p_perf):
            process = record.metadata.hostname, record.metadata.pid
            processes.setdefault(process, deque(maxlen=MAX_OPERATIONS_PER_RANK)).append(record)
            if len(processes) > MAX_DUMP_GROUPS:
                raise UnreadableError(f"it is from more than {MAX_DUMP_GROUPS:,} processes. Keep each in its own file.")
    if not processes:
        raise warnings.as_error("it holds no completed operation.")
    traces = [_trace(host, pid, records) for (host, pid), records in sorted(processes.items())]
    return parsed_dump(SOURCE, traces, warnings=warnings.as_tuple())


def _trace(host: str, pid: int, records: deque[_InspectorRecord]) -> Trace:
    groups: dict[str, GroupStatus] = {}
    calls: dict[OperationSignature, int] = {}
    operations = []
    # Each turn writes one communicator's records and then the next's, so only the turns are in order.
    for record in sorted(records, key=lambda record: record.metadata.dump_timestamp_us):
        header, written = record.header, record.metadata.dump_timestamp_us / 1e6 or None
        name = header.id[:40]
        if done := record.coll_perf:
            # NCCL numbers each kind of collective apart.
            name, sequence, took = f"{name} {done.coll[:40]}", done.coll_sn, done.coll_exec_time_us
            call = OperationSignature(name, done.coll[:40], f"{done.coll_msg_size_bytes} bytes")
        elif sent := record.p2p_perf:
            sequence, took = sent.p2p_sn, sent.p2p_exec_time_us
            call = OperationSignature(name, sent.p2p[:40].lower(), peer=sent.p2p_peer)
        if name not in groups:
            title = "communicator" if header.comm_name == "unknown" else header.comm_name
            groups[name] = GroupStatus(name, safe_name(title), size=header.n_ranks, position=header.rank)
        index = calls.setdefault(call, len(calls))
        operations.append(Operation(index, sequence, OperationState.FINISHED, ended=written, seconds=took / 1e6))
    last = operations[-1].ended
    return Trace(
        SOURCE,
        node=safe_name(host),
        pid=pid,
        groups=list(groups.values()),
        calls=list(calls),
        operations=operations,
        only_finished=True,
        time=Timestamp(last, TimeBasis.UTC) if last else None,
    )
