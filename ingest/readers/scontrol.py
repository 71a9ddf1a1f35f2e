"""The Key=value records of `scontrol show job`, `node` and `reservation` and of the jobcomp log, and nodes as JSON."""

import re
from collections.abc import Iterable, Iterator
from datetime import tzinfo
from typing import Any

from ingest.readers.jobs.job_json import text_at
from ingest.readers.jobs.records import JobFileBuilder, RawJobRecord
from ingest.readers.jobs.values import is_missing
from ingest.readers.nodes.builder import NodeFileBuilder, RawNodeStatus
from ingest.readers.nodes.records import OutageOrigin, OutageRecord
from ingest.readers.results import FileKind, ParsedFile, ReadWarnings, quoted
from ingest.readers.streams import PROMPT, ByteStream, TextSample, is_content, is_preamble, read_lines

KEY = re.compile(r"(?:^|\s)([A-Z][\w:/]{1,30})=")
MAX_RECORD_LINES = 10_000

JOB_START = re.compile(r"\s*JobId=\d+ (?:JobName|UserId|ArrayJobId|HetJobId|PackJobId|Name)=")
USER_AND_ID = re.compile(r"\(\d+\)$")
JOB_NAME = re.compile(r" (?:Job)?Name=(.{0,1024}?)(?=\s+(?:UserId=\S+\(\d+\) GroupId|JobState)=)", re.S)
NO_TASK = ("", "N/A", "4294967294")

NODE_START = re.compile(r"\s*NodeName=\S+ (?:Arch|CoresPerSocket)=")
NODE_FORMATS = NODES_AS_TEXT, NODES_AS_JSON = "scontrol show node", "Slurm nodes as JSON"
RESERVATION_START = re.compile(r"\s*ReservationName=.{1,200} StartTime=")
# A reason is a person's text, in which no key is looked for. Slurm signs its first line.
REASON = re.compile(r" Reason=(.{0,1024}?) \[([^\s@\[\]]*(?:@[^\s@\[\]]+)?)@([^@\[\]]{4,40})\]((?:\n {10}.*)*)")


def is_listing(sample: TextSample, opening: re.Pattern[str]) -> bool:
    """Whether the text is scontrol's records and almost nothing else. Many job scripts begin by printing one."""
    first = next((index for index, line in enumerate(sample.lines[:40]) if opening.match(line)), None)
    if first is None or not is_preamble(sample.lines[:first]):
        return False
    lines = [line for line in sample.lines[first:] if is_content(line)]
    # A line with no key is part of a comment or a reason if the record goes on below it.
    misfits, loose = 0, 0
    for line in lines:
        if opening.match(line):
            misfits, loose = misfits + loose, 0
        else:
            loose = 0 if KEY.match(line.lstrip()) and line[0] == " " else loose + (not line.startswith("   "))
    cut_off = loose == 1 and not sample.text.endswith("\n") and lines[0].lstrip().startswith(lines[-1][:6])
    return (misfits + loose - cut_off) * 50 <= len(lines)


def read_scontrol_jobs(file: str, stream: ByteStream, zone: tzinfo) -> ParsedFile:
    warnings = ReadWarnings()
    records = JobFileBuilder(file, zone, warnings)
    format = "scontrol show job"
    for line, text in _split_records(read_lines(stream), JOB_START):
        fields = _job_fields(text)
        if "NodeCnt" in fields:
            format = "jobcomp"
        if "NodeCnt" in fields or "NumNodes" in fields:
            records.add(_job_record(fields), line)
        elif "JobState" in fields:
            # The last value may be half there, and half a node's name is another node.
            fields.popitem()
            records.add(_job_record(fields), line)
        else:
            warnings.add("the record is cut off before its JobState, and was left out.", line)
    return records.build(format)


def read_scontrol_nodes(stream: ByteStream, zone: tzinfo) -> ParsedFile:
    builder = NodeFileBuilder(zone, ReadWarnings())
    for line, text in _split_records(read_lines(stream), NODE_START):
        with builder.row(line):
            builder.add_status(_node_status(text.replace("\r\n", "\n").replace("\r", "\n")), line)
    return builder.build_snapshot(NODES_AS_TEXT)


def read_reservations(stream: ByteStream, zone: tzinfo) -> ParsedFile:
    builder = NodeFileBuilder(zone, ReadWarnings())
    for line, text in _split_records(read_lines(stream), RESERVATION_START):
        fields = _parse_fields(text)
        name = fields.get("ReservationName", "")
        with builder.row(line):
            if "Flags" not in fields:
                raise ValueError(f"reservation {quoted(name)} is cut off before its Flags")
            if "MAINT" in fields["Flags"].split(",") and not is_missing(fields.get("Nodes", "")):
                builder.add_outage(_maintenance(fields, line, builder))
            else:
                builder.warnings.add(f"reservation {quoted(name)} is not for the maintenance of nodes.", line)
    return builder.build(FileKind.NODE_STATES, "scontrol show reservation")


def read_node_objects(nodes: Iterable[Any], zone: tzinfo) -> ParsedFile:
    builder = NodeFileBuilder(zone, ReadWarnings())
    for node in nodes:
        with builder.row(None):
            status = RawNodeStatus(
                nodes=text_at(node, "name"),
                state=_json_state(node),
                reason=text_at(node, "reason"),
                who=text_at(node, "reason_set_by_user"),
                since=text_at(node, "reason_changed_at"),
                resources=text_at(node, "gres") or text_at(node, "tres"),
                aliases=(text_at(node, "hostname"), text_at(node, "address")),
                system=text_at(node, "operating_system"),
                booted=text_at(node, "boot_time"),
            )
            builder.add_status(status, None)
    return builder.build_snapshot(NODES_AS_JSON)


def _split_records(lines: Iterable[str], opening: re.Pattern[str]) -> Iterator[tuple[int, str]]:
    """The number of each record's first line, and the record's text."""
    first = 0
    parts: list[str] = []
    for number, line in enumerate(lines, 1):
        if opening.match(line):
            if first:
                yield first, "".join(parts)
            first, parts = number, [line]
        elif first and len(parts) < MAX_RECORD_LINES and not PROMPT.match(line):
            parts.append(line)
    if first:
        yield first, "".join(parts)


def _parse_fields(text: str) -> dict[str, str]:
    """A value may hold spaces: it runs to the next key or the end of its line."""
    fields: dict[str, str] = {}
    parts = KEY.split(text)
    for key, value in zip(parts[1::2], parts[2::2], strict=True):
        fields.setdefault(key, value.partition("\n")[0].strip())
    return fields


def _job_fields(text: str) -> dict[str, str]:
    """The job's name is its owner's text, so no key is looked for inside it."""
    if name := JOB_NAME.search(text, 0, 4096):
        return {"JobName": name[1]} | _parse_fields(text[: name.start()] + text[name.end() :])
    return _parse_fields(text)


def _job_record(fields: dict[str, str]) -> RawJobRecord:
    def field(*keys: str) -> str:
        return next((fields[key] for key in keys if key in fields), "")

    job = field("JobId")
    if (task := field("ArrayTaskId")) not in NO_TASK:
        job = f"{field('ArrayJobId')}_{task if task.isdigit() else f'[{task}]'}"
        if not task.isdigit() and field("JobState") == "RUNNING":
            job = field("JobId")  # one task has started, but the record does not say which
    elif (leader := field("HetJobId", "PackJobId")) not in ("", "0"):
        job = f"{leader}+{field('HetJobOffset', 'PackJobOffset')}"
    return RawJobRecord(
        job=job,
        state=field("JobState"),
        raw_id=field("JobId"),
        name=field("JobName", "Name"),
        user=USER_AND_ID.sub("", field("UserId")),
        account=field("Account"),
        partition=field("Partition"),
        exit_code=field("ExitCode"),
        submit=field("SubmitTime"),
        start=field("StartTime"),
        end=field("EndTime"),
        time_limit=field("TimeLimit"),
        nodes=field("NodeList"),
        resources=field("AllocTRES", "TRES", "Tres"),
        failed_node=field("FailedNode"),
        stdout=field("StdOut"),
        stderr=field("StdErr"),
        work_dir=field("WorkDir"),
        restarts=field("Restarts"),
    )


def _node_status(text: str) -> RawNodeStatus:
    signed = REASON.match(text, max(text.find(" Reason="), 0))
    fields = _parse_fields(text[: signed.start()] + text[signed.end() :] if signed else text)
    name = fields.get("NodeName", "")
    if "State" not in fields or "Weight" not in fields:  # half of IDLE+DRAIN is another state
        raise ValueError(f"node {quoted(name)} is cut off at or before its State")
    return RawNodeStatus(
        nodes=name,
        state=fields["State"],
        reason=" ".join(f"{signed[1]} {signed[4]}".split()) if signed else fields.get("Reason", ""),
        who=signed[2] if signed else "",
        since=signed[3] if signed else "",
        resources=f"{fields.get('CfgTRES', '')},{fields.get('Gres', '')}",
        aliases=(fields.get("NodeHostName", ""), fields.get("NodeAddr", "")),
        system=fields.get("OS", ""),
        booted=fields.get("BootTime", ""),
    )


def _maintenance(fields: dict[str, str], line: int, builder: NodeFileBuilder) -> OutageRecord:
    start = builder.dates.parse(fields.get("StartTime", ""))
    return OutageRecord(
        node=fields["Nodes"],
        origin=OutageOrigin.RESERVATION,
        start=start,
        end=builder.dates.parse(fields.get("EndTime", ""), after=start),
        state="MAINTENANCE",
        reason=fields.get("ReservationName", ""),
        planned=True,
        line=line,
    )


def _json_state(node: Any) -> str:
    """Older releases give a word and a list of flags, newer ones a single list."""
    given = [node.get(key) for key in ("state", "state_flags")] if isinstance(node, dict) else []
    return "+".join(str(word) for words in given for word in (words if isinstance(words, list) else [words]) if word)
