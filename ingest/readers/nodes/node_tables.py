"""Tables of outages and inventories, and `sacctmgr show event`, which is a table of outages too."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import tzinfo

from ingest.readers.jobs.records import FIELD_KEYS, OTHER_KEYS, SACCT_KEYS
from ingest.readers.jobs.values import is_missing
from ingest.readers.nodes.builder import NodeFileBuilder, user_name
from ingest.readers.nodes.records import NodeRecord, OutageOrigin, OutageRecord, parse_node_state
from ingest.readers.nodes.versions import VersionKind, spelled
from ingest.readers.results import FileKind, ParsedFile, ReadWarnings, UnreadableError, quoted
from ingest.readers.tables.cells import parse_count
from ingest.readers.tables.table import InputTable, TableRow

Columns = Mapping[str, tuple[str, ...]]  # the keys under which each field may come, the preferred one first

NODE_KEYS = ("node", "nodename", "host", "hostname", "nodes", "nodelist")
OUTAGE_COLUMNS: Columns = {
    "node": NODE_KEYS,
    "start": ("start", "timestart", "starttime", "startdate"),
    "end": ("end", "timeend", "endtime", "enddate"),
    "reason": ("reason", "cause", "description"),
    "planned": ("planned",),
    "state": ("state",),
    "who": ("user", "who"),
    "cluster": ("cluster",),
}
INVENTORY_COLUMNS: Columns = {
    "node": NODE_KEYS,
    "gpus": ("gpus", "gpucount"),
    "from": ("inservicefrom",),
    "to": ("inserviceto",),
    "rack": ("rack",),
}
VERSION_COLUMNS: Columns = {
    VersionKind.DRIVER: ("driver", "driverversion", "gpudriver", "nvidiadriver"),
    VersionKind.FIRMWARE: ("firmware", "firmwareversion", "gpufirmware", "vbios", "vbiosversion"),
    VersionKind.KERNEL: ("kernel", "kernelversion", "kernelrelease"),
    VersionKind.GPU_MODEL: ("gpumodel", "gputype", "gpuname"),
}
_INVENTORY_KEYS = [key for field, keys in INVENTORY_COLUMNS.items() if field != "node" for key in keys]
YES_OR_NO = {
    **dict.fromkeys(("true", "yes", "y", "t", "1", "1.0", "x", "planned", "ja", "wahr", "oui", "vrai"), True),
    **dict.fromkeys(("false", "no", "n", "f", "0", "0.0", "unplanned", "nein", "falsch", "non", "faux"), False),
}
STILL_OPEN = ("open", "ongoing")
SUMS = ("total", "totals", "sum", "grand total")


def has_outage_columns(keys: Sequence[str]) -> bool:
    """Whether these are an outage table's columns, even if a required column is missing."""
    if not _has_node_column(keys):
        return {"timestart", "timeend", "reason"} <= set(keys)
    start, end, reason = (_has(keys, OUTAGE_COLUMNS[field]) for field in ("start", "end", "reason"))
    # Only a job has a list of nodes, a start and an end but no reason.
    return start + end + reason >= 2 and (reason or _has(keys, NODE_KEYS[:4]))


def has_inventory_columns(keys: Sequence[str]) -> bool:
    details = [*_INVENTORY_KEYS, *(key for names in VERSION_COLUMNS.values() for key in names)]
    timed = _has(keys, (*OUTAGE_COLUMNS["start"], "time", "timestamp"))
    return _has_node_column(keys) and _has(keys, details) and not timed and not _has(keys, FIELD_KEYS["job"])


def read_outage_table(table: InputTable, zone: tzinfo, warnings: ReadWarnings) -> ParsedFile:
    for field in ("node", "start", "end"):
        if table.find(*OUTAGE_COLUMNS[field]) is None:
            problem = f"no {field} column. Outages need node, start and end; leave the end of an open one empty."
            raise UnreadableError(problem, table.line)
    if _has(table.keys, INVENTORY_COLUMNS["gpus"]) and not _has(table.keys, OUTAGE_COLUMNS["reason"]):
        problem = "it could list outages or nodes in service."
        raise UnreadableError(f"{problem} Add a reason column, or rename start to in_service_from.", table.line)
    from_slurm = "timestart" in table.keys
    builder, clusters = NodeFileBuilder(zone, warnings), set()
    for line, row in _records(table, OUTAGE_COLUMNS, ("start", "end"), builder):
        if from_slurm and not row["node"]:
            continue  # an event of the whole cluster: its size changed
        clusters.add(row["cluster"])
        with builder.row(line):
            builder.add_outage(_outage(row, line, builder, from_slurm, table.is_fixed_width))
    if len(clusters - {""}) > 1:
        warnings.add("it lists several clusters, and all were read as one. Export one cluster at a time.")
    return builder.build(FileKind.NODE_STATES, "sacctmgr show event" if from_slurm else "outage table")


def read_inventory(table: InputTable, zone: tzinfo, warnings: ReadWarnings) -> ParsedFile:
    """A table that gives only versions puts no node in service."""
    builder, lists_nodes = NodeFileBuilder(zone, warnings), _has(table.keys, _INVENTORY_KEYS)
    columns = {**INVENTORY_COLUMNS, **VERSION_COLUMNS, "as_of": ("asof",)}
    rows = list(_records(table, columns, ("from", "to", "as_of"), builder))
    repeats = Counter(row["node"] for _, row in rows)
    for line, row in rows:
        if repeats[row["node"]] > 1:  # each row is one of the node's periods
            row["as_of"] = row["as_of"] or row["from"]
        with builder.row(line):
            if lists_nodes:
                builder.add_node(_node(row, line, builder))
            _add_versions(row, line, builder)
    parsed = builder.build(FileKind.INVENTORY, "node table")
    if not (parsed.nodes or parsed.versions):
        raise warnings.as_error("it lists no nodes.")
    return parsed


def _has(keys: Sequence[str], names: Sequence[str]) -> bool:
    return any(name in keys for name in names)


def _has_node_column(keys: Sequence[str]) -> bool:
    """A table of outages may name the job that each one killed, but does not give that job's state."""
    of_jobs = _has(keys, FIELD_KEYS["job"]) and _has(keys, FIELD_KEYS["state"])
    of_sacct = not (SACCT_KEYS - {"jobid", "nodelist"}).isdisjoint(keys) or {"jobid", "nodelist"} <= set(keys)
    return _has(keys, NODE_KEYS) and not of_jobs and not of_sacct and (OTHER_KEYS - {"event", "level"}).isdisjoint(keys)


def _records(
    table: InputTable, columns: Columns, times: Sequence[str], builder: NodeFileBuilder
) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row by field. A field whose column is missing is empty."""
    places = {field: table.find(*keys) for field, keys in columns.items()}
    time_columns = [place for field in times if (place := places[field]) is not None]
    for line, cells in builder.dates.learn_order(_repaired_rows(table, places.get("reason"), builder), time_columns):
        row = {field: "" if place is None else cells[place] for field, place in places.items()}
        if next(filter(None, cells), "").lower().rstrip(":") not in SUMS:
            yield line, row


def _repaired_rows(table: InputTable, reason_at: int | None, builder: NodeFileBuilder) -> Iterator[TableRow]:
    """Rejoin a reason that holds the delimiter, and join separate date and time columns."""
    width = len(table.columns)
    split_times = [(table.find(f"{field}date"), table.find(f"{field}time")) for field in ("start", "end")]
    for line, cells in table.rows:
        with builder.row(line):
            if (surplus := len(cells) - width) > 0:
                if reason_at is None:
                    raise ValueError(f"the row has {len(cells)} cells and the header {width}")
                reason = slice(reason_at, reason_at + surplus + 1)
                cells[reason] = [(", " if table.delimiter == "," else table.delimiter).join(cells[reason])]
            for date_at, time_at in split_times:
                if date_at is not None and time_at is not None and len(cells[time_at]) < len("12:00:00.000 PM"):
                    cells[time_at] = f"{cells[date_at].removesuffix('T00:00:00')} {cells[time_at]}".strip()
        if len(cells) == width:
            yield line, cells


def _outage(
    row: dict[str, str], line: int, builder: NodeFileBuilder, from_slurm: bool, is_fixed_width: bool
) -> OutageRecord:
    if not (start := builder.dates.parse(row["start"])):
        raise ValueError(f"the outage of {quoted(row['node'])} has no start")
    planned = YES_OR_NO.get(row["planned"].lower().rstrip("."))
    if planned is None and not is_missing(row["planned"]):
        builder.warnings.add(f"{quoted(row['planned'])} under planned is neither yes nor no, and was ignored.", line)
    cut = is_fixed_width and row["reason"].endswith("+")
    return OutageRecord(
        node=row["node"],
        origin=OutageOrigin.ACCOUNTING if from_slurm else OutageOrigin.TABLE,
        start=start,
        end=None if row["end"].lower() in STILL_OPEN else builder.dates.parse(row["end"], after=start),
        state=parse_node_state(row["state"]),
        reason=" ".join(row["reason"].removesuffix("+" if cut else "").split()),
        reason_cut=cut,
        who=user_name(row["who"]),
        planned=planned,
        line=line,
    )


def _add_versions(row: dict[str, str], line: int, builder: NodeFileBuilder) -> None:
    for kind in VERSION_COLUMNS:
        if not is_missing(row[kind]) and not spelled(kind, row[kind]):
            builder.warnings.add(f"{quoted(row[kind])} is no {kind.replace('gpu_', 'GPU ')}, and was ignored.", line)
    builder.add_versions(row["node"], row, builder.dates.parse(row["as_of"]))


def _node(row: dict[str, str], line: int, builder: NodeFileBuilder) -> NodeRecord:
    gpus, dates = None, builder.dates
    try:
        gpus = None if is_missing(row["gpus"]) else parse_count(row["gpus"])
    except ValueError as error:
        builder.warnings.add(f"{error}, so the node was kept with no GPU count.", line)
    return NodeRecord(
        node=row["node"],
        gpus=gpus,
        rack="" if is_missing(row["rack"]) else row["rack"].removesuffix(".0"),  # a data frame saves 12 as 12.0
        in_service_from=dates.parse(row["from"]),
        in_service_to=dates.parse(row["to"]),
        line=line,
    )
