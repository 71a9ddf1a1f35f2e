"""Sorting OTLP's log records into jobs' output and nodes' system logs.

Where a record came from decides which it is, and never its text, so a job cannot pose as a kernel.
"""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord, ResourceLogs

from attribution.enums import EvidenceSource
from attribution.evidence import Scan
from attribution.extract.log_lines import parse_node_line
from attribution.times import TimeBasis
from ingest.clusters import node_name
from ingest.collectors.kubernetes.attempts import job_id
from ingest.collectors.messages import FollowedLog
from ingest.otlp.messages import (
    MAX_LOGS,
    NANOSECONDS,
    Attributes,
    RejectedError,
    Rejections,
    attributes_of,
    check_count,
    first_host,
    first_text,
    is_a_time,
    resource_attributes,
    value_of,
)
from ingest.readers.node_logs import (
    BARE_KERNEL_LINE,
    MAX_MESSAGE_LENGTH,
    MESSAGE_KEYS,
    NodeLogEntry,
    daily_path,
    message_text,
    trusted_tag,
)
from ingest.readers.ownership import JOB_ID, SLURM_NAME, STREAM_SUFFIX, job_hints, names_a_job
from ingest.readers.relayed_output import RELAY_MARKER, RelayHeader, output_line, relay_header_line
from ingest.readers.results import quoted

MAX_LINES = 1_000_000  # a record may hold many

# The conventions have no name for Slurm's job id yet.
SLURM_JOB_KEYS = ("slurm.job.id", "slurm.job_id", "slurm_job_id", "SLURM_JOB_ID")
# A JobSet's pods also belong to its Jobs, so the labels come first.
JOB_LABELS = ("jobset.sigs.k8s.io/jobset-name", "training.kubeflow.org/job-name", "batch.kubernetes.io/job-name")
KUBERNETES_JOB_KEYS = (
    *(f"k8s.pod.{key}.{label}" for label in JOB_LABELS for key in ("label", "labels")),
    "k8s.job.name",
)
CONTAINER_KEYS = ("k8s.pod.name", "k8s.pod.uid", "k8s.container.name", "container.id", "container.name")
ORIGIN_KEYS = frozenset((*SLURM_JOB_KEYS, *KUBERNETES_JOB_KEYS, *CONTAINER_KEYS, "k8s.namespace.name", "host.name"))
FILE_KEYS = ("log.file.path_resolved", "log.file.path", "log.file.name_resolved", "log.file.name")
# Attributes that describe a job, a pod or a container, even where they do not say which.
WORKLOAD_KEY = re.compile(
    r"k8s[._](?!node|cluster)|kubernetes(?![._](?:node|cluster|host))|(?:container|pod)(?:$|[._])|log\.iostream"
    r"|slurm[._](?:job|step|array|task|proc)|job[._]?(?:id|name)$",
    re.I,
)
# Only root writes to these places. A name alone proves nothing, since a job can call its own file kern.log.
SYSTEM_LOG = re.compile(
    r"(?:/host|/hostfs|/rootfs)?/var/log/(?:[^/]+|slurm[\w-]*/slurm(?:ctl)?d[^/]*|(?:remote|hosts|r?syslog[\w-]*)/.+)"
)
_PRIORITY = re.compile(r"<(\d{1,3})>")
_TAGGED = re.compile(r"(?!error:|warning:|fatal:)[a-z][\w./@-]*(?:\[\d+\])?: ")


class LogOrigin(NamedTuple):
    """Records of one origin make one stream."""

    log: FollowedLog
    writer: str = ""  # tells apart the logs that share a path
    heading: bytes = b""
    is_file: bool = False  # its lines are stored as they stand in the file, in the order in which they were read


class LogLine(NamedTuple):
    time: int  # in nanoseconds, or 0 if the record does not give it
    observed: int
    data: bytes
    uid: str  # set if the record can be recognised in any batch


def read_logs(export: ExportLogsServiceRequest, now: datetime) -> tuple[dict[LogOrigin, list[LogLine]], Rejections]:
    logs: dict[LogOrigin, list[LogLine]] = defaultdict(list)
    rejections, arrived, lines = Rejections(), int(now.timestamp()) * NANOSECONDS, 0
    for group in export.resource_logs:
        resource, origins = resource_attributes(group.resource), {}
        for record, workload_key in _records(group, resource):
            own = attributes_of(record.attributes)
            try:
                file = first_text(own, *FILE_KEYS) or first_text(resource, *FILE_KEYS)
                if (known := (file, *(f"{key}={own[key]}" for key in own if key in ORIGIN_KEYS))) not in origins:
                    origins[known] = _job_origin(resource, own, file)
                body = value_of(record.body)
                if not origins[known]:
                    _check_is_of_node(file, workload_key or _workload_key(own) or _workload_key_in_body(body))
                origin, line = _read_record(record, body, resource, own, origins[known], file, arrived)
            except RejectedError as error:
                rejections[str(error)] += 1
            else:
                logs[origin].append(line)
                check_count(len(logs), MAX_LOGS, "logs")
                check_count(lines := lines + line.data.count(b"\n"), MAX_LINES, "lines")
    return logs, rejections


def _records(group: ResourceLogs, resource: Attributes) -> Iterator[tuple[LogRecord, str]]:
    """Each record, with an attribute of its resource or its scope that describes a workload, if there is one."""
    of_resource = _workload_key(resource)
    for scope in group.scope_logs:
        key = of_resource or _workload_key(attributes_of(scope.scope.attributes))
        yield from ((record, key) for record in scope.log_records)


def _check_is_of_node(file: str, workload_key: str) -> None:
    """A record that names no job is a node's own only if nothing shows that a job may have written it."""
    if workload_key:
        raise RejectedError(
            f"{quoted(workload_key)} belongs to a job or a pod, but no job is named. Set slurm.job.id or k8s.job.name."
        )
    if file and "/" not in file:
        raise RejectedError(
            f"{quoted(file)} has no path, so it may be a job's own file. Set include_file_path: true in the receiver."
        )
    if file and not SYSTEM_LOG.fullmatch(posixpath.normpath(file)):
        raise RejectedError(f"{quoted(file)} is no system log in /var/log, and names no job. Set slurm.job.id.")


def _workload_key(attributes: Attributes) -> str:
    return next((key for key in attributes if WORKLOAD_KEY.match(key) and attributes[key] not in (None, "")), "")


def _workload_key_in_body(body: Any) -> str:
    """Fluent Bit and Vector put a pod's names beside its message. The journal says by itself who wrote an entry."""
    return _workload_key(body) if isinstance(body, dict) and "_TRANSPORT" not in body else ""


def _read_record(
    record: LogRecord,
    body: Any,
    resource: Attributes,
    own: Attributes,
    of_job: LogOrigin | None,
    file: str,
    arrived: int,
) -> tuple[LogOrigin, LogLine]:
    time, observed = (one if is_a_time(one) else 0 for one in (record.time_unix_nano, record.observed_time_unix_nano))
    if record.time_unix_nano and not (time or observed):
        raise RejectedError("The time is not between the years 2000 and 2200. Send nanoseconds since 1970.")
    uid = first_text(own, "log.record.uid", "journald.__CURSOR")
    if isinstance(body, dict):
        uid = uid or first_text(body, "__CURSOR")
    if of_job:
        if not uid and observed and "log.file.record_number" in own:
            uid = f"{observed} {own['log.file.record_number']}"
        # The time of reading dates no line: a backlog is read in a moment, and would look like a dying job's buffer.
        return of_job, LogLine(time, observed, _output(_text(body), None if of_job.is_file else time), uid)
    moment = datetime.fromtimestamp((time or observed or arrived) // 1000 / 1e6, UTC)
    host, data = _system_line(body, resource, own, moment, is_dated=bool(time))
    if not uid and (time % 10**6 or observed % 10**6):
        uid = f"{time} {observed}"  # a node does not log the same words twice in a microsecond
    node = node_name(host)
    origin = LogOrigin(FollowedLog(daily_path(node, moment), node=node), file, is_file=bool(file))
    return origin, LogLine(time, observed, data, uid)


def _job_origin(resource: Attributes, own: Attributes, file: str) -> LogOrigin | None:
    """None if no job is named. A parser may have copied `own` out of the job's text, so the resource overrules it."""
    given = own | resource
    if any(key in given for key in (*KUBERNETES_JOB_KEYS, *CONTAINER_KEYS)):
        trusted = resource if any(key in resource for key in CONTAINER_KEYS) else given
        if name := first_text(trusted, *KUBERNETES_JOB_KEYS):
            return _pod_origin(name, trusted)
        if not first_text(trusted, *SLURM_JOB_KEYS):
            raise RejectedError("The container belongs to no job. Set k8s.job.name, or leave such pods out.")
    stated = first_text(resource, *SLURM_JOB_KEYS)
    if not (job := stated or _job_in_path(file) or first_text(own, *SLURM_JOB_KEYS)):
        return None
    if not re.fullmatch(JOB_ID, job):
        raise RejectedError(f"{quoted(job)} is not a Slurm job's id. Correct slurm.job.id.")
    host = _host_if_any(given)
    if not file:
        process = "-".join(filter(None, (first_text(given, "service.name"), first_text(given, "process.pid"))))
        log = FollowedLog(f"job-{job}/{host or 'output'}/{process or 'output'}.log", job, host)
        return LogOrigin(
            log, first_text(given, "service.instance.id"), relay_header_line(RelayHeader(job, node=host or None))
        )
    # Any node can read a file on a shared disk, and Slurm's own holds the lines of every node.
    wrote_it = host in re.split(r"[/_.]", file) or (stated and not SLURM_NAME.search(file.rpartition("/")[2]))
    return LogOrigin(FollowedLog(file, job, host if wrote_it else ""), host, is_file=True)


def _pod_origin(name: str, given: Attributes) -> LogOrigin:
    """The job and the path are those that the Kubernetes collector gives, so that its records find this output."""
    namespace, pod = first_text(given, "k8s.namespace.name"), first_text(given, "k8s.pod.name")
    job, node = job_id(namespace, name) if namespace else name[:200], _host_if_any(given, other_than=pod)
    container = first_text(given, "k8s.container.name") or "output"
    path = f"{namespace}/{pod or name}/{container}.{first_text(given, 'k8s.container.restart_count') or 0}.log"
    aliases = tuple(filter(None, (pod, first_text(given, "k8s.pod.ip"))))
    heading = relay_header_line(RelayHeader(job, node=node or None, aliases=aliases))
    return LogOrigin(FollowedLog(path, job, node), first_text(given, "k8s.pod.uid"), heading)


def _host_if_any(given: Attributes, other_than: str = "") -> str:
    """Inside a pod, the host's name is the pod's."""
    try:
        host = first_host(given.get("k8s.node.name"), given.get("host.name"))
    except RejectedError:
        return ""
    return "" if host == other_than else node_name(host)


@lru_cache(maxsize=4096)
def _job_in_path(file: str) -> str:
    """A bare number counts only in a name such as train-4242.out."""
    unread, file = Scan(source=EvidenceSource.JOB), file[-1000:]
    if names_a_job(file, unread):
        return next(iter(job_hints(file, unread)), "")
    name = file.rpartition("/")[2]
    return next(iter(job_hints(name, unread)), "") if STREAM_SUFFIX.search(name) else ""


def _text(body: Any) -> str:
    if isinstance(body, dict):
        message = next((body[key] for key in MESSAGE_KEYS if body.get(key) is not None), None)
        return json.dumps(body, ensure_ascii=False, sort_keys=True) if message is None else _text(message)
    try:
        return "" if body is None else message_text(body)
    except ValueError:
        return str(body)  # a list of numbers that are no bytes


def _output(text: str, time: int | None) -> bytes:
    text = text.removesuffix("\n")
    if time:
        check_count(text.count("\n"), MAX_LINES, "lines")
        prefix = output_line(time, "")
        return "".join(f"{prefix}{line}\n" for line in text.split("\n")).encode()
    # Only the server says on which node a log was written.
    return b" " * text.startswith(RELAY_MARKER.decode()) + text.encode() + b"\n"


def _system_line(
    body: Any, resource: Attributes, own: Attributes, moment: datetime, *, is_dated: bool
) -> tuple[str, bytes]:
    """The node and its line. A relay sets host.name to its own name, so the host that the entry gives comes first."""
    hosts = (resource.get("k8s.node.name"), resource.get("host.name"), own.get("host.name"))
    if entry := _structured_entry(body, resource, own):
        host = first_host(entry.get("_HOSTNAME"), entry.get("hostname"), *hosts)
        is_kernel = entry.get("_TRANSPORT", "kernel") == "kernel" and str(entry.get("facility", 0)) in ("0", "kern")
        # The kernel has no pid, so with one, no choice of tag passes for it.
        pid = "" if is_kernel else f"[{re.sub(r'[^0-9]', '', first_text(entry, '_PID', 'proc_id'))[:10] or 0}]"
        return host, _as_syslog(moment, host, trusted_tag(entry) + pid, _text(entry))
    if not (text := _text(body).rstrip()[:MAX_MESSAGE_LENGTH]):
        raise RejectedError("The body is empty.")
    line = parse_node_line(text)
    host, priority = first_host(line.node, *hosts), _PRIORITY.match(text)
    if priority and int(priority[1]) >= 8 and line.program in (None, "kernel"):
        return host, _as_syslog(moment, host, "user[0]", line.message)
    if not is_dated and line.stamp and line.stamp.basis is not TimeBasis.UPTIME:
        # The time of reading may be long after the line's own.
        return host, text.replace("\n", "#012").replace("\r", "#015").encode() + b"\n"
    if line.program:
        tag = "kernel" if line.program == "kernel" else re.sub(r"[^\w./@-]", "_", line.program) + "[0]"
        return host, _as_syslog(moment, host, tag, line.message)
    if line.layout == "dmesg" or BARE_KERNEL_LINE.match(line.message):
        return host, _as_syslog(moment, host, "kernel", line.message)
    if not line.layout and (tagged := _TAGGED.match(line.message)):
        return host, _as_syslog(moment, host, tagged[0][:-2], line.message[tagged.end() :])
    return host, _as_syslog(moment, host, "log", line.message)


def _structured_entry(body: Any, resource: Attributes, own: Attributes) -> Attributes | None:
    """What the journald or the syslog receiver has parsed, under the names that those programs use."""
    if isinstance(body, dict):
        return {"_TRANSPORT": "unknown", **body} if "MESSAGE" in body else body | {"message": _text(body)}
    if journal := {key.removeprefix("journald."): own[key] for key in own if key.startswith(("journald.", "_TRANS"))}:
        # With `convert_to_semantic_conventions`, the receiver spreads an entry over the record.
        fields = {"SYSLOG_IDENTIFIER": own.get("syslog.identifier"), "_PID": resource.get("process.pid")}
        return {"_TRANSPORT": "unknown", **fields, **journal, "MESSAGE": body}
    if "message" in own and ("facility" in own or "appname" in own):
        return own
    return None


def _as_syslog(moment: datetime, host: str, tag: str, message: str) -> bytes:
    return NodeLogEntry(moment, host, tag, message[:MAX_MESSAGE_LENGTH]).as_syslog()
