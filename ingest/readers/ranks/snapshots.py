"""Heartbeats frozen as evidence: a line of JSON with the alarms, and then one for each rank."""

from collections.abc import Iterable
from typing import Literal

import msgspec
from msgspec import Struct, structs

from attribution.ranks.alarms import Alarm, Concern, Epoch
from attribution.ranks.traces import Life, Trace
from attribution.times import Basis, Stamp
from ingest.readers.limits import MAX_JSON_BYTES
from ingest.readers.ranks.dump_reading import dump_reading, read_whole
from ingest.readers.ranks.heartbeats import Beat, Phase, paced_trace, stalled_trace
from ingest.readers.reading import Reading, UnreadableError
from ingest.readers.streams import Stream
from ingest.storable import storable


class Heading(Struct):
    firstfault_probe: Literal[1]
    taken_at: Epoch
    alarms: list[Alarm]


class Pulse(Struct, frozen=True, omit_defaults=True):
    """A rank's last heartbeat."""

    heard_at: Epoch
    beat: Beat
    silent: bool = False  # its heartbeats stopped when the job did

    @property
    def moved_at(self) -> float:
        return self.heard_at - self.beat.idle

    @property
    def started_at(self) -> float:
        return self.heard_at - self.beat.uptime


def write_snapshot(taken_at: float, alarms: list[Alarm], pulses: Iterable[Pulse]) -> bytes:
    return msgspec.json.Encoder().encode_lines([Heading(1, taken_at, alarms), *pulses])


def read_snapshot(content: Stream) -> Reading:
    first, *rest = read_whole(content, MAX_JSON_BYTES, "No job has that many ranks.").splitlines()
    number, decoder = 1, msgspec.json.Decoder(Pulse)
    try:
        heading, traces = msgspec.json.decode(first, type=Heading), []
        is_stalled = any(alarm.concern is Concern.STALL for alarm in heading.alarms)
        for number, line in enumerate(rest, 2):
            trace = _trace(decoder.decode(line), is_stalled=is_stalled)
            traces.append(structs.replace(trace, line=number, time=Stamp(heading.taken_at, Basis.UTC)))
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise UnreadableError(f"the probe's snapshot is cut off or damaged: {str(error)[:200]}.", number) from error
    if not traces:
        raise UnreadableError("the probe's snapshot is cut off: it holds no rank.")
    reading = dump_reading("probe snapshot", traces)
    assert reading.scan
    alarms = [structs.replace(alarm, finding=storable(alarm.finding)) for alarm in heading.alarms]
    return structs.replace(reading, scan=structs.replace(reading.scan, alarms=alarms))


def _trace(pulse: Pulse, *, is_stalled: bool) -> Trace:
    if not is_stalled:
        return paced_trace(pulse.beat)
    if pulse.silent:
        # Its counters are those of some seconds before it stopped.
        trace = paced_trace(pulse.beat)
        return structs.replace(trace, life=Life.UNRESPONSIVE, doing=f"at its last heartbeat {trace.doing}")
    has_left = pulse.beat.phase in (Phase.FINISHED, Phase.FAILED)
    return structs.replace(paced_trace(pulse.beat), life=Life.DEAD) if has_left else stalled_trace(pulse.beat)
