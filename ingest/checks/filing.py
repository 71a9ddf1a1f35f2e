"""Filing the reports of checks as evidence: through the server, or through the folder that the node collector reads."""

import os
import socket
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import NamedTemporaryFile, mkdtemp

from more_itertools import constrained_batches

from ingest.checks.results import Report
from ingest.collectors.loop import ServerClient
from ingest.collectors.messages import FeedBatch, FeedMessage, FeedReceipt, FeedStatus, ReportedFile, dated_path

FEED = "checks"
BATCH_BYTES = 8 * 2**20


def send_reports(reports: Sequence[Report], server: ServerClient) -> None:
    """Raises ServerUnavailableError."""
    for files in constrained_batches(_files(reports), BATCH_BYTES, get_len=lambda file: len(file.data), strict=False):
        message = FeedMessage(FeedStatus(FEED, socket.gethostname()), FeedBatch(list(files)))
        server.post(f"feeds/{FEED}/", message, FeedReceipt)


def keep_reports(reports: Sequence[Report]) -> Path:
    """Write them to a new folder that `firstfault import` can read."""
    folder = Path(mkdtemp(prefix="firstfault-check-"))
    for file in _files(reports):
        (folder / file.path).parent.mkdir(parents=True, exist_ok=True)
        (folder / file.path).write_bytes(file.data)
    return folder


def leave_for_collector(reports: Sequence[Report], folder: Path) -> None:
    for age, report in enumerate(reversed(reports)):
        with NamedTemporaryFile(dir=folder, prefix=".", suffix=".txt", delete=False) as file:
            file.write(report.text.encode())
        path = Path(file.name)
        path.chmod(0o644)
        # The collector names a file by the second in which it was written.
        os.utime(path, (written := path.stat().st_mtime - age, written))
        path.rename(folder / f"check{path.name}")


def _files(reports: Sequence[Report]) -> list[ReportedFile]:
    """A node may have several reports of one tool, with different partners. Each gets a second of its own."""
    now, seen, files = datetime.now(UTC), Counter[tuple[str, str]](), []
    for report in reversed(reports):
        time = now - timedelta(seconds=seen[report.node, report.tool])
        seen[report.node, report.tool] += 1
        files.append(ReportedFile(dated_path(report.node, report.tool.name.lower(), time), report.text.encode()))
    return files
