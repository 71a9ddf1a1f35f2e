"""Reading the journal: the kernel's lines, and those of the services that run a GPU node."""

import subprocess
import tempfile
from collections.abc import Generator
from contextlib import closing

import msgspec

from ingest.collectors.commands import CommandError
from ingest.collectors.rounds import Round
from ingest.readers.node_logs import NodeLogEntry, parse_log_entry

UNITS = (
    *("slurmd", "nvidia-fabricmanager", "nvidia-imex", "nvidia-persistenced", "nvidia-dcgm"),
    *("kubelet", "containerd", "rasdaemon", "systemd-logind"),
)
# Any user can log an Xid under the kernel's name, but only journald sets these fields.
MATCHES = ["_TRANSPORT=kernel", "+", "_UID=0", *(f"_SYSTEMD_UNIT={unit}.service" for unit in UNITS)]
FIRST_START = "--since=-24h"


def read_journal(round: Round) -> list[NodeLogEntry]:
    """What is new, as far as the round has room. Raises CommandError."""
    place = round.memory.recall("journal", str)
    lines, room = [], round.room
    # --after-cursor would skip an entry when the cursor's own is gone, as after a boot.
    with closing(_entries(f"--cursor={place}" if place else FIRST_START)) as entries:
        for entry in entries:
            if entry["__CURSOR"] == place:
                continue
            place = str(entry["__CURSOR"])
            try:
                lines.append(parse_log_entry({**entry, "node": "localhost"}))
            except ValueError:
                continue  # it has no message, or was logged before the clock was set
            if (room := room - len(lines[-1].message) - 100) <= 0:
                round.unfinished = True
                break
    if place:
        round.memory.remember("journal", place)
    return lines


def _entries(start: str) -> Generator[dict[str, object], None, None]:
    command = ["journalctl", "--no-pager", "--all", "--output=json", start, *MATCHES]
    with tempfile.TemporaryFile() as complaints:
        try:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=complaints)
        except OSError as error:
            raise CommandError(f"journalctl could not be started: {error.strerror}. Use --kernel-log kmsg.") from error
        with process:
            try:
                for line in process.stdout or ():
                    if line.startswith(b"{"):
                        yield msgspec.json.decode(line, type=dict[str, object])
            except BaseException:
                process.kill()
                raise
        complaints.seek(0)
        said = " ".join(complaints.read(1000).decode(errors="replace").split())
    if "not seeing messages" in said or "insufficient permissions" in said:
        raise CommandError("This user may not read the system's journal. Add it to the group systemd-journal.")
    if process.returncode or "No journal files" in said:
        raise CommandError(f"journalctl failed: {said}")
