"""Host names: the host that a file's path names, and the expansion of host lists."""

import re
import sys

from attribution.hostlist import expand_hosts
from ingest.readers.limits import BASE_HOST_NAMES, HOSTS_PER_LIST
from ingest.readers.results import UnreadableError

EXTENSIONS = re.compile(
    r"(?:\.(?:log|txt|out|err|stdout|stderr|json|jsonl|csv|tsv|xlsx|prom|old|gz|zst|bz2|xz|tar|tgz|zip)(?:\.\d{1,3})?)+$",
    re.I,
)
ADDRESS = re.compile(r"(?<![\d.])(?:\d{1,3}\.){3}\d{1,3}(?!\d)")
DATE = re.compile(
    r"(?<![\da-z])20\d\d([-_.]?)[01]\d\1[0-3]\d(?:[-_T ]?[0-2]\d(?:[-_:.]?[0-5]\d){0,2}Z?)?(?!\d)|(?<!\d)1\d{9}(?!\d)",
    re.I,
)
# Words that say what a file holds. They are taken off both ends of a name; what is left may be the host.
CONTENT = (
    r"dmesg(?:[-_]T)?|r?syslogs?|messages|kern(?:el)?|journal(?:ctl|d)?|console|kmsg|slurmd|slurmstepd"
    r"|(?:nv(?:idia)?[-_]?)?(?:fabric[-_]?manager|imex|bug[-_]report)|nvidia[-_]?smi(?:[-_]q)?|dcgmi?(?:[-_]exporter)?"
    r"|node[-_]exporter|diag(?:[-_]r\d)?|metrics|health|logs?|output|full|before|after|latest|copy|sosreport|xid\d*"
    r"|pass(?:ed)?|fail(?:ed)?|good|bad"
)
LEADING_CONTENT = re.compile(rf"^(?:(?:{CONTENT})(?:[-_. ]+|$))+", re.I)
TRAILING_CONTENT = re.compile(rf"(?:[-_. ]+(?:{CONTENT}|\(\d+\)))+$", re.I)
HOST = re.compile(r"[a-z][a-z\d]*(?:[-_][a-z\d]+)*(?:\.[a-z][a-z\d-]*)*", re.I)
# Numbered things that are not machines.
NOT_A_HOST = re.compile(
    r"(?:job|slurm|run|exp|experiment|case|incident|ticket|issue|attempt|try|test|rank|boot|part|day|week|rack|upload"
    rf"|bundle|evidence|archive|tmp|sample|scrape|file|v|{CONTENT})s?[-_]?\d.*|tmp\w{{8}}|pytest-.*|slurmctld.*|nccl.*",
    re.I,
)
HOSTS_FOLDER = re.compile(r"(?:nodes|hosts|syslogs?|dmesg|remote)", re.I)
# The path that a collector gives its reports.
STATED_HOST = re.compile(r"hosts/([\w.-]+)/[a-z-]+-20\d{6}T\d{6}Z\.txt")
PLAIN_WORDS = frozenset({"node", "nodes", "host", "hosts", "all", "var", "system", "daemon", "auth", "user", "old"})


class HostLists:
    """Expands one file's host lists, within a limit for the whole file. Each list and each name is stored once."""

    def __init__(self) -> None:
        self._expanded: dict[str, tuple[str, ...]] = {}
        self._left = BASE_HOST_NAMES

    def expand(self, expression: str) -> tuple[str, ...]:
        """Raises HostListError for a malformed list."""
        if expression not in self._expanded:
            names = expand_hosts(expression)
            self.count_names(len(names) - HOSTS_PER_LIST)
            self._expanded[expression] = tuple(map(sys.intern, names))
        return self._expanded[expression]

    def count_names(self, names: int) -> None:
        self._left -= names
        if self._left < 0:
            raise UnreadableError(f"its ranges expand to more than {BASE_HOST_NAMES:,} names. Split the file.")


def without_extensions(name: str) -> str:
    return name[:-200] + EXTENSIONS.sub("", name[-200:])


def host_from_path(name: str) -> str | None:
    """The nearest part of the path that reads as a host's name.

    A wrong host hides evidence from the job that it belongs to, so a name needs a digit, or a folder such as
    `hosts/` directly above its own folder.
    """
    if stated := STATED_HOST.fullmatch(name):
        return stated[1]
    parts = [_bare(part) for part in name.split("/")]
    for part in reversed(parts):
        if ADDRESS.fullmatch(part) or (_could_be_host(part) and re.search(r"\d", part.partition(".")[0])):
            return part
    for above, part in zip(name.split("/"), parts[1:-1], strict=False):
        if HOSTS_FOLDER.fullmatch(above) and _could_be_host(part):
            return part
    return None


def _bare(part: str) -> str:
    part = without_extensions(DATE.sub("", part[:255]).strip("-_. ")).strip("-_. ")
    return TRAILING_CONTENT.sub("", LEADING_CONTENT.sub("", part))


def _could_be_host(part: str) -> bool:
    return bool(HOST.fullmatch(part)) and not NOT_A_HOST.fullmatch(part) and part.lower() not in PLAIN_WORDS
