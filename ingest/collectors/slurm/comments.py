"""Puts verdicts in the comments of ended jobs, where sacct shows them.

sacctmgr lowers a comment's case and changes its quotes, so text that anyone else wrote is never written back.
"""

import logging
import re
import time

from ingest.collectors.commands import CommandError, RunCommand
from ingest.collectors.loop import ServerClient
from ingest.collectors.messages import (
    CommentField,
    CommentOrder,
    CommentOrders,
    CommentResult,
    CommentResults,
    as_comment,
)
from ingest.collectors.slurm.accounting import CommentedJob, SlurmAccounting

PAUSE_SECONDS, PAUSE_AFTER_ERROR_SECONDS = 15, 300
# A task is named as 15_3. Its raw id may be that of the array, which sacctmgr takes to mean every task.
_JOB_ID = re.compile(r"[0-9]{1,10}(?:[_+][0-9]{1,10})?")

logger = logging.getLogger(__name__)


class CommentWriter:
    def __init__(self, run: RunCommand) -> None:
        self._run, self._accounting = run, SlurmAccounting(run)
        self._next_turn = float("-inf")
        self.errors: list[str] = []  # of the last turn

    def __call__(self, server: ServerClient) -> None:
        if time.monotonic() < self._next_turn:
            return
        orders = server.post("job-comments/", CommentResults([]), CommentOrders).orders
        results, errors = self._write_all(orders)
        self.errors = [
            f"A verdict was not put in its job's comment, which takes root or a Slurm operator. {error}"
            for error in errors[:1]
        ]
        for error in self.errors:
            logger.warning("%s", error)
        self._next_turn = time.monotonic() + (PAUSE_AFTER_ERROR_SECONDS if errors and not results else PAUSE_SECONDS)
        if results:
            server.post("job-comments/", CommentResults(results), CommentOrders)

    def _write_all(self, orders: list[CommentOrder]) -> tuple[list[CommentResult], list[CommandError]]:
        try:
            rows = self._accounting.comments({order.job for order in orders if _JOB_ID.fullmatch(order.job)})
        except CommandError as error:
            return [], [error]
        results, errors = [], []
        for order in orders:
            try:
                results.append(self._write(order, rows))
            except CommandError as error:
                errors.append(error)
        return results, errors

    def _write(self, order: CommentOrder, rows: list[CommentedJob]) -> CommentResult:
        # sacctmgr changes the newest record under an id, which may be of a later attempt or of another job.
        same_id = [
            row for row in rows if row.job == order.job or row.job.startswith((f"{order.job}_", f"{order.job}+"))
        ]
        row = max(same_id, key=lambda row: row.submit or 0, default=None)
        if not (row and _JOB_ID.fullmatch(row.job) and row.end):
            return CommentResult(order)
        if (row.job, row.start) != (order.job, int(order.start.timestamp())):
            return CommentResult(order)
        text = as_comment(order.text)
        fields: dict[CommentField, str] = {"Comment": row.comment, "AdminComment": row.admin_comment}
        ours = [name for name, now in fields.items() if now and now in (text, order.previous)]
        if not (free := ours or [name for name, now in fields.items() if not now]):
            return CommentResult(order)
        where = ["where", f"jobid={row.job}"]
        self._run(["sacctmgr", "--immediate", "modify", "job", *where, "set", f"{free[0]}={text}"], {})
        return CommentResult(order, free[0])
