"""One attempt under `firstfault run`: take over from the last, run the command, and act on the verdict."""

import glob
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from math import inf
from pathlib import Path
from threading import Event, Thread

from msgspec import structs

from attribution.attempt import AttemptRecord
from attribution.diagnosis import Recovery
from attribution.enums import Outcome, SubDomain
from attribution.hostlist import expand_hosts, fold_hosts, short_host
from attribution.masking import MASK
from ingest.collectors.commands import CommandError
from ingest.restarts.history import History, JobFolder, OpenAttempt
from ingest.restarts.kubernetes import leave_termination_message
from ingest.restarts.messages import (
    MAX_REASON_LENGTH,
    Advice,
    AttemptKey,
    ExitStatus,
    RestartStep,
    StepKind,
    checkpoint_words,
)
from ingest.restarts.policy import Limits, add_attempt, limit_reached, why_not_again
from ingest.restarts.process import Process, Signals, write_all
from ingest.restarts.server import SETTLE_SECONDS, RecoveryClient, ServerError
from ingest.restarts.slurm import SlurmJob, lost_nodes, with_patience

# Between two calls to the server while the command runs.
FIRST_PAUSE_SECONDS, MAX_PAUSE_SECONDS = 2.0, 60
_OUTCOMES = {"PREEMPTED": Outcome.PREEMPTED, "REQUEUED": Outcome.PREEMPTED}


@dataclass(frozen=True)
class RunOptions:
    limits: Limits
    wait_seconds: float
    stall_seconds: float | None
    evidence: Sequence[str]  # globs
    rules_folder: Path | None


class Supervisor:
    def __init__(self, options: RunOptions, job: SlurmJob | None, folder: JobFolder, server: RecoveryClient | None):
        """Raises OSError if the folder cannot be written."""
        self._options, self._job, self._folder, self._server = options, job, folder, server
        self._signals = Signals()
        self._attempt = OpenAttempt(AttemptKey(time.time(), job.start if job else None), job.nodes if job else ())
        self._history = self._inherited_history()
        self._stalled_on_server = 0.0
        folder.save(self._history)

    def run(self, command: Sequence[str]) -> int:
        """Returns the exit status for `firstfault run`."""
        if self._job and not self._take_over(self._job):
            return 1
        status = self._run_command(command)
        if self._signals.ending:
            # Whoever sent it decides what comes next. If that is a requeue, the next attempt judges this one.
            return status
        if status == 0:
            self._send_steps()
            # A script's later commands still need the history.
            self._folder.drop_output() if self._history.restart_count else self._folder.remove()
            return 0
        return self._recover(status)

    def _inherited_history(self) -> History:
        count = self._job.restart_count if self._job else 0
        history = (self._folder.load() if count else None) or History()
        if history.stopped:  # so a person has requeued it, and may have mended it
            history = History(count - 1, resume_from=history.resume_from, unsent=history.unsent)
        # Attempts that left no record count as failures, so that the cap holds even if the folder is lost.
        history.failures += max(0, count - history.restart_count - 1)
        if history.restart_count == count:
            history.open_attempt = None  # it was an earlier command of this attempt's script
        return history

    def _take_over(self, job: SlurmJob) -> bool:
        """Whether the command should run."""
        history, reason = self._history, ""
        if job.why_no_requeue:
            self._say(f"This job will not be restarted. {job.why_no_requeue}")
        if lost := history.open_attempt:
            self._say("Slurm requeued the last attempt. Looking for its verdict.")
            advice, source = self._judge(lost, self._record_of_lost(job, lost), settle=0)
            if self._signals.ending:
                return False
            self._say(f"{advice.summary} {source}")
            add_attempt(history, advice)
            reason = f"Slurm requeued the job. {advice.summary} {source}"
            if advice.outcome is not Outcome.PREEMPTED and (limit := limit_reached(history, self._options.limits)):
                self._stop(limit, f"{advice.summary} {source}")
                return False
        history.restart_count = job.restart_count
        faulty = set(history.excluded).intersection(job.nodes)
        if faulty and self._leave(job, f"Slurm started the job on {fold_hosts(faulty)} again."):
            return False
        if job.restart_count:
            point = history.resume_from
            told = f"Resume from {checkpoint_words(point)}." if point else "No checkpoint is known."
            self._say(f"This is attempt {job.restart_count + 1}, on {fold_hosts(job.nodes)}. {told}")
            self._note(StepKind.RESUMED, reason)
        return True

    def _leave(self, job: SlurmJob, reason: str) -> bool:
        """Requeue before the command has run. If that cannot be done, these nodes are better than none."""
        history = self._history
        with suppress(CommandError):
            has_restarts = history.failures < self._options.limits.restarts
            if has_restarts and not (job.why_no_requeue or job.why_no_room_without(history.excluded)):
                history.failures += 1
                self._requeue(job, reason)
                return True
        self._say(f"{reason} It goes on, since it cannot be moved.")
        return False

    def _run_command(self, command: Sequence[str]) -> int:
        self._folder.drop_output()
        self._history.open_attempt = self._attempt
        self._save()
        if self._signals.ending:
            return 128 + self._signals.ending
        try:
            process = Process(command, self._variables(), self._job, self._folder.keep_output)
        except OSError as error:
            raise CommandError(f"{command[0]} could not be started: {error.strerror}.") from error
        stalled, done = Event(), Event()

        def is_stalled() -> bool:
            limit = self._options.stall_seconds
            if limit is None or max(self._stalled_on_server, process.silent_seconds) < limit:
                return False
            if self._stalled_on_server < limit and (quiet := self._evidence_age()) < limit:
                process.silent_seconds = quiet
                return False
            self._say(f"Ending the command, which has made no progress for {limit:.0f} seconds.")
            self._note(StepKind.ENDED_STALL, f"It had made no progress for {limit:.0f} seconds.")
            stalled.set()
            return True

        watcher = Thread(target=self._watch, args=[done], daemon=True)
        watcher.start()
        status = process.wait(self._signals, is_stalled)
        done.set()
        watcher.join()
        # A program may answer SIGTERM by exiting cleanly, but its work is not done.
        return status or int(stalled.is_set())

    def _variables(self) -> dict[str, str]:
        """A job that this one submits inherits its variables, so those of another job are dropped."""
        point = self._history.resume_from
        # A path with a masked part names no file, and no variable can hold a NUL.
        path = point.path if point and point.path and MASK not in point.path and "\0" not in point.path else None
        told = {"FIRSTFAULT_RESUME_STEP": point and point.step, "FIRSTFAULT_RESUME_PATH": path}
        inherited = {name: value for name, value in os.environ.items() if name not in told}
        return inherited | {name: str(value) for name, value in told.items() if value is not None}

    def _watch(self, done: Event) -> None:
        """The server is asked from a thread, so that a slow answer never holds up the command's output."""
        limit, pause = self._options.stall_seconds, FIRST_PAUSE_SECONDS
        while self._server:
            self._send_steps()
            if limit is not None:
                with suppress(ServerError):
                    self._stalled_on_server = self._server.status(self._attempt.key).stalled_seconds
            if done.wait(pause):
                return
            pause = min(2 * pause, MAX_PAUSE_SECONDS, limit / 4 if limit else inf)

    def _recover(self, status: int) -> int:
        job, history = self._job, self._history
        # The engine reads this line as the attempt's end, although the scheduler still shows it running.
        self._say(f"The command failed with exit status {status}.")
        advice, source = self._judge(self._attempt, self._record(self._attempt, Outcome.FAILED), SETTLE_SECONDS)
        if self._signals.ending:
            return status
        self._say(f"{advice.summary} {source}")
        if advice.root_line:
            self._say(f"The line that shows it: {advice.root_line}")
        add_attempt(history, advice)
        if not job:
            return self._advise_by_status(advice, f"{advice.summary} {source}")
        reason = why_not_again(advice) or limit_reached(history, self._options.limits) or job.why_no_requeue
        if reason := reason or self._try_to_requeue(job, f"{advice.summary} {source}"):
            self._stop(reason, f"{advice.summary} {source}")
        return status

    def _advise_by_status(self, advice: Advice, verdict: str) -> int:
        leave_termination_message(advice.recovery)
        if reason := why_not_again(advice):
            self._stop(reason, verdict)
        else:
            self._say("Running it again may help.")
            self._note(StepKind.ASKED_FOR_RETRY, verdict)
            self._send_steps()
        return advice.exit_status or ExitStatus.UNKNOWN

    def _try_to_requeue(self, job: SlurmJob, verdict: str) -> str:
        """Returns why the job could not be requeued."""
        faulty = self._history.excluded
        try:
            if faulty and (reason := with_patience(lambda: job.why_no_room_without(faulty))):
                return reason
            with_patience(lambda: self._requeue(job, verdict))
        except CommandError as error:
            return f"Slurm did not requeue it: {str(error).rstrip('.')}."
        return ""

    def _requeue(self, job: SlurmJob, reason: str) -> None:
        """Raises CommandError. All is saved first, since Slurm may kill this process as soon as it is asked."""
        if self._signals.ending or not job.is_running():
            self._say("The job is ending already, so it is not requeued.")
            return
        faulty = self._history.excluded
        self._say("Requeueing the job" + (f" without {fold_hosts(faulty)}." if faulty else "."))
        self._note(StepKind.REQUEUED, reason)
        requeued = False
        try:
            requeued = job.requeue(faulty)
        finally:
            if not requeued:
                self._history.unsent.pop()
        self._send_steps()
        self._save()

    def _stop(self, reason: str, verdict: str) -> None:
        point = self._history.resume_from
        resume = f" A new job can resume from {checkpoint_words(point)}." if point else ""
        self._say(f"The job is not restarted. {reason}{resume}")
        self._history.stopped = True
        self._note(StepKind.STOPPED, f"{reason}\n{verdict}")
        # No later attempt will send this, and the server may not have heard of so short a one yet.
        deadline = time.monotonic() + min(self._options.wait_seconds, SETTLE_SECONDS)
        while self._send_steps() and self._history.unsent and time.monotonic() < deadline and not self._signals.ending:
            time.sleep(1)
        self._save()
        self._folder.drop_output()

    def _judge(self, attempt: OpenAttempt, record: AttemptRecord, settle: float) -> tuple[Advice, str]:
        """The advice, and a sentence that says where it comes from."""
        advice, source = None, "This verdict is from the job's own output."
        if self._server:
            try:
                seconds = self._options.wait_seconds
                advice = self._server.await_advice(attempt.key, seconds, settle, lambda: bool(self._signals.ending))
                source = "This is the server's verdict."
            except ServerError as error:
                source = f"{error} {source}"
        if not advice:
            advice = _unknown(record, "") if self._signals.ending else self._local_advice(record)
        # A log can name any host, and Slurm refuses a name that it does not know.
        named = set(map(short_host, advice.recovery.exclude))
        # In older Slurm, the server's record of the job does not name the node that failed.
        if down := set(map(short_host, expand_hosts(record.failed_node))) - named:
            advice = structs.replace(advice, summary=f"{advice.summary} Slurm has set {fold_hosts(down)} down.")
            named |= down
        own = tuple(node for node in attempt.nodes if short_host(node) in named) if self._job else tuple(sorted(named))
        return structs.replace(advice, recovery=structs.replace(advice.recovery, exclude=own)), source

    def _local_advice(self, record: AttemptRecord) -> Advice:
        try:
            from ingest.restarts.local_advice import diagnose_locally

            began = record.start.timestamp() if record.start else 0
            others = [path for path, written in self._evidence_files() if written >= began]
            return diagnose_locally(record, self._folder.output_parts(), others, self._options.rules_folder)
        except Exception as error:  # a failure to diagnose must not cost the job its restart
            return _unknown(record, f"Its output could not be diagnosed: {error}")

    def _record(self, attempt: OpenAttempt, outcome: Outcome, state: str = "") -> AttemptRecord:
        start = datetime.fromtimestamp(attempt.key.scheduled or attempt.key.began, UTC)
        job, raw_id = self._job.id if self._job else "job", os.environ.get("SLURM_JOB_ID", "")
        return AttemptRecord(job, outcome, state, raw_id=raw_id, start=start, nodes=attempt.nodes)

    def _record_of_lost(self, job: SlurmJob, attempt: OpenAttempt) -> AttemptRecord:
        """If the batch host itself was lost, the output just ends, and only Slurm knows why."""
        state = job.state_of_attempt(attempt.key.scheduled)
        down = lost_nodes(attempt.nodes) if state in ("NODE_FAIL", "") else []
        state = "NODE_FAIL" if down else state
        outcome = Outcome.FAILED if state == "NODE_FAIL" else _OUTCOMES.get(state, Outcome.UNKNOWN)
        return structs.replace(self._record(attempt, outcome, state), failed_node=fold_hosts(down))

    def _evidence_files(self) -> list[tuple[Path, float]]:
        found = []
        for name in {name for pattern in self._options.evidence for name in glob.glob(pattern)}:  # noqa: PTH207
            with suppress(OSError):
                found.append((Path(name), Path(name).stat().st_mtime))
        return sorted(found)

    def _evidence_age(self) -> float:
        return time.time() - max((written for _, written in self._evidence_files()), default=0)

    def _note(self, kind: StepKind, reason: str) -> None:
        history = self._history
        if self._server:
            step = RestartStep(
                attempt=self._attempt.key,
                kind=kind,
                time=time.time(),
                reason=reason[:MAX_REASON_LENGTH],
                exclude=tuple(history.excluded),
                resume_from=history.resume_from,
            )
            history.unsent.append(step)
        self._save()

    def _send_steps(self) -> bool:
        """Returns whether the server answered. What it does not take is sent again later."""
        try:
            for step in list(self._history.unsent):
                if self._server and self._server.report(step):
                    self._history.unsent.remove(step)
        except ServerError:
            return False
        return True

    def _save(self) -> None:
        try:
            self._folder.save(self._history)
        except OSError as error:
            self._say(f"The next attempt will not know of this one. {self._folder.path}: {error.strerror}.")

    def _say(self, text: str) -> None:
        line = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} firstfault run: {' '.join(text.split())}\n"
        write_all(2, data := line.encode(errors="replace"))
        self._folder.keep_output(data)


def _unknown(record: AttemptRecord, why: str) -> Advice:
    summary = f"Why the attempt ended is not known. {why}".strip()
    return Advice(outcome=record.outcome, sub_domain=SubDomain.UNATTRIBUTED, summary=summary, recovery=Recovery())
