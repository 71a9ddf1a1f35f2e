"""Node logs: telling one from a job's output, and the JSON entries of the journal, Vector and Fluent Bit."""

import re
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime, tzinfo
from typing import Any, NamedTuple

import msgspec

from attribution.extract.log_lines import node_layout, parse_node_line
from attribution.masking import printable
from ingest.readers.streams import JOB_ERROR, PROMPT, ByteStream, TextSample, read_lines
from ingest.readers.tables.cells import DateParser

# In each tuple, the first key that an entry has is used.
MESSAGE_KEYS = ("message", "MESSAGE", "log", "msg")
HOST_KEYS = ("node", "hostname", "_HOSTNAME", "HOSTNAME", "host")
TIME_KEYS = ("__REALTIME_TIMESTAMP", "timestamp", "@timestamp", "date", "time")
TAG_KEYS = ("SYSLOG_IDENTIFIER", "appname", "ident", "_COMM")
USER_TAG = "user"  # no built-in rule believes a line under this tag
MAX_MESSAGE_LENGTH = 16_000
_HOST = re.compile(r"[A-Za-z0-9][\w.:-]{0,199}", re.ASCII)

SAMPLE_LINES = 400
JOB_OUTPUT_NAME = re.compile(r"(?:^|/)slurm-\d[\d_+]*\.(?:out|err)")
# Kernel messages from which a person, or `dmesg -t`, has taken the time.
BARE_KERNEL_LINE = re.compile(
    r" *(?:NVRM: |nvidia-(?:nvswitch\d*|nvlink|uvm|modeset|peermem)\b|Xid \(PCI:|SXid |Linux version \d"
    r"|[\w-]+ [0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.\d[: ]|mlx5_\w+|infiniband \w+: |amdgpu: |\[drm[:\]]"
    r"|Lustre(?:Error)?: |LNet(?:Error)?: |nfs: server |NFS: |EDAC |mce: |(?:\{\d+\})?\[Hardware Error\]"
    r"|(?:watchdog: )?BUG: |NMI watchdog|rcu: |INFO: task \S+ blocked|Kernel panic|Call Trace:|RIP: |CPU: \d+ PID"
    r"|(?:Memory cgroup o|O)ut of memory: Kill|oom[-_](?:kill|reaper):|\S+ invoked oom-killer|Memory failure: "
    r"|nvme\d* ?\w*: |blk_update_request: |(?:Buffer )?I/O error[, ]+(?:on )?dev |EXT4-fs |XFS \(|ACPI: )"
)
# A program's `TIME Training loss: 2.3` has the layout of syslog, and its `[TIME] text` that of Slurm's daemons.
NODE_LOG_NAME = re.compile(r"syslog|messages|kern|journal|dmesg|slurm(?:ctl)?d", re.I)
SYSTEM_LOG_MARKER = re.compile(
    r"\b(?:kernel|systemd|slurm(?:ctl)?d|nv[\w-]+|mcelog|rasdaemon)[: ]|\w\[\d+\]: |^<\d+>"
    r"|\] (?:\[\d+\.\w+\] |(?:error: )?(?:_\w+|\w+_nodes?\w*|sched|task/\w+): )"
    r"|\bJobId=|\b[Nn]odes? \S+ (?:no[tw] resp|ret)"
)
# Lines that say nothing about whose log it is: continuations, banners and marks of omission.
NEUTRAL_LINE = re.compile(
    r"\s|$|-- |\.\.\.|\[\.\.\.\]|#|==> |Message (?:payload details|from syslogd)|(?:IMEX|Fabric Manager) Log init"
)


class NodeLogEntry(NamedTuple):
    time: datetime
    host: str
    tag: str
    message: str

    def as_syslog(self) -> bytes:
        """Line breaks are escaped, so that a message cannot forge a line from another host."""
        line = f"{self.time.astimezone(UTC).isoformat(timespec='microseconds')} {self.host} {self.tag}: {self.message}"
        return line.rstrip().replace("\n", "#012").replace("\r", "#015").encode(errors="replace") + b"\n"


def parse_log_entry(entry: Mapping[str, object], zone: tzinfo = UTC) -> NodeLogEntry:
    """Raises ValueError."""
    message, host, time = (_required_field(entry, keys) for keys in (MESSAGE_KEYS, HOST_KEYS, TIME_KEYS))
    if not (isinstance(host, str) and _HOST.fullmatch(host)):
        raise ValueError(f"{str(host)[:50]!r} is not a host's name")
    if not (moment := DateParser(zone).parse(str(time))):
        raise ValueError("its time is empty")
    return NodeLogEntry(moment, host, trusted_tag(entry), message_text(message)[:MAX_MESSAGE_LENGTH])


def trusted_tag(entry: Mapping[str, object]) -> str:
    return USER_TAG if is_user_message(entry) else re.sub(r"[^\w./-]", "_", _tag(entry)[:100])


def is_user_message(entry: Mapping[str, object]) -> bool:
    """Whether the journal's trusted fields contradict the entry's tag, which anyone can set with `logger -t`."""
    if entry.get("_TRANSPORT") == "kernel":
        return False
    tag = _tag(entry)
    if str(entry.get("_UID", 0)) != "0":
        # A daemon may run as a user of its own, but only root can give a system service its name.
        return entry.get("_SYSTEMD_UNIT") != f"{tag}.service"
    # The C library lets no program log under the kernel's facility.
    return tag == "kernel" and ("_TRANSPORT" in entry or str(entry.get("facility", "kern")) not in ("kern", "0"))


def daily_path(node: str, time: datetime) -> str:
    """A new stream each day keeps streams small, and lets old days be pruned."""
    return f"hosts/{node}/syslog-{time.astimezone(UTC):%Y-%m-%d}.log"


def message_text(message: object) -> str:
    """The journal gives bytes that are not UTF-8 as numbers, and a repeated field as its values."""
    if isinstance(message, list) and all(isinstance(byte, int) for byte in message):
        return bytes(message).decode(errors="replace")
    return " ".join(map(str, message)) if isinstance(message, list) else str(message)


def node_log_format(name: str, sample: TextSample) -> str | None:
    """The layout of a node's log, or None for a job's output, even with a few lines of dmesg pasted in."""
    layouts: Counter[str] = Counter()
    others = []
    lines: list[str] = []
    looked_at = sample.lines[:SAMPLE_LINES]
    for written in looked_at:
        lines.append(line := printable(written[:400]))
        if layout := node_layout(line) or ("dmesg" if BARE_KERNEL_LINE.match(line) else ""):
            layouts[layout] += 1
        elif not NEUTRAL_LINE.match(line) and not PROMPT.match(line):
            others.append(line)
            if 2 * len(others) > len(looked_at):
                return None
    if layouts.total() < max(len(others), 1):
        return None
    if any(map(JOB_ERROR.search, others)) and layouts.total() < 20 * len(others):
        return None
    format = layouts.most_common(1)[0][0]
    if JOB_OUTPUT_NAME.search(name):
        # A job may do nothing but run dmesg.
        return format if not others and any(map(_is_kernel_message, lines)) else None
    if format in ("syslog", "slurm log") and not (
        NODE_LOG_NAME.search(name) or any(map(SYSTEM_LOG_MARKER.search, lines))
    ):
        return None
    return format


def is_journal_entry(entry: dict[str, Any]) -> bool:
    return "__REALTIME_TIMESTAMP" in entry


def journal_as_syslog(stream: ByteStream) -> ByteStream:
    """Convert `journalctl -o json` line by line, so that line numbers still match the original file."""
    lines = map(_syslog_line, read_lines(stream))
    return ByteStream(lambda _: next(lines, b""))


def _tag(entry: Mapping[str, object]) -> str:
    return next((str(entry[key]) for key in TAG_KEYS if entry.get(key)), "kernel")


def _required_field(entry: Mapping[str, object], keys: tuple[str, ...]) -> object:
    for key in keys:
        if entry.get(key) is not None:
            return entry[key]
    raise ValueError(f"it has none of the fields {', '.join(keys)}")


def _is_kernel_message(line: str) -> bool:
    return bool(BARE_KERNEL_LINE.match(parse_node_line(line).message))


def _syslog_line(text: str) -> bytes:
    try:
        entry = msgspec.json.decode(text, type=dict[str, Any])
        time = datetime.fromtimestamp(int(entry["__REALTIME_TIMESTAMP"]) / 1e6, UTC).isoformat()
        message = message_text(entry.get("MESSAGE") or "")
    except (msgspec.DecodeError, RecursionError, KeyError, TypeError, ValueError, OverflowError, OSError):
        return text.encode()
    tag = entry.get("SYSLOG_IDENTIFIER") or entry.get("_COMM") or entry.get("_TRANSPORT") or "journal"
    tag = USER_TAG if is_user_message(entry) else tag
    if entry.get("_TRANSPORT", "kernel") != "kernel" and entry.get("_PID"):
        tag = f"{tag}[{entry['_PID']}]"  # anyone can choose an identifier, but not a transport
    line = f"{time} {entry.get('_HOSTNAME') or 'localhost'} {tag}: {message}"
    return line.replace("\n", "#012").encode() + b"\n"
