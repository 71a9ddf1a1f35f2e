"""What one attempt of a job leaves for the next, in a folder that all its nodes share."""

import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec import Struct, field

from attribution.diagnosis import ResumePoint
from ingest.restarts.messages import AttemptKey, RestartStep

# The copy of the output keeps between one and two parts of this size.
PART_BYTES = 128 * 2**20


class OpenAttempt(Struct, frozen=True):
    """An attempt that has started and has not been judged."""

    key: AttemptKey
    nodes: tuple[str, ...]


class History(Struct):
    restart_count: int = 0  # Slurm's, at the last start
    open_attempt: OpenAttempt | None = None
    failures: int = 0
    repeats: int = 0  # failures in a row without progress
    furthest_step: int | None = None
    resume_from: ResumePoint | None = None
    excluded: list[str] = field(default_factory=list)
    stopped: bool = False
    unsent: list[RestartStep] = field(default_factory=list)


class JobFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._history = path / "history.json"
        self._parts = [path / "output-earlier.log", path / "output.log"]
        self._copy: BinaryIO | None = None

    def load(self) -> History | None:
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(self._history.read_bytes(), type=History)
        return None

    def save(self, history: History) -> None:
        """Raises OSError. A node that dies meanwhile leaves the earlier version whole."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        unfinished = self._history.with_suffix(".new")
        with unfinished.open("wb") as file:
            file.write(msgspec.json.encode(history))
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(self._history)

    def keep_output(self, data: bytes) -> None:
        """Slurm empties the job's own output when it requeues the job. A full disk must not end the training."""
        with suppress(OSError):
            if self._copy and self._copy.tell() > PART_BYTES:
                self.close_output()
                self._parts[1].replace(self._parts[0])
            self._copy = self._copy or self._parts[1].open("ab", buffering=0)
            self._copy.write(data)

    def output_parts(self) -> list[Path]:
        return [part for part in self._parts if os.path.isfile(part)]  # noqa: PTH113 (Path.is_file may raise)

    def close_output(self) -> None:
        copy, self._copy = self._copy, None
        if copy:
            with suppress(OSError):
                copy.close()

    def drop_output(self) -> None:
        self.close_output()
        for part in self._parts:
            with suppress(OSError):
                part.unlink()

    def remove(self) -> None:
        self.drop_output()
        with suppress(OSError):
            self._history.unlink(missing_ok=True)
            self.path.rmdir()
