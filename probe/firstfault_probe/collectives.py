"""What PyTorch knows of this rank's collectives. The calls are private ones, so each may be missing."""

from contextlib import suppress
from typing import Any

import torch.distributed as dist

from firstfault_probe.identity import is_distributed
from firstfault_probe.recorder import read_dump

MAX_ENTRIES, ENTRIES_BEFORE = 32, 8
MAX_GROUPS, MAX_TENSORS = 64, 64
_FIELDS = (
    *("profiling_name", "record_id", "pg_id", "process_group", "collective_seq_id", "p2p_seq_id", "op_id", "is_p2p"),
    *("input_sizes", "input_dtypes", "state", "retired", "time_created_ns"),
)
_SIGNS_OF_A_LOST_PEER = ("by peer", "Timed out waiting", "gloo/transport", "NCCL communicator was aborted")


def counters() -> dict[str, int]:
    """The collectives issued in each process group whose backend counts them. Reading them touches no device."""
    counted = {}
    for group in _groups():
        with suppress(RuntimeError):
            counted[group.group_name] = group._get_sequence_number_for_group()
    return counted


def members() -> dict[str, list[tuple[int, int, int]]]:
    """Each group's global ranks, as the arguments of range()."""
    return {group.group_name: _as_runs(dist.get_process_group_ranks(group)) for group in _groups()}


def flight_record() -> dict[str, Any] | None:
    """The relevant part of the Flight Recorder's dump. This call may never return."""
    if not (dump := read_dump()):
        return None
    # A large group's ranks are a long list here, so they are left out. `members` gives them as ranges.
    groups = {key: {"desc": one.get("desc", ""), "ranks": []} for key, one in dump["pg_config"].items()}
    entries, status = [_short(entry) for entry in _relevant_entries(dump["entries"])], dump.get("pg_status", {})
    return {"version": dump["version"], "entries": entries, "pg_config": groups, "pg_status": status}


def is_about_a_peer(error: BaseException) -> bool:
    is_network = isinstance(error, getattr(dist, "DistNetworkError", ()))
    return is_network or (isinstance(error, RuntimeError) and any(s in str(error) for s in _SIGNS_OF_A_LOST_PEER))


def _groups() -> list[Any]:
    """The process groups, without those of the fake backend: they stand for a mesh's unused dimensions."""
    known = list(dist.distributed_c10d._world.pg_map.items()) if is_distributed() else []
    return [group for group, (backend, *_) in known if backend != "fake"][:MAX_GROUPS]


def _relevant_entries(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The entries around each group's first open one, and each group's last.

    The host may have run far past the first.
    """
    stuck = sorted(_first_open(entries))[:MAX_GROUPS]
    after = max(2, MAX_ENTRIES // (2 * len(stuck) or 1))
    kept = {near for place in stuck for near in range(place - min(ENTRIES_BEFORE, after), place + after)}
    kept.update(range(len(entries) - ENTRIES_BEFORE, len(entries)))
    kept.update(sorted({entry["pg_id"]: place for place, entry in enumerate(entries)}.values())[-MAX_GROUPS:])
    return [entry for place, entry in enumerate(entries) if place in kept]


def _first_open(entries: list[dict[str, Any]]) -> set[int]:
    """A batch's sends and receives may never be retired, so they count only if nothing in their group ended later."""
    collectives: dict[int, int] = {}
    transfers: dict[int, int] = {}
    for place, entry in enumerate(entries):
        if entry.get("retired") or entry.get("state") == "completed":
            transfers.pop(entry["pg_id"], None)
        else:
            (transfers if entry.get("is_p2p") else collectives).setdefault(entry["pg_id"], place)
    return {*collectives.values(), *transfers.values()}


def _short(entry: dict[str, Any]) -> dict[str, Any]:
    short = {name: entry[name] for name in _FIELDS if name in entry}
    if len(short.get("input_sizes", ())) > MAX_TENSORS:
        short |= {"input_sizes": None, "input_dtypes": None}
    return short


def _as_runs(ranks: list[int]) -> list[tuple[int, int, int]]:
    runs: list[tuple[int, int, int]] = []
    for rank in ranks:
        start, stop, stride = runs[-1] if runs else (0, 0, 0)
        if runs and stop - start == 1 and rank > start:
            runs[-1] = start, rank + 1, rank - start
        elif runs and rank == stop - 1 + stride:
            runs[-1] = start, rank + 1, stride
        else:
            runs.append((rank, rank + 1, 1))
    return runs
