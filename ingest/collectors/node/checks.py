"""A node's health: what nvidia-smi says of its GPUs, and the results that other checks leave in a folder."""

import io
from concurrent.futures import Future
from datetime import UTC, datetime
from pathlib import Path

from attribution.ruleset import load_rules
from ingest.collectors.commands import CommandError, Run, in_background
from ingest.collectors.rounds import LARGEST_REPORT, Round
from ingest.readers.health.check import dated_path
from ingest.readers.health.nvidia_smi import read_nvidia_smi
from ingest.readers.limits import MAX_REPORT_BYTES
from ingest.readers.results import UnreadableError
from ingest.readers.streams import ByteStream, take_sample

QUERY_SECONDS, QUERY_SECONDS_AFTER_XID = 600, 30
# It is waited for this long in each round, and counts as hung after the second.
WAIT_SECONDS, HUNG_SECONDS = 5, 90
SETTLE_SECONDS = 2
_RESULT = "result:"


class GpuQuery:
    """With a GPU lost nvidia-smi can hang for good, just when the kernel's log matters most. So it runs aside."""

    def __init__(self, node: str, run: Run) -> None:
        self._node, self._run = node, run
        self._answer: Future[str] | None = None
        self._asked_at: datetime | None = None
        self._suspicious, self._problem = False, ""

    def send(self, round: Round, *, driver_spoke: bool) -> None:
        self._suspicious |= driver_spoke
        pause = QUERY_SECONDS_AFTER_XID if self._suspicious else QUERY_SECONDS
        waited = abs((round.now - self._asked_at).total_seconds()) if self._asked_at else pause
        if self._answer is None and waited >= pause:
            self._answer = in_background(lambda: self._run(["nvidia-smi", "-q"], {}))
            self._asked_at, self._suspicious, waited = round.now, False, 0
        if self._answer:
            try:
                self._problem = self._report(round, self._answer.result(0 if waited else WAIT_SECONDS))
            except TimeoutError:
                self._problem = "nvidia-smi does not answer." if waited > HUNG_SECONDS else self._problem
            except CommandError as error:
                self._problem = "" if error.missing else self._report(round, error.output) and str(error)
                self._answer = None
            else:
                self._answer = None
        round.errors += filter(None, [self._problem])

    def _report(self, round: Round, output: str) -> str:
        """Temperatures always differ, so it is sent when its findings do, and once a day. Returns what is wrong."""
        path, data = dated_path(self._node, "nvidia-smi", round.now), output.encode(errors="replace")
        try:
            reading = read_nvidia_smi(
                path, take_sample(ByteStream(io.BytesIO(data).read), MAX_REPORT_BYTES), load_rules()
            )
        except UnreadableError as error:
            return f"nvidia-smi -q: {error}"
        found = [(one.symptom, one.details) for one in reading.scan.sightings] if reading.scan else []
        essence = [round.now.date(), found, sorted(domain.name for domain in reading.components)]
        round.report_if_changed("nvidia-smi", path, data, repr(essence).encode())
        return ""


def send_results(round: Round, node: str, folder: Path) -> None:
    """Each file once, dated by when it was written. Names that start with a dot are still being written."""
    sent = dict(round.memory.recall_all(_RESULT, float))
    try:
        for path in sorted(folder.glob("[!.]*")):
            name, state = f"{_RESULT}{path.name!a}", path.lstat()
            is_new = sent.pop(name, None) != state.st_mtime
            settled = abs(round.now.timestamp() - state.st_mtime) >= SETTLE_SECONDS
            if is_new and settled and state.st_size and round.room > 0 and path.is_file() and not path.is_symlink():
                with path.open("rb") as file:
                    written = datetime.fromtimestamp(state.st_mtime, UTC)
                    round.report(dated_path(node, "health", written), file.read(LARGEST_REPORT + 1))
                round.memory.remember(name, state.st_mtime)
    except OSError as error:
        round.errors.append(f"Cannot read {error.filename}: {error.strerror}.")
    else:
        for name in sent:
            round.memory.forget(name)
