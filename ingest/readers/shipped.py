"""A line of a node's log as a JSON object: the journal's, Vector's or Fluent Bit's."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime, tzinfo
from typing import NamedTuple

from ingest.readers.tables.dates import Dates

# The first of each that an object has counts.
MESSAGE_KEYS = ("message", "MESSAGE", "log", "msg")
HOST_KEYS = ("node", "hostname", "_HOSTNAME", "HOSTNAME", "host")
TIME_KEYS = ("__REALTIME_TIMESTAMP", "timestamp", "@timestamp", "date", "time")
TAG_KEYS = ("SYSLOG_IDENTIFIER", "appname", "ident", "_COMM")
USER_TAG = "user"  # no built-in rule believes a line under this tag
LONGEST_MESSAGE = 16_000
_HOST = re.compile(r"[A-Za-z0-9][\w.:-]{0,199}", re.ASCII)


class NodeLine(NamedTuple):
    time: datetime
    host: str
    tag: str
    message: str

    def as_syslog(self) -> bytes:
        """One line, so that no message can pass for another host's."""
        line = f"{self.time.astimezone(UTC).isoformat(timespec='microseconds')} {self.host} {self.tag}: {self.message}"
        return line.rstrip().replace("\n", "#012").replace("\r", "#015").encode(errors="replace") + b"\n"


def node_line(entry: Mapping[str, object], zone: tzinfo = UTC) -> NodeLine:
    """Raises ValueError."""
    message, host, time = (_needed(entry, keys) for keys in (MESSAGE_KEYS, HOST_KEYS, TIME_KEYS))
    if not (isinstance(host, str) and _HOST.fullmatch(host)):
        raise ValueError(f"{str(host)[:50]!r} is not a host's name")
    if not (moment := Dates(zone).parse(str(time))):
        raise ValueError("its time is empty")
    tag = USER_TAG if is_a_users(entry) else re.sub(r"[^\w./-]", "_", _tag(entry)[:100])
    return NodeLine(moment, host, tag, message_text(message)[:LONGEST_MESSAGE])


def _tag(entry: Mapping[str, object]) -> str:
    return next((str(entry[key]) for key in TAG_KEYS if entry.get(key)), "kernel")


def is_a_users(entry: Mapping[str, object]) -> bool:
    """Whether the fields that a sender cannot choose belie its tag. Anyone can choose a tag, with `logger -t`."""
    if entry.get("_TRANSPORT") == "kernel":
        return False
    tag = _tag(entry)
    if str(entry.get("_UID", 0)) != "0":
        # A daemon may run as a user of its own, but only root can give a system service its name.
        return entry.get("_SYSTEMD_UNIT") != f"{tag}.service"
    # The C library lets no program log under the kernel's facility.
    return tag == "kernel" and ("_TRANSPORT" in entry or str(entry.get("facility", "kern")) not in ("kern", "0"))


def daily_path(node: str, time: datetime) -> str:
    """A new stream each day keeps each small, and lets old ones be pruned."""
    return f"hosts/{node}/syslog-{time.astimezone(UTC):%Y-%m-%d}.log"


def _needed(entry: Mapping[str, object], keys: tuple[str, ...]) -> object:
    for key in keys:
        if entry.get(key) is not None:
            return entry[key]
    raise ValueError(f"it has none of the fields {', '.join(keys)}")


def message_text(message: object) -> str:
    """The journal gives bytes that are not UTF-8 as numbers, and a repeated field as its values."""
    if isinstance(message, list) and all(isinstance(byte, int) for byte in message):
        return bytes(message).decode(errors="replace")
    return " ".join(map(str, message)) if isinstance(message, list) else str(message)
