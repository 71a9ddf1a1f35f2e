"""PyTorch's Flight Recorder: one rank's latest collectives, as a pickle or as JSON."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from math import prod
from operator import attrgetter, length_hint, methodcaller
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field

from attribution.ranks.traces import (
    MAX_RANKS,
    RECEIVE,
    SEND,
    GroupStatus,
    Operation,
    OperationSignature,
    OperationState,
    RankRange,
    Trace,
    to_rank_ranges,
)
from attribution.times import TimeBasis, Timestamp
from ingest.readers.hosts import host_from_path
from ingest.readers.json_documents import TOO_DEEP
from ingest.readers.limits import (
    MAX_DUMP_ENTRIES,
    MAX_DUMP_GROUPS,
    MAX_DUMP_MEMBERS,
    MAX_DUMP_TENSORS,
    MAX_JSON_BYTES,
    MAX_OPERATIONS_PER_RANK,
    MAX_PICKLE_BYTES,
)
from ingest.readers.ranks.dumps import parsed_dump, safe_name
from ingest.readers.ranks.plain_pickle import load_plain
from ingest.readers.results import ParsedFile, UnreadableError
from ingest.readers.streams import ByteStream, read_whole

_Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_Name = Annotated[str, Meta(max_length=1000)]
_Shape = Annotated[tuple[_Count, ...], Meta(max_length=16)]
_Groups = Annotated[dict[Any, Any], Meta(max_length=MAX_DUMP_GROUPS)]

BATCH = "coalesced"

DEFAULT_GROUP = "0"
_CHARACTERS_PER_MEMBER = 6

SOURCE = "Flight Recorder"

_NAMED_RANK = re.compile(r"(?<![a-z])rank[-_=.]?(\d{1,9})(?!\d)", re.I)
_LAST_NUMBER = re.compile(r"(?<!\d)(\d{1,9})(?: ?\(\d+\))?(?:\.[a-z]\w{0,7})*$", re.I)
_TRANSFER = re.compile(rf"({SEND}|{RECEIVE}) \d+(?:->|<-)(\d{{1,6}})")
# Members may pass these different sizes.
_UNEVEN = re.compile(r"all_?to_?all|^(?:gather|scatter)|barrier|_v$|_oop$|sparse|split")
_STAGES = {"completed": OperationState.FINISHED, "started": OperationState.STARTED}
_MAX_FRAMES = 200
_SIZE_SETTING = "TORCH_NCCL_TRACE_BUFFER_SIZE (from PyTorch 2.8 also TORCH_FR_BUFFER_SIZE)"


class FlightEntry(Struct, gc=False):
    profiling_name: _Name  # "nccl:all_reduce", "nccl:send 0->3"
    record_id: _Count | None = None
    pg_id: _Count = 0  # counts the groups of this rank only
    process_group: Annotated[tuple[_Name, ...], Meta(min_length=2, max_length=2)] | None = None  # name and description
    seq_id: _Count | None = None  # before version 2, one count for collectives, sends and receives
    collective_seq_id: _Count | None = None
    p2p_seq_id: _Count = 0
    op_id: _Count = 0
    is_p2p: bool = False
    input_sizes: tuple[_Shape, ...] | None = None
    input_dtypes: tuple[_Name, ...] | None = None
    state: _Name = ""
    retired: bool = False
    time_created_ns: _Count | None = None
    time_discovered_completed_ns: _Count | None = None
    duration_ms: Annotated[float, Meta(ge=0, le=1e12)] | None = None
    timeout_ms: Annotated[int, Meta(ge=-1, le=2**63 - 1)] | None = None


class FlightDump(Struct):
    version: _Name = "1.0"
    entries: Annotated[list[FlightEntry], Meta(max_length=MAX_DUMP_ENTRIES)] = field(default_factory=list)
    pg_config: _Groups = field(default_factory=dict)  # by the group's name
    pg_status: _Groups = field(default_factory=dict)  # by `pg_id`


def read_flight_recorder(name: str, content: ByteStream, *, is_pickle: bool) -> ParsedFile:
    limit = MAX_PICKLE_BYTES if is_pickle else MAX_JSON_BYTES
    data = read_whole(content, limit, f"If it is a Flight Recorder dump, lower {_SIZE_SETTING}; 2000 is enough.")
    dump, stacks = _decode_pickle(data) if is_pickle else (_decode_json(data), [])
    if not (dump.entries or dump.pg_config or dump.pg_status):
        raise UnreadableError(f"the dump is empty: the Flight Recorder was off. Set {_SIZE_SETTING} to 2000.")
    warnings = []
    if unnamed := dump.version.startswith("1") and any(not e.process_group and e.pg_id for e in dump.entries):
        warnings.append("this version of the dump does not name sub-groups, so only the default group is compared.")
    host = host_from_path(folder) if (folder := name.rpartition("/")[0]) else None
    trace = _trace(dump, stacks, _rank_in(name), unnamed=unnamed)
    return parsed_dump(f"{SOURCE} {safe_name(dump.version)}", [trace], host=host, warnings=warnings)


def trace_of(dump: FlightDump, rank: int) -> Trace:
    """The trace of the last entries of a dump, as a heartbeat carries them."""
    return _trace(dump, [], rank, unnamed=False)


def _decode_json(data: bytes) -> FlightDump:
    try:
        return msgspec.json.decode(data, type=FlightDump)
    except RecursionError as error:
        raise UnreadableError(TOO_DEEP) from error
    except msgspec.ValidationError as error:
        raise _not_laid_out(error) from error
    except (msgspec.DecodeError, UnicodeError) as error:
        raise UnreadableError(f"the Flight Recorder dump is cut off or damaged: {str(error)[:200]}.") from error


def _decode_pickle(data: bytes) -> tuple[FlightDump, list[dict[str, Any]]]:
    """The dump, and its raw entries, which hold the stack frames."""
    top = load_plain(data)
    if isinstance(top, list) and top and isinstance(top[0], dict) and "profiling_name" in top[0]:
        top = {"entries": top}  # PyTorch 2.2
    if not (isinstance(top, dict) and ("pg_config" in top or "entries" in top)):
        raise UnreadableError("it is a Python pickle, but not a Flight Recorder dump, the only kind that is read.")
    entries = top.get("entries", [])
    if isinstance(entries, list) and _tensors_in(entries) > MAX_DUMP_TENSORS:
        raise UnreadableError(f"its entries name more than {MAX_DUMP_TENSORS:,} tensors, which no dump does.")
    try:
        return msgspec.convert(top, FlightDump), entries
    except (msgspec.ValidationError, UnicodeError) as error:
        raise _not_laid_out(error) from error


def _tensors_in(entries: list[Any]) -> int:
    """Two bytes of a pickle can repeat a whole list, so they are counted before they are copied."""
    if set(map(type, entries)) - {dict}:
        raise _not_laid_out("an entry is not a dictionary")
    return max(sum(map(length_hint, map(methodcaller("get", key), entries))) for key in ("input_sizes", "input_dtypes"))


def _not_laid_out(why: object) -> UnreadableError:
    return UnreadableError(f"it is not laid out as a Flight Recorder dump is: {str(why)[:200]}.")


def _resolve_batches(
    calls: Sequence[OperationSignature],
    operations: list[Operation],
    entries: Sequence[FlightEntry],
    finished: Mapping[str, int | None],
) -> list[Operation]:
    """A batch of sends and receives becomes its parts, and any other batch one operation.

    A batch has an entry for each part, and then a closing entry. The parts stay "scheduled" for ever: only the closing
    entry has a state and a duration. `finished` is each group's count of finished operations.
    """
    over = (
        _groups_that_batch(calls, operations, finished)
        if all(op.stage < OperationState.ENDED for op in operations)
        else set()
    )
    if not over and not any(call.name == BATCH for call in calls):
        return operations
    settled: list[Operation] = []
    closer: tuple[FlightEntry, Operation] | None = None
    for entry, operation in zip(reversed(entries), reversed(operations), strict=True):
        call = calls[operation.call]
        if call.name == BATCH:
            closer = entry, operation
            if not entry.is_p2p:
                settled.append(operation)
        elif not (closer and _is_part_of(entry, closer[0])):
            closer = None
            # A dump of unfinished entries keeps the parts of a finished batch, but not the entry that closed it.
            if call.peer is None or call.group not in over:
                settled.append(operation)
        elif call.peer is not None:
            closing, whole = closer
            if settled and settled[-1] is whole:
                settled.pop()
            operation.sequence = closing.p2p_seq_id or operation.sequence
            operation.stage, operation.ended, operation.seconds = whole.stage, whole.ended, whole.seconds
            whole.seconds = whole.seconds and 0.0  # the batch's time counts once
            settled.append(operation)
    return settled[::-1]


def _groups_that_batch(
    calls: Sequence[OperationSignature], operations: Sequence[Operation], finished: Mapping[str, int | None]
) -> set[str]:
    numbers = Counter((calls[op.call].group, op.sequence) for op in operations if calls[op.call].peer is not None)
    shared = {group for (group, number), count in numbers.items() if count > 1 or number == finished.get(group)}
    return shared | {call.group for call in calls if call.name == BATCH}


def _is_part_of(entry: FlightEntry, closer: FlightEntry) -> bool:
    """Older versions count a batch of sends as a collective, and each of its parts as a send."""
    if entry.pg_id != closer.pg_id or entry.state == "completed":
        return False
    if closer.is_p2p:
        return entry.is_p2p and entry.p2p_seq_id == closer.p2p_seq_id
    return (entry.seq_id, entry.collective_seq_id) == (closer.seq_id, closer.collective_seq_id)


def _configured_groups(dump: FlightDump) -> dict[str, tuple[str, tuple[RankRange, ...]]]:
    """Each group's description and members. gloo lists only its newest group, and without its name."""
    groups, size = {}, 0
    for name, config in dump.pg_config.items():
        description, ranks = (config.get("desc"), config.get("ranks")) if isinstance(config, dict) else ("", config)
        if not (isinstance(name, str | int) and isinstance(ranks, str | list)):
            raise UnreadableError("a group in its pg_config has no list of ranks.")
        size += len(ranks) // _CHARACTERS_PER_MEMBER if isinstance(ranks, str) else len(ranks)
        if size > MAX_DUMP_MEMBERS:
            raise UnreadableError(f"its groups list more than {MAX_DUMP_MEMBERS:,} members in all.")
        members = _members_in(ranks) if isinstance(ranks, str) else _checked_ranks(ranks)
        groups[safe_name(str(name))] = safe_name(description) if isinstance(description, str) else "", members
    return groups


@lru_cache(maxsize=32)
def _members_in(text: str) -> tuple[RankRange, ...]:
    """Every rank's dump lists the same large groups."""
    try:
        return _checked_ranks(msgspec.json.decode(text, type=list[int]))
    except (msgspec.DecodeError, UnicodeError) as error:
        raise UnreadableError("a group in its pg_config has no list of ranks.") from error


def _checked_ranks(ranks: list[Any]) -> tuple[RankRange, ...]:
    if not all(type(rank) is int and 0 <= rank < MAX_RANKS for rank in ranks):
        raise UnreadableError(f"a group in its pg_config has a rank that is no number below {MAX_RANKS:,}.")
    return to_rank_ranges(ranks)


def _describe_groups(
    dump: FlightDump,
    configured: Mapping[str, tuple[str, tuple[RankRange, ...]]],
    used: Mapping[str, tuple[int, str]],
    transferring: Collection[str],
    *,
    counted: bool,
) -> Iterator[GroupStatus]:
    """`used` gives the `pg_id` and description of each group that an entry names."""
    statuses = {str(key): status for key, status in dump.pg_status.items() if isinstance(status, dict) and counted}
    ids = _local_ids(configured, statuses, {name: str(pg_id) for name, (pg_id, _) in used.items()})
    for name in sorted({*configured, *used} - {""}):
        description, members = configured.get(name, ("", ()))
        status = statuses.get(ids.get(name, ""), {})
        yield GroupStatus(
            name,
            description or (used[name][1] if name in used else ""),
            members,
            issued=_counter(status.get("last_enqueued_collective")),
            finished=_counter(status.get("last_completed_collective")),
            transfers=name in transferring,
        )


def _local_ids(names: Collection[str], ids: Collection[str], known: dict[str, str]) -> dict[str, str]:
    """Only entries link a group's name to its id. But both count up as groups are made, so their orders agree."""
    if len(names) == len(ids) and all(text.isdecimal() and len(text) < 10 for text in (*names, *ids)):
        in_order = dict(zip(sorted(names, key=int), sorted(ids, key=int), strict=True))
        if known.items() <= in_order.items():
            return in_order
    return {DEFAULT_GROUP: "0"} | known if "0" not in known.values() else known


def _counter(value: object) -> int | None:
    """The JSON dump gives counters as text, and -1 stands for none yet."""
    if isinstance(value, str) and len(value) < 19 and value.removeprefix("-").isdecimal():
        value = int(value)
    return max(value, 0) if type(value) is int and value < 2**62 else None


def _rank_in(path: str) -> int:
    folder, _, base = path.rpartition("/")
    found = _NAMED_RANK.search(base) or _LAST_NUMBER.search(base[-100:]) or _NAMED_RANK.search(folder)
    if not found or int(found[1]) >= MAX_RANKS:
        raise UnreadableError(
            "only its name can say which rank a Flight Recorder dump is from. End the name with the global rank, as in "
            "nccl_trace_rank_12."
        )
    return int(found[1])


def _trace(dump: FlightDump, stacks: Sequence[dict[str, Any]], rank: int, *, unnamed: bool) -> Trace:
    entries = [e for e in dump.entries if e.process_group or not e.pg_id] if unnamed else dump.entries
    entries = entries[-MAX_OPERATIONS_PER_RANK:]
    configured = _configured_groups(dump)
    for name, (_, members) in configured.items():
        if name and members and not any(rank in range(*run) for run in members):
            raise UnreadableError(
                f"its name says rank {rank}, which is not in its own group {name}. End the name with the global rank."
            )
    calls, operations, used = _operations(entries)
    is_gloo = "" in configured or (bool(entries) and all(e.profiling_name.startswith("gloo:") for e in entries))
    latest = dict(zip(map(attrgetter("process_group"), entries), entries, strict=True))
    transferring = {call.group for call in calls if call.peer is not None}
    transferring.update(safe_name(group[0]) for group, entry in latest.items() if group and entry.p2p_seq_id)
    groups = list(_describe_groups(dump, configured, used, transferring, counted=not is_gloo))
    last = entries[-1] if entries else None
    return Trace(
        SOURCE,
        backend="gloo" if is_gloo else "",
        rank=rank,
        world=max((max(run[0], run[1] - run[2]) + 1 for _, runs in configured.values() for run in runs), default=0),
        doing=_call_site(stacks, dump.entries),
        groups=groups,
        calls=calls,
        operations=_resolve_batches(calls, operations, entries, {group.name: group.finished for group in groups}),
        from_the_start=last is not None and last.record_id == len(entries) - 1,
        # gloo records no sends and receives, but counts them.
        hides_transfers=unnamed or (is_gloo and any(e.op_id > (e.collective_seq_id or 0) for e in latest.values())),
        timeout=last.timeout_ms / 1000 if last and last.timeout_ms else None,
        time=Timestamp(last.time_created_ns / 1e9, TimeBasis.UTC) if last and last.time_created_ns else None,
    )


def _operations(
    entries: Sequence[FlightEntry],
) -> tuple[list[OperationSignature], list[Operation], dict[str, tuple[int, str]]]:
    """The distinct calls, an operation for each entry, and each group's `pg_id` and description.

    A large job has a million entries, so each distinct call is worked out once.
    """
    calls: dict[OperationSignature, int] = {}
    known: dict[object, tuple[int, bool]] = {}
    used: dict[str, tuple[int, str]] = {}
    operations = []
    ended, issued = OperationState.ENDED, OperationState.ISSUED
    for entry in entries:
        key = (entry.process_group, entry.profiling_name, entry.input_sizes, entry.input_dtypes)
        if (found := known.get(key)) is None:
            name, description = map(safe_name, entry.process_group or (DEFAULT_GROUP, "default_pg"))
            used[name] = entry.pg_id, description
            call = OperationSignature(name, *_describe_call(*key[1:]))
            found = known[key] = calls.setdefault(call, len(calls)), call.peer is not None
        stage = _STAGES.get(entry.state, issued)
        created, completed, took = entry.time_created_ns, entry.time_discovered_completed_ns, entry.duration_ms
        operations.append(
            Operation(
                found[0],
                entry.seq_id or (entry.p2p_seq_id if found[1] else entry.collective_seq_id) or 0,
                ended if entry.retired and stage < ended else stage,
                created / 1e9 if created else None,
                completed / 1e9 if completed else None,
                took / 1000 if took else None,
            )
        )
    return list(calls), operations, used


@lru_cache(maxsize=256)
def _describe_call(
    title: str, sizes: tuple[tuple[int, ...], ...] | None, types: tuple[str, ...] | None
) -> tuple[str, str, int | None]:
    """A call's name, shape and peer."""
    name = title.rpartition(":")[2]
    if transfer := _TRANSFER.fullmatch(name):
        return transfer[1], "", int(transfer[2])
    if name in (SEND, RECEIVE):
        return name, "", -1
    if not sizes or _UNEVEN.search(name):
        return safe_name(name), "", None
    # Tensors of one size and type are interchangeable, whatever their dimensions.
    kinds = "/".join(sorted(set(types or ()))[:8])
    return safe_name(name), safe_name(f"{sum(map(prod, sizes))} {kinds}".strip()), None


def _call_site(stacks: Sequence[dict[str, Any]], entries: Sequence[FlightEntry]) -> str:
    """Where the program issued its oldest unfinished operation, or else its last one."""
    if not stacks:
        return ""
    open_entries = (
        index for index, e in enumerate(entries) if not e.retired and e.state != "completed" and not e.is_p2p
    )
    index = next(open_entries, -1)
    frames, which = stacks[index].get("frames"), "last" if index < 0 else "unfinished"
    for frame in frames[:_MAX_FRAMES] if isinstance(frames, list) else ():
        name, file, line = map(frame.get, ("name", "filename", "line")) if isinstance(frame, dict) else (None,) * 3
        is_python = isinstance(name, str) and isinstance(file, str) and isinstance(line, int) and file.endswith(".py")
        if is_python and "/torch/" not in str(file)[:1000]:
            return safe_name(
                f"its {which} collective was called from {str(name)[:40]} ({str(file)[-50:].rpartition('/')[2]}:{line})"
            )
    return ""
