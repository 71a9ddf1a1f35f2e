"""The probe's heartbeats, the traces that they give, and the snapshot in which they are saved as evidence."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct, structs

from attribution.ranks.traces import (
    MAX_RANKS,
    PROBE,
    Alarm,
    AlarmKind,
    EpochSeconds,
    GroupStatus,
    Liveness,
    ProbedSlowdown,
    StepTime,
    Trace,
)
from attribution.times import TimeBasis, Timestamp
from ingest.database_text import storable
from ingest.readers.limits import MAX_JSON_BYTES
from ingest.readers.ranks.dumps import parsed_dump, safe_name
from ingest.readers.ranks.flight_recorder import DEFAULT_GROUP, FlightDump, trace_of
from ingest.readers.results import ParsedFile, UnreadableError
from ingest.readers.streams import ByteStream, read_whole

Count = Annotated[int, Meta(ge=0, le=10**15)]
Seconds = Annotated[float, Meta(ge=0, le=10**8)]
_Rank = Annotated[int, Meta(ge=0, lt=MAX_RANKS)]
_Size = Annotated[int, Meta(ge=1, le=MAX_RANKS)]
_Text = Annotated[str, Meta(max_length=500)]
Word = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.:-]{0,252}$(?!\n)")]
_Digests = Annotated[list[tuple[Count, Word]], Meta(max_length=64)]
_Runs = Annotated[tuple[tuple[_Rank, _Size, _Size], ...], Meta(max_length=4096)]


class RankPhase(StrEnum):
    STARTUP = "startup"
    STEP = "step"
    WAITING = "waiting"
    BETWEEN = "between"
    SAVING = "saving"
    EVALUATING = "evaluating"
    FINISHED = "finished"
    FAILED = "failed"
    CUT_OFF = "cut_off"  # it ended because a collective failed


ENDED = (RankPhase.FINISHED, RankPhase.FAILED, RankPhase.CUT_OFF)
_DOING = {
    RankPhase.STARTUP: "it was starting up",
    RankPhase.STEP: "it was in step {step}",
    RankPhase.WAITING: "it was waiting for the others in step {step}",
    RankPhase.BETWEEN: "it had ended step {step} and not begun the next, as when it loads data",
    RankPhase.SAVING: "it was saving a checkpoint after step {step}",
    RankPhase.EVALUATING: "it was evaluating after step {step}",
    RankPhase.FINISHED: "its program had ended after step {step}",
    RankPhase.FAILED: "its program had failed at step {step}",
    RankPhase.CUT_OFF: "a collective had failed in step {step}",
}


class ProbeProgress(Struct, frozen=True):
    kind: Literal["started", "step", "saving", "saved"]
    time: EpochSeconds
    step: Count | None = None
    seconds: Seconds | None = None


class RankHeartbeat(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One rank's state. It gives ages and not times, so that clocks need not agree."""

    rank: _Rank
    world: _Size
    node: Word
    process: Word  # differs after a restart
    serial: Count
    phase: RankPhase
    uptime: Seconds
    idle: Seconds  # since the rank last made progress
    delay: Seconds = 0  # since this heartbeat was made
    every: Annotated[float, Meta(ge=0.05, le=600)] = 10
    stall_seconds: Annotated[float, Meta(ge=1, le=10**6)] | None = None
    step: Count | None = None
    pid: Count | None = None
    device: _Text = ""
    hardware: _Text = ""  # canaries are compared between ranks with the same hardware
    shard: _Text | None = None  # hashes are compared between ranks with the same shard
    role: _Text = ""  # times and gradients are compared between ranks with the same role
    run: Annotated[str, Meta(max_length=200)] = ""
    samples: Annotated[list[tuple[Seconds, Seconds]], Meta(max_length=64)] = []  # a step's own and wait time
    sizes: Annotated[list[Count], Meta(max_length=64)] = []  # for each sample, its input's elements; 0 if unknown
    counters: Annotated[dict[_Text, Count], Meta(max_length=64)] = {}  # the collectives issued, by group
    checks: Annotated[list[Literal["hash", "canary", "gradient"]], Meta(max_length=3)] = []  # those in use
    hashes: _Digests = []
    canaries: _Digests = []
    norms: Annotated[list[tuple[Count, Annotated[float, Meta(ge=0)] | None]], Meta(max_length=64)] = []
    checkpoints: Annotated[list[tuple[Count, _Text]], Meta(max_length=64)] = []
    marks: Annotated[list[ProbeProgress], Meta(max_length=1000)] = []
    # Only from a rank that has stood still for a while.
    members: Annotated[dict[_Text, _Runs], Meta(max_length=64)] = {}
    flight: FlightDump | None = None

    def __post_init__(self) -> None:
        listed = (len(range(*run)) for runs in self.members.values() for run in runs)
        if self.rank >= self.world or sum(listed) > len(self.members) * self.world:
            raise ValueError("a rank, or a group's size, is beyond the world's size")


class HeartbeatBatch(Struct):
    beats: Annotated[list[RankHeartbeat], Meta(min_length=1, max_length=128)]


class SnapshotHeader(Struct):
    firstfault_probe: Literal[1]
    taken_at: EpochSeconds
    alarms: list[Alarm]
    slowdowns: list[ProbedSlowdown] = []


class ReceivedHeartbeat(Struct, frozen=True, omit_defaults=True):
    """A rank's last heartbeat."""

    heard_at: EpochSeconds
    beat: RankHeartbeat
    silent: bool = False  # its heartbeats stopped when the job did

    @property
    def moved_at(self) -> float:
        return self.heard_at - self.beat.idle

    @property
    def started_at(self) -> float:
        return self.heard_at - self.beat.uptime


def step_time_trace(beat: RankHeartbeat) -> Trace:
    """Ranks report at different moments, so their samples are matched by how recent they are."""
    steps = [StepTime(back, own, wait) for back, (own, wait) in enumerate(beat.samples, -len(beat.samples))]
    doing = _DOING[beat.phase].format(step=beat.step or 0)
    return Trace(
        PROBE, rank=beat.rank, node=beat.node, pid=beat.pid, world=beat.world, role=beat.role, doing=doing, steps=steps
    )


def stalled_trace(beat: RankHeartbeat) -> Trace:
    members = {safe_name(name): runs for name, runs in beat.members.items() if name != DEFAULT_GROUP}
    if beat.flight and beat.flight.entries:
        recorded = trace_of(structs.replace(beat.flight, pg_config=_unlisted(beat.flight)), beat.rank)
    else:
        # Counters do not show sends and receives, in which a rank that looks idle may be waiting.
        counted = [
            GroupStatus(safe_name(name), _description(name), issued=count) for name, count in beat.counters.items()
        ]
        recorded = Trace(PROBE, groups=counted, hides_transfers=True)
    known = {group.name for group in recorded.groups}
    groups = [*recorded.groups, *(GroupStatus(name) for name in members if name not in known)]
    own = {name: runs for name, runs in members.items() if any(beat.rank in range(*run) for run in runs)}
    return structs.replace(
        step_time_trace(beat),
        groups=[structs.replace(group, members=own.get(group.name, ())) for group in groups],
        calls=recorded.calls,
        operations=recorded.operations,
        from_the_start=recorded.from_the_start,
        hides_transfers=recorded.hides_transfers,
    )


def write_snapshot(
    taken_at: float,
    alarms: list[Alarm],
    heartbeats: Iterable[ReceivedHeartbeat],
    slowdowns: Iterable[ProbedSlowdown] = (),
) -> bytes:
    return msgspec.json.Encoder().encode_lines([SnapshotHeader(1, taken_at, alarms, list(slowdowns)), *heartbeats])


def read_snapshot(content: ByteStream) -> ParsedFile:
    first, *rest = read_whole(content, MAX_JSON_BYTES, "No job has that many ranks.").splitlines()
    number, decoder = 1, msgspec.json.Decoder(ReceivedHeartbeat)
    try:
        header, traces = msgspec.json.decode(first, type=SnapshotHeader), []
        is_stalled = any(alarm.concern is AlarmKind.STALL for alarm in header.alarms)
        for number, line in enumerate(rest, 2):
            trace = _trace(decoder.decode(line), is_stalled=is_stalled)
            traces.append(structs.replace(trace, line=number, time=Timestamp(header.taken_at, TimeBasis.UTC)))
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise UnreadableError(f"the probe's snapshot is cut off or damaged: {str(error)[:200]}.", number) from error
    if not traces:
        raise UnreadableError("the probe's snapshot is cut off: it holds no rank.")
    parsed = parsed_dump("probe snapshot", traces)
    assert parsed.scan
    alarms = [structs.replace(alarm, finding=storable(alarm.finding)) for alarm in header.alarms]
    return structs.replace(parsed, scan=structs.replace(parsed.scan, alarms=alarms, slowdowns=header.slowdowns))


def _description(name: str) -> str:
    return "default_pg" if name == DEFAULT_GROUP else ""


def _unlisted(flight: FlightDump) -> dict[str, dict[str, object]]:
    """The groups' configuration without their ranks, which the heartbeat lists separately."""
    configs = {str(name): config for name, config in flight.pg_config.items() if isinstance(config, dict)}
    return {name: {"desc": config.get("desc"), "ranks": []} for name, config in configs.items()}


def _trace(received: ReceivedHeartbeat, *, is_stalled: bool) -> Trace:
    if not is_stalled:
        return step_time_trace(received.beat)
    if received.silent:
        # Its counters are those of some seconds before it stopped.
        trace = step_time_trace(received.beat)
        return structs.replace(trace, life=Liveness.UNRESPONSIVE, doing=f"at its last heartbeat {trace.doing}")
    has_left = received.beat.phase in (RankPhase.FINISHED, RankPhase.FAILED)
    return (
        structs.replace(step_time_trace(received.beat), life=Liveness.DEAD)
        if has_left
        else stalled_trace(received.beat)
    )
