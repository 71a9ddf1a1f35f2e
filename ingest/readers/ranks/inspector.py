"""NCCL Inspector: a line of JSON for each operation that one process completed."""

from collections import deque
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from attribution.ranks.traces import MOST_RANKS, Call, Group, Operation, Stage, Trace
from attribution.times import Basis, Stamp
from ingest.readers.limits import KEPT_OPERATIONS, MAX_DUMP_GROUPS
from ingest.readers.ranks.dump_reading import as_name, dump_reading
from ingest.readers.reading import Reading, UnreadableError
from ingest.readers.streams import Stream
from ingest.readers.text import read_lines
from ingest.readers.warnings import Warnings

SOURCE = "NCCL Inspector"

_Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_Rank = Annotated[int, Meta(ge=0, le=MOST_RANKS)]


class _Header(Struct):
    id: str
    rank: _Rank
    n_ranks: _Rank
    nnodes: _Rank = 0
    comm_name: str = "unknown"


class _Metadata(Struct):
    hostname: str
    pid: _Count
    dump_timestamp_us: _Count = 0


class _Collective(Struct):
    coll: str
    coll_sn: _Count
    coll_exec_time_us: _Count
    coll_msg_size_bytes: _Count = 0


class _Transfer(Struct):
    p2p: str
    p2p_sn: _Count
    p2p_peer: _Rank
    p2p_exec_time_us: _Count


class _Record(Struct):
    header: _Header
    metadata: _Metadata
    coll_perf: _Collective | None = None
    p2p_perf: _Transfer | None = None


def read_inspector(content: Stream) -> Reading:
    decoder, warnings = msgspec.json.Decoder(_Record), Warnings()
    processes: dict[tuple[str, int], deque[_Record]] = {}
    for number, line in enumerate(read_lines(content), 1):
        try:
            record = decoder.decode(line) if line.strip() else None
        except (msgspec.DecodeError, RecursionError) as error:
            warnings.add(f"it is not a record of NCCL Inspector, and is left out: {str(error)[:100]}.", number)
            continue
        if record and (record.coll_perf or record.p2p_perf):
            process = record.metadata.hostname, record.metadata.pid
            processes.setdefault(process, deque(maxlen=KEPT_OPERATIONS)).append(record)
            if len(processes) > MAX_DUMP_GROUPS:
                raise UnreadableError(f"it is from more than {MAX_DUMP_GROUPS:,} processes. Keep each in its own file.")
    if not processes:
        raise warnings.refusal("it holds no completed operation.")
    traces = [_trace(host, pid, records) for (host, pid), records in sorted(processes.items())]
    return dump_reading(SOURCE, traces, warnings=warnings.listed())


def _trace(host: str, pid: int, records: deque[_Record]) -> Trace:
    groups: dict[str, Group] = {}
    calls: dict[Call, int] = {}
    operations = []
    # Each turn writes one communicator's records and then the next's, so only the turns are in order.
    for record in sorted(records, key=lambda record: record.metadata.dump_timestamp_us):
        header, written = record.header, record.metadata.dump_timestamp_us / 1e6 or None
        name = header.id[:40]
        if done := record.coll_perf:
            # NCCL numbers each kind of collective apart.
            name, sequence, took = f"{name} {done.coll[:40]}", done.coll_sn, done.coll_exec_time_us
            call = Call(name, done.coll[:40], f"{done.coll_msg_size_bytes} bytes")
        elif sent := record.p2p_perf:
            sequence, took = sent.p2p_sn, sent.p2p_exec_time_us
            call = Call(name, sent.p2p[:40].lower(), peer=sent.p2p_peer)
        if name not in groups:
            title = "communicator" if header.comm_name == "unknown" else header.comm_name
            groups[name] = Group(name, as_name(title), size=header.n_ranks, position=header.rank)
        index = calls.setdefault(call, len(calls))
        operations.append(Operation(index, sequence, Stage.FINISHED, ended=written, seconds=took / 1e6))
    last = operations[-1].ended
    return Trace(
        SOURCE,
        node=as_name(host),
        pid=pid,
        groups=list(groups.values()),
        calls=list(calls),
        operations=operations,
        only_finished=True,
        time=Stamp(last, Basis.UTC) if last else None,
    )
