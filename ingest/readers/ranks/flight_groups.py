"""The process groups of one Flight Recorder dump."""

from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from typing import Any

import msgspec

from attribution.ranks.traces import MOST_RANKS, Group, Run, as_runs
from ingest.readers.limits import MAX_DUMP_MEMBERS
from ingest.readers.ranks.dump_reading import as_name
from ingest.readers.ranks.flight_layout import Dump
from ingest.readers.reading import UnreadableError

DEFAULT_GROUP = "0"
_CHARACTERS_A_MEMBER = 6


def configured_groups(dump: Dump) -> dict[str, tuple[str, tuple[Run, ...]]]:
    """Each group's description and members. gloo lists only its newest group, and without its name."""
    groups, size = {}, 0
    for name, config in dump.pg_config.items():
        description, ranks = (config.get("desc"), config.get("ranks")) if isinstance(config, dict) else ("", config)
        if not (isinstance(name, str | int) and isinstance(ranks, str | list)):
            raise UnreadableError("a group in its pg_config has no list of ranks.")
        size += len(ranks) // _CHARACTERS_A_MEMBER if isinstance(ranks, str) else len(ranks)
        if size > MAX_DUMP_MEMBERS:
            raise UnreadableError(f"its groups list more than {MAX_DUMP_MEMBERS:,} members in all.")
        members = _members_in(ranks) if isinstance(ranks, str) else _checked(ranks)
        groups[as_name(str(name))] = as_name(description) if isinstance(description, str) else "", members
    return groups


@lru_cache(maxsize=32)
def _members_in(text: str) -> tuple[Run, ...]:
    """Every rank's dump lists the same large groups."""
    try:
        return _checked(msgspec.json.decode(text, type=list[int]))
    except (msgspec.DecodeError, UnicodeError) as error:
        raise UnreadableError("a group in its pg_config has no list of ranks.") from error


def _checked(ranks: list[Any]) -> tuple[Run, ...]:
    if not all(type(rank) is int and 0 <= rank < MOST_RANKS for rank in ranks):
        raise UnreadableError(f"a group in its pg_config has a rank that is no number below {MOST_RANKS:,}.")
    return as_runs(ranks)


def describe_groups(
    dump: Dump,
    configured: Mapping[str, tuple[str, tuple[Run, ...]]],
    used: Mapping[str, tuple[int, str]],
    transferring: Collection[str],
    *,
    counted: bool,
) -> Iterator[Group]:
    """`used` gives the `pg_id` and description of each group that an entry names."""
    statuses = {str(key): status for key, status in dump.pg_status.items() if isinstance(status, dict) and counted}
    ids = _local_ids(configured, statuses, {name: str(pg_id) for name, (pg_id, _) in used.items()})
    for name in sorted({*configured, *used} - {""}):
        description, members = configured.get(name, ("", ()))
        status = statuses.get(ids.get(name, ""), {})
        yield Group(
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
    """JSON has them as text, and -1 stands for none yet."""
    if isinstance(value, str) and len(value) < 19 and value.removeprefix("-").isdecimal():
        value = int(value)
    return max(value, 0) if type(value) is int and value < 2**62 else None
