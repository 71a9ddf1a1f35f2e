"""Coalesced operations in a Flight Recorder dump: an entry for each part, and then one that closes the batch.

The parts stay "scheduled" for ever. Only the closing entry has a state and a duration.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from attribution.ranks.traces import Call, Operation, Stage
from ingest.readers.ranks.flight_layout import Entry

BATCH = "coalesced"


def settle_batches(
    calls: Sequence[Call], operations: list[Operation], entries: Sequence[Entry], finished: Mapping[str, int | None]
) -> list[Operation]:
    """A batch of sends and receives becomes its parts, and any other batch one operation.

    `finished` is each group's counter.
    """
    over = (
        _groups_that_batch(calls, operations, finished) if all(op.stage < Stage.ENDED for op in operations) else set()
    )
    if not over and not any(call.name == BATCH for call in calls):
        return operations
    settled: list[Operation] = []
    closer: tuple[Entry, Operation] | None = None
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
    calls: Sequence[Call], operations: Sequence[Operation], finished: Mapping[str, int | None]
) -> set[str]:
    numbers = Counter((calls[op.call].group, op.sequence) for op in operations if calls[op.call].peer is not None)
    shared = {group for (group, number), count in numbers.items() if count > 1 or number == finished.get(group)}
    return shared | {call.group for call in calls if call.name == BATCH}


def _is_part_of(entry: Entry, closer: Entry) -> bool:
    """Older versions count a batch of sends as a collective, and each of its parts as a send."""
    if entry.pg_id != closer.pg_id or entry.state == "completed":
        return False
    if closer.is_p2p:
        return entry.is_p2p and entry.p2p_seq_id == closer.p2p_seq_id
    return (entry.seq_id, entry.collective_seq_id) == (closer.seq_id, closer.collective_seq_id)
