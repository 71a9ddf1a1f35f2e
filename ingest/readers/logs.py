"""Logs: whether one is a node's or a job's, and the journal's JSON."""

import re
from collections import Counter
from datetime import UTC, datetime
from typing import Any

import msgspec

from attribution.extract.lines.clean import printable
from attribution.extract.lines.node_line import node_layout, parse_node_line
from ingest.readers.shipped import USER_TAG, is_a_users, message_text
from ingest.readers.streams import Stream
from ingest.readers.text import JOB_TROUBLE, PROMPT, Sample, read_lines

LINES_LOOKED_AT = 400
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
SYSTEM_SIGN = re.compile(
    r"\b(?:kernel|systemd|slurm(?:ctl)?d|nv[\w-]+|mcelog|rasdaemon)[: ]|\w\[\d+\]: |^<\d+>"
    r"|\] (?:\[\d+\.\w+\] |(?:error: )?(?:_\w+|\w+_nodes?\w*|sched|task/\w+): )"
    r"|\bJobId=|\b[Nn]odes? \S+ (?:no[tw] resp|ret)"
)
# Lines that say nothing about whose log it is: continuations, banners and marks of omission.
NEUTRAL_LINE = re.compile(
    r"\s|$|-- |\.\.\.|\[\.\.\.\]|#|==> |Message (?:payload details|from syslogd)|(?:IMEX|Fabric Manager) Log init"
)


def node_log_format(name: str, sample: Sample) -> str | None:
    """The layout of a node's log, or None for a job's output, even with a few lines of dmesg pasted in."""
    layouts: Counter[str] = Counter()
    others = []
    lines: list[str] = []
    looked_at = sample.lines[:LINES_LOOKED_AT]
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
    if any(map(JOB_TROUBLE.search, others)) and layouts.total() < 20 * len(others):
        return None
    format = layouts.most_common(1)[0][0]
    if JOB_OUTPUT_NAME.search(name):
        # A job may do nothing but run dmesg.
        return format if not others and any(map(_is_kernel_message, lines)) else None
    if format in ("syslog", "slurm log") and not (NODE_LOG_NAME.search(name) or any(map(SYSTEM_SIGN.search, lines))):
        return None
    return format


def _is_kernel_message(line: str) -> bool:
    return bool(BARE_KERNEL_LINE.match(parse_node_line(line).message))


def is_journal_entry(entry: dict[str, Any]) -> bool:
    return "__REALTIME_TIMESTAMP" in entry


def journal_as_syslog(stream: Stream) -> Stream:
    """`journalctl -o json`, rewritten a line for a line, so that line numbers hold in the original."""
    lines = map(_syslog_line, read_lines(stream))
    return Stream(lambda _: next(lines, b""))


def _syslog_line(text: str) -> bytes:
    try:
        entry = msgspec.json.decode(text, type=dict[str, Any])
        time = datetime.fromtimestamp(int(entry["__REALTIME_TIMESTAMP"]) / 1e6, UTC).isoformat()
        message = message_text(entry.get("MESSAGE") or "")
    except (msgspec.DecodeError, RecursionError, KeyError, TypeError, ValueError, OverflowError, OSError):
        return text.encode()
    tag = entry.get("SYSLOG_IDENTIFIER") or entry.get("_COMM") or entry.get("_TRANSPORT") or "journal"
    tag = USER_TAG if is_a_users(entry) else tag
    if entry.get("_TRANSPORT", "kernel") != "kernel" and entry.get("_PID"):
        tag = f"{tag}[{entry['_PID']}]"  # anyone can choose an identifier, but not a transport
    line = f"{time} {entry.get('_HOSTNAME') or 'localhost'} {tag}: {message}"
    return line.replace("\n", "#012").encode() + b"\n"
